"""A tool call, and what it would do, as every guard sees it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from proxy import Json
from proxy.commands.effects import Effects
from proxy.config import ToolArguments
from proxy.reasons import Refusal


class Namespaced(str):
    """The full name of a tool that was declared inside a namespace."""

    namespace: str
    bare: str

    def __new__(cls, namespace: str, bare: str) -> "Namespaced":
        name = super().__new__(cls, f"{namespace.rstrip('_')}__{bare}")
        name.namespace, name.bare = namespace, bare
        return name


@dataclass(slots=True)
class ToolCall:
    """A call in a reply. `arguments` is None if they are not one JSON object."""

    id: str
    name: str
    arguments: Json | None
    is_cut_off: bool = False  # by the reply's limit


class ToolRole(Enum):
    """What a tool is for."""

    READ = auto()  # one file
    LIST = auto()  # file names
    SEARCH = auto()  # inside files
    EDIT = auto()  # changes part of a file
    WRITE = auto()  # replaces a file
    CHANGE = auto()  # looks as if it changes files
    SHELL = auto()
    DELEGATE = auto()  # starts a subagent
    FETCH = auto()
    BROWSE = auto()
    CLICK = auto()
    PAGE = auto()  # scrolls or presses a key
    WAIT = auto()
    HOST_CODE = auto()  # runs a browser tool's code outside the page
    SCRIPT = auto()  # runs code that calls other tools
    SCHEDULE = auto()  # runs a command or such code later, unattended
    PUBLISH = auto()  # makes the text that it is given public
    NOTE = auto()  # reaches nothing: a to-do list, a question
    OTHER = auto()


READING = (ToolRole.READ, ToolRole.LIST, ToolRole.SEARCH)
EDITS = (ToolRole.EDIT, ToolRole.WRITE)


@dataclass(slots=True)
class ToolAction:
    """What a call would do, as its client will run it."""

    tool: str  # in lower case
    role: ToolRole
    names: tuple[str, ...]  # all that a setting may call it
    # Names that other tools may share: enough to deny it or to describe it, not to allow it.
    loose_names: tuple[str, ...] = ()
    effects: Effects = field(default_factory=Effects)
    commands: list[str] = field(default_factory=list)  # as they were typed
    shells: tuple[str, ...] = ()  # each that may run those
    urls: list[str] = field(default_factory=list)  # that a browser or a fetcher opens
    likely_urls: list[str] = field(default_factory=list)  # the same, or else no URL at all
    links: list[str] = field(default_factory=list)  # which may have a program's own scheme
    file_urls: list[str] = field(default_factory=list)  # for a tool that opens no page
    scripts: list[str] = field(default_factory=list)
    paths: list[str | None] = field(default_factory=list)  # None for one that is no string
    globs: list[str | None] = field(default_factory=list)
    inner: list["ToolAction"] = field(default_factory=list)  # the calls that a script makes
    unreadable: str = ""  # why there may be more of those


@dataclass(frozen=True, slots=True)
class CallContext:
    """What decides the meaning of a call, beside its own name and arguments."""

    shell: str = ""  # the one that a tool on offer says that it runs commands with
    folder: str = ""  # where the client says that it works
    # What the user has said of tools' arguments
    declared: Mapping[str, ToolArguments] = field(default_factory=dict, compare=False)


# What the client gets for each call: a call to run, or text to show in its place.
Judge = Callable[[list[ToolCall]], list[ToolCall | str]]


@dataclass(slots=True)
class CallUnderReview:
    """A tool call on its way through the gate."""

    call: ToolCall
    context: CallContext
    use: ToolAction
    refusal: Refusal | None = None  # the verdict so far
