"""Brings back files and commits. It deletes nothing, and moves aside whatever it replaces."""

import os
import posixpath
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from proxy.checkpoints import Checkpoint, Staged, label_of
from proxy.checkpoints.losses import note_losses
from proxy.checkpoints.store import CheckpointStore
from proxy.checkpoints.survey import Survey, git_lines
from proxy.files import write_whole
from proxy.git import git_output, stage


class Repair(NamedTuple):
    description: str
    make: Callable[[], str]  # returns what the user should know of it; raises OSError


class Restorer:
    """Raises OSError, and ValueError for a damaged checkpoint."""

    def __init__(self, state_dir: Path, root: Path) -> None:
        self._root, self._store = root, CheckpointStore.of(state_dir, root)
        self._now = Survey(root, self._store).look(keeps=False)
        self._when = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{os.getpid()}"
        self.checkpoints = {name: self._store.read(name) for name in reversed(self._store.names())}
        for each in self.checkpoints.values():
            if each.is_open:
                note_losses(root, self._store, each, self._now)

    def of_losses(self) -> Iterator[Repair]:
        """Where one file was lost twice, its later text comes back."""
        seen: set[object] = set()
        for name, checkpoint in self.checkpoints.items():
            for path, fate in sorted(checkpoint.lost_files.items()):
                if path not in seen and not self._is_as_it_was(checkpoint, path):
                    yield self._repair(name, path, fate)
                seen.add(path)
            yield from self._lost_staged(checkpoint, ".")
            for repository, ref in checkpoint.lost_refs:
                commit = checkpoint.refs[repository][ref]
                if commit not in (*self._now.refs.get(repository, {}).values(), *seen):
                    put_back = partial(self._ref, repository, ref, commit)
                    yield Repair(label_of(ref, repository), put_back)
                seen.add(commit)

    def of_path(self, top: str) -> Iterator[Repair]:
        """Each file as the newest checkpoint has it in which it was otherwise than now."""
        seen = set[str]()
        for name, checkpoint in self.checkpoints.items():
            for path in sorted(checkpoint.files.keys() - seen):
                if Path(path).is_relative_to(top) and not self._is_as_it_was(checkpoint, path):
                    seen.add(path)
                    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(int(name[:10])))
                    yield self._repair(name, path, f"as it was at {when}")
            yield from self._lost_staged(checkpoint, top)

    def _lost_staged(self, checkpoint: Checkpoint, top: str) -> Iterator[Repair]:
        for path in (each for each in checkpoint.lost_staged if Path(each).is_relative_to(top)):
            replaces = ", in place of what is staged" * (path in self._now.staged)
            put_back = partial(self._staged, checkpoint, path)
            yield Repair(f"{path} (its staged text){replaces}", put_back)

    def _staged(self, checkpoint: Checkpoint, path: str) -> str:
        staged, repository = checkpoint.staged[path], checkpoint.repository_of(path)
        self._in_git(checkpoint, path, staged.id)
        aside = self._store.folder / "replaced" / f"{self._when}-staged" / path
        if newer := self._now.staged.get(path):
            write_whole(aside, self._in_git(checkpoint, path, newer.id))
        if not stage(self._root / repository, staged.mode, staged.id, path[len(repository) :]):
            raise OSError(0, f"git would not stage it; its staged text is the blob {staged.id}")
        checkpoint.lost_staged = [each for each in checkpoint.lost_staged if each != path]
        del checkpoint.staged[path]
        return f"what was staged is now {aside}" if newer else ""

    def gone_folders(self) -> list[str]:
        """Each that went with a loss, and with other files too."""
        found = set()
        for each in self.checkpoints.values():
            gone = each.folders.keys() - self._now.folders.keys()
            others = each.files.keys() - each.lost_files.keys()
            found |= gone & _folders_of(each.lost_files) & _folders_of(others)
        return sorted(name for name in found if posixpath.dirname(name) not in found)

    def _repair(self, name: str, path: str, why: str) -> Repair:
        replaces = ", in place of what is there" * os.path.lexists(self._root / path)
        return Repair(f"{path} ({why}){replaces}", partial(self._file, name, path))

    def _is_as_it_was(self, checkpoint: Checkpoint, path: str) -> bool:
        return self._now.files.get(path, ())[:2] == checkpoint.files[path][:2]

    def _file(self, name: str, path: str) -> str:
        checkpoint, replaced = self.checkpoints[name], None
        file, place = checkpoint.files[path], self._root / path
        content = self._content(checkpoint, path)
        for folder in reversed(Path(path).parents[:-1]):
            # A link that the agent has put in a folder's place could lead anywhere.
            if (whole := self._root / folder).is_symlink() or whole.is_file():
                replaced = self._store.move_aside(whole, str(folder), self._when)
            if not whole.is_dir():
                whole.mkdir()
                whole.chmod(checkpoint.folders.get(folder.as_posix(), 0o755) | 0o700)
        if os.path.lexists(place):
            replaced = self._store.move_aside(place, path, self._when)
        if stat.S_ISLNK(file.mode):
            place.symlink_to(os.fsdecode(content))
        else:
            write_whole(place, content)
            place.chmod(stat.S_IMODE(file.mode))
        if checkpoint.lost_files.pop(path, None):  # so that a later edit is not undone
            checkpoint.users.discard(path)
        if checkpoint.staged.get(path, Staged()).id in file.ids and path not in self._now.staged:
            with suppress(OSError):  # its text is back, which is what matters
                self._staged(checkpoint, path)
        return f"what was there is now {replaced}" if replaced else ""

    def _content(self, checkpoint: Checkpoint, path: str) -> bytes:
        if not (file := checkpoint.files[path]).is_in_git:
            return self._store.content(file.id).read_bytes()
        return self._in_git(checkpoint, path, file.id)

    def _in_git(self, checkpoint: Checkpoint, path: str, content_id: str) -> bytes:
        repository = self._repository(checkpoint.repository_of(path))
        if (content := git_output(repository, "cat-file", "blob", content_id)) is None:
            raise OSError(0, "git no longer has it")
        return content

    def _repository(self, name: str) -> Path:
        if not os.path.lexists(self._root / name / ".git"):
            fix = "for a submodule, run `git submodule update --init`, and restore again"
            raise OSError(0, f"its repository is gone; {fix}")
        return self._root / name

    def _ref(self, repository: str, ref: str, commit: str) -> str:
        folder, taken = self._repository(repository), self._now.refs.get(repository, {})
        if not git_lines(folder, "cat-file", "-t", commit):
            raise OSError(0, "git no longer has its commits")
        if ref.startswith("stash "):
            name, words = ref, ("stash", "store", "-m", ref.split(" ", 2)[2], commit)
        else:  # where the name is in use, the agent's work stays under it
            wanted = "refs/heads/detached" if ref == "HEAD" else ref
            others = (f"{wanted}-restored{f'-{n}' if n > 1 else ''}" for n in count(1))
            name = next(each for each in others if each not in taken) if ref in taken else ref
            taken[name], words = commit, ("update-ref", name, commit, "", "--create-reflog")
        if git_output(folder, *words) is None:
            raise OSError(0, f"git would not take it back; its commit is {commit}")
        return f"it is now the {label_of(name)}" if name != ref else ""

    def save(self) -> None:
        for name, checkpoint in self.checkpoints.items():
            self._store.write(name, checkpoint)


def _folders_of(paths: Iterable[str]) -> set[str]:
    return {folder.as_posix() for path in paths for folder in Path(path).parents}
