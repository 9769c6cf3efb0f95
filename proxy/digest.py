"""A hash by which this process knows a piece of a request again. It is never stored or sent."""

import secrets
from typing import Any

from msgspec import msgpack
from xxhash import xxh3_64_intdigest

from proxy.lenient_json import dumps

_SEED = secrets.randbits(64)
# MessagePack copies a text as it is, in half the time of JSON. The hook is for subclasses of `str`.
_packed = msgpack.Encoder(enc_hook=str).encode


def digest(value: Any) -> int:
    try:
        return xxh3_64_intdigest(_packed(value), _SEED)
    except OverflowError:  # an integer beyond 64 bits
        return xxh3_64_intdigest(dumps(value), _SEED)
