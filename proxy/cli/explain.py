"""The `explain` command. It fetches the catalogue, sends no prompt, and opens no URL."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ada_url import URL

from proxy import admission, hosts
from proxy.admission import Admitted
from proxy.cli.models import facts_of, price
from proxy.config import Config
from proxy.conversation import Action, Json
from proxy.dialects import CHAT, EMBEDDINGS, MESSAGES, RESPONSES
from proxy.dialects.base import MAX_BODY_BYTES, Dialect, parse_body
from proxy.lenient_json import dumps, loads
from proxy.policy.origins.egress import EgressPolicy
from proxy.policy.origins.urls import OriginPolicy
from proxy.policy.routing.privacy import is_preferred
from proxy.policy.secrets.values import PREFIX
from proxy.policy.sessions import Sessions
from proxy.reasons import Reason, Refusal, printable
from proxy.records import log as logs
from proxy.settings import Settings, read_text
from proxy.upstream.servers import connect

_MASKED = re.compile(rf"""(?:(?<!\\)[\w.:=@/ -]){{0,40}}{PREFIX}[0-9a-f]{{16}}""")
_AS_OPENCODE = {"user-agent": "opencode/1"}  # whose secrets are masked by default
_TOOL_SUPPORT = {True: ", takes tools", False: ", takes no tools", None: ""}
_LOOKS_LIKE_URL = re.compile(
    r"\s*([\w+.-]+:[/\\]|(file|about|data|blob|view-source|javascript|https?):|[\[/]"
    r"|([\w-]+(\.[\w-]+)*\.[a-z]{2,}\.?|localhost|metadata|instance-data|(0x[\da-f]+|[\d.])+)([:/]|$))",
    re.IGNORECASE,
)


def explain(settings: Settings, subject: str) -> int:
    logs.configure(logging.NullHandler(), as_json=False)
    config, file = settings.config, Path(subject)
    is_named = subject in config.models.aliases or subject.partition("/")[0] in config.routes
    try:
        if "://" not in subject and _is_file(file):
            lines = asyncio.run(_explain_request(settings, _read_request(file)))
        elif _LOOKS_LIKE_URL.match(subject) and not is_named:
            lines = _explain_url(config, subject)
        else:
            lines = asyncio.run(_explain_request(settings, {"model": subject, "messages": []}))
    except Refusal as refusal:
        print(f"refused   {refusal.explanation}")
        return 1
    for label, text in lines:
        print(f"{label:9} {printable(text, 2000)}")
    return 0


def _is_file(file: Path) -> bool:
    with suppress(OSError):  # a name too long for a file's
        return file.suffix.lower() == ".json" or file.is_file()
    return False


def _read_request(file: Path) -> Json:
    if file.is_file() and file.stat().st_size > MAX_BODY_BYTES:
        raise Refusal(Reason.BODY_TOO_LARGE)
    return parse_body(read_text(file).encode())


def _explain_url(config: Config, url: str) -> list[tuple[str, str]]:
    if refusal := OriginPolicy(config.origins).judge_url(url):
        raise refusal
    with suppress(ValueError):
        host = hosts.host_of(URL(url if "://" in url else f"http://{url}"))
        policy = EgressPolicy(config)
        if refusal := policy.judge_name(host) or (
            policy.judge_answer(host, host) if hosts.addresses_in(host) else None
        ):
            raise refusal
    why = "no block list has it" if config.origins.default == "allow" else "it is on origins.allow"
    return [
        ("allowed", f"{why}; the egress proxy also judges the addresses that a name resolves to")
    ]


def _dialect_of(body: Json) -> Dialect:
    """A file has no path to say, so its fields must."""
    if "input" in body:
        is_embedding = "embed" in str(body.get("model")) or body.keys() & {
            "dimensions",
            "encoding_format",
        }
        return EMBEDDINGS if is_embedding else RESPONSES
    tools = body.get("tools") if isinstance(body.get("tools"), list) else []
    has_schemas = any(isinstance(tool, dict) and "input_schema" in tool for tool in tools or ())
    return (
        MESSAGES if has_schemas or body.keys() & {"system", "thinking", "stop_sequences"} else CHAT
    )


async def _explain_request(settings: Settings, body: Json) -> list[tuple[str, str]]:
    request = admission.read(_dialect_of(body), _AS_OPENCODE, body)
    async with connect(settings) as (servers, rulebook):
        rules = await rulebook.for_model(request.prompt.model)
        admitted = admission.admit(rules, Sessions(), request)
        lines = [*_route(settings.config, request, admitted), *_changes(admitted)]
        if request.prompt.user_messages and not admitted.target.own_server:
            lines.append(("cost", f"${admitted.worst_case_usd:.4f} at worst"))
        try:
            await servers.check_local(admitted.target)
        except Refusal as refusal:
            if refusal.reason.status < 500:
                raise
            lines.append(("warning", "the server did not answer, so its model was not checked"))
        return lines


def _route(
    config: Config, request: admission.Request, admitted: Admitted
) -> Iterator[tuple[str, str]]:
    target, asked = admitted.target, request.prompt.model
    base_url = (config.routes[target.route] if target.own_server else config.openrouter).base_url
    yield "model", target.id if target.id == asked else f"{asked} -> {target.id}"
    yield "route", f"{target.route} ({base_url}{request.dialect.path})"
    preferences = loads(admitted.body).get("provider", {})
    if (facts := facts_of(target, preferences))["input_usd"]:
        yield (
            "price",
            f"${price(facts['input_usd'])} in, ${price(facts['output_usd'])} out, a million tokens",
        )
    for endpoint in target.endpoints:
        name = f"{endpoint.tag} ({endpoint.provider})"
        if is_preferred(endpoint, preferences):
            yield "endpoint", name + _TOOL_SUPPORT[endpoint.takes_tools]
        elif endpoint.tier:
            yield "excluded", f"{name}: the {endpoint.tier} tier, which was not asked for"
        else:
            yield "excluded", f"{name}: provider preferences"
    for endpoint in target.excluded:
        yield "excluded", f"{endpoint.tag} ({endpoint.provider}): Safety Retention"
    if not (target.own_server or target.endpoints):
        yield "warning", "no catalogue lists its endpoints, so Safety Retention may not be excluded"


def _changes(admitted: Admitted) -> Iterator[tuple[str, str]]:
    changes = admitted.changes
    for field, value in changes.set_fields.items():
        yield "sets", f"{field} = {dumps(value).decode()}"
    if changes.dropped_fields:
        yield "drops", ", ".join(changes.dropped_fields)
    if changes.withdrawn_tools:
        yield "removes", f"the tools {', '.join(changes.withdrawn_tools)}"
    for reason, action, _ in changes.notes:
        if reason is not Reason.SECRET_FOUND:
            yield action.value, Refusal(reason).explanation
    if kinds := Counter(note.subject for note in changes.notes if note.action is Action.MASK):
        yield "secrets", ", ".join(f"{kind} ({count})" for kind, count in kinds.items())
        for place in dict.fromkeys(_MASKED.findall(admitted.body.decode())):
            yield "masks", place
