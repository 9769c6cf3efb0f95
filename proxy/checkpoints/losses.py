"""What a turn has destroyed of the user's work. An edit, a move or a commit destroys nothing."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from stat import S_ISLNK, S_ISREG

from proxy.checkpoints import Checkpoint, File, Staged
from proxy.checkpoints.store import CheckpointStore
from proxy.checkpoints.survey import git_lines
from proxy.commands.paths import name_of
from proxy.git import checkouts_around, git_output, repositories_in

DELETED, EMPTIED, OVERWRITTEN = "deleted", "emptied", "overwritten"
REVERTED, RESTAGED = "put back to its committed text", "put back to its staged text"
_EVERY_TIP = "--git-dir=.", "--work-tree=.", "show-ref", "--head", "--hash"
_LARGEST_TEXT = 4 * 2**20
_SURVIVING_SHARE = 0.1  # of the user's own words, below which a change is no edit


def note_losses(root: Path, store: CheckpointStore, before: Checkpoint, now: Checkpoint) -> None:
    """Into `before`."""
    lost = {}
    for path in before.users:
        old, staged = before.files[path], before.staged.get(path, Staged()).id
        if fate := _fate_of(root / path, store, old, now.files.get(path), staged):
            lost[path] = fate
    in_commits = _in_new_commits(root, before, now) if lost or before.staged else set()
    new_paths = now.files.keys() - before.files.keys()
    new_names = set(map(name_of, new_paths))
    arrived = {file.id for path, file in now.files.items() if before.id_at(path) != file.id}
    for path, fate in list(lost.items()):
        content, is_news = before.files[path].id, path not in before.lost_files
        is_committed = before.files[path].ids & in_commits
        if content in arrived or (is_news and fate == DELETED and name_of(path) in new_names):
            before.users.discard(path)  # it has moved, and may be edited in its new place
            del lost[path]
        elif is_committed or (is_news and fate != OVERWRITTEN and path in in_commits):
            del lost[path]
    before.lost_files = lost
    lost_staged = _lost_staged(root, store, before, now, in_commits) if before.staged else ()
    before.lost_staged = list(lost_staged)

    tips = {commit for refs in now.refs.values() for commit in refs.values()}
    if before.refs.keys() - now.refs.keys():  # a submodule's history outlasts its files
        for checkout in islice(checkouts_around(root), 1):
            for folder in repositories_in(checkout.common_folder):
                tips.update(git_lines(folder, *_EVERY_TIP))
    before.lost_refs = [
        (repository, name)
        for repository, refs in before.refs.items()
        for name, commit in refs.items()
        if commit not in tips and (name != "HEAD" or [*refs.values()].count(commit) == 1)
        if repository not in now.refs or _is_lost(root, repository, name, before, now)
    ]


def _lost_staged(
    root: Path, store: CheckpointStore, before: Checkpoint, now: Checkpoint, in_commits: set[str]
) -> Iterator[str]:
    held = in_commits | {each.id for each in now.staged.values()}
    held |= {content for file in now.files.values() for content in (*file.ids, file.committed)}
    for path, staged in before.staged.items():
        ids = before.files[path].ids if path in before.files else set()
        if staged.id not in held and staged.id not in ids:  # or it has its file's fate
            later = store.content(before.id_at(path)) if ids & in_commits else root / path
            if _is_dropped(root / before.repository_of(path), later, staged, now.id_at(path)):
                yield path


@lru_cache(4096)
def _is_dropped(repository: Path, file: Path, staged: Staged, _now: str) -> bool:
    """Whether the file lacks that text too. A later draft of it is as good."""
    with suppress(OSError):
        text, committed = _blob(repository, staged.id), _blob(repository, staged.committed)
        return _is_gone(text, committed, file.read_bytes())
    return True


def _blob(repository: Path, content_id: str) -> bytes:
    return (content_id and git_output(repository, "cat-file", "blob", content_id)) or b""


def _is_gone(text: bytes, committed: bytes, now: bytes) -> bool:
    """Whether next to none is left of the words that no commit has."""
    words = re.compile(rb"[\w\x80-\xff]+").findall
    own = set(words(text)).difference(words(committed))
    return len(own.intersection(words(now))) < _SURVIVING_SHARE * len(own)


def _fate_of(file: Path, store: CheckpointStore, old: File, new: File | None, staged: str) -> str:
    if not new:  # it may have grown past the limit on size
        return "" if file.is_file() else DELETED
    if new.id == old.id:
        return ""
    if S_ISLNK(new.mode) and not S_ISLNK(old.mode):
        return DELETED
    if new.ids & {old.committed, new.committed, staged}:
        return RESTAGED if staged in new.ids else REVERTED
    return EMPTIED if not new.size else OVERWRITTEN * _is_overwritten(file, store, old, new)


@lru_cache(4096)
def _is_overwritten(file: Path, store: CheckpointStore, old: File, new: File) -> bool:
    if not S_ISREG(old.mode) or max(old.size, new.size) > _LARGEST_TEXT:
        return False
    with suppress(OSError):
        kept, committed = store.content(old.id).read_bytes(), _blob(file.parent, old.committed)
        return b"\0" not in kept and _is_gone(kept, committed, file.read_bytes())
    return False


def _history(repository: Path, tips: set[str], without: set[str], *options: str) -> list[str]:
    given = "".join(f"{each}\n" for each in (*tips, *(f"^{commit}" for commit in without)))
    return git_lines(repository, "rev-list", *options, "--ignore-missing", "--stdin", given=given)


def _in_new_commits(root: Path, before: Checkpoint, now: Checkpoint) -> set[str]:
    """The IDs and the paths of the files that were committed or stashed since."""
    found = set()
    for repository, refs in now.refs.items():
        old = set(before.refs.get(repository, {}).values())
        new = set(refs.values()) - old
        for line in _history(root / repository, new, old, "--objects") if new else ():
            content_id, _, path = line.partition(" ")
            found |= {content_id, repository + path}
    return found


def _is_lost(root: Path, repository: str, name: str, before: Checkpoint, now: Checkpoint) -> bool:
    folder, commit = root / repository, before.refs[repository][name]
    if not git_lines(folder, "cat-file", "-t", commit):
        return True
    old = set(before.refs[repository].values())
    reaching = {*now.refs[repository].values(), *git_lines(folder, "rev-parse", "--all")}
    # A commit that is amended or rebased keeps its author and its date.
    authorship = "--no-commit-header", "--format=%at %ae"
    unreached = set(_history(folder, {commit}, reaching, *authorship))
    if not name.startswith("stash "):
        return not unreached <= set(_history(folder, reaching - old, old, *authorship))
    # One that was popped is in the working tree.
    changed = git_lines(folder, "diff-tree", "-r", "--diff-filter=d", f"{commit}^", commit)
    stashed = {line.split()[3] for line in changed}
    stashed |= {line.split()[2] for line in git_lines(folder, "ls-tree", "-r", f"{commit}^3")}
    return bool(unreached) and not stashed <= {each.id for each in now.files.values()}
