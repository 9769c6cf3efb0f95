"""JSON as JavaScript reads it, since that is what reads it on a direct connection.

orjson does nearly all the work. It refuses half of a surrogate pair and invalid UTF-8, and rounds
an integer beyond 64 bits; the standard library takes over for those.
"""

import json
from typing import Any

import orjson

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 19


def well_formed(text: str) -> str:
    """Halves of a character that stand together are joined, and a lone one is replaced."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def loads(raw: bytes | str, *, keep_halves: bool = False) -> Any:
    """`keep_halves` is for a stream, where the other half may follow. Raises JSONDecodeError."""
    raw = raw.encode() if isinstance(raw, str) else raw
    try:
        value = orjson.loads(raw)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg:
            raise
        value = _by_the_standard_parser(raw)
        return value if keep_halves else json.loads(well_formed(_unescaped(value)))
    return _by_the_standard_parser(raw) if _LONG_NUMBER in raw.translate(_DIGITS_TO_ZERO) else value


def _unescaped(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _by_the_standard_parser(raw: bytes) -> Any:
    text = raw.decode("utf-8-sig", errors="replace")
    try:
        return json.loads(text, parse_constant=int)  # which refuses NaN and Infinity
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise json.JSONDecodeError("depth limit", "", 0) from None
    except ValueError:
        raise json.JSONDecodeError("a number is not valid", "", 0) from None


def dumps(value: Any) -> bytes:
    """Raises TypeError for a value that is nested too deeply."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError as error:
        if "Recursion" in str(error):
            raise
        return json.dumps(value, separators=(",", ":")).encode()
