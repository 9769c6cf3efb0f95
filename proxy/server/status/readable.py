"""A request that has left, laid out to be read. A secret's value is never a part of it."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from proxy.conversation import Json
from proxy.lenient_json import loads
from proxy.policy.private.known import MARKED
from proxy.policy.secrets.spans import PLACEHOLDER
from proxy.server.departures import NewestRequest

_MARK = re.compile(f"({PLACEHOLDER.pattern}|{MARKED.pattern.replace('([', '(?:[', 1)})")
_HISTORIES = ("messages", "input")
_OPTIONS = ("provider", "usage", "reasoning", "stream_options")  # whose keys say little alone
_MEDIA = re.compile(r"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/=]{1000,}")
_SENT_AS_IT_IS = "[a secret, which was sent as it is]"


class Block(NamedTuple):
    label: str
    pieces: list[str]  # every second one is a mask or a marker
    is_open: bool


def blocks_of(newest: NewestRequest) -> list[Block]:
    body: Json = loads(newest.body)
    lists = [key for key in _HISTORIES if isinstance(body.get(key), list)]
    history = body.pop(lists[0]) if lists else []
    long = {key: body.pop(key) for key in ("tools", "system", "instructions") if key in body}
    parts = [("settings", body), *long.items(), *((_label_of(each), each) for each in history)]
    blocks = []
    for label, part in parts:
        pieces = _MARK.split("\n".join(_lines_of(part, newest)))
        if newest.hidden:
            pieces[1::2] = [PLACEHOLDER.sub(_SENT_AS_IT_IS, each) for each in pieces[1::2]]
        is_boilerplate = label in ("tools", "system", "instructions", "developer")
        blocks.append(Block(label, pieces, len(pieces) > 1 or not is_boilerplate))
    return blocks


def _label_of(message: Any) -> str:
    return str(message.get("role") or message.get("type")) if isinstance(message, dict) else "input"


def _lines_of(value: Any, newest: NewestRequest, key: str = "") -> Iterator[str]:
    """Text stands as it is, and every other field under its name."""
    if isinstance(value, dict):
        for inner, each in value.items():
            if inner != "role" and (inner, each) not in (("type", "text"), ("content", "")):
                yield from _lines_of(each, newest, f"{key}.{inner}" if key in _OPTIONS else inner)
    elif isinstance(value, list):
        for each in value:
            yield from _lines_of(each, newest, key)
    else:
        text = value if isinstance(value, str) else orjson.dumps(value).decode()
        text = f"({len(text):,} characters of base64)" if _MEDIA.fullmatch(text) else text
        text = text if key in ("", "content", "text", "output") else f"{key}: {text}"
        yield newest.hidden(text) if newest.hidden else text
