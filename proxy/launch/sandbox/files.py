"""What is mounted in the sandbox. It starts empty, so whatever is not named here is absent."""

import hashlib
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import orjson

from proxy.launch.opencode.places import home_of, users_folder
from proxy.launch.opencode.program import PLUGINS
from proxy.launch.sandbox import toolchains
from proxy.launch.sandbox.project import Project
from proxy.reasons import UserError
from proxy.settings import CA_VARIABLE, Settings

PYTHON = Path(sys.executable).resolve()
_SYSTEM = tuple(
    Path("/", name)
    for name in "usr etc opt bin sbin lib lib32 lib64 sys nix/store var/lib/ca-certificates".split()
)
_CACHE = "/var/cache/agent"  # not in the home folder, where toolchains may be mounted
# These last between runs, in a folder of the sandbox's own.
_KEPT = """
    .npm .cargo/registry .cargo/git go/pkg .m2/repository .gradle/caches .bun/install/cache
    .local/share/pnpm/store .opencode/plan
""".split()
_INSTRUCTIONS = (".claude/CLAUDE.md", ".claude/skills", ".agents/skills")
_NAME_FILES = ("OPENCODE_CONFIG", CA_VARIABLE, "SSL_CERT_FILE")
_LEFT_OUT = re.compile(
    r"SSH_A\w+|DBUS_\w+|(WAYLAND_)?DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR|DOCKER_HOST|GPG_AGENT_INFO"
    r"|TMPDIR|OPENCODE_AUTH_CONTENT|AWS_(ACCESS|SECRET|SESSION)_\w+|AZURE_CLIENT_SECRET"
    r"|GOOGLE_APPLICATION_CREDENTIALS"
)
_GIT_IDENTITY = ("user.name", "user.email", "init.defaultbranch", "core.autocrlf", "pull.rebase")
# Without these in a config folder, OpenCode 1 fails, or waits for an install that cannot end.
_AS_IF_INSTALLED = {
    ".gitignore": "node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore\n",
    "package-lock.json": '{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}',
}


