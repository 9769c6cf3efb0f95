"""The user's global git settings, brought in without their logins, and the files that they name."""

import re
from collections.abc import Collection
from pathlib import Path

from proxy.commands.output import Output
from proxy.config import Secrets
from proxy.launch.sandbox import git_config
from proxy.launch.sandbox.git_config import Entry
from proxy.launch.sandbox.plan import Mount, MountKind
from proxy.launch.sandbox.planner import Planner
from proxy.launch.sandbox.tool_settings import without_logins
from proxy.policy.secrets.names import classify
from proxy.policy.secrets.scanner import Scanner
from proxy.programs import find_program

_LOGINS = re.compile(
    r"credential\..*|core\.askpass|http\.(.*\.)?(extraheader|cookiefile|ssl(key|cert))"
)
_OF_NO_USE = re.compile(r"https?\.(.*\.)?proxy|core\.fsmonitor|maintenance\.repo")
_NAMES_A_FILE = re.compile(
    r"core\.(excludesfile|attributesfile|hookspath)|commit\.template|init\.templatedir"
    r"|gpg\.ssh\.(allowedsigners|revocation)file|http\.(.*\.)?sslca(info|path)|blame\.ignorerevsfile"
)
_NEEDS_NO_FILE = re.compile(r"user\.signingkey|gpg\..*program|safe\.directory|core\.worktree")


def add(
    planner: Planner, entries: list[Entry], more: list[Entry], untrusted: Collection[Path]
) -> None:
    """`more` are ours. No path is lent on the word of an `untrusted` file."""
    usable = [e for e in entries if not (git_config.is_include(e) or _OF_NO_USE.fullmatch(e.key))]
    scanner = Scanner(Secrets(), b"")
    secret = [e for e in usable if e.scope == "global" and _is_secret(e, scanner)]
    usable = [entry for entry in usable if entry not in secret]
    kept = [
        Entry(without_logins(e.key), without_logins(e.value)) for e in usable if e.scope == "global"
    ]

    if planner.env.get("GH_TOKEN") and find_program("gh", planner.env):
        kept.append(Entry("credential.https://github.com.helper", "!gh auth git-credential"))
    elif secret:
        names = ", ".join(dict.fromkeys(without_logins(entry.key) for entry in secret))
        planner.note(
            f"git is inside without {names}; to lend a login, set GH_TOKEN=$(gh auth token)"
            ' and sandbox.variables = ["GH_TOKEN"]'
        )
    file = planner.home / ".gitconfig"
    if not planner.plan.shows(file):  # or the user has lent it whole
        planner.plan.mounts[file] = Mount(MountKind.TEXT, text=git_config.as_text([*kept, *more]))
    if "GIT_CONFIG_GLOBAL" in planner.env:
        planner.plan.variables["GIT_CONFIG_GLOBAL"] = str(file)

    for name in ("ignore", "attributes"):
        planner.lend(planner.xdg("CONFIG") / "git" / name)
    for entry in usable:
        if not _NEEDS_NO_FILE.fullmatch(entry.key):
            _provide_for(planner, entry, untrusted)


def _is_secret(entry: Entry, scanner: Scanner) -> bool:
    if entry.key == "user.signingkey":  # which only names one
        return False
    name, value = entry.key.rpartition(".")[2], without_logins(entry.value)
    is_named_so = classify(name) or re.search(r"token|secret$|pass(word|wd)?$", name)
    return bool(_LOGINS.fullmatch(entry.key) or is_named_so or scanner.find(Output(value)))


def _provide_for(planner: Planner, entry: Entry, untrusted: Collection[Path]) -> None:
    origin = planner.follow(Path(entry.origin))
    is_the_repositorys = entry.scope != "global" and origin.name in ("config", "config.worktree")
    is_trusted = origin not in untrusted and (is_the_repositorys or not planner.is_writable(origin))
    for path in planner.paths_in(entry.value):
        if is_trusted and _NAMES_A_FILE.fullmatch(entry.key):
            planner.lend_with_links(path)
        planner.name_if_missing(path, f"git's {entry.key}")
        if is_trusted and entry.key == "core.hookspath":
            _name_what_hooks_lack(planner, path)


def _name_what_hooks_lack(planner: Planner, folder: Path) -> None:
    """A hook that cannot find its list of banned words may just pass every commit."""
    for hook in sorted(folder.glob("*")):
        for path in planner.paths_in(planner.read(hook) or ""):
            if planner.home in path.parents:
                planner.name_if_missing(path, f"git's {hook.name} hook")
