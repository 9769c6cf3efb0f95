"""The `user`, `sandbox`, `restore`, `reload` and `status` commands."""

import hashlib
import os
import re
import secrets
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import date
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import orjson
import psutil
import typer

from proxy import Json, settings
from proxy.checkpoints.restoring import Restorer
from proxy.cli.models import print_table
from proxy.config import USER_NAME
from proxy.files import is_writable
from proxy.git import project_root
from proxy.lenient_json import pretty
from proxy.project.scope import Scope
from proxy.reasons import UserError, counted, printable, say
from proxy.routing.budget import dollars
from proxy.sandbox.journal import UnacceptedChanges, settle_dead_runs
from proxy.sandbox.store import SandboxStore, count_sessions
from proxy.settings import Settings, running_folder
from proxy.workspaces import HeldLists


def new_user(name: str) -> None:
    """The token goes to standard error, so that the rest can be appended to the config."""
    if not re.fullmatch(USER_NAME, name):
        raise UserError("a user's name is up to 64 letters, digits and any of _ . @ -")
    if _is_being_added_twice(name):
        raise UserError(f"the config has {name} already; for a new token, delete that entry first")
    token = f"zg_{secrets.token_urlsafe(24)}"
    print(f'\n[users."{name}"]\ntoken_sha256 = "{hashlib.sha256(token.encode()).hexdigest()}"')
    print("Once the config has a user, every client of `serve` needs a token.", file=sys.stderr)
    print(f"The token of {name}, which is not shown again: {token}", file=sys.stderr)


def _is_being_added_twice(name: str) -> bool:
    """TOML forbids that, and the file would no longer load."""
    with suppress(UserError, OSError):
        loaded = settings.load()
        if loaded.file and name in loaded.config.users:
            return os.path.samestat(loaded.file.stat(), os.fstat(sys.stdout.fileno()))
    return False


def confirm(question: str, *, is_sure: bool) -> bool:
    """Raises UserError where there is nobody to ask."""
    try:
        is_agreed = is_sure or typer.confirm(question)
    except typer.Abort:
        raise UserError("nothing was changed; to go on with no question, add --yes") from None
    print("" if is_agreed else "Nothing was changed.\n", end="")
    return is_agreed


def sandbox(state_dir: Path, action: str, everywhere: bool, is_sure: bool) -> None:
    if everywhere and action != "clear":
        raise UserError("--all goes only with clear")
    settle_dead_runs(state_dir)
    if action == "list":
        _list(state_dir)
    elif action == "accept":
        accepted = UnacceptedChanges(state_dir).accept(Path.cwd())
        lines = [f"Accepted {printable(path, 1000)}" for path in accepted]
        print("\n".join(lines) or "Nothing here is waiting to be accepted.")
    else:
        this_projects = SandboxStore.of(state_dir, project_root(Path.cwd()))
        stores = SandboxStore.all(state_dir)
        stores = [each for each in stores if everywhere or each == this_projects]
        names = ", ".join(map(_project_of, stores))
        if not stores:
            print("No sandbox has kept anything for this project.")
        elif confirm(f"Delete the sessions, caches and files of {names}?", is_sure=is_sure):
            clear_sandboxes(stores)


def _project_of(store: SandboxStore) -> str:
    return printable(str(store.project or store.folder.name), 1000)


def _list(state_dir: Path) -> None:
    rows = []
    for store in SandboxStore.all(state_dir):
        sessions, size = f"{count_sessions(store.database):,}", f"{store.size() / 1e6:,.0f} MB"
        rows.append((_project_of(store), sessions, size, str(date.fromtimestamp(store.last_used))))
    if rows:
        print_table(("project", "sessions", "size", "last used"), rows, ("sessions", "size"))
        print(f"\nAll of it is in {state_dir / 'sandbox'}.")
    else:
        print("No sandbox has kept anything.")
    for path in UnacceptedChanges(state_dir).read():
        print(f"Changed under a sandbox, and not accepted: {printable(path, 1000)}")


def clear_sandboxes(stores: list[SandboxStore]) -> None:
    in_use = []
    for store in stores:
        name = _project_of(store)
        if store.clear():
            print(f"Cleared the sessions, caches and files of {name}")
        else:
            in_use.append(name)
    if in_use:
        raise UserError(f"a sandbox is running in {', '.join(in_use)}; end it first")


_ANSWER_SECONDS = 10


def _ask_each(method: str, path: str) -> Iterator[Json]:
    if not is_writable(running_folder()):
        raise UserError(f"cannot tell what is running, since {running_folder()} cannot be written")
    for file in sorted(running_folder().glob("*.json")):
        with suppress(OSError, ValueError):
            entry = orjson.loads(file.read_bytes())
            if not _is_running(entry["pid"], since=file.stat().st_mtime):
                file.unlink()
                continue
            facts = {"pid": entry["pid"], "url": entry["url"], "project": None}
            yield facts | _ask(entry, method, path)


