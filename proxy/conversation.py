"""What policies see of a request and its reply, in no wire format."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple, Protocol

from proxy import Json, lenient_json
from proxy.config import Agent
from proxy.reasons import MARK, Reason
from proxy.tool_calls import CallContext, ToolAction, ToolCall


class Kind(StrEnum):
    MAIN = "main"
    TITLE = "title"
    COMPACTION = "compaction"
    SUBAGENT = "subagent"
    REVIEW = "review"


STEPS = (Kind.MAIN, Kind.SUBAGENT)  # of an agent's run


class Speaker(Enum):
    """The role of a piece of text in a request."""

    SYSTEM = auto()
    USER = auto()
    ASSISTANT = auto()
    SIGNED = auto()  # reasoning that must go back exactly as it came
    CALL = auto()  # a call's arguments: all of them as JSON, or one string among them
    RESULT = auto()
    TOOL = auto()  # describes a tool on offer
    OPTION = auto()  # in any other field, such as a stop word or an output schema


class Channel(Enum):
    """The part of a reply that some text is in."""

    TEXT = auto()
    REASONING = auto()
    ARGUMENTS = auto()


class Text(NamedTuple):
    """One string in the request body. To rewrite it, assign to `holder[key]`."""

    speaker: Speaker
    holder: Any
    key: str | int

    @property
    def value(self) -> str:
        text: str = self.holder[self.key]
        return text


def strings_in(speaker: Speaker, holder: Any, key: str | int) -> Iterator[Text]:
    """Every string at any depth of `holder[key]`, whatever its key."""
    value = holder[key]
    if isinstance(value, str):
        yield Text(speaker, holder, key)
    elif isinstance(value, (list, dict)):
        for inner in range(len(value)) if isinstance(value, list) else value:
            yield from strings_in(speaker, value, inner)


class Attachment(NamedTuple):
    """An image or a document that a request carries in itself."""

    name: str  # if it has one
    content: bytes
    replace: Callable[[str], None]  # with a text


class AllTexts(Protocol):
    """Every text of a request. A part is a message or a field."""

    @property
    def digests(self) -> list[int]:
        """A hash of each part."""

    def of_part(self, number: int) -> list[Text]: ...

    def note_change(self, number: int) -> None:
        """Whoever changes a part after one of those was asked for must say so."""

    def attachments(self, number: int) -> Iterator[Attachment]:
        """Those in one part."""


@dataclass(slots=True, eq=False)
class Content:
    """A place in the request body that holds a string or a list of parts."""

    holder: Json
    key: str

    @property
    def value(self) -> Any:
        return self.holder.get(self.key)

    def _slots(self) -> list[tuple[Json, str]]:
        if isinstance(value := self.value, list):
            return [(part, "text") for part in value if isinstance(part.get("text"), str)]
        return [(self.holder, self.key)] if isinstance(value, str) else []

    @property
    def texts(self) -> list[str]:
        return [holder[key] for holder, key in self._slots()]

    @property
    def holders(self) -> list[Json]:
        return [holder for holder, _ in self._slots()]

    def rewrite(self, change: Callable[[str], str]) -> None:
        for holder, key in self._slots():
            holder[key] = change(holder[key])

    def replace(self, text: str) -> None:
        """Of several parts, the last stays: it may carry a cache marker."""
        if isinstance(self.value, list) and self.texts:
            self.holder[self.key] = [self._slots()[-1][0] | {"text": text}]
        else:
            self.holder[self.key] = text

    def append(self, text: str) -> None:
        for holder, key in self._slots()[-1:]:
            holder[key] += text


class Result(Enum):
    GIVEN = auto()
    FAILED = auto()
    CLEARED = auto()  # the client has dropped it from the history


class Conventions(Protocol):
    """What a policy may ask of a client."""

    name: str
    may_edit_by_text: bool  # it may apply edits from a reply's text, and not only from its calls

    blocked_tool: str  # the name of what stands for a blocked call, if that is a call

    def headers_naming(self, session: str, parent: str) -> dict[str, str]:
        """By which another zdrgate knows this client and its session."""

    def since_typed(self, prompt: "Prompt", *, is_subagent: bool) -> "SinceTyped": ...

    def continuation(self, prompt: "Prompt") -> Content | None:
        """The message that carries a run on after a compaction."""

    def action(self, name: str, given: Json, context: CallContext = ...) -> ToolAction:
        """Read a call."""

    def folder(self, prompt: "Prompt") -> str:
        """Where it works, if it says."""

    def escaped(self, use: ToolAction, given: Mapping[str, object], key: str, text: str) -> str:
        """How to spell a text inside an argument, so that the tool takes it as it is."""

    def in_place_of(self, call: ToolCall, why: str) -> ToolCall | str:
        """What the client gets for a blocked call."""

    def explain_blocks(self, prompt: "Prompt") -> None:
        """Put the reason for each blocked call where the model reads it, if the client did not."""

    def is_synthetic(self, text: str) -> bool:
        """Whether the client wrote this part of a user's message."""

    def result(self, text: str) -> Result: ...

    def recounted(self, before: str, after: str) -> str:
        """`after` is a text less some of its search matches. Their count would give those away."""

    def holds_results(self, path: str) -> bool:
        """Whether this is where it keeps the whole of a result that it shortened."""


