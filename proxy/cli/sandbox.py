"""The `sandbox` command."""

import time
from pathlib import Path

from proxy.cli.tables import print_table
from proxy.launch.sandbox.journal import settle_dead_runs
from proxy.launch.sandbox.layout import project_root
from proxy.launch.sandbox.sessions import count_sessions
from proxy.launch.sandbox.store import SandboxStore
from proxy.launch.sandbox.unaccepted import UnacceptedChanges
from proxy.reasons import UserError, printable


def sandbox(state_dir: Path, action: str, everywhere: bool) -> None:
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
        this_projects = SandboxStore.of(state_dir, project_root(Path.cwd(), Path.home()))
        _clear(
            [each for each in SandboxStore.all(state_dir) if everywhere or each == this_projects]
        )


def _name(store: SandboxStore) -> str:
    return printable(str(store.project or store.folder.name), 1000)


def _list(state_dir: Path) -> None:
    rows = [
        (
            _name(store),
            f"{count_sessions(store.database):,}",
            f"{store.size() / 1e6:,.0f} MB",
            time.strftime("%Y-%m-%d", time.localtime(store.last_used)),
        )
        for store in SandboxStore.all(state_dir)
    ]
    if rows:
        print_table(("project", "sessions", "size", "last used"), rows, ("sessions", "size"))
        print(f"\nAll of it is in {state_dir / 'sandbox'}.")
    else:
        print("No sandbox has kept anything.")
    for path in UnacceptedChanges(state_dir).read():
        print(f"Changed under a sandbox, and not accepted: {printable(path, 1000)}")


def _clear(stores: list[SandboxStore]) -> None:
    in_use = []
    for store in stores:
        name = _name(store)
        if store.clear():
            print(f"Cleared the sessions, caches and files of {name}")
        else:
            in_use.append(name)
    if in_use:
        raise UserError(f"a sandbox is running in {', '.join(in_use)}; end it first")
    if not stores:
        print("No sandbox has kept anything for this project.")
