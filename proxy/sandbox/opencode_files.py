"""OpenCode's own config in the sandbox, and the files that any of its configs name."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from proxy.opencode_places import CONFIG_CONTENT, PLUGINS, project_folders, users_folders
from proxy.sandbox.bubblewrap import CLOSED, Mount, MountKind
from proxy.sandbox.git_view import is_stand_in
from proxy.sandbox.planner import Planner
from proxy.sandbox.store import SandboxStore
from proxy.settings import CA_VARIABLE

_INSTRUCTIONS = (".claude/CLAUDE.md", ".claude/skills", ".agents/skills")
_NAME_FILES = ("OPENCODE_CONFIG", CA_VARIABLE, "SSL_CERT_FILE")
# Without these in a config folder, OpenCode 1 fails, or waits for an install that cannot end.
_AS_IF_INSTALLED = {
    ".gitignore": "node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore\n",
    "package-lock.json": '{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}',
}
_JSON_VALUE = re.compile(r'"((?:[^"\\\n]|\\.)*)"(\s*:)?')
_CODE = re.compile(r"(?:file://)?([\w@./~-]+\.(?:[cm]?[jt]sx?|py|sh|rb)|\.{1,2}/[\w@./-]+)")
_SCHEMA_ONLY = '{"$schema": "https://opencode.ai/config.json"}\n'
_OLD_STAND_INS = dict.fromkeys(("opencode.json", "opencode.jsonc"), _SCHEMA_ONLY)
_OLD_STAND_INS |= dict.fromkeys(("tui.json", "tui.jsonc"), "{}\n")


def add(planner: Planner, folder: Path) -> None:
    planner.lend(PLUGINS)
    for path in _instructions(planner):
        planner.lend_with_links(path)
    for config_folder in users_folders(planner.env):
        _rebuild(planner, config_folder)
    for file, text in _configs(planner, folder):
        for value in _values(text):
            for path in planner.paths_in(value):
                planner.name_if_missing(path, planner.short(file))


def _instructions(planner: Planner) -> list[Path]:
    named = [Path(planner.env[name]).absolute() for name in _NAME_FILES if planner.env.get(name)]
    return [*(planner.home / name for name in _INSTRUCTIONS), *named]


def _rebuild(planner: Planner, folder: Path) -> None:
    """Entry by entry, so that what it lacks can be added without touching it."""
    if planner.is_writable(folder):
        return
    mounts = planner.plan.mounts
    mounts[folder] = mounts[folder / "node_modules"] = CLOSED
    for name, text in _AS_IF_INSTALLED.items():
        mounts[folder / name] = Mount(MountKind.TEXT, text=text)
    for entry in folder.glob("*"):
        if planner.plan.access(entry) is not MountKind.OWN:
            lend = planner.lend if entry.name == "node_modules" else planner.lend_with_links
            lend(entry)


def _configs(planner: Planner, folder: Path) -> Iterator[tuple[Path, str]]:
    """The user's and the project's, each with its text."""
    dotted = (each / ".opencode" for each in project_folders(folder))
    for place in (*users_folders(planner.env), *project_folders(folder), *dotted):
        for file in (*place.glob("opencode.json*"), *place.glob("tui.json*")):
            with suppress(OSError):
                if file.is_file():
                    yield file, file.read_text(errors="replace")
    if named := planner.env.get("OPENCODE_CONFIG"):
        yield Path(named).absolute(), planner.read(Path(named).absolute()) or ""
    yield Path(CONFIG_CONTENT), planner.env.get(CONFIG_CONTENT, "")


def users_variables(planner: Planner) -> Iterator[str]:
    """Those that the user's own configs refer to. A project's could ask for any."""
    folders = users_folders(planner.env)
    for file, text in _configs(planner, planner.home):
        is_named = file.name == CONFIG_CONTENT or file in _instructions(planner)
        if (is_named or file.parent in folders) and not planner.is_writable(planner.follow(file)):
            yield from re.findall(r"\{env:([^}]+)\}", text)


def _values(text: str) -> list[str]:
    return [value for value, is_a_key in _JSON_VALUE.findall(text) if not is_a_key]


def loaded_from_the_project(planner: Planner, folder: Path) -> dict[str, str]:
    """What the agent can write and OpenCode would load, under another name than its usual ones.

    Each comes with the folder in which it is loaded: the root, for the user's own config.
    """
    found: dict[str, str] = {}
    for file, text in _configs(planner, folder):
        start = file.parent.parent if file.parent.name == ".opencode" else file.parent
        is_the_projects = planner.is_writable(file)
        for value in _values(text):
            paths = [path for path in planner.paths_in(value) if path.suffix]
            if code := _CODE.fullmatch(value):
                paths += [file.parent / code[1], (start if is_the_projects else folder) / code[1]]
            for path in paths:
                if not path.is_dir() or any(path.glob("index.*")):
                    found[os.path.normpath(path)] = str(start if is_the_projects else folder)
    for place in (*users_folders(planner.env), *_instructions(planner)):
        for each in (place, *place.glob("*"), *place.glob("[!n]*/*")):
            found[str(planner.follow(each))] = "/"
    return {path: where for path, where in found.items() if planner.is_writable(Path(path))}


def upgrade(store: SandboxStore, folder: Path) -> Iterator[str]:
    """An older zdrgate kept plans in the store, and may have left stand-ins in the project."""
    for place in project_folders(folder):
        for name, text in _OLD_STAND_INS.items():
            if is_stand_in(place / name, text):
                (place / name).unlink()
    plans = folder / ".opencode/plans"
    for plan in store.folder.glob("plans/*"):
        if plans.resolve() == plans and not os.path.lexists(plans / plan.name):
            plans.mkdir(parents=True, exist_ok=True)
            shutil.move(plan, plans / plan.name)
            yield f"moved the plan {plan.name} from the sandbox's store to {plans}"
