"""The `explain` command. It fetches the catalogue, sends no prompt, and opens no URL."""

import asyncio
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from difflib import get_close_matches
from pathlib import Path

from ada_url import URL

from proxy import Json, hosts
from proxy.cli.models import facts_of, price
from proxy.clients import OPENCODE_1, Identity
from proxy.config import Config
from proxy.files import read_text
from proxy.formats import CHAT, EMBEDDINGS, MESSAGES, RESPONSES
from proxy.formats.base import MAX_BODY_BYTES, Dialect, parse_body
from proxy.guards.origins import EgressPolicy, OriginPolicy
from proxy.lenient_json import dumps, loads
from proxy.private_files import PrivateFileView
from proxy.private_files.guard import WithholdingState
from proxy.projects import entries_line
from proxy.reasons import Action, Reason, Refusal, UserError, counted, explained, printable
from proxy.routing.admission import Admission
from proxy.routing.request import Request
from proxy.routing.route import Retention
from proxy.routing.router import Target
from proxy.routing.seal import Sealed, is_preferred
from proxy.secrets import PREFIX, ProjectView
from proxy.sessions import Sessions
from proxy.settings import Settings
from proxy.upstream.catalogue import Rulebook
from proxy.upstream.gateway import joined
from proxy.upstream.servers import connect
from proxy.workspaces import Workspace

_A_REQUEST = re.compile(rb'"(model|messages|input)"\s*:')


def explain_path(settings: Settings, path: Path) -> int | None:
    """The exit code; None if this is no path, or is a request that is not private."""
    exists = os.path.lexists(path)
    if not (exists or os.path.isdir(path.parent)):  # noqa: PTH112, since a name may be too long
        return None
    private, _ = _on_the_disk(settings, str(path.absolute()))
    found = private and private.at(str(path))
    if found and (exists or path.parent != Path() or path.suffix[1:].isalpha()):
        _print("private", f"{found.name}, by {found.rule}")
    elif exists and not _is_a_request(path):
        why = f"{path.resolve().name} is on no list"
        _print("public", why if private else "there is no list of private files")
    else:
        return None
    whole = path.resolve()
    for each, reason in sorted(private.unread.items() if private else ()):
        if whole.is_relative_to(each) or Path(each).is_relative_to(whole):
            shown = Path(os.path.relpath(each)).as_posix()
            _print("name only", f"{shown} ({reason}), so its text is not known")
    return int(bool(found))


def _on_the_disk(
    settings: Settings, *paths: str
) -> tuple[PrivateFileView | None, ProjectView | None]:
    secret = Rulebook(settings, None).current.secret
    with closing(Workspace(settings.config, Path.cwd(), settings.state_dir, secret)) as workspace:
        workspace.take_in(paths)
        return workspace.refresh(), workspace.secrets


def _is_a_request(path: Path) -> bool:
    """Or is meant as one, so that a broken one gets its error."""
    if not path.is_file():
        return not path.is_dir()
    with path.open("rb") as file:
        content = file.read(MAX_BODY_BYTES).replace(b"\0", b"")
    return bool(_A_REQUEST.search(content)) and b"{" in content[:100]


Row = tuple[str, str]  # a label, and its text


def _print(label: str, text: str) -> None:
    print(f"{label:9} {printable(text, 2000)}")


_MASKED = re.compile(rf"""(?:(?<!\\)[\w.:=@/ -]){{0,40}}{PREFIX}[0-9a-f]{{16}}""")
_AS_OPENCODE = Identity(OPENCODE_1)
_DIALECTS = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES}
_TOOL_SUPPORT = {True: ", takes tools", False: ", takes no tools", None: ""}
_LOOKS_LIKE_URL = re.compile(
    r"\s*([\w+.-]+:[/\\]|(file|about|data|blob|view-source|javascript|https?):|[\[/]"
    r"|([\w-]+(\.[\w-]+)*\.[a-z]{2,}\.?|localhost|metadata|instance-data|(0x[\da-f]+|[\d.])+)([:/]|$))",
    re.IGNORECASE,
)


