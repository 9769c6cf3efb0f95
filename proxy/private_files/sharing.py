"""Decides which of the private files' text is public too, as a licence header is.

Another file vouches for the text that it shares, unless it has little else, and so is a copy.
Data that git does not track may be a script's output, so if it shares much, it takes three files.
Text that was private alone in an earlier run stays so, whatever has it now.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from proxy.commands.paths import Syntax, name_of, syntax_of
from proxy.files import readings_of
from proxy.private_files.index import Index
from proxy.private_files.letters import WINDOW, Keys, letters_of, pieces, public_keys

_VOTES, _FEW_HITS = 3, 12
_A_COPY, _MOSTLY = 0.9, 0.5  # of its lines, or of its words
_BOILERPLATE = re.compile(  # a licence, or a sample of settings
    r"(?i)^(licen[cs]e|copying)|^(?=.*(example|sample|template|dist))(?=.*(env|conf|settings|\.ya?ml))"
)
_A_BACKUP = re.compile(r"~$|[/._-](bak|backups?|orig|old|te?mp|archive)\b", re.IGNORECASE)
_BATCH = 2**15


def vouch(
    index: Index,
    paths: Iterable[str],
    tracked: set[str],
    originals: set[str],
    lasting: Index,
    known: Keys,
) -> None:
    """Fills `index.shared`. `lasting` has what was private before, and `known` what was public."""
    votes = [np.empty(0, np.uint64)]
    for batch in _batches(paths):
        letters = letters_of("".join(text for _, text in batch), index.hash)
        ends = letters.at.searchsorted(np.cumsum([len(text) for _, text in batch]))
        kinds = [(ends.searchsorted(at, "right"), keys) for at, keys in public_keys(letters)]
        hits = [index.files_of(keys) >= 0 for _, keys in kinds]
        shares = [
            np.bincount(owner, hit, len(batch) + 1)
            / np.bincount(owner, None, len(batch) + 1).clip(1)
            for (owner, _), hit in zip(kinds[:2], hits, strict=False)
        ]
        # By its letters too, since a converter breaks the lines anew.
        covered = np.diff(letters.windows[hits[2]], append=len(letters.at)).clip(0, WINDOW)
        in_all = np.diff(ends, prepend=0, append=ends[-1]).clip(1)
        by_letters = np.bincount(kinds[2][0][hits[2]], covered, len(batch) + 1) / in_all
        shares[0] = np.maximum(shares[0], by_letters)
        owners, keys = (np.concatenate(each) for each in zip(*kinds, strict=True))
        is_hit = np.concatenate(hits)
        index.shared.add(keys[~is_hit])
        owners, keys = owners[is_hit], keys[is_hit]
        for number in np.unique(owners[owners < len(batch)]):
            own, path = np.unique(keys[owners == number]), batch[number][0]
            is_data = syntax_of(path) not in (Syntax.CODE, Syntax.PROSE)
            share = max(each[number] for each in shares[: 1 + is_data])
            is_trusted = path in originals or bool(_BOILERPLATE.search(name_of(path)))
            votes += [own] * (_VOTES if is_trusted else _votes_of(path, tracked, share, len(own)))
            votes += [own[known.take(known.searchsorted(own), mode="clip") == own]] * _VOTES
    keys, counts = np.unique(np.concatenate(votes), return_counts=True)
    index.shared.add(keys[(counts >= _VOTES) & (lasting.files_of(keys) < 0)])


def originals_of(private: Iterable[str], tracked: set[str]) -> set[str]:
    """Source code of which a private file is a backup, and not the other way round."""
    last_two = (path.split("/")[-2:] for path in private)
    backups = tuple({name for folder, name in last_two if _A_BACKUP.search(f"/{folder}/{name}")})
    names = {name[:end] for name in backups for end in range(len(name) + 1)}
    return {path for path in tracked if name_of(path) in names and syntax_of(path) is Syntax.CODE}


def _votes_of(path: str, tracked: set[str], share: float, hits: int) -> int:
    is_someones_work = path in tracked or syntax_of(path) is Syntax.CODE
    shares_little = hits <= _FEW_HITS and share < _MOSTLY
    return 0 if share >= _A_COPY else _VOTES if is_someones_work or shares_little else 1


def _batches(paths: Iterable[str]) -> Iterator[list[tuple[str, str]]]:
    """Most files are so small that to take them one by one would cost more than their text."""
    batch, size = list[tuple[str, str]](), 0
    for path, text in _texts(paths):
        if size + len(text) > _BATCH and batch:
            yield batch
            batch, size = [], 0
        batch.append((path, text))
        size += len(text)
    yield from [batch] if batch else ()


def _texts(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    for path in paths:
        with suppress(OSError):
            content = Path(path).read_bytes()
            for text in readings_of(content)[:1] if b"\0\0\0" not in content[:4096] else ():
                yield from ((path, f"{text[a:b]}\n") for a, b in pieces(text, _BATCH))
