"""The `config` command."""

import asyncio
import logging
from contextlib import AsyncExitStack
from importlib.resources import files
from pathlib import Path

import orjson

from proxy import settings as reader
from proxy.cli import snippets
from proxy.cli.serve import api_key_for, with_stored_key
from proxy.conversation import Json
from proxy.core.route import OPENROUTER
from proxy.launch.opencode.lock import fragment_for_either, identify
from proxy.launch.opencode.program import Program, find
from proxy.reasons import UserError, say
from proxy.records import log as logs
from proxy.server.service import local_url
from proxy.settings import Settings
from proxy.upstream.gateway import joined
from proxy.upstream.servers import OwnModels, RouteModels, connect

_TOKEN_VARIABLE = "ZDRGATE_GATEWAY__TOKEN"
_MEMBERS_TOKEN = f"{{env:{_TOKEN_VARIABLE}}}"
_EXAMPLE = "zdrgate.example.toml"


def print_config(what: str, file: Path | None, gateway: str | None) -> None:
    if what == "example":
        # A wheel carries a copy; a checkout has the original.
        packaged = files("proxy") / _EXAMPLE
        source = packaged if packaged.is_file() else Path(__file__).parents[2] / "config" / _EXAMPLE
        print(source.read_text(encoding="utf-8"), end="")
        return
    if what in snippets.FUNCTIONS:
        print(snippets.FUNCTIONS[what])
        return
    settings = reader.load(file, gateway={"url": gateway})
    if what in ("systemd", "launchd"):
        print((snippets.systemd if what == "systemd" else snippets.launchd)(settings.file))
        return
    config = settings.config
    if what == "opencode":
        value = asyncio.run(_for_opencode(settings, _offered_models(settings)))
    else:
        value = config.model_dump(mode="json")  # secrets come out masked
        value["server"]["state_dir"] = str(settings.state_dir)
        value = {
            "file": settings.file and str(settings.file),
            "key": settings.key and str(settings.key),
        } | value
    print(orjson.dumps(value, option=orjson.OPT_INDENT_2).decode())


def _offered_models(settings: Settings) -> OwnModels:
    """The gateway's named routes. Without them the rest is still of use."""
    try:
        offer = joined(settings).offer
    except UserError as error:
        say(f"its named routes are left out, since {error}")
        return {}
    routes = offer.routes.items() if offer else ()
    return {name: RouteModels(r.format, r.models) for name, r in routes if name != OPENROUTER}


async def _for_opencode(settings: Settings, offered: OwnModels) -> Json:
    logs.configure(logging.NullHandler(), as_json=False)
    env, config = reader.environment(), settings.config
    try:
        opencode = Program(find(env), Path.cwd())
    except UserError:
        fragment = fragment_for_either
    else:
        fragment = (await identify(opencode, env, AsyncExitStack())).fragment
    if config.gateway.url:
        if _TOKEN_VARIABLE not in env:
            say(f"start OpenCode with your token in {_TOKEN_VARIABLE}")
        return fragment(config.gateway.url.removesuffix("/v1"), _MEMBERS_TOKEN, offered)
    own: OwnModels = {}
    if config.routes:
        async with connect(settings) as (servers, rulebook):
            own = servers.own_models(await servers.served_models(await rulebook.settled()))
    url = local_url(config.server.host, config.server.port)
    return fragment(url, api_key_for(with_stored_key(settings)), own)
