"""A hash by which this process knows a piece of a request again. It is never stored or sent."""

import secrets
from typing import Any

from xxhash import xxh3_64_intdigest

from proxy.lenient_json import dumps

_SEED = secrets.randbits(64)


def digest(value: Any) -> int:
    return xxh3_64_intdigest(value.encode() if isinstance(value, str) else dumps(value), _SEED)
