"""The templates, which escape every value, and a policy that lets only our style and script run."""

import hashlib
import time
from base64 import b64encode
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from proxy import __version__
from proxy.conversation import Json
from proxy.policy.budget.limits import is_spent
from proxy.reasons import counted
from proxy.server.status.view import explained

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


def _dollars(amount: float, estimated: float = 0) -> str:
    """With the digits that it takes for a column to add up."""
    digits = 2 if abs(amount - round(amount, 2)) < 5e-5 else 4
    return f"{'~' if estimated else ''}${amount:,.{digits}f}"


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
_TEMPLATES.filters |= {"grouped": "{:,}".format, "percent": "{:.0%}".format}
_TEMPLATES.globals |= {
    "explained": explained,
    "is_spent": is_spent,
    "version": __version__,
    "style": _STYLE,
    "script": _SCRIPT,
}


def render(facts: Json) -> str:
    return _TEMPLATES.get_template("page.html").render(facts)
