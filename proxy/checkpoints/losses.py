"""What a turn has destroyed of the user's work. An edit, a move or a commit destroys nothing."""

from pathlib import Path
from stat import S_ISLNK

from proxy.checkpoints import Checkpoint, File
from proxy.checkpoints.survey import git_lines
from proxy.commands.paths import name_of

DELETED, EMPTIED, REVERTED = "deleted", "emptied", "put back to its committed text"


def note_losses(root: Path, before: Checkpoint, now: Checkpoint) -> None:
    """Into `before`. A file that was put back stays lost, even if the agent then edits it."""
    fates = {path: _fate_of(before.files[path], now.files.get(path)) for path in before.users}
    for path, fate in before.lost_files.items():
        is_back = path in now.files and now.files[path].id == before.files[path].id
        fates[path] = fates[path] or (fate if fate == REVERTED and not is_back else "")
    # What has grown past the limit on size is still there.
    doubtful = {
        p: fate
        for p, fate in fates.items()
        if fate and (p in now.files or not (root / p).is_file())
    }
    in_commits = _in_new_commits(root, before, now) if doubtful else set()
    arrived = {
        p: f for p, f in now.files.items() if p not in before.files or before.files[p].id != f.id
    }
    moved_to = {f.id for f in arrived.values()} | {
        name_of(p) for p in arrived.keys() - before.files.keys()
    }
    for path in list(doubtful):
        old = before.files[path]
        is_committed = old.id in in_commits or (
            path in in_commits and path not in before.lost_files
        )
        is_moved = old.id in moved_to or (
            doubtful[path] == DELETED
            and name_of(path) in moved_to
            and path not in before.lost_files
        )
        if is_committed or is_moved:
            del doubtful[path]
            before.users -= {path} if is_moved else set()  # it may be edited in its new place
    before.lost_files = doubtful
    before.lost_refs = [
        (repository, name)
        for repository, refs in before.refs.items()
        for name, commit in refs.items()
        if repository in now.refs and now.refs[repository].get(name) != commit
        if _is_lost(root / repository, name, commit, now.refs[repository], now)
    ]


def _fate_of(old: File, new: File | None) -> str:
    if not new or (S_ISLNK(new.mode) and not S_ISLNK(old.mode)):
        return DELETED
    if new.id == old.id:
        return ""
    return REVERTED if new.id in (old.committed, new.committed) else "" if new.size else EMPTIED


def _in_new_commits(root: Path, before: Checkpoint, now: Checkpoint) -> set[str]:
    """The IDs and the paths of the files that were committed or stashed since."""
    found = set()
    for repository, refs in now.refs.items():
        old = before.refs.get(repository, {}).values()
        if new := set(refs.values()).difference(old):
            given = "".join(f"{each}\n" for each in (*new, *(f"^{commit}" for commit in old)))
            listed = git_lines(
                root / repository,
                "rev-list",
                "--objects",
                "--ignore-missing",
                "--stdin",
                given=given,
            )
            for content_id, _, path in (line.partition(" ") for line in listed):
                found |= {content_id, repository + path}
    return found


def _is_lost(
    repository: Path, name: str, commit: str, refs: dict[str, str], now: Checkpoint
) -> bool:
    given = "".join(f"^{each}\n" for each in refs.values())
    if not git_lines(
        repository, "rev-list", "-1", "--stdin", commit, "--not", "--all", given=given
    ):
        return not git_lines(repository, "cat-file", "-t", commit)  # or else something reaches it
    if not name.startswith("stash "):
        return True
    # One that was popped is in the working tree, perhaps merged.
    changes = (
        line.split(None, 5)
        for line in git_lines(repository, "diff-tree", "-r", f"{commit}^", commit)
    )
    stashed = {fields[3]: fields[5] for fields in changes if fields[3].strip("0")}
    stashed |= {
        line.split()[2]: line.partition("\t")[2]
        for line in git_lines(repository, "ls-tree", "-r", f"{commit}^3")
    }
    return not stashed.keys() <= {each.id for each in now.files.values()}