class Layout:
    def __init__(self, settings: Settings, project: Project, env: Mapping[str, str]) -> None:
        self._project, self._env, self._home = project, env, home_of(env)
        name = hashlib.sha256(bytes(project.root)).hexdigest()[:12]
        self._store = settings.state_dir / "sandbox" / f"{project.root.name[:40]}-{name}"
        own = (settings.state_dir, settings.file, settings.config.openrouter.key_file)
        self._hidden = [path.expanduser().resolve() for path in own if path]

        asked = settings.config.sandbox
        for path in (*asked.read, *asked.write):
            if not Path(path).exists():
                raise UserError(f"{path} is in sandbox.read or sandbox.write, and does not exist")
        self.read = self._outermost(self._needed()) + list(map(Path, asked.read))
        self.write = [project.root, *map(Path, asked.write)]
        if project.git_folder and not project.git_folder.is_relative_to(project.root):
            self.write.append(project.git_folder)
        if not project.writable:
            self.read, self.write = self.read + self.write, []

    def _xdg(self, kind: str, default: str) -> Path:
        return Path(self._env.get(f"XDG_{kind}_HOME") or self._home / default)

    def _needed(self) -> Iterator[Path]:
        env, home = self._env, self._home
        on_the_path = [Path(each) for each in env.get("PATH", "").split(":") if each[:1] == "/"]
        yield from toolchains.needed(filter(self._may_be_shown, on_the_path), home)
        yield from toolchains.of_program(PYTHON, home)
        yield from (Path(sys.base_prefix, "lib"), PLUGINS)
        yield from (home / name for name in _INSTRUCTIONS)
        yield from (Path(env[name]).absolute() for name in _NAME_FILES if env.get(name))

    def _may_be_shown(self, path: Path) -> bool:
        """Not what is there anyway, and not what a careless PATH would lay open."""
        is_there = any(map(path.is_relative_to, (*_SYSTEM, self._project.root)))
        private = (self._home.resolve(), self._project.root, Path("/tmp"), Path("/run"))
        return not is_there and not any(each.is_relative_to(path.resolve()) for each in private)

    def _outermost(self, paths: Iterable[Path]) -> list[Path]:
        kept: list[Path] = []
        for path in sorted(set(paths)):  # so that a folder comes right before what it holds
            is_covered = kept and path.is_relative_to(kept[-1])
            if not is_covered and path.exists() and self._may_be_shown(path):
                kept.append(path)
        return kept

    @cached_property
    def _kept(self) -> dict[Path, Path]:
        """Each place inside, with the sandbox's own folder for it."""
        places = {self._home / name: name.replace("/", "-").lstrip(".") for name in _KEPT}
        places[self._xdg("DATA", ".local/share") / "opencode"] = "opencode-data"
        places[self._xdg("STATE", ".local/state") / "opencode"] = "opencode-state"
        places[Path(_CACHE)] = "cache"
        return {place: self._store / name for place, name in places.items()}

    @contextmanager
    def prepared(self) -> Iterator[None]:
        import fcntl

        self._store.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (*self._kept.values(), self._store / "plans"):
            folder.mkdir(exist_ok=True)
        with (self._store / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            try:
                self._project.place_stand_ins()
                self._write_small_files()
                yield
            finally:
                with suppress(OSError):  # another sandbox of this project still needs them
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self._project.remove_stand_ins()

    def _write_small_files(self) -> None:
        """Of git's global config only the identity: the rest may hold tokens."""
        project = self._project
        settings = {
            key: project.git_config[key] for key in _GIT_IDENTITY if key in project.git_config
        }
        if self._env.get("GH_TOKEN") and shutil.which("gh", path=self._env.get("PATH")):
            settings['credential "https://github.com".helper'] = "!gh auth git-credential"
        lines = (
            "[{}]\n{} = {}\n".format(*key.rsplit(".", 1), orjson.dumps(value).decode())
            for key, value in settings.items()
        )
        (self._store / "gitconfig").write_text("".join(lines))

        ignored = ""
        with suppress(OSError, ValueError):
            ignored = (self._xdg("CONFIG", ".config") / "git/ignore").read_text()
        inside = [path for path in project.stand_ins if path.is_relative_to(project.root)]
        ignored += "".join(f"\n/{path.relative_to(project.root)}" for path in inside)
        (self._store / "ignore").write_text(ignored)
        for name, text in _AS_IF_INSTALLED.items():
            (self._store / name).write_text(text)

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in env.items() if not _LEFT_OUT.fullmatch(name)}
        if (browsers := self._home / ".cache/ms-playwright").exists():
            kept.setdefault("PLAYWRIGHT_BROWSERS_PATH", str(browsers))
        return kept | {"XDG_CACHE_HOME": _CACHE}

    def options(self, cwd: Path) -> list[str]:
        """For bubblewrap. Each mount lies over those before it, so the deeper ones come later."""
        mounts = sorted(self._mounts(), key=lambda mount: len(Path(mount[-1]).parts))
        sealed = [("--remount-ro", mount[-1]) for mount in mounts if mount[-1] in self._configs]
        last = (("--dir", cwd), *dict.fromkeys(sealed), ("--chdir", cwd))
        return [str(word) for option in (*mounts, *last) for word in option]

    @cached_property
    def _configs(self) -> list[Path]:
        """OpenCode's config folders."""
        own = users_folder(self._env)
        projects = (path for path in self._project.guarded if path.name == ".opencode")
        return [own, self._home / ".opencode", *projects]

    def _mounts(self) -> Iterator[tuple[str | Path, ...]]:
        project, store = self._project, self._store
        for path in filter(Path.exists, _SYSTEM):
            yield ("--symlink", path.readlink(), path) if path.is_symlink() else _read_only(path)
        yield from (("--proc", "/proc"), ("--dev", "/dev"))
        yield from (("--tmpfs", path) for path in ("/tmp", "/var/tmp", "/run", self._home))
        yield from (("--bind", source, place) for place, source in self._kept.items())
        yield "--ro-bind", store / "gitconfig", self._home / ".gitconfig"
        yield "--ro-bind", store / "ignore", self._xdg("CONFIG", ".config") / "git/ignore"
        yield from map(_read_only, self.read)
        yield from (("--bind", path, path) for path in (*self.write, *project.pinned))
        yield from (_read_only(path) for path in project.guarded if path not in self._configs)
        for folder in self._configs:
            yield from self._config_folder(folder)
        for path in filter(self._is_shown, (*self._hidden, *_sockets())):
            yield ("--tmpfs", path) if path.is_dir() else ("--ro-bind", "/dev/null", path)

    def _config_folder(self, folder: Path) -> Iterator[tuple[str | Path, ...]]:
        """Rebuilt entry by entry, so that what it lacks can be added without touching it."""
        yield "--tmpfs", folder
        is_the_projects = folder in self._project.guarded
        entries = {entry.name: entry for entry in folder.glob("*")}
        for name in _AS_IF_INSTALLED.keys() - entries.keys():
            yield "--ro-bind", self._store / name, folder / name
        if "node_modules" not in entries:
            yield "--dir", folder / "node_modules"
        if is_the_projects and "plans" not in entries:
            yield "--bind", self._store / "plans", folder / "plans"
        for name, entry in entries.items():
            if is_the_projects and entry.is_symlink():  # to mount it would be to follow it
                yield "--symlink", entry.readlink(), entry
            elif is_the_projects and name == "plans":
                yield "--bind", entry, entry
            elif entry.exists() and entry not in self._kept:
                yield _read_only(entry)

    def _is_shown(self, path: Path) -> bool:
        return path.exists() and any(map(path.is_relative_to, (*_SYSTEM, *self.read, *self.write)))


def _read_only(path: Path) -> tuple[str, Path, Path]:
    return "--ro-bind", path, path


def _sockets() -> set[Path]:
    """A Unix socket can be reached through a read-only mount too."""
    table = Path("/proc/net/unix").read_text(errors="replace")
    return {path for path in map(Path, re.findall(r" (/.*)", table)) if _is_socket(path)}


def _is_socket(path: Path) -> bool:
    with suppress(OSError):
        return path.is_socket()
    return False
