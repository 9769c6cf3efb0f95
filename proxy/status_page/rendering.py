"""Lays out the page, a request that has left, and the statement for someone else to read.

The templates escape every value, and a policy lets only our style and script run.
"""

import hashlib
import re
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from importlib.resources import files
from typing import Any, NamedTuple

import orjson
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from proxy import Json, __version__
from proxy.lenient_json import loads
from proxy.private_files import MARKED
from proxy.reasons import Reason, counted, explained
from proxy.routing.budget import dollars, is_spent
from proxy.secrets import PLACEHOLDER
from proxy.server.sent_log import NewestRequest
from proxy.status_page.view import Table

_MARK = re.compile(f"({PLACEHOLDER.pattern}|{MARKED.pattern.replace('([', '(?:[', 1)})")
_HISTORIES = ("messages", "input")
_OPTIONS = ("provider", "usage", "reasoning", "stream_options")  # whose keys say little alone
_MEDIA = re.compile(r"(data:[\w/+.-]+;base64,)?[A-Za-z0-9+/=]{1000,}")
_NAMES_A_SETTING = re.compile(r"\b[a-z]+\.[a-z_]{3,}\b|zdrgate reload|OPENROUTER_API_KEY|account")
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
    if key == "arguments" and isinstance(value, str):  # whose escapes could hide a secret from us
        with suppress(ValueError):
            value = loads(value)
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


_AMOUNTS = ("cost", "cost_usd", "estimated_usd", "spent")
_STYLE = (files(__package__) / "status.css").read_text("utf-8")
_SCRIPT = (files(__package__) / "status.js").read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src {_hash(_STYLE)};"
    f" script-src {_hash(_SCRIPT)}; connect-src 'self'; form-action 'self'; img-src data:;"
    " base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
}


def _amounts_in(value: object) -> Iterator[float]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if key in _AMOUNTS:
                yield from filter(None, inner[:3] if isinstance(inner, tuple) else [inner])
            else:
                yield from _amounts_in(inner)
    elif isinstance(value, list | Table):
        for inner in value:
            yield from _amounts_in(inner)


@pass_context
def _dollars(page: Context, amount: float, estimated: float = 0) -> str:
    return f"{'~' if estimated else ''}${amount:,.{page['digits']}f}"


@pass_context
def _advice(page: Context, reason: str, status: int = 0) -> tuple[str, str]:
    """A team's member can change no setting, and its administrator has nobody to ask."""
    what, fix = explained(reason, status)
    if page["reader"] and (status in (401, 402) or _NAMES_A_SETTING.search(what + fix)):
        return what, "Only whoever runs this proxy can change that."
    if not page["reader"] and reason == Reason.USER_BUDGET:
        return "A user has spent their daily budget.", "To go on now, raise users.NAME.daily_usd."
    return what, fix


def _with_code(text: str) -> Markup:
    numbered = enumerate(text.split("`"))
    pieces = (Markup("<code>{}</code>" if n % 2 else "{}").format(piece) for n, piece in numbered)
    return Markup().join(pieces)


def _span(seconds: float) -> str:
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _moment(when: float) -> str:
    is_today = time.localtime(when)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if is_today else "%d %b %H:%M", time.localtime(when))


_TEMPLATES = Environment(loader=PackageLoader(__package__), autoescape=True)
_TEMPLATES.undefined = StrictUndefined
_TEMPLATES.trim_blocks = _TEMPLATES.lstrip_blocks = True
_TEMPLATES.filters |= {"dollars": _dollars, "span": _span, "moment": _moment, "counted": counted}
_TEMPLATES.filters |= {
    "grouped": "{:,}".format,
    "percent": "{:.0%}".format,
    "with_code": _with_code,
    "limit": dollars,
}
_TEMPLATES.globals |= {"explained": explained, "is_spent": is_spent, "version": __version__}
_TEMPLATES.globals |= {
    "style": _STYLE,
    "style_hash": _hash(_STYLE),
    "script": _SCRIPT,
    "advice": _advice,
}


def render(template: str, facts: Json) -> str:
    """All amounts have the same digits: as many as it takes for each column to add up."""
    are_in_cents = all(abs(usd - round(usd, 2)) < 5e-5 for usd in _amounts_in(facts))
    return _TEMPLATES.get_template(template).render(facts, digits=2 if are_in_cents else 4)
