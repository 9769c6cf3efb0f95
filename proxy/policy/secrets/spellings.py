"""The ways in which programs print one value."""

import base64
import html
import json
import re
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote

_UNSAFE_IN_HTML = re.compile("[&<>]")
_UNSAFE_IN_DOTNET = re.compile("[&<>'+]")
_UNSAFE_IN_A_SHELL = re.compile(r"[^\w@%+=:./-]")


def spellings(value: str) -> set[str]:
    encoded = value.encode(errors="replace")
    spelled = {value, base64.b64encode(encoded).decode()}
    if value.isascii() and value.isalnum():
        return spelled
    in_json = json.dumps(value, ensure_ascii=False)[1:-1]
    in_xml = html.escape(value, quote=False)
    return spelled | {
        # In a URL: by Python, by JavaScript's two functions, and in a form
        *(quote(encoded, safe) for safe in ("", "/", "!'()*", "!'()*;/?:@&=+$,#", "!$&'()*+,%")),
        quote_plus(encoded),
        quote_plus(encoded, "*").replace("~", "%7E"),
        # In JSON: by most, by Python, by PHP, by Go and by .NET
        in_json,
        json.dumps(value)[1:-1],
        json.dumps(value)[1:-1].replace("/", "\\/"),
        _UNSAFE_IN_HTML.sub(lambda sign: f"\\u{ord(sign[0]):04x}", in_json),
        _UNSAFE_IN_DOTNET.sub(lambda sign: f"\\u{ord(sign[0]):04X}", in_json),
        repr(value)[1:-1],
        in_xml,
        *(
            in_xml.replace('"', double).replace("'", single)
            for double in ("&quot;", "&#34;")
            for single in ("'", "&#39;", "&#039;", "&#x27;", "&apos;")
        ),
        # For a shell: inside single quotes, inside double ones, and with none
        *(value.replace("'", quoted) for quoted in ("'\\''", "'\"'\"'", "''")),
        re.sub(r'["$`\\]', r"\\\g<0>", value),
        _UNSAFE_IN_A_SHELL.sub(r"\\\g<0>", value),
        value.replace("$", "$$"),  # Compose and Make
    }


def meanings(spelling: str) -> set[str]:
    """What a value that was found in a file may stand for."""
    meant = {spelling, unquote(spelling), html.unescape(spelling)}
    with suppress(ValueError):
        meant.add(json.loads(f'"{spelling}"'))
    with suppress(ValueError):
        decoded = base64.b64decode(spelling, validate=True).decode("ascii").removesuffix("\n")
        if decoded.isprintable():
            meant.add(decoded)
    return meant