def explain(settings: Settings, subject: str) -> int:
    config, file = settings.config, Path(subject)
    word = subject.strip("[]:").lower().replace("-", "_")
    codes = get_close_matches(word, list(Reason), 1, 0.85) if word.isidentifier() else []
    if codes and not (file.exists() or subject in config.models.aliases):
        if codes != [word]:
            raise UserError(f"there is no reason {subject}; did you mean {codes[0]}?")
        print(f"zdrgate [{word}]: {' '.join(explained(word))}".rstrip())
        return 0
    if line := entries_line(config):
        _print("here", line)
    is_named = subject in config.models.aliases or subject.partition("/")[0] in config.routes
    try:
        code = None if is_named or "://" in subject else explain_path(settings, file)
        if code is not None:
            return code
        if "://" not in subject and (file.suffix.lower() == ".json" or os.path.isfile(file)):  # noqa: PTH113
            lines = asyncio.run(_explain_request(joined(settings), _read_request(file)))
        elif _LOOKS_LIKE_URL.match(subject) and not is_named:
            lines = _explain_url(config, subject)
        else:
            body = {"model": subject, "messages": []}
            lines = asyncio.run(_explain_request(joined(settings), body))
    except Refusal as refusal:
        print(f"refused   {refusal.explanation}")
        return 1
    for row in lines:
        _print(*row)
    return 0


def _read_request(file: Path) -> Json:
    if file.is_file() and file.stat().st_size > MAX_BODY_BYTES:
        raise Refusal(Reason.BODY_TOO_LARGE)
    return parse_body(read_text(file).encode())


def _explain_url(config: Config, url: str) -> list[Row]:
    if refusal := OriginPolicy(config.origins).judge_url(url):
        raise refusal
    with suppress(ValueError):
        host = hosts.host_of(URL(url if "://" in url else f"http://{url}"))
        policy = EgressPolicy(config)
        as_an_answer = policy.judge_answer(host, host) if hosts.addresses_in(host) else None
        if refusal := policy.judge_name(host) or as_an_answer:
            raise refusal
    why = "no block list has it" if config.origins.default == "allow" else "it is on origins.allow"
    caveat = "the egress proxy also judges the addresses that a name resolves to"
    return [("allowed", f"{why}; {caveat}")]


def _dialect_of(body: Json) -> Dialect:
    """A file has no path to say, so its fields must."""
    if "input" in body:
        has_its_fields = body.keys() & {"dimensions", "encoding_format"}
        is_embedding = has_its_fields or "embed" in str(body.get("model"))
        return EMBEDDINGS if is_embedding else RESPONSES
    tools = body.get("tools") if isinstance(body.get("tools"), list) else []
    has_schemas = any(isinstance(tool, dict) and "input_schema" in tool for tool in tools or ())
    is_messages = has_schemas or body.keys() & {"system", "thinking", "stop_sequences"}
    return MESSAGES if is_messages else CHAT


async def _explain_request(settings: Settings, body: Json) -> list[Row]:
    request = Request.read(_dialect_of(body), _AS_OPENCODE, {}, body)
    async with connect(settings) as (servers, rulebook):
        rules = await rulebook.for_model(request.prompt.model)
        if body.get("messages") == []:  # a model's name alone, which `run` would ask for thus
            wire_format = rules.router.resolve(request.prompt.model).route.format
            history: Json = {"input" if wire_format == "responses" else "messages": []}
            body = {"model": request.prompt.model} | history
            request = Request.read(_DIALECTS[wire_format], _AS_OPENCODE, {}, body)
        private, project = _on_the_disk(settings) if request.prompt.user_messages else (None, None)
        admission = Admission(rules, request, session := Sessions().get(""), private, project)
        sealed, target = admission.admit(request), admission.target
        lines = [*_route(request, target, sealed), *_changes(request, admission, sealed)]
        for name, times in session.states.of(WithholdingState).passages.items():
            lines.append(("withholds", f"{counted(times, 'passage')} of {name}"))
        if request.prompt.user_messages and not target.route.is_free:
            lines.append(("cost", f"${admission.worst_case_usd:.4f} at worst"))
        try:
            await servers.check_local(target)
        except Refusal as refusal:
            if refusal.reason.status < 500:
                raise
            lines.append(("warning", "the server did not answer, so its model was not checked"))
        return lines + [("warning", each) for each in servers.warnings(target.id)]


