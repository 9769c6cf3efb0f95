"""What to suggest for a name that is not served. Another generation is another model."""

import re
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher

import orjson

from proxy.core.catalog import undated

_VERSION_NUMBER = re.compile(r"(?<!\d)\d{1,2}(?![\db])")  # not a date, and not a size like 32b
_ALIKE, _MUCH_ALIKE = 0.4, 0.6
_SHOWN = 3


def advice(model: str, usable: Iterable[str]) -> Mapping[str, str | list[str]]:
    asked = _bare(model)[:64]
    likeness = {each: SequenceMatcher(None, asked, _bare(each)).ratio() for each in usable}
    alike = sorted((m for m in likeness if likeness[m] >= _ALIKE), key=lambda m: -likeness[m])
    generation = _VERSION_NUMBER.findall(asked)

    def is_same_generation(other: str) -> bool:
        same_numbers = generation == _VERSION_NUMBER.findall(_bare(other))
        return not generation or (same_numbers and likeness[other] >= _MUCH_ALIKE)

    nearest = list(filter(is_same_generation, alike))[:_SHOWN]
    alias = f'{orjson.dumps(model).decode()} = "{nearest[0] if nearest else "author/model"}"'
    others = [] if nearest else alike[:_SHOWN]
    return {"model": model, "nearest": nearest, "others": others, "alias": alias}


def _bare(model: str) -> str:
    return undated(model.rpartition("/")[2])
