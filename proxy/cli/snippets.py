"""Text for the user's own files: shell functions and service units."""

import plistlib
import sys
from pathlib import Path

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