def _route(request: Request, target: Target, sealed: Sealed) -> Iterator[Row]:
    route, asked = target.route, request.prompt.model
    yield "model", target.id if target.id == asked else f"{asked} -> {target.id}"
    yield "route", f"{route.name} ({route.base_url}{sealed.path})"
    if route.retention is Retention.UNVERIFIED:
        yield "warning", "this server is not verified to keep nothing, and its cost is estimated"
    if route.retention is Retention.CONTRACT:
        yield "retention", "zero, by your contract; not verified"
    if not (route.is_free or route.is_openrouter or route.prices):
        yield "warning", f"its cost is a guess; routes.{route.name}.prices would make it exact"
    preferences = loads(sealed.body).get("provider", {})
    yield from (("price", line) for line in _prices(target, preferences))
    for endpoint in target.endpoints:
        name = f"{endpoint.tag} ({endpoint.provider})"
        if is_preferred(endpoint, preferences, target.tier):
            yield "endpoint", name + _TOOL_SUPPORT[endpoint.takes_tools]
        elif endpoint.tier:
            yield "excluded", f"{name}: the {endpoint.tier} tier, which was not asked for"
        else:
            yield "excluded", f"{name}: provider preferences"
    for endpoint in target.excluded:
        yield "excluded", f"{endpoint.tag} ({endpoint.provider}): Safety Retention"
    if route.is_openrouter and not target.endpoints:
        yield "warning", "no catalogue lists its endpoints, so Safety Retention may not be excluded"


def _prices(target: Target, preferences: Json) -> Iterator[str]:
    facts = facts_of(target, preferences)
    if facts["input_usd"]:
        prices = price(facts["input_usd"]), price(facts["output_usd"])
        yield "${} in, ${} out, a million tokens".format(*prices)
    allowed = (each for each in target.endpoints if is_preferred(each, preferences, target.tier))
    if steps := {each.from_tokens for endpoint in allowed for each in endpoint.prices} - {0}:
        yield f"it rises for a prompt of {' or '.join(f'{n:,}' for n in sorted(steps))} tokens"
    if facts["cache_write_usd"]:
        yield f"${price(facts['cache_write_usd'])} a million tokens that are written to a cache"
    if facts["request_usd"]:
        yield f"up to ${facts['request_usd']:g} more for each request"


def _changes(request: Request, admission: Admission, sealed: Sealed) -> Iterator[Row]:
    notes = admission.gate.notes
    for field, value in loads(sealed.body).items():
        if value != request.body.get(field):
            yield "sets", f"{field} = {dumps(value).decode()}"
    if sealed.dropped:
        yield "drops", ", ".join(sealed.dropped)
    if request.prompt.withdrawn:
        yield "removes", f"the tools {', '.join(request.prompt.withdrawn)}"
    for reason, action, _ in notes:
        if reason not in (Reason.SECRET_FOUND, Reason.PRIVATE_TEXT):
            yield action.value, Refusal(reason).explanation
    if kinds := Counter(note.subject for note in notes if note.action is Action.MASK):
        yield "secrets", ", ".join(f"{kind} ({count})" for kind, count in kinds.items())
        for place in dict.fromkeys(_MASKED.findall(sealed.body.decode())):
            yield "masks", place
