"""The templates, which escape every value, and a policy that lets only our style and script run."""

import hashlib
import time
from base64 import b64encode
from collections.abc import Iterator
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from proxy import __version__
from proxy.conversation import Json
from proxy.policy.budget.limits import is_spent
from proxy.reasons import counted
from proxy.server.status.fixes import explained
from proxy.server.status.view import Table

_AMOUNTS = ("cost", "cost_usd", "estimated_usd", "spent", "limits", "run_limit")
_STYLE, _SCRIPT = (
    (files(__package__) / name).read_text("utf-8") for name in ("status.css", "status.js")
)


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
                yield from filter(None, inner if isinstance(inner, tuple) else [inner])
            else:
                yield from _amounts_in(inner)
    elif isinstance(value, list | Table):
        for inner in value:
            yield from _amounts_in(inner)


@pass_context
def _dollars(page: Context, amount: float, estimated: float = 0) -> str:
    return f"{'~' if estimated else ''}${amount:,.{page['digits']}f}"


def _with_code(text: str) -> Markup:
    pieces = (
        Markup("<code>{}</code>" if n % 2 else "{}").format(p)
        for n, p in enumerate(text.split("`"))
    )
    return Markup().join(pieces)


def _span(seconds: float) -> str:
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _moment(when: float) -> str:
    is_today = time.localtime(when)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if is_today else "%d %b %H:%M", time.localtime(when))


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"dollars": _dollars, "span": _span, "moment": _moment, "counted": counted}
_TEMPLATES.filters |= {
    "grouped": "{:,}".format,
    "percent": "{:.0%}".format,
    "with_code": _with_code,
}
_TEMPLATES.globals |= {
    "explained": explained,
    "is_spent": is_spent,
    "version": __version__,
    "style": _STYLE,
    "style_hash": _hash(_STYLE),
    "script": _SCRIPT,
}


def render(template: str, facts: Json) -> str:
    """All amounts have the same digits: as many as it takes for each column to add up."""
    are_in_cents = all(abs(usd - round(usd, 2)) < 5e-5 for usd in _amounts_in(facts))
    return _TEMPLATES.get_template(template).render(facts, digits=2 if are_in_cents else 4)
