"""The `setup` command: a few questions, then changes to two of the user's files."""

import codecs
import difflib
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
import tomlkit
import typer

from proxy import settings as reader
from proxy.cli import snippets
from proxy.files import write_whole
from proxy.launch import start_line
from proxy.launch.sandbox import bubblewrap
from proxy.reasons import UserError, printable
from proxy.settings import Settings

_DEFINES_OPENCODE = re.compile(
    r"^\s*(alias\s+opencode\b|(function|set-alias)\s+opencode(?![\w-])|opencode\s*\(\))",
    re.MULTILINE | re.IGNORECASE,
)
_USUAL_DAILY_USD = "20"


@dataclass(frozen=True)
class FileEdit:
    file: Path
    before: str
    after: str


def setup(file: Path | None) -> None:
    env = reader.environment()
    settings = reader.load(file)
    file = (settings.file or reader.usual_file()).expanduser()
    changes = [_shell_function(env), _config(file, _chosen_settings(settings, env))]
    start_line.skip_hint(settings)
    if not (pending := [each for each in changes if each and each.after != each.before]):
        print("Nothing to change.")
        return
    for change in pending:
        _show(change)
    if not typer.confirm("\nWrite this?", default=True):
        print("Nothing was written.")
        return
    for change in pending:
        _write(change)
    print("Done. In a new terminal, `zdrgate doctor` checks a project.")


def _start_up_file(env: dict[str, str]) -> tuple[str, Path | None]:
    """The user's shell, and the file that each of its terminals reads."""
    usual = "powershell" if sys.platform == "win32" else ""
    shell, home = Path(env.get("SHELL") or usual).stem, Path.home()
    files = {
        "bash": home / (".bash_profile" if sys.platform == "darwin" else ".bashrc"),
        "zsh": Path(env.get("ZDOTDIR") or home) / ".zshrc",
        "fish": Path(env.get("XDG_CONFIG_HOME") or home / ".config") / "fish/config.fish",
        "powershell": platformdirs.user_documents_path() / "PowerShell/profile.ps1",
    }
    return shell, files.get(shell)


def _shell_function(env: dict[str, str]) -> FileEdit | None:
    shell, file = _start_up_file(env)
    if not file:
        print("Your shell is not known; `zdrgate config bash` prints a function to adapt.")
        return None
    text = _read(file)
    if _DEFINES_OPENCODE.search(text):
        whose = "already runs zdrgate" if "zdrgate run" in text else "is your own, and stays"
        print(f"The `opencode` in {file} {whose}.")
        return None
    print("A plain `opencode` has none of zdrgate's guards.")
    if not typer.confirm(f"Make `opencode` mean `zdrgate run`, in {file}?", default=True):
        return None
    function = f"# Added by `zdrgate setup`\n{snippets.FUNCTIONS[shell]}\n"
    gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
    return FileEdit(file, text, text + gap + function)


def _chosen_settings(settings: Settings, env: dict[str, str]) -> dict[tuple[str, str], Any]:
    """Those that differ from what is in force. Once there is a config, Enter changes nothing."""
    config, chosen = settings.config, dict[tuple[str, str], Any]()
    now = config.budget.daily_usd
    usual = f"{now:g}" if now is not None else "none" if settings.file else _USUAL_DAILY_USD
    question = "The most to spend in a day, in dollars, or none"
    if (budget := typer.prompt(question, default=usual, value_proc=_amount)) != now:
        chosen["budget", "daily_usd"] = budget
    if _sandbox_works(env):
        print("In the sandbox, the agent sees the project and no other file of yours.")
        usually = config.sandbox.enabled or not settings.file
        is_wanted = typer.confirm("Always use the sandbox?", default=usually)
        if is_wanted != config.sandbox.enabled:
            chosen["sandbox", "enabled"] = is_wanted
    return chosen


def _amount(answer: str) -> float | None:
    if answer.strip().lower() in ("none", "no", "n"):
        return None
    if not (found := re.fullmatch(r"\$? *(\d+(\.\d+)?)", answer.strip())):
        raise typer.BadParameter("type an amount such as 20 or 7.50, or none")
    return float(found[1]) if found[2] else int(found[1])


def _sandbox_works(env: dict[str, str]) -> bool:
    try:
        bubblewrap.command(env)
    except UserError:
        return False
    return True


def _config(file: Path, chosen: dict[tuple[str, str], Any]) -> FileEdit:
    document = tomlkit.parse((text := _read(file)).removeprefix("\ufeff"))
    for (section, key), value in chosen.items():
        if value is not None:
            document.setdefault(section, tomlkit.table())[key] = value
        elif key in document.get(section, ()):
            del document[section][key]
    return FileEdit(file, text, tomlkit.dumps(document) if chosen else text)


def _read(file: Path) -> str:
    """In a form that is written back byte for byte."""
    try:
        content = file.read_bytes() if file.exists() else b""
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UserError(f"{file} is not UTF-8 text; save it as UTF-8")
    return content.decode(errors="surrogateescape")


def _show(change: FileEdit) -> None:
    """Only the lines that change, since the others may hold keys."""
    print(f"\n{change.file}")
    lines = difflib.unified_diff(change.before.splitlines(), change.after.splitlines(), n=0)
    for line in list(lines)[2:]:
        if not line.startswith("@@"):
            print(f"  {line[0]} {printable(line[1:], 300)}")


def _write(change: FileEdit) -> None:
    try:
        write_whole(change.file.resolve(), change.after.encode(errors="surrogateescape"))
    except OSError as error:
        raise UserError(f"cannot write {change.file}: {error.strerror}") from None
