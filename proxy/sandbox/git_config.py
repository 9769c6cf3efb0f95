"""Git's config as a list of entries: which are harmless, and which of the user's come inside."""

import os
import re
import subprocess
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from proxy import Env
from proxy.files import find_program
from proxy.git import checkouts_around
from proxy.sandbox.bubblewrap import OURS, Mount, MountKind
from proxy.sandbox.planner import Planner
from proxy.sandbox.tool_settings import without_logins
from proxy.secrets.scanner import secrets_in
from proxy.secrets.values import classify

# Not a local path or a transport of another program's: a fetch or a push would run code from there.
_NETWORK_URL = r"(?:https?|ssh|git)://[\w\[][^\s]*|(?:\w[\w.-]*@)?\w[\w.-]*:(?!:|//)[^\s-][^\s]*"
_REMOTE = rf"\.|\w[\w.-]*|{_NETWORK_URL}"
PER_WORKTREE, REF_FORMAT = "extensions.worktreeconfig", "extensions.refstorage"
SPARSE = re.compile(r"core\.sparsecheckout(cone)?|index\.sparse")
_HARMLESS = {
    r"branch\..+\.(remote|pushremote)|remote\.pushdefault": _REMOTE,
    r"(remote|submodule)\..+\.(url|pushurl)": _NETWORK_URL,
    r"branch\..+\.(merge|rebase|description)|remote\..+\.(fetch|push|tagopt|prune)": ".*",
    r"submodule\..+\.(active|branch)|lfs\.(repositoryformatversion|.+\.(access|locksverify))": ".*",
    r"user\.(name|email)|pull\.(rebase|ff)|push\.(default|autosetupremote)|fetch\.prune": ".*",
    r"core\.(autocrlf|eol|filemode|ignorecase|symlinks|logallrefupdates)|rerere\.enabled": ".*",
    SPARSE.pattern: ".*",
}
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Entry(NamedTuple):
    key: str
    value: str
    scope: str = ""  # system, global, local, worktree or command
    origin: str = ""  # the file


def run(*words: str | Path, cwd: Path = Path("/"), env: Env | None = None) -> str:
    """`git config`, which starts no other program. With no git, there is no config."""
    with suppress(OSError):
        if git := find_program("git"):
            done = subprocess.run([git, "config", *words], cwd=cwd, env=env, capture_output=True)
            return os.fsdecode(done.stdout)
    return ""


def _entry(item: str, *source: str) -> Entry:
    key, has_value, value = item.partition("\n")
    return Entry(key, value if has_value else "true", *source)


def in_force(folder: Path, env: Env) -> list[Entry]:
    """With all that is included."""
    fields = run("--list", "-z", "--show-scope", "--show-origin", cwd=folder, env=env).split("\0")
    triples = zip(fields[::3], fields[1::3], fields[2::3], strict=False)
    top = next((checkout.root for checkout in checkouts_around(folder)), folder)  # where git stands
    return [
        _entry(item, scope, os.path.normpath(top / origin.removeprefix("file:")))
        for scope, origin, item in triples
    ]


def in_file(file: Path) -> list[Entry]:
    """Its own entries alone. A link or a pipe in its place has none."""
    if file.is_symlink() or not file.is_file():
        return []
    return [_entry(item) for item in run("--file", file, "--list", "-z").split("\0") if item]


def changed(content: bytes, changes: dict[str, list[str]]) -> bytes:
    """A config, with these values in place of each key's old ones."""
    with TemporaryDirectory() as folder:
        (draft := Path(folder, "config")).write_bytes(content)
        for key, values in changes.items():
            run("--file", draft, "--unset-all", key)
            for value in values:
                run("--file", draft, "--add", "--", key, value)
        return draft.read_bytes()


def value_of(entries: Iterable[Entry], key: str) -> str | None:
    return {entry.key: entry.value for entry in entries}.get(key)


def is_true(value: str | None) -> bool:
    return (value or "").lower() in ("true", "yes", "on", "1")


