"""Where private files may be, by the settings and the project, and the files that list them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from proxy.config import Privacy
from proxy.files import or_user_error, readings_of
from proxy.git import Checkout, project_root, projects_checkouts
from proxy.lenient_json import parse_jsonc
from proxy.project.lists import Family, PatternList
from proxy.reasons import UserError

# Those that deny an agent access. A list that only keeps files out of an index is not among them.
USUAL_LISTS = """
    .aiignore .cursorignore .aiexclude .geminiignore .codeiumignore .windsurfignore .clineignore
    .rooignore .kilocodeignore .qwenignore opencode.json opencode.jsonc .opencode/opencode.json
    .opencode/opencode.jsonc .claude/settings.json .claude/settings.local.json
""".split()
_MAX_LIST_BYTES = 2**18
SETTING = "privacy.private_files"
_ABSOLUTE = re.compile(r"!?(/|~[/\\]|[A-Za-z]:[/\\])")
_WILD = re.compile(r"[*?\[]")


class Others(NamedTuple):
    """What holds in the folders of other projects."""

    closed: dict[str, str]  # with the setting that closes it; none for an open one within those
    listed: dict[str, tuple[str, ...]]  # those whose lists count, with their entries' own lines


@dataclass(frozen=True)
class Scope:
    privacy: Privacy
    folder: Path | None  # where OpenCode works; `serve` has none
    others: Others = Others({}, {})  # noqa: RUF009

    @cached_property
    def _checkouts(self) -> list[Checkout]:
        return projects_checkouts(self.folder.resolve()) if self.folder else []

    @cached_property
    def root(self) -> Path | None:
        return self.folder and project_root(self.folder.resolve())

    @cached_property
    def roots(self) -> list[str]:
        """A list or a file that git does not track may be in the main worktree alone."""
        main = [each.main for each in self._checkouts[:1] if each.is_on_record]
        return list(dict.fromkeys(each.as_posix() for each in (self.root, *main) if each))

    def brought_here(self, family: Family) -> Family:
        """The main worktree's lists, at the same places in this one."""
        return {
            self.roots[0] + folder.removeprefix(main): patterns
            for main in self.roots[1:]
            for folder, patterns in family.items()
            if f"{folder}/".startswith(f"{main}/")
        }

    def worktrees(self) -> list[str]:
        with_others = (c for c in self._checkouts[:1] if (c.common_folder / "worktrees").is_dir())
        return [tree.as_posix() for each in with_others for tree in each.worktrees()]

    @cached_property
    def list_names(self) -> list[str]:
        """Those that any folder of the project may have."""
        bare = (name for name in self.privacy.ignore_files if not re.search(r"[/\\]", name))
        usual = (name for name in USUAL_LISTS if name not in self.privacy.skip_lists)
        return list(dict.fromkeys([*usual, *bare])) if self.root else []

    @cached_property
    def folders_above(self) -> list[str]:
        """Within a repository that this one lies in."""
        if not (self.root and self._checkouts):
            return []
        outermost = self._checkouts[-1].root
        return [each.as_posix() for each in self.root.parents if each.is_relative_to(outermost)]

    @cached_property
    def named_lists(self) -> list[tuple[str, bool]]:
        """Those that the settings give with a path, and whether each must exist."""
        named = [Path(n).expanduser() for n in self.privacy.ignore_files if re.search(r"[/\\]", n)]
        start = self.root or Path()
        whole = ((start / name, name.is_absolute()) for name in named)
        return [(path.as_posix(), must_exist) for path, must_exist in whole if path.is_absolute()]

    def families_of(self, patterns: PatternList) -> list[Family]:
        """Of a list that is the user's own. `/a` may start at the disk's root or the project's."""
        absolute = PatternList(patterns.source, tuple(map(_from_the_disks_root, patterns.lines)))
        families = [{"": absolute}, *({root: patterns} for root in self.roots)]
        return [family for family in families if all(family.values())]

    def repositories(self, places: list[str]) -> list[str]:
        """The project. Under `serve`, that is whichever one a private place lies in."""
        found = (each for place in places for each in projects_checkouts(Path(place))[:1])
        own = self.roots[:1] or [each.root.as_posix() for each in found]
        return list(dict.fromkeys([*own, *self.others.listed]))

    def is_anothers(self, path: str) -> bool:
        closed = (folder for folder, rule in self.others.closed.items() if rule)
        is_ours = path.startswith(tuple(f"{root}/" for root in self.roots))
        others = (*closed, *(() if is_ours else self.others.listed))
        return path.startswith(tuple(f"{folder}/" for folder in others))


