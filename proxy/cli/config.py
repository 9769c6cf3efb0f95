"""The `config` command: settings, and text for the user's own files."""

import asyncio
import plistlib
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from importlib.resources import files
from pathlib import Path

from proxy import Json
from proxy import settings as reader
from proxy.cli.serve import api_key_for, with_stored_key
from proxy.git import entries_for
from proxy.launcher.lock import identify
from proxy.lenient_json import pretty
from proxy.opencode import fragments
from proxy.opencode.program import Program, find
from proxy.projects import bound, set_by_entries
from proxy.reasons import UserError, say
from proxy.routing.route import OPENROUTER
from proxy.service import local_url
from proxy.settings import Settings
from proxy.upstream.gateway import joined
from proxy.upstream.servers import OwnModels, RouteModels, connect

# These send no prompt, and must reach the real program.
_DIRECT = "auth providers upgrade update uninstall completion --version -v --help -h".split()
# It does not fall back to the plain program, which would send prompts with no guard.
_GONE = (
    "zdrgate is not installed. For plain OpenCode, delete the function opencode"
    " from your shell's start-up file, and open a new terminal."
)
_POSIX = f"""opencode() {{
  case "${{1-}}" in
    {"|".join(_DIRECT)}) command opencode "$@" ;;
    *) command -v zdrgate >/dev/null || {{ echo "{_GONE}" >&2; return 127; }}
       zdrgate run -- "$@" ;;
  esac
}}"""
_FISH = f"""function opencode
    if contains -- "$argv[1]" {" ".join(_DIRECT)}
        command opencode $argv
    else if not command -q zdrgate
        echo "{_GONE}" >&2
        return 127
    else
        zdrgate run -- $argv
    end
end"""
_POWERSHELL = f"""function opencode {{
    if ($args[0] -in {", ".join(map(repr, _DIRECT))}) {{
        & (Get-Command opencode -CommandType Application)[0] @args
    }} elseif (-not (Get-Command zdrgate -ErrorAction Ignore)) {{
        Write-Error "{_GONE}"
    }} else {{
        zdrgate run '--' @args
    }}
}}"""
FUNCTIONS = {"bash": _POSIX, "zsh": _POSIX, "fish": _FISH, "powershell": _POWERSHELL}


def _command(file: Path | None) -> list[str]:
    """With -P, no folder that happens to be named `proxy` is taken for ours."""
    config = ["--config", str(file.absolute())] if file else []
    return [sys.executable, "-P", "-m", "proxy", "serve", *config]


def systemd(file: Path | None) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$", "\n": "\\n"})
    command = " ".join(f'"{word.translate(escapes)}"' for word in _command(file))
    return f"""# Save as ~/.config/systemd/user/zdrgate.service, and then run:
# systemctl --user enable --now zdrgate
[Unit]
Description=zdrgate

[Service]
ExecStart={command}
ExecReload=kill -HUP $MAINPID
Restart=on-failure

[Install]
WantedBy=default.target"""


def launchd(file: Path | None) -> str:
    agent = {"Label": "zdrgate", "ProgramArguments": _command(file), "RunAtLoad": True}
    log = str(Path.home() / "Library/Logs/zdrgate.log")
    agent |= {"StandardOutPath": log, "StandardErrorPath": log}
    return plistlib.dumps(agent | {"KeepAlive": {"SuccessfulExit": False}}).decode().rstrip()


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
    if what in FUNCTIONS:
        print(FUNCTIONS[what])
        return
    settings = reader.load(file, gateway={"url": gateway})
    if what in ("systemd", "launchd"):
        print((systemd if what == "systemd" else launchd)(settings.file))
        return
    config = settings.config
    if what == "opencode":
        value = asyncio.run(_for_opencode(settings, _offered_models(settings)))
    else:
        settings = reader.load_for_a_run(file, Path.cwd(), gateway=gateway)
        config = bound(config, entries_for(config, Path.cwd()))
        value = config.model_dump(mode="json")  # secrets come out masked
        given = config.model_dump(mode="json", exclude_unset=True).get("projects", {})
        value |= {"projects": given, "set_here_by": set_by_entries(config)}
        value["server"]["state_dir"] = str(settings.state_dir)
        found = {"file": settings.file, "key": settings.key}
        value = {name: each and str(each) for name, each in found.items()} | value
    print(pretty(value))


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
    env, config = reader.environment(), settings.config
    try:
        opencode = Program(find(env), Path.cwd())
    except UserError:
        fragment: Callable[[str, str, OwnModels], Json] = fragments.for_either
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
