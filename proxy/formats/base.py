"""What every wire format provides on the way out, and the request shapes that they share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from json import JSONDecodeError
from typing import Any

from proxy import Headers, Json, lenient_json, word_set
from proxy.conversation import Content, Prompt
from proxy.formats.reply import SHAPE_ERRORS, Reply
from proxy.formats.texts import Texts
from proxy.lenient_json import tokens
from proxy.reasons import Reason, Refusal, invalid
from proxy.tool_calls import CallContext, Judge, Namespaced

_NAMED_SHELL = re.compile(r"(?:Commands run on \w+ using|OS: \w+, Shell:) (\w+)")  # OpenCode 2, 1
MAX_BODY_BYTES = 64 * 2**20
_MAX_MODEL_LENGTH = 256
_OUTPUT_LIMITS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}

SAMPLING_FIELDS = word_set("""
    model stream tools tool_choice parallel_tool_calls temperature top_p top_k top_a min_p seed
    frequency_penalty presence_penalty repetition_penalty top_logprobs reasoning cache_control
    prompt_cache_options usage
""")
_USUAL_CACHE_LIFE = "30m"


def parse_body(raw: bytes | bytearray) -> Json:
    try:
        body = lenient_json.loads(raw)
    except lenient_json.TooManyValues:
        raise Refusal(Reason.BODY_TOO_LARGE) from None
    except JSONDecodeError as error:
        # Apart, because the position's digits may get its sentence left out.
        place = f"line {error.lineno} column {error.colno}"
        cause = "nested too deeply" if "depth" in error.msg else error.msg
        raise invalid([f"The body is not valid JSON: {cause}", place]) from None
    if not isinstance(body, dict):
        raise invalid("The body must be a JSON object")
    return body


def serialise_body(body: Mapping[str, Any]) -> bytes:
    try:
        return lenient_json.dumps(body)
    except RecursionError:
        raise invalid("The body is nested too deeply") from None


def objects(holder: Json, key: str, *, required: bool = False) -> list[Json]:
    value = holder.get(key)
    if value is None and not required:
        return []
    if not isinstance(value, list) or not set(map(type, value)) <= {dict}:
        raise invalid(f"`{key}` must be a list of objects")
    return value


def content(holder: Json, key: str, prompt: Prompt) -> Content:
    """A string or a list of parts, checked, with any document among them noted."""
    value = holder.get(key)
    if value.__class__ is not str and value is not None:
        if not isinstance(value, list):
            raise invalid(f"`{key}` must be a string or a list of objects")
        for part in objects(holder, key):
            prompt.has_document |= is_document(part)
            _shorten_caching(part, "prompt_cache_breakpoint", prompt)
    return Content(holder, key)


def is_document(part: Json) -> bool:
    if part.get("type") in ("file", "input_file", "document"):
        return True
    link = part.get("image_url") or part.get("source") or ""
    if isinstance(link, dict):
        link = link.get("url") or link.get("media_type") or ""
    return "pdf" in str(link)[:2048].partition(",")[0].lower()


def _chosen(choice: Any) -> list[Json]:
    """The tools that a `tool_choice` lists, or else the choice itself."""
    if not isinstance(choice, dict):
        return []
    return choice.get("tools") or choice.get("allowed_tools", {}).get("tools") or [choice]


def _chosen_name(tool: Json) -> str:
    named = tool["function"] if isinstance(tool.get("function"), dict) else tool
    return str(named.get("name") or tool.get("type"))  # a built-in tool has only a type


def _shell_of(tool: Json) -> str:
    named = _NAMED_SHELL.search(str((tool.get("function") or tool).get("description"))[:2000])
    return named[1].lower() if named else ""


def _undefer(tool: Json, prompt: Prompt) -> None:
    """To serve `defer_loading`, OpenRouter may add a search tool that runs on its server."""
    for holder in (tool, tool.get("function")):
        if isinstance(holder, dict) and holder.pop("defer_loading", None):
            prompt.dropped["defer_loading"] = None


def _shorten_caching(holder: Json, key: str, prompt: Prompt) -> None:
    """A longer life is retention, as `prompt_cache_retention` is."""
    options = holder.get(key)
    if isinstance(options, dict) and options.get("ttl") not in (None, _USUAL_CACHE_LIFE):
        del options["ttl"]
        prompt.dropped[f"{key}.ttl"] = None


class Dialect(ABC):
    path: str
    fields: frozenset[str]  # the body fields that may go upstream
    history: str  # the field that holds the conversation
    needs_listing = True  # whether the ZDR catalogue is known to list its models
    beta_header = ""
    can_store = False  # whether it has the field `store`

    def read(self, body: Json) -> Prompt:
        model, stream = body.get("model"), body.get("stream")
        if not isinstance(model, str) or not 0 < len(model) <= _MAX_MODEL_LENGTH:
            raise invalid(f"`model` must be a string of 1 to {_MAX_MODEL_LENGTH} characters")
        if not (stream is None or isinstance(stream, bool)):
            raise invalid("`stream` must be true or false")
        prompt = Prompt(model, bool(stream) and "stream" in self.fields, Texts(body))
        limits = [tokens(body, field) for field in _OUTPUT_LIMITS & self.fields & body.keys()]
        prompt.output_limit = max(limits, default=0) or None
        _shorten_caching(body, "prompt_cache_options", prompt)
        part = "tools"
        try:
            self.read_tools(objects(body, "tools"), prompt)
            part = "tool_choice"
            prompt.server_tools += self._chosen_server_tools(body.get("tool_choice"))
            part = self.history
            self.read_history(body, prompt)
        except SHAPE_ERRORS:
            problem = f"An entry of `{part}` lacks a field or has one of the wrong type"
            raise invalid(problem) from None
        return prompt

    def read_tools(self, tools: list[Json], prompt: Prompt) -> None:
        for tool in tools:
            _undefer(tool, prompt)
            if self.is_untyped_function(tool):
                tool["type"] = "function"
            if (name := self.tool_name(tool)) is None:
                is_clients = self.is_run_by_the_client(tool)
                kinds = prompt.unjudged_tools if is_clients else prompt.server_tools
                kinds.append(str(tool.get("type")))
            elif isinstance(name, str):
                prompt.tools.append(name)
                if name in ("bash", "shell"):
                    prompt.context = CallContext(_shell_of(tool))
            else:
                raise TypeError

    def is_run_by_the_client(self, tool: Json) -> bool:
        """Of a tool that has no name, and so cannot be judged."""
        return False

    def is_untyped_function(self, tool: Json) -> bool:
        """Whether it lacks the `type` that this format asks for, and is plainly a function."""
        return False

    def _chosen_server_tools(self, choice: Any) -> list[str]:
        for tool in filter(self.is_untyped_function, _chosen(choice)):
            tool["type"] = "function"
        kinds = [str(tool.get("type")) for tool in _chosen(choice)]
        return [kind for kind in kinds if not self.is_client_choice(kind)]

    def is_client_choice(self, kind: str) -> bool:
        return kind in ("function", "auto", "any", "none", "required", "tool")

    def withdraw(self, body: Json, names: Collection[str]) -> None:
        """Take these tools off offer, and any demand for one of them."""
        body["tools"] = self.without(body.get("tools") or [], names)
        bare = {name.bare if isinstance(name, Namespaced) else name for name in names}
        if bare.intersection(map(_chosen_name, _chosen(body.get("tool_choice")))):
            del body["tool_choice"]
        if not body["tools"]:
            for field in ("tools", "tool_choice", "parallel_tool_calls"):
                body.pop(field, None)

    def without(self, tools: list[Json], names: Collection[str]) -> list[Json]:
        return [tool for tool in tools if self.tool_name(tool) not in names]

    def instruct(self, body: Json, sentence: str) -> None:
        """Add a sentence to the system prompt."""
        first: Json = next(iter(body[self.history]), {})
        if first.get("role") in ("system", "developer") and Content(first, "content").texts:
            Content(first, "content").append(f"\n\n{sentence}")
        else:
            body[self.history].insert(0, {"role": "system", "content": sentence})

    def required(self, body: Json, *, reports_usage: bool) -> Json:
        """The fields that this format needs. `reports_usage` is whether the server does unasked."""
        return {}

    def headers(self, incoming: Headers, body: Json) -> dict[str, str]:
        """The client's headers that may go upstream with this body."""
        asked = self.beta_header and incoming.get(self.beta_header)
        kept = asked and betas_that_pass(asked, body)
        return {self.beta_header: kept} if kept else {}

    def error(self, reason: Reason, message: str) -> Json:
        kind = "server_error" if reason.status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "code": reason.value}}

    @abstractmethod
    def tool_name(self, tool: Json) -> str | None:
        """The name of a tool that the client runs; None for any other."""

    @abstractmethod
    def read_history(self, body: Json, prompt: Prompt) -> None: ...

    @abstractmethod
    def reply(self, judge: Judge) -> Reply: ...


# These change how the model answers, and not where the prompt goes or stays. What they allow is
# inside a field that passes; a server tool that one allows is refused by its own type.
_HARMLESS_BETAS = word_set("""
    interleaved-thinking- fine-grained-tool-streaming- structured-outputs- prompt-caching-
    token-efficient-tools- context-1m- context-management- output-128k- output-300k- effort-
    computer-use- extended-cache-ttl- compact- claude-code- thinking- dev-full-thinking-
    redact-thinking- task-budgets- mid-conversation- inline-tools- model-context-window-exceeded-
    advanced-tool-use- tool-search-tool-
""")
# These go only where the settings let their field through.
BETAS_BY_FIELD = {
    "resumption": "resumption-",
    "thread": "message-threads-",
    "fallback_credit_token": "fallback-credit-",
    "billing_policy": "user-profiles-",
    "diagnostics": "cache-diagnosis-",
}


def betas_that_pass(header: str, fields: Collection[str]) -> str:
    passing = (*_HARMLESS_BETAS, *(beta for key, beta in BETAS_BY_FIELD.items() if key in fields))
    asked = map(str.strip, header.split(","))
    return ",".join(beta for beta in asked if beta.startswith(passing) and beta.isascii())
