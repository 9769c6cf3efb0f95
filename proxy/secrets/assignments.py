"""Reads the value that a line gives to a name, and none of the syntax around it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from string import ascii_letters, digits
from typing import NamedTuple

from proxy.commands.output import Line, Output
from proxy.commands.paths import Syntax, syntax_of
from proxy.secrets import SecretKind, Span, values
from proxy.secrets.values import NameKind, Place
from proxy.text_search import as_ascii

QUOTE = "[\"'`]"
_NAME_CHARACTERS = ascii_letters + digits + "_.-"
_LONGEST_NAME, _LONGEST_LEAD = 100, 200
_END_OF_NAME = re.compile(rf"(?:{values.KEYWORDS})[\w.-]{{0,{_LONGEST_NAME}}}+".encode())
_JOINT = re.compile(
    rf"""(?:{QUOTE}|\*\*)?\]?(?:
        (?P<equals>(?:\??:\ ?[\w.\[\]&|?]{{1,24}}(?:\ \|\ \w+)?\ |\ string\ |[ \t]{{0,60}}+)
                   (?::=|=>(?=[\s"'])|[?|]{{0,2}}=(?:==?(?=[\s"']))?|!==?))
      | (?P<colon>\ {{0,60}}+:(?!:)(?:\*\*)?)
      | (?P<fallback>\)?\ ?(?:\|\||\?\?|\?:|or\ |\|\ ?default\(|\{{(?=\ ?["'])))
      | (?P<comma>,(?:\ ?default\ ?[=:])?)
      | (?P<call>\()
      | (?P<tag>(?:\ [\w:-]{{1,40}}="[^"]{{0,80}}"){{0,4}}>(?:<!\[CDATA\[)?)
      | (?P<space>[ \t])
    )[ \t]{{0,60}}+""",
    re.VERBOSE,
)
_AN_APOSTROPHE = r"""'"'"'|'\\''|''(?=.*')"""  # inside single quotes: a shell's, YAML's and SQL's
_QUOTED = re.compile(
    rf"""(?:[bruN@]|&\w+\ |!!str\ |!unsafe\ )?(?P<quote>"{{3}}|'{{3}}|{QUOTE})
        (?P<value>(?>{_AN_APOSTROPHE}|\b`"\b|\\(?!'\s*$).|.){{0,4096}}?)(?P=quote)(?!"'"'|\\''|(?<=')')""",
    re.VERBOSE,
)
# What may stand between a name and the literal that it gets when nothing else is set
_BEFORE_A_DEFAULT = re.compile(
    r"""[\w.:]{0,40}(?:env|get|fetch|config|Env\w{0,20})\(["'][\w.:-]{1,80}["'],\ ?(?:default=)?
      | [\w.$]{1,60}(?:[(\[]["'][\w.:-]{1,80}["'][)\]])?\ (?:\|\||\?\?|\?:|or)[ ]
      | (?:new\ )?(?:[\w.]{0,30}Secret\w{0,9}|\[\]byte|Some|String::from)\(
      | [\w.]{1,40}\((?:[^()]{0,120}?,\ ?)?default\ ?=\ ? | Field\(
      | <%=\ ENV[^%]{1,80}?(?:\|\|\ |,\ |\{\ )
    """,
    re.VERBOSE,
)
_SHELL_DEFAULT = re.compile(
    r"\$\{[\w.-]{1,100}:(?:[-=]|(?![?+]|\d{1,3}(?::-?\d+)?\}))(?P<value>[^}]{1,400})\}"
)
_OPENS_ITS_LINE = re.compile(
    r"""[\s\ufeff]*+(?:(?:\#+|;|//|[-+*])\s*+){0,2}
        (?:(?i:export|env|arg|set|setx|local|readonly|declare\ -x)\ +|Environment=)?
        (?:[\w.\[\]/:@-]*[\]/:])?["']?""",
    re.VERBOSE,
)
_TAKES_A_VALUE = re.compile(
    r"(?i:define|env|get|fetch|set|put|add|config|default|header|option|property|string)\w*"
    rf"[(!]+ ?{QUOTE}$"
)
_OPENS_A_PAIR = re.compile(rf"[({{\[] ?{QUOTE}$")
_IN_A_STRING_OR_REMARK = re.compile(r"""(?:[\s(,=]["'`]|#|//)[^"'`(){}]*$""")
_SETTER = re.compile(r"(?:.*\.)?(?:(?i:set|with)_?\w+|password|secret|apiKey)")
_ANCHOR = re.compile(r"&\w+ +")  # YAML's
_COMMENT = re.compile(r"\s+(?:#|; |//).*|\s+\\?$")
# A lone `\n` may as well be in a password.
_MORE_ESCAPED_LINES = re.compile(r"""\\n(?:.{0,999}?\\n|[ \t-]{0,40}[\w.-]{1,80} ?[=:]|["'])""")
_INNER_SIGN = r"""\b(?:\\?["'<]|\\\\(?![nrt]))\b|\\(?![nrt"'\\]|$)"""  # which ends no string
_WORD = re.compile(rf"""(?>[^\s"'`\\]{{1,512}}+|{_INNER_SIGN}){{0,16}}+""")
_IN_A_CONNECTION_STRING = re.compile(rf"""(?>[^;"'`\\<\s]{{1,100}}+|{_INNER_SIGN}){{0,8}}+""")
_NEXT_FIELD = re.compile(r"[\w%.+/=-]{1,512}+&\w+=")
_A_LOOK_UP = re.compile(
    r"""[A-Za-z_$][\w.:>-]*[(\[](?:["'].*["'].*|[a-z_., ]*)[)\]][\w.()]*[,;]?"""
)
_MORE_THAN_A_NAME = re.compile(r"\.[A-Za-z_]{2}|->|::|[(\[)\]]$|[(\[][$]")
_LOOKS_LIKE_CODE = re.compile(
    r"^\s*(?:def|class|return|import|const|let|var|func|function|public|private|type|interface) \w"
    r"|\b(?:self|this)\.\w|(?:\) ?\{|\w ?\{|= \{|\w\(|\);|\):)$|^\s*[\w.]+ :?= [\w.]+\(.*\)$"
)
_LOOKS_LIKE_SETTINGS = re.compile(r"^\[[\w .-]+\]$|^[a-z]+(\.[\w-]+){2,} ?=|^; |^[A-Z_]{4,} ?= ?$")


class Value(NamedTuple):
    start: int  # in its line
    text: str
    place: Place


class LineReader:
    """One line, with what its file and its neighbours say of its syntax."""

    def __init__(self, output: Output, line: Line) -> None:
        self.output, self.line, self.text = output, line, line.text

    @cached_property
    def syntax(self) -> Syntax:
        syntax = syntax_of(self.output.file_of(self.line))
        if syntax is not Syntax.UNKNOWN:
            return syntax
        above, below = self.output.above(self.line), self.output.below(self.line)
        around = chain(islice(above, 4), islice(below, 4))
        texts = [line.text[:300] for line in (self.line, *around)]
        if any(map(_LOOKS_LIKE_CODE.search, texts)):
            return Syntax.CODE
        return Syntax.SETTINGS if any(map(_LOOKS_LIKE_SETTINGS.search, texts)) else syntax

    def secret(
        self, name: NameKind, value: Value | None, *, is_a_variable: bool = False
    ) -> Iterator[Span]:
        if value is None:
            return
        if default := _SHELL_DEFAULT.fullmatch(value.text):
            value = Value(value.start + default.start("value"), default["value"], Place.SETTING)
        is_secret = values.is_secret(name, value.text, value.place, is_a_variable=is_a_variable)
        if is_secret and self._may_hold(value.text):
            start = self.line.start + value.start
            is_certain = value.place is Place.SETTING or values.is_jumbled(value.text)
            is_certain |= name is NameKind.PASSWORD and any(map(str.isdigit, value.text))
            yield Span(start, start + len(value.text), SecretKind.NAMED, is_certain)

    def _may_hold(self, value: str) -> bool:
        return self.syntax not in (Syntax.TRANSLATION, Syntax.LOCK_FILE) or values.is_a_key(value)

    def quoted(self, start: int, place: Place | None = None) -> Value | None:
        if lead := _BEFORE_A_DEFAULT.match(self.text, start):
            start = lead.end()
        if not (found := _QUOTED.match(self.text, start)):
            return None
        if self.text.startswith(("+", " +", " ."), found.end()) and found["value"][:1] in " +.,)":
            return None  # the code between two strings
        is_a_program = self.syntax in (Syntax.CODE, Syntax.PROSE)
        place = place or (Place.LITERAL if is_a_program else Place.SETTING)
        return Value(found.start("value"), found["value"], place)

    def rest_of_line(self, start: int, name: str = "") -> Value:
        """An unquoted setting."""
        if anchor := _ANCHOR.match(self.text, start):
            start = anchor.end()
        value = _COMMENT.sub("", self.text[start : start + 4096])
        if _MORE_ESCAPED_LINES.search(value):
            return self.word(start, Place.SETTING)
        if self.syntax is Syntax.SETTINGS:  # which may hold a program
            return Value(start, value, Place.CODE if _A_LOOK_UP.fullmatch(value) else Place.SETTING)
        ends_as_code = re.search(r"[,;)\]>]$|^[a-z_]+(\.[A-Za-z_]+)+$", value)
        is_code = ends_as_code and values.is_expression(value)
        is_no_variable = "-" in name and not self.output.file_of(self.line)
        if is_code or (self.syntax in (Syntax.CODE, Syntax.DATA) and not is_no_variable):
            return self.word(start, Place.CODE)
        return Value(start, value, Place.SETTING)

    def word(self, start: int, place: Place, pattern: re.Pattern[str] = _WORD) -> Value:
        found = pattern.match(self.text, start)
        word = re.split(r"</|,\w+=[^=]", found[0] if found else "")[0]  # a tag, or the next field
        return Value(start, without_closers(word), place)

    def scalar(self, start: int) -> Value:
        return self.quoted(start) or self.rest_of_line(start)


def without_closers(word: str) -> str:
    """Takes off what ends the list, the call or the sentence that the word is in."""
    for _ in range(8):
        opener = {")": "(", "]": "[", "}": "{"}.get(word[-1:])
        is_unmatched = opener and word.count(opener) < word.count(word[-1])
        if not (is_unmatched or word.endswith((",", ";", ".", ":"))):
            break
        word = word[:-1]
    return word


class Mention(NamedTuple):
    """A name in a line."""

    name: str
    lead: str  # what stands before it
    end: int


def mentions(text: str) -> Iterator[Mention]:
    for ending in _END_OF_NAME.finditer(as_ascii(text).lower()):
        before = text[max(ending.start() - _LONGEST_LEAD, 0) : ending.start()]
        lead = before.rstrip(_NAME_CHARACTERS)
        start = ending.start() - len(before) + len(lead)
        yield Mention(text[start : ending.end()], lead, ending.end())


def assigned(reader: LineReader, mention: Mention) -> Iterator[Span]:
    is_in_a_route = mention.lead.endswith("/:") and re.fullmatch("[a-z][a-z_]*", mention.name)
    if is_in_a_route or not (kind := values.classify(mention.name)):
        return
    if mention.lead.endswith("${"):
        expansion = _SHELL_DEFAULT.match(reader.text, mention.end - len(mention.name) - 2)
        if expansion:
            yield from reader.secret(kind, Value(expansion.start(), expansion[0], Place.SETTING))
    elif joint := _JOINT.match(reader.text, mention.end):
        assignment = _Assignment(reader, mention.name, mention.lead, joint[0], joint.end(), kind)
        value = getattr(assignment, f"after_{joint.lastgroup}")()
        is_a_variable = mention.name.isupper() and (
            joint[0] == "=" or reader.syntax in (Syntax.SETTINGS, Syntax.SHELL)
        )
        for span in reader.secret(assignment.kind, value, is_a_variable=is_a_variable):
            # `POSTGRES_PASSWORD=postgres` hides nothing, nor does `clusterSecretKey: cluster`.
            words = values.words_of(value.text[:_LONGEST_NAME])
            if any(word not in mention.name.lower() for word in words):
                yield span


@dataclass
class _Assignment:
    """It has a method for each group of `_JOINT`, which finds the value and may doubt `kind`."""

    reader: LineReader
    name: str
    lead: str
    joint: str
    start: int  # of what follows the joint
    kind: NameKind

    def after_equals(self) -> Value | None:
        reader, start, name, lead = self.reader, self.start, self.name, self.lead
        is_tight, first = self.joint == "=", reader.text[start : start + 1]
        is_a_variable = is_tight and (name.isupper() or name.startswith("-"))
        if is_tight and self._ends_a_string():
            return None
        if quoted := reader.quoted(start, Place.SETTING if is_a_variable else None):
            return quoted
        if is_tight and reader.syntax is Syntax.CODE and first in ("=", ">"):
            return None  # a comparison, or an arrow
        if is_tight and (inline := self._inside_a_string()):
            return inline
        if _OPENS_ITS_LINE.fullmatch(lead) and not (name[0] == "-" or lead.endswith(("'", '"'))):
            return self._of_a_whole_line(is_a_variable)
        if reader.syntax is Syntax.CODE and not (is_tight and _IN_A_STRING_OR_REMARK.search(lead)):
            return reader.word(start, Place.CODE)
        is_set = is_a_variable or (is_tight and reader.syntax in (Syntax.SETTINGS, Syntax.SHELL))
        return _unless_code(reader.word(start, Place.SETTING if is_set else Place.LOOSE))

    def _ends_a_string(self) -> bool:
        """Whether the quote that comes next closes the string that the name is in."""
        quote = re.compile(r"""["'](?!\w{3})""").match(self.reader.text, self.start)
        return bool(quote and self.lead.count(quote[0]) % 2 and quote[0] not in self.joint)

    def _inside_a_string(self) -> Value | None:
        """A value in a URL's query, a form or a connection string."""
        reader, start, lead = self.reader, self.start, self.lead
        opens_a_form = lead.endswith(("'", '"')) and _NEXT_FIELD.match(reader.text, start)
        if lead.endswith(("?", "&", "&amp;")) or (opens_a_form and self.kind is NameKind.VAGUE):
            value = reader.word(start, Place.LITERAL)
            return _unless_code(value._replace(text=without_closers(value.text.partition("&")[0])))
        value = reader.word(start, Place.SETTING, _IN_A_CONNECTION_STRING)
        follows_one = re.search(r"\w=[^;]*; ?$", lead) and not self.name.isupper()
        precedes_one = re.match(r";[A-Z][a-z][\w ]*=", reader.text[start + len(value.text) :][:40])
        is_in_code = reader.syntax is Syntax.CODE and not re.search(QUOTE, lead)
        is_odbc = self.name.upper() in ("PWD", "PASSWORD") and lead.endswith(";")
        return value if (follows_one or precedes_one or is_odbc) and not is_in_code else None

    def _of_a_whole_line(self, is_a_variable: bool) -> Value:
        reader = self.reader
        whole, first = reader.rest_of_line(self.start), reader.word(self.start, Place.SETTING)
        if reader.syntax is Syntax.SHELL or (is_a_variable and whole.place is Place.CODE):
            return _unless_code(first)
        if is_a_variable and " " in whole.text and re.search(r"[\d$;]| -", whole.text):
            is_a_command = re.search(r"[\d$;]", first.text) or " -" in whole.text
            return first if is_a_command else whole  # as in `PGPASSWORD=x1 psql`
        is_a_copy = self.joint != "=" and re.fullmatch(r"[A-Za-z_.]+\d?", whole.text)
        is_code = is_a_copy and reader.syntax is Syntax.UNKNOWN
        return whole._replace(place=Place.CODE) if is_code else whole

    def after_colon(self) -> Value | None:
        reader, start, lead = self.reader, self.start, self.lead
        is_a_choice = re.search(r"\? ?\S*$", lead) and " :" in self.joint
        if is_a_choice or self._ends_a_string():
            return None
        if quoted := reader.quoted(start):
            return quoted
        is_spaced = self.joint.endswith((" ", "\t"))
        if _OPENS_ITS_LINE.fullmatch(lead) and (is_spaced or "." in self.name):
            value = reader.rest_of_line(start, self.name)
            is_remark = reader.syntax is Syntax.PROSE or re.search("#|//|;", lead)
            return reader.word(start, Place.LOOSE) if is_remark and " " in value.text else value
        if reader.syntax is Syntax.CODE:
            return reader.word(start, Place.CODE)
        in_braces = reader.syntax is Syntax.SETTINGS and re.search(r"\{[^}]*$", lead) and is_spaced
        return _unless_code(reader.word(start, Place.SETTING if in_braces else Place.LOOSE))

    def after_fallback(self) -> Value | None:
        return None if "`" in self.joint else self.reader.quoted(self.start, Place.LITERAL)

    def after_comma(self) -> Value | None:
        """The next argument or item is the name's value only in a few calls."""
        if _TAKES_A_VALUE.search(self.lead):
            return self.reader.quoted(self.start, Place.LITERAL)
        value = None if self.joint[0] == "," else self.reader.quoted(self.start, Place.LITERAL)
        rest = self.reader.text[value.start + len(value.text) + 1 :] if value else ""
        is_a_pair = _OPENS_A_PAIR.search(self.lead) and rest.lstrip()[:1] in (")", "}", "]")
        is_likely = value and self.kind is NameKind.PASSWORD and re.search(r"[^a-z_-]", value.text)
        if not (value and is_a_pair and is_likely and values.is_distinctive(value.text)):
            self.kind = NameKind.VAGUE
        return value

    def after_call(self) -> Value | None:
        value = self.reader.quoted(self.start, Place.LITERAL)
        has_more = value and self.reader.text.startswith(",", value.start + len(value.text) + 1)
        is_a_field = has_more and value and value.text.isalpha()  # as in `form.password("new", …)`
        self.kind = self.kind if _SETTER.fullmatch(self.name) and not is_a_field else NameKind.VAGUE
        return value

    def after_tag(self) -> Value | None:
        content = re.compile(r"([^<]{1,4096}?)\s*(?:</|\]\]>)").match(self.reader.text, self.start)
        if not (content and re.search(r"""<(\w+:)?$|<\w+ (name|key)=\\?["']$""", self.lead)):
            return None
        is_markup = self.reader.syntax in (Syntax.CODE, Syntax.PROSE)
        return Value(self.start, content[1], Place.LITERAL if is_markup else Place.SETTING)

    def after_space(self) -> Value | None:
        """An option, or a directive as in redis.conf. Anywhere else, the next word is prose."""
        reader, start = self.reader, self.start
        value = reader.quoted(start) or reader.word(start, Place.SETTING)
        is_plain = reader.syntax in (Syntax.SHELL, Syntax.SETTINGS)
        if self.name.startswith("-"):
            is_the_next_option = value.text.startswith("-") and not values.is_jumbled(value.text)
            place = Place.LITERAL if is_plain and "#" not in self.lead else Place.LOOSE
            return None if is_the_next_option else value._replace(place=place)
        rest = reader.text[value.start + len(value.text) :][:80]
        is_alone = re.fullmatch(r"""["']?;?\s*(#.*)?""", rest)
        is_first = re.fullmatch(r"\s*((?i:env|setenv|set -g?x|setx|fastcgi_param) +)?", self.lead)
        if is_alone and is_first and reader.syntax is not Syntax.CODE:
            return value._replace(place=Place.SETTING if is_plain else Place.LOOSE)
        self.kind = NameKind.VAGUE
        is_bare_in_code = reader.syntax is Syntax.CODE and value.start == start
        return None if is_bare_in_code else _unless_code(value)


def _unless_code(value: Value) -> Value:
    is_code = values.is_expression(value.text) and _MORE_THAN_A_NAME.search(value.text)
    is_plain = not values.is_jumbled(value.text)
    return value._replace(place=Place.CODE) if is_code and is_plain else value
