"""The `setup` command: a few questions, then changes to two of the user's files."""

import codecs
import difflib
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
import tomlkit
import typer

from proxy import Env
from proxy import settings as reader
from proxy.cli import config
from proxy.files import or_user_error, write_whole
from proxy.launcher import notices
from proxy.reasons import UserError, printable
from proxy.sandbox import bubblewrap
from proxy.settings import Settings

_DEFINES_OPENCODE = re.compile(
    r"^\s*(alias\s+opencode\b|(function|set-alias)\s+opencode(?![\w-])|opencode\s*\(\))",
    re.MULTILINE | re.IGNORECASE,
)
_USUAL_DAILY_USD = "20"
Choices = dict[tuple[str, str], Any]  # by the section and the key


@dataclass(frozen=True)
class FileEdit:
    file: Path
    before: str
    after: str


def setup() -> None:
    env, settings = reader.environment(), reader.load()
    done = settings.state_dir / notices.SET_UP
    changes = _shell_function(env)
    chosen = _chosen_settings(settings, env, is_first_time=not done.exists())
    changes.append(_config((settings.file or reader.usual_file()).expanduser(), chosen))
    with suppress(OSError):
        write_whole(done, b"")
    if not (pending := [each for each in changes if each.after != each.before]):
        print("Nothing to change.")
        return
    for change in pending:
        _show(change)
    if not typer.confirm("\nWrite this?", default=True):
        print("Nothing was written.")
        return
    for change in pending:
        with or_user_error(f"cannot write {change.file}"):
            write_whole(change.file.resolve(), change.after.encode(errors="surrogateescape"))
    print("Done. In a new terminal, `zdrgate doctor` checks a project.")


def _start_up_files(env: Env) -> tuple[str, list[Path]]:
    """The user's shell, and the files that its terminals read."""
    usual = "powershell" if sys.platform == "win32" else ""
    shell, home = Path(env.get("SHELL") or usual).stem, Path.home()
    login = home / ".bash_profile"  # a login shell, such as any on macOS, reads only this
    is_apart = (login.exists() or sys.platform == "darwin") and ".bashrc" not in _read(login)
    files = {
        "bash": [home / ".bashrc", *[login] * is_apart],
        "zsh": [Path(env.get("ZDOTDIR") or home) / ".zshrc"],
        "fish": [Path(env.get("XDG_CONFIG_HOME") or home / ".config") / "fish/config.fish"],
        "powershell": [platformdirs.user_documents_path() / "PowerShell/profile.ps1"],
    }
    return shell, files.get(shell, [])


def _shell_function(env: Env) -> list[FileEdit]:
    shell, files = _start_up_files(env)
    texts = {file: text for file in files if "zdrgate run" not in (text := _read(file))}
    if files and not texts:
        return []
    print("A plain `opencode` has none of zdrgate's guards.")
    if not files:
        print("Your shell is not known; `zdrgate config bash` prints a function to adapt.")
    elif own := [file for file in texts if _DEFINES_OPENCODE.search(texts[file])]:
        print(f"The `opencode` in {own[0]} is your own. Take it out, and run this again.")
    elif typer.confirm("Make `opencode` mean `zdrgate run`?", default=True):
        function = f"\n# Added by `zdrgate setup`\n{config.FUNCTIONS[shell]}\n"
        return [FileEdit(file, text, text + function) for file, text in texts.items()]
    return []


def _chosen_settings(settings: Settings, env: Env, *, is_first_time: bool) -> Choices:
    """Those that differ from what is in force. After the first time, Enter changes nothing."""
    config, chosen = settings.config, Choices()
    now = config.budget.daily_usd
    usual = f"{now:g}" if now is not None else _USUAL_DAILY_USD if is_first_time else "none"
    question = "The most to spend in a day, in dollars, or none"
    if (budget := typer.prompt(question, default=usual, value_proc=_amount)) != now:
        chosen["budget", "daily_usd"] = budget
    if _sandbox_works(env):
        print("In the sandbox, the agent sees the project and no other file of yours.")
        usually = config.sandbox.enabled or is_first_time
        is_wanted = typer.confirm("Always use the sandbox?", default=usually)
        if is_wanted != config.sandbox.enabled:
            chosen["sandbox", "enabled"] = is_wanted
    return chosen


def _amount(answer: str) -> float | None:
    if answer.strip().lower() in ("none", "no", "n"):
        return None
    if not (found := re.fullmatch(r"\$? *(\d+(\.\d+)?)", answer.strip())) or not float(found[1]):
        raise typer.BadParameter("type an amount such as 20 or 7.50, or none")
    return float(found[1]) if found[2] else int(found[1])


def _sandbox_works(env: Env) -> bool:
    try:
        bubblewrap.command(env)
    except UserError:
        return False
    return True


def _config(file: Path, chosen: Choices) -> FileEdit:
    document = tomlkit.parse((text := _read(file)).removeprefix("\ufeff"))
    for (section, key), value in chosen.items():
        if value is not None:
            document.setdefault(section, tomlkit.table())[key] = value
        elif key in document.get(section, ()):
            del document[section][key]
    edited = re.sub(r"\r?\n", "\r\n" if "\r\n" in text else "\n", tomlkit.dumps(document))
    return FileEdit(file, text, edited if chosen else text)


def _read(file: Path) -> str:
    """In a form that is written back byte for byte."""
    with or_user_error(f"cannot read {file}"):
        content = file.read_bytes() if file.exists() else b""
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