def running_projects() -> list[Path]:
    proxies = _ask_each("GET", "/control/status")
    return [Path(each["project"]) for each in proxies if each["project"]]


def _is_running(pid: int, since: float) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= since + 2
    return False


def _ask(entry: Json, method: str, path: str) -> Json:
    http = HTTPConnection(entry["url"].partition("//")[2], timeout=_ANSWER_SECONDS)
    with suppress(OSError, HTTPException), closing(http):
        http.request(method, path, headers={"x-zdrgate-control": entry["key"]})
        response = http.getresponse()
        if response.status == 200:
            return dict(orjson.loads(response.read()))
    return {"error": "it did not answer"}


def _name(proxy: Json) -> str:
    return printable(f"{proxy['project'] or 'serve'} ({proxy['url']})", 500)


def reload() -> int:
    answers = list(_ask_each("POST", "/control/reload"))
    for each in answers:
        if restart := each.get("needs_restart"):
            print(f"Reloaded {_name(each)}, but these need a restart: {', '.join(restart)}")
        elif "error" not in each:
            print(f"Reloaded {_name(each)}")
        if "warning" in each:
            say(f"in {_name(each)}, {each['warning']}")
    failed = [f"{_name(each)} is unchanged: {each['error']}" for each in answers if "error" in each]
    if failed:
        raise UserError("; ".join(failed))
    if not answers:
        print("No proxy is running.")
    return 0 if answers else 1


def accept(loaded: Settings) -> None:
    held = HeldLists(loaded.state_dir, Scope(loaded.config.privacy, Path.cwd()))
    held.write([])
    list(_ask_each("POST", "/control/reload"))
    print("This project's lists now count as they are on the disk.")


def status(as_json: bool) -> None:
    proxies = list(_ask_each("GET", "/control/status"))
    if as_json:
        print(pretty(proxies))
    else:
        print("\n\n".join(map(_described, proxies)) or "No proxy is running.")


def _described(proxy: Json) -> str:
    if "error" in proxy:
        return f"{_name(proxy)}\n  {proxy['error']}"
    stopped = [
        f"{each['reason']} at {time.strftime('%H:%M', time.localtime(each['time']))}"
        for each in reversed(proxy["interventions"])
    ]
    if passages := proxy["passages_withheld"]:
        stopped.insert(0, f"{counted(passages, 'private passage')} withheld")
    if masked := proxy["secrets_masked"]:
        stopped.insert(0, f"{counted(masked, 'secret')} masked")
    has_its_own = proxy["run_budget_usd"] is not None
    lines = {
        "model": proxy["model"] or "none yet",
        **({"this run": _spent(proxy["run_usd"], proxy["run_budget_usd"])} if has_its_own else {}),
        "session": _spent(proxy["session_usd"], proxy["session_budget_usd"]),
        "today": _spent(proxy["today_usd"], proxy["daily_budget_usd"]),
        **{entry: _spent(*amounts) for entry, amounts in proxy["entries_usd"].items()},
        "acted on": ", ".join(stopped) or "nothing",
        "page": proxy["page"],
    }
    return "\n".join([_name(proxy), *(f"  {label:9} {text}" for label, text in lines.items())])


def _spent(usd: float | None, budget: float | None) -> str:
    spent = "unknown" if usd is None else dollars(usd)
    return f"{spent}, with no budget" if budget is None else f"{spent} of {dollars(budget)}"


def restore(state_dir: Path, paths: list[Path], *, is_sure: bool) -> int:
    """The exit code."""
    settle_dead_runs(state_dir)
    root = project_root(Path.cwd().resolve())
    try:
        restorer = Restorer(state_dir, root)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the checkpoints of {root}: {error}") from None
    if not restorer.checkpoints:
        raise UserError(f"there is no checkpoint of {root}; go to where the run began")
    names = [os.path.relpath(path.absolute().parent.resolve() / path.name, root) for path in paths]
    named = (each for name in names for each in restorer.of_path(name))
    found = named if names else restorer.of_losses()
    if not (repairs := {each.description: each.make for each in found}):
        print("No checkpoint has another version of that." if names else "Nothing was lost.")
        return 0
    print("This would bring back:", *(printable(each, 1000) for each in repairs), sep="\n  ")
    if folders := [] if names else restorer.gone_folders():
        command = shlex.join(["zdrgate", "restore", *(str(root / each) for each in folders)])
        print(f"Other deleted files are in git. For those too: {printable(command, 2000)}")
    if not confirm("Go on?", is_sure=is_sure):
        return 0
    failures = 0
    for description, make in repairs.items():
        try:
            print(printable("; ".join(filter(None, [f"Restored {description}", make()])), 2000))
        except OSError as error:
            say(f"{description} was not restored: {error.strerror}")
            failures += 1
    restorer.save()
    return int(failures > 0)
