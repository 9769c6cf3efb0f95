"""JSON as JavaScript reads it, since that is what reads it on a direct connection.

orjson does the work, and the standard library takes what it refuses or would change: half of a
surrogate pair, or an integer beyond 64 bits. Neither is given much at once, because no other thread
runs meanwhile. orjson also asks for eight times a text's size, and crashes if that is refused.
"""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from io import BytesIO
from typing import Any

import orjson

from proxy import Json
from proxy.reasons import UserError
from proxy.text_search import MultiPatternSearch

Raw = bytes | bytearray
MAX_VALUES = 4_000_000
LARGE_BYTES = 2**21
_SLICE = 2**18
# An escaped backslash, a whole pair, or half of one
_SURROGATES = re.compile(
    rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)
_LONG_NUMBER = MultiPatternSearch([rb"\d{19}"])  # which orjson may round to a float
_STANDARD_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_expecting_large = ContextVar("expecting_large", default=False)


def well_formed(text: str) -> str:
    """Halves of a character that stand together are joined, and a lone one is replaced."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class TooManyValues(ValueError):
    """Tiny values cost many times their size once parsed, so size alone bounds no memory."""


def loads(raw: Raw | str) -> Any:
    """Raises ValueError."""
    raw = raw.encode() if isinstance(raw, str) else raw
    return _loads(_suits_orjson(raw), _without_halves, raw)


def reader_of(events: list[bytes]) -> Callable[[bytes], Any]:
    """A `loads` for each of them. It keeps half of a character, since the other may follow."""
    return partial(_loads, _suits_orjson(b" ".join(events)), bytes)


def _suits_orjson(raw: Raw) -> bool:
    return len(raw) <= LARGE_BYTES and not _LONG_NUMBER.is_in(bytes(raw))


def _loads(suits_orjson: bool, mended: Callable[[Raw], Raw], raw: Raw) -> Any:
    if suits_orjson:
        try:
            return orjson.loads(raw)
        except orjson.JSONDecodeError:
            pass  # the standard parser either reads it or says where it is wrong
    if _has_too_many_values(raw):
        raise TooManyValues
    return _by_the_standard_parser(mended(raw))


def _without_halves(raw: Raw) -> Raw:
    halves = [each.start("half") for each in _SURROGATES.finditer(raw) if each["half"]]
    mended = bytearray(raw if halves else b"")
    for start in halves:
        mended[start : start + 5] = b"ufffd"
    return mended or raw


def _has_too_many_values(raw: Raw) -> bool:
    """Counts the commas and opening brackets outside strings."""
    count = quotes = start = 0
    while len(raw) > MAX_VALUES and start < len(raw) and count <= MAX_VALUES:
        end = start + _SLICE
        plain = raw[start:end].replace(b"\\\\", b"")
        start = end + plain.endswith(b"\\")  # past the character that it escapes
        pieces = plain.replace(b'\\"', b"").split(b'"')
        count += sum(map(b"".join(pieces[quotes % 2 :: 2]).count, b",[{"))
        quotes += len(pieces) - 1
    return count > MAX_VALUES


def _by_the_standard_parser(raw: Raw) -> Any:
    text = raw.decode("utf-8-sig", errors="replace")
    try:
        # `int` refuses NaN and Infinity. The hook changes nothing, but lets other threads run.
        return json.loads(text, parse_constant=int, parse_float=_finite, object_hook=lambda x: x)
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise json.JSONDecodeError("depth limit", "", 0) from None
    except ValueError:
        raise json.JSONDecodeError("a number is not valid", "", 0) from None


def _finite(number: str) -> float:
    """`1e400` would be written as `Infinity`, which is no JSON."""
    return max(-sys.float_info.max, min(float(number), sys.float_info.max))


@contextmanager
def expecting_large_values() -> Iterator[None]:
    """Meanwhile, `dumps` is slower and needs little more memory than its result."""
    token = _expecting_large.set(True)
    try:
        yield
    finally:
        _expecting_large.reset(token)


def dumps(value: Any) -> bytes:
    """Raises RecursionError for a value that is nested too deeply."""
    if not _expecting_large.get():
        try:
            return orjson.dumps(value)
        except orjson.JSONEncodeError as error:
            if "Recursion" in str(error):
                raise RecursionError from None
    written = BytesIO()
    for piece in _STANDARD_ENCODER.iterencode(value):
        written.write(piece.encode(errors="backslashreplace"))  # half a pair gets JSON's own escape
    return written.getvalue()


def pretty(value: Any) -> str:
    """For a person to read."""
    return orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()


def digest(value: Any) -> int:
    """By which this process knows a piece of a request again. It is never stored or sent."""
    return hash(value if isinstance(value, str) else dumps(value))


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else ""


def tokens(holder: Any, key: str) -> int:
    value = holder.get(key) if isinstance(holder, dict) else None
    return int(value) if isinstance(value, (int, float)) and 0 <= value < 2**40 else 0


def parse_jsonc(text: str, source: object) -> Json:
    import json5  # which a proxy with no project does not need

    try:
        value = json5.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{source} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise UserError(f"{source} must hold a JSON object")
    return value
