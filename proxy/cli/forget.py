"""The `forget` command, for when an engagement ends."""

import re
import shlex
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from proxy.cli.manage import clear_sandboxes, confirm, running_projects
from proxy.files import write_whole
from proxy.git import project_folder, project_key, project_name
from proxy.ledger import writing
from proxy.ledger.database import LedgerError
from proxy.ledger.recorder import FILE_NAME as FINGERPRINTS
from proxy.ledger.report import reading
from proxy.ledger.sent import SentRecord, among
from proxy.ledger.store import LedgerStore
from proxy.lenient_json import dumps, loads
from proxy.opencode_places import data_folder, database_of, in_sessions
from proxy.private_files.memory import memory_of
from proxy.project.register import Register
from proxy.reasons import UserError, counted, printable
from proxy.sandbox.store import SandboxStore, remove
from proxy.settings import Settings, environment
from proxy.upstream.catalogue import Rulebook


class Held(NamedTuple):
    description: str
    delete: Callable[[], object]


def forget(settings: Settings, folder: Path, *, is_sure: bool) -> None:
    top, register = folder.expanduser().resolve(), Register(settings.state_dir)
    if (main := project_folder(top)) != top and main in top.parents:
        raise UserError(f"{top} is part of the project {main}; name that")
    if any(each.is_relative_to(top) for each in running_projects()):
        raise UserError(f"zdrgate is running in {top}; end it first")
    places = register.below(top)
    projects = [each for each in register.all() if each in places]
    try:
        held = [*_in_the_ledger(settings, places), *_in_held_lists(settings.state_dir, top)]
        held += _in_files(settings, places, projects)
        print(f"zdrgate holds {'this' if held else 'nothing'} for {printable(str(top), 1000)}")
        print("" if top.is_dir() else "There is no such folder now.\n", end="")
        descriptions = dict.fromkeys(each.description for each in held)
        for line in (*(f"project {each}" for each in projects), *descriptions):
            print(f"  {printable(line, 1000)}")
        if held and confirm("Delete it?", is_sure=is_sure):
            for each in held:
                each.delete()
            print("Deleted.")
    except (LedgerError, OSError, sqlite3.Error) as error:
        raise UserError(f"not all of it could be deleted: {error}") from None
    _name_what_opencode_keeps(top)


def _in_the_ledger(settings: Settings, places: set[Path]) -> Iterator[Held]:
    if not (store := LedgerStore.of(settings.config.ledger, settings.state_dir)).exists:
        return
    keys = set(map(project_key, places))
    with reading(store) as db:
        rows = db.execute("SELECT project_key, session, sum(requests) FROM totals GROUP BY 1, 2")
    rows = [row for row in rows if row[0] in keys]

    def delete() -> None:
        with reading(store) as db:
            writing.forget(db, {key for key, _, _ in rows})

    record, test = SentRecord(settings.state_dir), f"project_key IN {among(keys)}"
    if record.where(test):
        yield Held("the names of the files, secrets and hosts", partial(record.delete, test))
    if rows:
        yield Held(f"the records of {counted(int(sum(row[2] for row in rows)), 'request')}", delete)
    sessions = [f'["{session}",' for _, session, _ in rows if session]
    yield from _lines_of(settings.state_dir / FINGERPRINTS, sessions, "fingerprints of secrets")


def _in_held_lists(state: Path, top: Path) -> Iterator[Held]:
    """Another project holds its neighbours' lists with its own, which must stay."""
    for file in state.glob("lists/*"):
        with suppress(FileNotFoundError, ValueError):
            held = loads(file.read_bytes())
            rest = ([each for each in f if not Path(each[0]).is_relative_to(top)] for f in held)
            if (kept := list(filter(None, rest))) != held:
                yield Held("lists of private files", partial(write_whole, file, dumps(kept)))


def _in_files(settings: Settings, places: set[Path], projects: list[Path]) -> Iterator[Held]:
    state, secret = settings.state_dir, Rulebook(settings, None).current.secret
    stores = [each for each in SandboxStore.all(state) if each.is_of(places)]
    if stores:
        named = f"{counted(len(stores), 'sandbox store')}, with OpenCode's sessions in them"
        yield Held(named, partial(clear_sandboxes, stores))
    names = {*map(project_key, places), *(memory_of(state, secret, str(p)).name for p in places)}
    kinds = {"withheld": "hashes of private text", "lists": "lists of private files"}
    kinds |= {"checkpoints": "checkpoints, with copies of its files"}
    kinds |= {"checked": "what OpenCode said of its config", "projects": "the projects' paths"}
    for kind, description in kinds.items():
        if files := [f for f in state.glob(f"{kind}/*") if re.split(r"\W", f.name)[0] in names]:
            yield Held(description, partial(list, map(remove, files)))
    others = {project_name(each) for each in Register(state).all() if each not in projects}
    own = {project_name(each) for each in projects} - others
    marks = [form.format(name) for name in own for form in (" [{}] ", '"project":"{}"')]
    for log in state.glob("run.log*"):
        yield from _lines_of(log, marks, f"lines of {log.name}")


def _lines_of(file: Path, marks: list[str], description: str) -> Iterator[Held]:
    def kept() -> list[bytes]:
        lines = file.read_bytes().splitlines(keepends=True)
        return [line for line in lines if not any(mark.encode() in line for mark in marks)]

    with suppress(FileNotFoundError):
        if len(b"".join(kept())) < file.stat().st_size:
            yield Held(description, lambda: file.write_bytes(b"".join(kept())))


def _name_what_opencode_keeps(top: Path) -> None:
    rows = in_sessions(database_of(environment()), "id, directory", "parent_id IS NULL")
    sessions = sorted({name for name, place in rows if Path(place).is_relative_to(top)})
    print(
        "\nOpenCode keeps its own sessions, with the files' text and the real passwords, in"
        f" {database_of(environment())}. Its snapshot, tool-output and log folders, in"
        f" {data_folder(environment())}, hold more, and can be deleted whole."
    )
    print(f"It has {counted(len(sessions), 'session')} of this folder" + ":" * bool(sessions))
    for session in sessions:
        print(f"  opencode session delete {printable(shlex.quote(session), 200)}")
