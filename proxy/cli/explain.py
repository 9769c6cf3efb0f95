"""The `explain` command. It fetches the catalogue, sends no prompt, and opens no URL."""

import asyncio
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import orjson
from ada_url import URL

from proxy import clients, hosts
from proxy.config import Config
from proxy.conversation import Json, Prompt
from proxy.dialects import CHAT, EMBEDDINGS, MESSAGES, RESPONSES
from proxy.dialects.base import MAX_BODY_BYTES, Dialect, parse_body
from proxy.policy.origins.egress import EgressPolicy
from proxy.policy.origins.urls import OriginPolicy
from proxy.policy.profiles.tools import Profiles
from proxy.policy.routing.privacy import covers
from proxy.policy.routing.routes import Target
from proxy.reasons import Reason, Refusal, printable
from proxy.records import log as logs
from proxy.server.gateway import Gateway, open_gateway
from proxy.settings import Settings, read_text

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
    dialect = _dialect_of(body)
    prompt = dialect.read(body)
    async with open_gateway(settings) as gateway:
        named = gateway.catalog.router.is_named_route(prompt.model)
        router = gateway.catalog.router if named else await gateway.catalog.wait()
        target = router.resolve(prompt.model, needs_listing=dialect.needs_listing)
        lines = list(_describe(gateway, dialect, body, prompt, target))
        if target.own_server:
            try:
                await gateway.own_servers[target.route].check_local(target.wire_id)
            except Refusal as refusal:
                if refusal.reason.status < 500:
                    raise
                lines.append(("warning", "the server did not answer, so its model was not checked"))
        return lines


def _describe(
    gateway: Gateway, dialect: Dialect, body: Json, prompt: Prompt, target: Target
) -> Iterator[tuple[str, str]]:
    config = gateway.config
    sealed = gateway.privacy.seal(body, prompt, dialect.fields, target, "")
    dialect.complete(sealed.body, own_server=target.own_server)
    base_url = (config.routes[target.route] if target.own_server else config.openrouter).base_url
    yield "model", target.id if target.id == prompt.model else f"{prompt.model} -> {target.id}"
    yield "route", f"{target.route} ({base_url}{dialect.path})"
    preferences = sealed.body.get("provider", {})
    for endpoint in target.endpoints:
        wanted = any(covers(slug, endpoint.tag) for slug in preferences.get("only", [endpoint.tag]))
        ignored = any(covers(slug, endpoint.tag) for slug in preferences.get("ignore", []))
        name = f"{endpoint.tag} ({endpoint.provider})"
        yield (
            ("endpoint", name)
            if wanted and not ignored
            else ("excluded", f"{name}: provider preferences")
        )
    for endpoint in target.excluded:
        yield "excluded", f"{endpoint.tag} ({endpoint.provider}): Safety Retention"
    if not (target.own_server or target.endpoints):
        yield "warning", "no catalogue lists its endpoints, so Safety Retention cannot be excluded"
    for field, value in sealed.body.items():
        if value is not body.get(field) and value != body.get(field):
            yield "sets", f"{field} = {orjson.dumps(value).decode()}"
    if sealed.dropped:
        yield "drops", ", ".join(sealed.dropped)
    profiles = Profiles(config.tools, [config.tools.profile], clients.GENERIC)
    if denied := [tool for tool in prompt.tools if not profiles.offers(tool)]:
        yield "removes", f"the tools {', '.join(denied)}"
