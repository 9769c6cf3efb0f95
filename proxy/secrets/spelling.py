"""Spells a value for the place where it lands. The model cannot see that it needs quoting.

A placeholder stands for a value as some file spelled it. Where it lands in the same kind of spot,
it goes back as it was. Anywhere else it is read by the rules of its source, and written anew.
"""

import html
import json
import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, unquote

from proxy.commands.output import Output
from proxy.commands.paths import Syntax, is_env_file, name_of, syntax_of
from proxy.reasons import Reason, Refusal

_PLAIN = re.compile(r"(?![\d._-]+$)\w[\w.-]*")  # anywhere; YAML would take digits for a number
_LANGUAGES = {
    "compose": r".*compose.*\.ya?ml",
    "yaml": r".*\.ya?ml(\.\w+)?",
    "json": r".*\.(json\w?|toml)(\.\w+)?",  # whose strings are alike
    "xml": r".*\.(xml|plist|csproj|props|html?)|(web|app)\.config",
    "properties": r".*\.properties",
    "env": r".*\.env",
    "sql": r".*\.sql",
    "make": r"(gnu)?makefile|.*\.mk",
    "plain code": r".*\.(py|[cm]?[jt]sx?|go|java|cs|rs|c|cpp)",  # where "$" is only a sign
}
_CLOSED = re.compile(r"""(?>[^"'`\\]|\\.|"(?>[^"\\]|\\.)*+"|'(?>[^'\\]|\\.)*+'|`[^`]*+`)*+""")
_APOSTROPHE = re.compile(r"(?<=[a-z]{2})'(?=(?:s|t|re|ll|ve|d) )")
_IN_A_URL = re.compile(
    r"://(?:[^\s/@:]|\{\{.*?\}\})*:$|://\S*[?&][\w.-]+=$"
    r"""|(?:\bcurl\b.*|^\s*) (?:-d|--data|--data-raw) ["']?(?:[^\s"']*&)?[\w.-]+=$"""  # a form
)
_OPENS_A_SCALAR = re.compile(r"\s*(?:- +|(?:- +)?[^\s=]+: +)")
_OPENS_A_VARIABLE = re.compile(r"\s*(?:export +)?[\w.-]+ *= *")
_ENDS_A_LINE = re.compile(r"\s*|\s+#.*")
_HAS_A_PREFIX = re.compile(r"""(?<![\w"'])(?i:[rf@$]|rb|fr|rf)["'][^"']*$""")


class Spot(NamedTuple):
    language: str
    quote: str  # the one that is open
    is_in_a_url: bool
    is_alone: bool  # the whole of a setting's value, with no quotes


def is_plain(value: str) -> bool:
    return bool(_PLAIN.fullmatch(value))


def spot_in(output: Output, start: int, end: int, around: tuple[str, str] = ("", "")) -> Spot:
    """`around` is what the file has before and after the whole text, if that is a part of it."""
    line = output.line_at(start)
    before, after = output.text[line.start : start], line.text[end - line.start :]
    before = around[0] * (line.outer_start == 0) + before
    after += around[1] * (line.outer_end > len(output.text))
    return spot_at(output.file_of(line), before, after)


def spot_at(file: str, before: str, after: str) -> Spot:
    """`before` and `after` are the rest of its line."""
    name, before = name_of(file).lower(), before[-2000:]
    named = (language for language, names in _LANGUAGES.items() if re.fullmatch(names, name))
    by_syntax = {Syntax.SHELL: "shell", Syntax.CODE: "code"}.get(syntax_of(file), "")
    language = "env" if name.startswith(".env") or is_env_file(file) else next(named, by_syntax)
    closed = _CLOSED.match(_APOSTROPHE.sub(" ", before))
    open_quote = before[closed.end() :][:1].strip("\\") if closed else ""
    if language == "plain code" and (open_quote == "`" or _HAS_A_PREFIX.search(before)):
        language = "template"
    opening = _OPENS_A_VARIABLE if language == "env" else _OPENS_A_SCALAR
    is_alone = not open_quote and opening.fullmatch(before) and _ENDS_A_LINE.fullmatch(after)
    return Spot(language, open_quote, bool(_IN_A_URL.search(before)), bool(is_alone))


def respelled(spelling: str, sources: Collection[Spot], spot: Spot) -> str:
    """Raises Refusal."""
    if is_plain(spelling) or spot in sources:
        return spelling
    surest = [each for each in sources if each.language] or sources
    meant = {_meaning(spelling, each) for each in surest} or {spelling}
    value = meant.pop()
    spelled = quote(value, safe="") if spot.is_in_a_url else _spelled(value, spot)
    if meant or spelled is None:
        raise Refusal(Reason.SECRET_MISSPELT)
    return spelled


def _meaning(text: str, spot: Spot) -> str:
    match spot.language, spot.quote:
        case "xml", _:
            text = html.unescape(text)
        case ("properties", _) | ("shell", ""):
            text = re.sub(r"\\(.)", r"\1", text)
        case "yaml" | "compose" | "sql", "'":
            text = text.replace("''", "'")
        case "shell", "'":
            text = text.replace("'\\''", "'").replace("'\"'\"'", "'")
        case (_, "") | ("json", "'"):
            pass
        case _, "'":
            text = re.sub(r"\\([\\'])", r"\1", text)
        case language, _:
            escaped, text = text, re.sub(r"""\\([\\"$`])""", r"\1", text)
            with suppress(ValueError):
                text = text if language in ("shell", "env") else json.loads(f'"{escaped}"')
    text = text.replace("$$", "$") if spot.language == "compose" else text
    return unquote(text) if spot.is_in_a_url else text


def _spelled(value: str, spot: Spot) -> str | None:  # noqa: C901
    """None where no spelling will do, or the programs that read such files disagree."""

    def unless(signs: str, spelled: str | None = None) -> str | None:
        return None if re.search(signs, value) else spelled or value

    value = value.replace("$", "$$") if spot.language == "compose" else value
    escaped = value.replace("\\", "\\\\").replace(spot.quote or '"', "\\" + (spot.quote or '"'))
    match spot.language, spot.quote:
        case "xml", _:
            return html.escape(value)
        case "properties", _:
            return value.replace("\\", "\\\\")
        case "make", _:
            return unless(r"[^\w@%+=:,./-]")
        case "yaml" | "compose" | "sql", "'":
            return value.replace("'", "''")
        case ("yaml" | "compose" | "json", '"') | ("plain code", '"' | "'"):
            return escaped
        case "yaml" | "compose", _:
            return f'"{escaped}"' if spot.is_alone else unless(r"""[\s"'\\,\[\]{}]|^[^\w]|:$""")
        case "json", "'":
            return unless("'")
        case "env", "'":
            return unless(r"'|\\\\|\\$|\$\{")
        case "env", "":
            in_quotes = _spelled(value, spot._replace(quote="'")) if spot.is_alone else None
            return unless(r"[^\w@%+=:,./-]") or (in_quotes and f"'{in_quotes}'")
        case "shell", "'":
            return value.replace("'", "'\\''")
        case "shell", "":
            return shlex.quote(value)
        case "env" | "shell" | "code" | "template", _:
            return unless(r"""["'`\\]""" + ("" if spot.quote == "'" else "|[${}]"))
    return unless(rf"[\\{spot.quote}]") if spot.quote else value
