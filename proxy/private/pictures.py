"""Knows a private picture by its looks, since OpenCode shrinks a large one and may not name it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from io import BytesIO
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

_ENDINGS, _FORMATS = (".png", ".jpg", ".jpeg", ".gif", ".webp"), ("PNG", "JPEG", "GIF", "WEBP")
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)
_SMALLEST_SHRUNK = 256  # pixels on the longer side
_THUMBNAIL = 64, 64
_MEAN_DIFFERENCE, _LARGEST_DIFFERENCE = 3, 16  # of 255; resampling and JPEG make less

Looks = NDArray[np.int16]


def original_of(content: bytes, paths: Iterable[str]) -> str | None:
    """Only a file of the same shape and at least that size is decoded."""
    pictures = [path for path in paths if path.lower().endswith(_ENDINGS)]
    sides = _sides_of(BytesIO(content)) if pictures else (0, 0)
    looks = None
    for path in pictures if sides[1] >= _SMALLEST_SHRUNK else ():
        with suppress(*_UNREADABLE):
            changed = os.stat(path).st_ctime_ns
            short, long = _sides_of_a_file(path, changed)
            if long >= sides[1] and abs(short * sides[1] / long - sides[0]) <= 2:
                looks = _looks_of(BytesIO(content))[0] if looks is None else looks
                if any(_is_like(looks, each) for each in _looks_of_a_file(path, changed)):
                    return path
    return None


def _sides_of(source: str | IO[bytes]) -> tuple[int, int]:
    with suppress(*_UNREADABLE), Image.open(source, formats=_FORMATS) as picture:
        return min(picture.size), max(picture.size)
    return 0, 0


def _looks_of(source: str | IO[bytes]) -> list[Looks]:
    """As it is stored, and as its camera held it."""
    with Image.open(source, formats=_FORMATS) as picture:
        picture.draft("L", (1024, 1024))
        small = picture.convert("L").resize(_THUMBNAIL, Image.Resampling.BILINEAR)
        return [np.asarray(each, np.int16) for each in (small, ImageOps.exif_transpose(small))]


@lru_cache(8192)
def _sides_of_a_file(path: str, _changed: int) -> tuple[int, int]:
    return _sides_of(path)


@lru_cache(1024)
def _looks_of_a_file(path: str, _changed: int) -> list[Looks]:
    return _looks_of(path)


def _is_like(one: Looks, other: Looks) -> bool:
    difference = np.abs(one - other)
    return bool(difference.mean() <= _MEAN_DIFFERENCE and difference.max() <= _LARGEST_DIFFERENCE)
