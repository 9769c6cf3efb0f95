"""Runs each rule that reads a secret's surroundings, on the lines that have its cue."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, islice, takewhile
from typing import NamedTuple

from proxy.commands import paths
from proxy.commands.output import LONGEST_LINE, Line, Output, StringsOfALine
from proxy.commands.paths import Syntax, syntax_of
from proxy.secrets import SecretKind, Span, assignments, payments, structure
from proxy.secrets.assignments import QUOTE, LineReader, Value, without_closers
from proxy.secrets.values import FOREIGN, NameKind, Place, classify
from proxy.text_search import MultiPatternSearch, as_ascii, end_of_line

# Places where a password stands with no name of its own: URLs, headers, SQL and commands.
_QUOTED = rf"(?P<quote>{QUOTE})(?P<quoted>.{{1,400}}?)(?P=quote)"
_ARGUMENT = rf"""(?:{_QUOTED}|(?P<word>[^\s"'`\\;|&<>-][^\s"'`\\;|&<>]{{0,400}}+))"""
_TEMPLATE = r"\{\{.{0,80}?\}\}|[$#]?\{[^{}]{0,80}\}|<%.{0,80}?%>"
_LOGIN = "client|connect|log_?in|auth|credential|session|smtp|ftp|dial|sequelize|mysqli|pdo"
_OPTIONS = r"\b(?:(?! [|&;])[^\n]){0,300}?"  # of one command, up to the one that matters


class Idiom(NamedTuple):
    cue: str  # a short pattern that every match has in it, for the sieve
    pattern: str  # whose last group to match is the secret
    kind: SecretKind = SecretKind.NAMED
    name: NameKind = NameKind.PASSWORD
    place: Place = Place.SETTING

    def find(self, reader: LineReader) -> Iterator[Span]:
        for match in re.finditer(self.pattern, reader.text):
            group = match.lastindex or 0
            text = without_closers(match[group]) if match.lastgroup == "word" else match[group]
            for span in reader.secret(self.name, Value(match.start(group), text, self.place)):
                yield span._replace(kind=self.kind)


def _option(program: str, flag: str) -> Idiom:
    return Idiom(rf"(?:{program})\b", rf"\b(?:{program})(?!['\"] ){_OPTIONS} {flag}{_ARGUMENT}")


IDIOMS = (
    Idiom(
        r"://(?:[^\s/]|\{ | \}|%= | %)*.{0,40}:\S+@",
        rf"""://(?>{_TEMPLATE}|[^\s/:"']){{0,200}}+:(?!\d{{1,5}}[/?#,])"""  # a user, and no port
        r"""([^\s/"'`]{3,400}|[\w+/=]{16,400})@[\w\[(${<%/-]""",
        SecretKind.URL,
    ),
    Idiom(  # a slash should be escaped there, and one from `openssl rand -base64` seldom is
        r"://[\w.%+-]*:[^\s@]*/[^\s@]*@",
        r"://[\w.%+-]{0,200}+:(?!\d{1,5}/)([\w+=!#%*.-]{0,200}+/[\w+/=!#%*.-]{1,200})(?<!/)@[\w\[(]",
        SecretKind.URL,
    ),
    Idiom(  # a server's address, with more fields after its port
        r"[\w\]]:\d{2,5}:\S{6}",
        r"""(?:= ?|: |[,;"'])(?:[\d.]{7,15}|[a-z][\w-]*(?:\.[\w-]+){2,}|[a-z][\w-]*):\d{2,5}"""
        r""":(?:[\w-]{0,40}:)?(?![\d:.-]+(?:/\w+)?\b(?![^\s"',;]))([^\s"'`:;]{8,400})(?![^\s"';])""",
        place=Place.LITERAL,
    ),
    Idiom(  # the arguments of a login
        rf"(?:{_LOGIN})\w*(?: ?= ?)?\(.*[\"'], ?\\?[\"']",
        rf"(?i:{_LOGIN})\w*(?: ?= ?)?\([^()]{{0,200}}?"
        r"""["'][\w.@\\-]{2,64}["'], ?(["'])(?![A-Z_]+\1|/)([^\s"']{6,400})\1[,)]""",
        name=NameKind.DOUBTFUL,
        place=Place.LITERAL,
    ),
    Idiom(  # a user and a password in one value
        r"""auth\\?["']? ?[=:] ?\\?["']?[\w.@-]+[:/]""",
        r"""(?:(?<![A-Za-z])(?i:auth)|[a-z]Auth)["']? ?[=:] ?["']?\w[\w.@-]{1,63}[:/]"""
        r"""([^\s"'/:]{6,400})(?:["']|\s*$)""",
        name=NameKind.DOUBTFUL,
        place=Place.LITERAL,
    ),
    Idiom(r"://[\w-]+@", r"://([\w-]{16,400}+)@[\w\[-]", SecretKind.URL, NameKind.VAGUE),
    Idiom(r"@(?:tcp|unix)\(", r"""\b\w{1,64}+:([^\s"'`]{3,400})@(?:tcp|unix)\(""", SecretKind.URL),
    Idiom(
        r"oracle:thin:|sqlplus ",
        r"""(?:oracle:thin:|sqlplus (?:-\w+ )*)\w{1,64}/([^\s"'@]{3,400})@""",
        SecretKind.URL,
    ),
    Idiom(
        r"authorization.{1,24}(?:bearer|basic|token|apikey) ",
        r"(?i:authorization.{1,24}?(?:bearer|basic|token|apikey)) {1,3}"
        r"(?P<word>[\w.+/=~!:-]{8,4096}+)",
        SecretKind.HEADER,
        NameKind.DOUBTFUL,
    ),
    Idiom(
        "bearer ", r"(?i:bearer) (?P<word>[\w.+/=~-]{16,4096}+)", SecretKind.HEADER, NameKind.VAGUE
    ),
    Idiom(
        r" (?:-u|--user) \S+:",
        rf"""(?:curl{_OPTIONS}|^\s*) (?:-u|--user) """
        rf"""["']?[\w.@$-]{{1,100}}:(?!//)([^\s"'\\]{{4,400}})""",
        SecretKind.HEADER,
    ),
    Idiom("identified ", rf"(?i:identified (?:with \w+ )?(?:by|as) (?:password )?){_QUOTED}"),
    Idiom("identified by ", r"IDENTIFIED BY (?P<word>[\w#$]{4,100}+)", place=Place.LITERAL),
    Idiom(
        r"password ?[(=]? ?N?\\?'",
        rf"(?:\bPASSWORD ?\(?|(?i:(?:with|encrypted|login|user \S+|role \S+) password )){_QUOTED}",
    ),
    _option("mysql|mysqldump|mysqladmin|mariadb|mariadb-dump", "-p"),
    _option("sshpass|docker login|podman login|az login|mongo|mongosh|mongodump", "-p ?"),
    _option("redis-cli|valkey-cli", "-a "),
    _option("sqlcmd|bcp|mosquitto_pub|mosquitto_sub", "-P ?"),
    _option("ldapsearch|ldapadd|ldapmodify", "-w "),
    _option("htpasswd", r"-\w*b\w* \S+ \S+ "),
    _option("rabbitmqctl", r"(?:add_user|change_password) \S+ "),
    _option("openssl", "-pass(?:in|out|word)? pass:"),
    Idiom(r"user \S+ .*>", r"""(?i:user) \S+ (?:\S+ ){0,9}?on ["']?>([^\s"']{4,400})"""),  # Redis
    Idiom(r"cookieParser\(", rf"cookieParser\({_QUOTED}", place=Place.LITERAL),
    Idiom("chpasswd", r"""echo ["']?\w{1,64}:([^\s"']{4,400})["']? ?\| ?(?:sudo )?chpasswd"""),
    Idiom(r"\| ?sudo -S|-stdin", rf"echo {_ARGUMENT} ?\|(?: ?sudo -S|.{{0,200}}--password-stdin)"),
    Idiom(
        r"login \S+ +password ",
        r"\blogin \S{1,200} +password +(\S{4,400})\s*$",
        place=Place.LITERAL,
    ),
    Idiom(r":(?:543\d|\*):[^:]+:[^:]+:", r"^[\w.*-]{1,200}:(?:543\d|\*):[^:\s]+:[^:\s]+:(\S+)$"),
    Idiom(
        r"(?:password|passphrase) (?:\w+ ){0,4}(?:is|to):? ",
        rf"(?i:password|passphrase) (?:(?:for|of|on) [\w -]{{1,40}}? )?"
        rf"(?:is|to):? (?:now )?{_ARGUMENT}",
        place=Place.LOOSE,
    ),
)


_OPTION_CUE = r"""(?:["']|- +)(?:-[paPw]|--[\w-]*(?:pass|secret|token|key))"""
_MOST_ITEMS = 12
_ITEM = r"""(?:"([^"\s]{1,400})"|'([^'\s]{1,400})')"""
_LIST = re.compile(rf"{_ITEM}(?:, ?{_ITEM})+")
_ALONE = re.compile(rf"""\s*(?:(?:- +)?{_ITEM},?|- +([^\s"']\S{{0,400}}))\s*""")

Item = tuple[int, str]  # where it starts in the whole text


def _in_a_list(reader: LineReader) -> Iterator[Span]:
    for items in _lists(reader):
        starts = list(accumulate((len(text) + 1 for _, text in items), initial=0))
        for span in find(Output(" ".join(text for _, text in items), "command.sh")):
            for start, (place, text) in zip(starts, items, strict=False):
                if start <= span.start < span.end <= start + len(text):
                    shift = place - start
                    yield span._replace(start=span.start + shift, end=span.end + shift)


def _lists(reader: LineReader) -> Iterator[list[Item]]:
    line, output = reader.line, reader.output
    for found in _LIST.finditer(line.text):
        items = re.compile(_ITEM).finditer(line.text, *found.span())
        yield [_item(line, each) for each in items]
    if _ALONE.fullmatch(line.text):
        above = reversed(_items_in(output.above(line)))
        yield [*above, *_items_in([line, *islice(output.below(line), 1)])]


def _items_in(lines: Iterable[Line]) -> list[Item]:
    matches = ((line, _ALONE.fullmatch(line.text)) for line in islice(lines, _MOST_ITEMS))
    return [_item(line, m) for line, m in takewhile(lambda each: each[1], matches) if m]


def _item(line: Line, match: re.Match[str]) -> Item:
    group = match.lastindex or 0
    return line.start + match.start(group), match[group]


_FILE_CUE = r"^[^\s:]*(?:pass|netrc|key|secret|token|cookie|userlist)[^\s:]*[:-]"  # as grep has it

_TELLING = (NameKind.PASSWORD, NameKind.CREDENTIAL, NameKind.GENERIC)
_ONE_WORD = re.compile(r"^(?!<\W?[a-z]+>|```)([^\s=]{4,4096}+={0,2})\s*$")
_LAYOUTS = {
    r"\.?pgpass(?:\.conf)?": re.compile(r"^(?!#)(?:(?>[^:\\]|\\.)*+:){2,4}(.+?)\s*$"),
    r"[._]netrc|\.authinfo": re.compile(r"""(?:^|\s)password\s+"?((?<=")[^"]+|\S+)"""),
    r"\.?htpasswd.*": re.compile(r"^[^:#\s]+:(\S+)"),
    r"userlist\.txt": re.compile(r'^"[^"]+" +"(.+?)"'),
    r".*\.(?:key|secret|token|pass|pwd)|\.erlang\.cookie": _ONE_WORD,
}
_USUAL_NAME = re.compile("|".join(f"({names})" for names in _LAYOUTS))


@lru_cache(1024)
def layout_of(path: str) -> re.Pattern[str] | None:
    """A pattern whose group is the secret in a line of this file."""
    *folders, name = paths.normalised(path).lower().split("/")
    if usual := _USUAL_NAME.fullmatch(name):
        return list(_LAYOUTS.values())[(usual.lastindex or 0) - 1]
    if "." in name.removesuffix(".txt").lstrip(".") or syntax_of(name) is not Syntax.UNKNOWN:
        return None
    is_telling = classify(name.removesuffix(".txt")) in _TELLING
    is_in_a_store = [each for each in folders if each != "**"][-1:] in (["secrets"], [".secrets"])
    return _ONE_WORD if is_telling or is_in_a_store else None


def _in_credential_files(output: Output) -> Iterator[Span]:
    for layout in set(filter(None, map(layout_of, output.files))):
        for line in output.lines():
            yield from _in_line(output, line, layout)
    may_show_others = "\n" in output.text and syntax_of(output.file) is not Syntax.CODE
    for heading in output.headings if may_show_others else ():
        if its_layout := layout_of(output.paths_of(heading)[0]):
            for line in output.lines(heading.start, heading.end):
                yield from _in_line(output, line, its_layout)


def behind_its_path(reader: LineReader) -> Iterator[Span]:
    if reader.line.path and (layout := layout_of(reader.output.file_of(reader.line))):
        yield from _in_line(reader.output, reader.line, layout)


def _in_line(output: Output, line: Line, layout: re.Pattern[str]) -> Iterator[Span]:
    for found in layout.finditer(line.text):
        value = Value(found.start(1), found[1], Place.SETTING)
        # With no decoration to tell it by, a lone word may be a heading or a folder's entry.
        is_doubtful = layout is _ONE_WORD and found[1].endswith((":", "/"))
        yield from () if is_doubtful else LineReader(output, line).secret(NameKind.PASSWORD, value)


_AN_ESCAPE = re.compile(r'\\["n]')
_DEEPEST_STRING = 3  # within strings
# `key`, `token` and the like are everywhere in code, so their cue asks for more than the word.
_NAME_CUE = (
    rf"passw|passph|passcode|passord|de_?passe|{FOREIGN}|secret|credential|pwd|pepper|salt|masterauth"
    r"|--[\w-]*(?:pass|pw|key|token) "
    r"|(?:pass|pw|_pat)[\d_]*(?:prod\w*|dev|test)?[\]\\\"' ]*(?:[:=,>]| \S+$)|_pass\W*$"
    r"|(?:key|token|auth)[\w.-]*[\]\\\"')]* *(?:[:=,>(|?{]|or |value).*(?:[\"'\d<]|[\w+/-]{16})"
    r"|(?:[_.-]key|(?-i:[a-z]Key)|token|apikey)s?[\]\\\"']* *(?:[:=<{]|,?\r?$| \S+$)"
    r"|(?:key|token) [\w+/-]{16}"
)


def _by_names(reader: LineReader) -> Iterator[Span]:
    taken_up_to = 0
    for mention in assignments.mentions(reader.text):
        if reader.line.start + mention.end <= taken_up_to:
            continue
        for span in assignments.assigned(reader, mention):
            taken_up_to = span.end
            yield span
        yield from structure.beside_or_below(reader, mention)


_RULES: list[tuple[str, Callable[[LineReader], Iterator[Span]]]] = [
    *((idiom.cue, idiom.find) for idiom in IDIOMS),
    (_NAME_CUE, _by_names),
    (r"""kind"?: ["']?Secret["',\r]*$""", structure.in_kubernetes_secret),
    (_OPTION_CUE, _in_a_list),
    (_FILE_CUE, behind_its_path),
    (payments.CUE, payments.find),
]
_SIEVE = MultiPatternSearch([cue.encode() for cue, _ in _RULES])


def find(output: Output, depth: int = 0) -> Iterator[Span]:
    hits = _SIEVE.hits(as_ascii(output.text))
    read_up_to = [0] * len(_RULES)
    for number, end in hits:
        if end > read_up_to[number]:
            line = output.line_at(end - 1)
            is_cut = line.outer_end - line.outer_start > LONGEST_LINE
            read_up_to[number] = line.outer_end - is_cut * LONGEST_LINE // 4
            yield from _RULES[number][1](LineReader(output, line))
    yield from _in_credential_files(output)
    yield from structure.in_a_part_of_a_secret(output)
    if "\\" in output.text and depth < _DEEPEST_STRING:
        yield from _inside_strings(output, [end for _, end in hits], depth)


def _inside_strings(output: Output, cues: list[int], depth: int) -> Iterator[Span]:
    text, end = output.text, 0
    for cue in cues:
        if cue > end:
            start, end = text.rfind("\n", 0, cue - 1) + 1, end_of_line(text, cue - 1)
            if _AN_ESCAPE.search(text, start, end):
                # A string in a program is no file of settings, whatever its lines look like.
                file = output.file_of(output.line_at(start))
                file = file if syntax_of(file) in (Syntax.CODE, Syntax.TRANSLATION) else ""
                inner = StringsOfALine(text[start:end])
                for span in find(Output(inner.text, file), depth + 1):
                    first, last = (start + inner.in_the_line(at) for at in span[:2])
                    yield span._replace(start=first, end=last)