def is_absolute(pattern: str) -> bool:
    return bool(_ABSOLUTE.match(pattern.strip()))


def _from_the_disks_root(line: str) -> str:
    """With the links in its fixed part followed, as they are in each path that is judged."""
    if not is_absolute(line):
        return ""
    sign, path = re.findall(r"(!?)(.*)", line.strip().replace("\\", "/"))[0]
    parts = Path(path).expanduser().parts
    fixed = list(takewhile(lambda part: not _WILD.search(part), parts))
    if len(fixed) < 2:  # `/*.csv` means the project's
        return ""
    whole = Path(*fixed).resolve().joinpath(*parts[len(fixed) :]).as_posix()
    return f"{sign}/{whole.lstrip('/')}{'/' * path.endswith('/')}"


def places_in(family: Family) -> Iterator[str]:
    """The deepest folder or file that holds all that each absolute pattern matches."""
    for line in family[""].lines if "" in family else ():
        if line.startswith("/"):
            parts = takewhile(lambda part: not _WILD.search(part), line.split("/")[1:])
            place = "/".join(parts).rstrip("/")
            yield place if re.match("[A-Za-z]:", place) else f"/{place}"


def read_list(path: str) -> PatternList:
    """An empty one if there is no such file. Raises UserError."""
    if not os.path.isfile(path):
        return PatternList(path, ())
    with or_user_error(f"cannot read {path}"), open(path, "rb") as file:
        content = file.read(_MAX_LIST_BYTES + 1)
    if len(content) > _MAX_LIST_BYTES:
        raise UserError(f"{path} is over 256 KiB; list folders, and not each file")
    if not (readings := readings_of(content)):
        raise UserError(f"{path} is not text; save it as UTF-8")
    if not path.endswith((".json", ".jsonc")):
        return PatternList(path, tuple("\n".join(readings).splitlines()))
    denies = "deny" in readings[0]  # only then does a slip in it matter to us
    return PatternList(path, tuple(_read_denials(path, readings[0]) if denies else ()))


def _read_denials(path: str, text: str) -> Iterator[str]:
    """Of OpenCode 1 and 2, whose `*` crosses folders, and of Claude Code."""
    config, folder = parse_jsonc(text, path), re.sub(r"(/\.opencode|/\.claude)?/[^/]*$", "", path)
    rules = []
    match config:
        case {"permissions": {"deny": list(denied)}}:
            for found in filter(None, (re.fullmatch(r"Read\((.+)\)", str(d)) for d in denied)):
                yield os.path.expanduser(found[1]).replace("//", "/").removeprefix(folder)
        case {"permissions": list(given)}:
            tables = (each for each in given if isinstance(each, dict))
            reads = (each for each in tables if each.get("action") == "read")
            rules = [(str(each.get("resource")), each.get("effect")) for each in reads]
        case {"permission": {"read": dict(by_pattern)}}:
            rules = list(by_pattern.items())
    for pattern, effect in rules:
        line = os.path.expanduser(pattern).removeprefix(folder)
        line = re.sub(r"^\*+/", "**/", re.sub(r"/\*+(?=[^*/]|$)", "/**/*", line))
        yield line if effect == "deny" else "" if line == "*" else f"!{line}"