def is_include(entry: Entry) -> bool:
    return bool(re.fullmatch(r"include(if\..*)?\.path", entry.key))


def is_harmless(entry: Entry) -> bool:
    """Whether it can make git run nothing that it would not run anyway."""
    allowed = (values for keys, values in _HARMLESS.items() if re.fullmatch(keys, entry.key))
    return any(re.fullmatch(values, entry.value, re.DOTALL) for values in allowed)


def as_text(entries: Iterable[Entry]) -> str:
    lines = []
    for entry in entries:
        section, _, name = entry.key.rpartition(".")
        section, has_subsection, subsection = section.partition(".")
        heading = f'{section} "{subsection.translate(_ESCAPES)}"' if has_subsection else section
        lines.append(f'[{heading}]\n\t{name} = "{entry.value.translate(_ESCAPES)}"\n')
    return "".join(lines)


_LOGINS = re.compile(
    r"credential\..*|core\.askpass|http\.(.*\.)?(extraheader|cookiefile|ssl(key|cert))"
)
_OF_NO_USE = re.compile(r"https?\.(.*\.)?proxy|core\.fsmonitor|maintenance\.repo")
_NAMES_A_FILE = re.compile(
    r"core\.(excludesfile|attributesfile|hookspath)|commit\.template|init\.templatedir"
    r"|gpg\.ssh\.(allowedsigners|revocation)file|http\.(.*\.)?sslca(info|path)|blame\.ignorerevsfile"
)
_NEEDS_NO_FILE = re.compile(r"user\.signingkey|gpg\..*program|safe\.directory|core\.worktree")


def add(planner: Planner, entries: list[Entry], more: list[Entry], untrusted: set[Path]) -> None:
    """`more` are ours. No path is lent on the word of an `untrusted` file."""
    usable = [e for e in entries if not (is_include(e) or _OF_NO_USE.fullmatch(e.key))]
    secret = [e for e in usable if e.scope == "global" and _is_secret(e)]
    usable = [entry for entry in usable if entry not in secret]
    users = (entry for entry in usable if entry.scope == "global")
    kept = [Entry(without_logins(entry.key), without_logins(entry.value)) for entry in users]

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
        planner.plan.mounts[file] = Mount(MountKind.TEXT, text=as_text([*kept, *more]))
    if "GIT_CONFIG_GLOBAL" in planner.env:
        planner.plan.variables["GIT_CONFIG_GLOBAL"] = str(file)

    for name in ("ignore", "attributes"):
        planner.lend(planner.xdg("CONFIG") / "git" / name)
    for entry in usable:
        if not _NEEDS_NO_FILE.fullmatch(entry.key):
            _provide_for(planner, entry, untrusted)


def ignoring(planner: Planner, entries: list[Entry], hidden: Iterable[str]) -> list[Entry]:
    """`git add -A` fails on a file that it cannot open, so these join the user's own excludes."""
    if not (lines := sorted({re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in hidden})):
        return []
    own = value_of((each for each in entries if each.scope == "global"), "core.excludesfile")
    with suppress(OSError, ValueError):
        file = Path(re.sub("^~", str(planner.home), own)) if own else None
        lines.insert(0, (file or planner.xdg("CONFIG") / "git/ignore").read_text())
    planner.plan.mounts[OURS / "excludes"] = Mount(MountKind.TEXT, text="\n".join(lines))
    planner.note("private files that git does not track are hidden; sandbox.read lends one")
    return [Entry("core.excludesfile", str(OURS / "excludes"))]


def _is_secret(entry: Entry) -> bool:
    if entry.key == "user.signingkey":  # which only names one
        return False
    name, value = entry.key.rpartition(".")[2], without_logins(entry.value)
    is_named_so = classify(name) or re.search(r"token|secret$|pass(word|wd)?$", name)
    return bool(_LOGINS.fullmatch(entry.key) or is_named_so or secrets_in(value))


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