class TextRewriter(Protocol):
    """Changes one text of a reply, which comes in pieces."""

    def feed(self, piece: str) -> str:
        """What is ready to go on."""

    def finish(self) -> str:
        """The rest."""


@dataclass(slots=True)
class Step:
    """A call in the history, with its result. `arguments` may still be JSON text."""

    id: str
    name: str
    arguments: Any
    reply: int
    result: Content | None = None
    failed: bool = False
    blocked: Reason | None = None
    _action: ToolAction | None = None
    _parsed: Json | None = None

    def action(self, conventions: Conventions, context: CallContext) -> ToolAction:
        """Several guards ask, so it is read once."""
        self._action = self._action or conventions.action(self.name, self.parsed() or {}, context)
        return self._action

    def parsed(self) -> Json | None:
        """The arguments, if they are one JSON object."""
        if self._parsed is None:
            given = self.arguments or {}
            with suppress(ValueError):
                self._parsed = lenient_json.loads(given) if isinstance(given, str) else given
        return self._parsed if isinstance(self._parsed, dict) else None


@dataclass(slots=True)
class UserMessage:
    content: Content
    steps_before: int
    replies_before: int


@dataclass(slots=True)
class Prompt:
    """A request. A dialect fills it in by calling the methods below in the history's order."""

    model: str
    stream: bool
    texts: AllTexts
    system: str = ""  # only its start, by which a client's purpose is known
    notice: str = ""  # a sentence that the gate adds to it
    output_limit: int | None = None  # in tokens
    tools: list[str] = field(default_factory=list)
    context: CallContext = field(default_factory=CallContext)
    withdrawn: list[str] = field(default_factory=list)  # the tools that the gate takes off offer
    dropped: dict[str, None] = field(default_factory=dict)  # fields that were taken out of it
    server_tools: list[str] = field(default_factory=list)
    unjudged_tools: list[str] = field(default_factory=list)  # that the client runs
    has_document: bool = False
    user_messages: list[UserMessage] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    replies: int = 0
    _replying: bool = False
    _unanswered: dict[str, Step] = field(default_factory=dict)

    def add_user(self, content: Content) -> None:
        self._replying = False
        self.user_messages.append(UserMessage(content, len(self.steps), self.replies))

    def add_assistant(self, text: str = "") -> None:
        if not self._replying:
            self._replying = True
            self.replies += 1
        if MARK in text:  # where a client was told of a blocked call in text: a step with no name
            self.steps.append(Step("", "", text, self.replies))

    def add_call(self, call_id: str, name: str, arguments: Any) -> None:
        if not isinstance(name, str):
            raise TypeError
        step = self._unanswered[call_id] = Step(call_id, name, arguments, self.replies)
        self.steps.append(step)

    def add_result(self, call_id: str, result: Content, failed: bool = False) -> None:
        self._replying = False
        if step := self._unanswered.pop(call_id, None):
            step.result, step.failed = result, failed


@dataclass(frozen=True, slots=True)
class Caller:
    """Who is asking. It holds nothing of the prompt, so it may be kept until the reply ends."""

    conventions: Conventions
    kind: Kind
    session: str
    parent: str
    agent: Agent | None
    user: str = ""
    is_relayed: bool = False  # by another zdrgate, whose placeholders are not ours to judge
    root: str = ""  # of the checkout that it works in, if zdrgate started it


class SinceTyped(NamedTuple):
    """What has happened since a human last typed."""

    typed: str | None  # None if no typed message is left in the history
    steps: list[Step]
    replies: int


@dataclass(slots=True)
class Usage:
    """Cached tokens are a part of `input`, and reasoning is a part of `output`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    cost: float | None = None


TOKEN_TYPES = ("input", "output", "cache_read", "cache_write", "reasoning")


@dataclass(slots=True)
class Served:
    """What a reply says of how it was served."""

    usage: Usage | None = None
    provider: str = ""
    attempted: set[str] = field(default_factory=set)
    plugins: set[str] = field(default_factory=set)
    characters: int = 0  # of text, reasoning and arguments, for when there is no usage
