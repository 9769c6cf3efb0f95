"""Secrets whose telling name is not their own key: it is beside them, or above them."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from proxy import word_set
from proxy.commands.output import Line, Output
from proxy.commands.paths import Syntax
from proxy.secrets import SecretKind, Span
from proxy.secrets.assignments import QUOTE, LineReader, Mention, Value
from proxy.secrets.known import meanings
from proxy.secrets.values import NameKind, Place, classify, words_of

_MOST_SIBLINGS, _MOST_CHILDREN = 6, 200
_NAME_FIELD = re.compile(rf"(?i:name|key)(?:{QUOTE})? *(?:=>|[:=>]) *(?:{QUOTE})?(?:[\w/]*[/:])?$")
_VALUE_FIELD = re.compile(
    rf"(?<![\w/])(?:(?:Parameter)?[Vv]alue|default(?:Value)?)(?:{QUOTE})? *(?:=>|[:=]) *"
    r"|(?P<tag><(?:[Vv]alue|string)>)"
)
_OPENS_A_BLOCK = re.compile(r"""["']?\]? ?(?:[:=] *(?P<scalar>[|>][-+]?)?)? *[{\[(]?\s*(?:#.*)?""")
_A_LIST = re.compile(
    r"""["']?(?:: ?[\w\[\]]{1,24})? ?(?:=>?|:) ?(?:[\[(]|["']?(?=\S{16,200},))([^\])]{0,1000})"""
)
_LONG_WORD = re.compile(r"[\w+/-]{16,}=*")
_ENTRY = re.compile(r"""\s*(?:- +)?(?:["']?(?P<key>[\w./-]+)["']? *(?::(?= |$)|=) *)?""")
_HOLDS_THE_VALUE = re.compile(
    r"value|default|data|plain(text)?|prod(uction)?|staging|dev(elopment)?|test", re.IGNORECASE
)
_ONLY_A_VALUE = re.compile(r"\s*(?:<(?:[Vv]alue|string)>)?([^\s<>]+)(?:</\w+>)?\s*")
_PLURAL = re.compile(r"passwords|secrets|credentials|tokens|api_?keys")
_NO_SECRET_BESIDE = word_set("""
    user username login email name host hostname port url uri file path dir database db id type
    region key namespace version image description source target mode provider driver environment
    integrity crt cert endpoint bucket domain label labels ref class arn project account server role
""")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{4,}={0,2}")
_ENCODED_ENTRY = re.compile(
    r"""  ["']?(?P<key>[\w.-]{1,100})["']?: ["']?(?P<value>[A-Za-z0-9+/]{6,}+={0,2})["']?\r?$""",
    re.MULTILINE,
)
_NAMED_FOR_SECRETS = re.compile(r"(?i:secrets?)[\w.-]{0,60}\.ya?ml")


def beside_or_below(reader: LineReader, mention: Mention) -> Iterator[Span]:
    kind = classify(mention.name)
    yield from _in_a_list(reader, mention)
    if kind and _NAME_FIELD.search(mention.lead):
        yield from _paired(reader, mention, kind)
    elif kind and re.fullmatch(r"\s*<(\w+:)?", mention.lead) and "</" not in reader.text:
        yield from _in_an_element(reader, mention.name, kind)
    elif block := _OPENS_A_BLOCK.fullmatch(reader.text, mention.end):
        is_a_section = mention.lead.strip() == "["
        if block[0].strip(" \"'") and (is_a_section or not re.search(r"[(\[,]", mention.lead)):
            yield from _nested(reader, mention.name, is_a_section, bool(block["scalar"]))
    elif mention.name.lower() == "key" and not mention.lead.strip(" \"'"):
        yield from _key_of_its_parent(reader)


def _in_a_list(reader: LineReader, mention: Mention) -> Iterator[Span]:
    """`API_KEYS=a,b`, or brackets with a key on each line. Each must plainly be one."""
    kind = classify(mention.name.removesuffix("s").removesuffix("S"))
    if kind in (None, NameKind.VAGUE) or not (items := _A_LIST.match(reader.text, mention.end)):
        return
    for word in _LONG_WORD.finditer(reader.text, *items.span(1)):
        yield from reader.secret(NameKind.VAGUE, Value(word.start(), word[0], Place.LITERAL))
    for line in () if items[1].strip() else _children(reader.output, reader.line):
        if value := (item := LineReader(reader.output, line)).quoted(line.indent):
            yield from item.secret(NameKind.VAGUE, value)


def _in_an_element(reader: LineReader, name: str, kind: NameKind) -> Iterator[Span]:
    is_open = reader.text.rstrip().endswith(">") and "/>" not in reader.text
    if not is_open or reader.syntax is Syntax.CODE:
        return
    below = islice(reader.output.below(reader.line), _MOST_SIBLINGS)
    for line in takewhile(lambda e: name not in e.text, below):
        if inner := _ONLY_A_VALUE.fullmatch(line.text):
            value = Value(inner.start(1), inner[1], Place.SETTING)
            yield from LineReader(reader.output, line).secret(kind, value)


def _paired(reader: LineReader, mention: Mention, kind: NameKind) -> Iterator[Span]:
    """`name: DB_PASSWORD` and `value: …`, in YAML, JSON, XML or HCL."""
    if field := _VALUE_FIELD.search(reader.text, mention.end, mention.end + 80):
        if not re.search(r"[{}]|/>|\\n", reader.text[mention.end : field.start()]):
            yield from reader.secret(kind, _of_field(reader, field, is_inline=True))
        return
    for line in _siblings(reader):
        field = _VALUE_FIELD.search(line.text)
        if field and not line.text[: field.start()].strip(" \t-\"'"):
            sibling = LineReader(reader.output, line)
            yield from sibling.secret(kind, _of_field(sibling, field, is_inline=False))


def _of_field(reader: LineReader, field: re.Match[str], *, is_inline: bool) -> Value | None:
    start = field.end()
    if field["tag"]:
        return Value(start, reader.text[start:].partition("<")[0], Place.SETTING)
    if is_inline:
        return reader.quoted(start) or reader.word(start, Place.LOOSE)
    return reader.scalar(start)


def _siblings(reader: LineReader) -> Iterator[Line]:
    """The other lines of the same item."""
    column = _column(reader.line)

    def is_in_it(line: Line) -> bool:
        return line.indent >= column and not _NAME_FIELD.search(line.text.partition(": ")[0] + ":")

    text, own = reader.output.text, reader.line
    other_side = {"+": "-", "-": "+"}.get(text[own.outer_start : own.start], "none")  # of a diff
    below = islice(reader.output.below(own), _MOST_SIBLINGS)
    for line in takewhile(is_in_it, (e for e in below if text[e.outer_start] != other_side)):
        if line.text.lstrip().startswith(("<key>", "<name>")):
            break
        if line.indent == column:
            yield line
    is_first = reader.text.lstrip().startswith(("- ", "<", "{"))
    for line in () if is_first else islice(reader.output.above(reader.line), _MOST_SIBLINGS):
        if _column(line) == column:
            yield line
        if line.indent < column:
            break


def _column(line: Line) -> int:
    return len(line.text) - len(line.text.lstrip(" \t-"))


def _children(output: Output, parent: Line) -> Iterator[Line]:
    column = _column(parent)

    def is_inside(line: Line) -> bool:
        return not line.text.strip() or _column(line) > column

    lines = takewhile(is_inside, islice(output.below(parent), _MOST_CHILDREN))
    return (line for line in lines if line.text.strip()[:1] not in ("", "#"))


def _entries(output: Output, lines: Iterable[Line]) -> Iterator[tuple[LineReader, str, int]]:
    """The key of each line at the first level, if it has one, and where its value starts."""
    level = None
    for line in lines:
        level = _column(line) if level is None else level
        if _column(line) == level and (entry := _ENTRY.match(line.text)):
            yield LineReader(output, line), entry["key"] or "", entry.end()


def _nested(reader: LineReader, name: str, is_a_section: bool, is_a_scalar: bool) -> Iterator[Span]:
    output, kind = reader.output, classify(name)
    is_plural = bool(_PLURAL.search("_".join(words_of(name)[-2:]))) and name.lower().endswith("s")
    if not (kind or is_plural):
        return
    lines = _children(output, reader.line)
    if is_a_section:
        below = islice(output.below(reader.line), _MOST_CHILDREN)
        lines = takewhile(lambda line: not line.text.startswith("["), below)
    for child, key, start in _entries(output, lines):
        if is_a_scalar and kind and " " not in (word := child.text.strip()):
            yield from child.secret(kind, Value(child.line.indent, word, Place.SETTING))
        elif is_plural and may_be_secret(key):
            is_sure = key and name.lower().endswith("passwords")
            its_kind = NameKind.PASSWORD if is_sure else NameKind.DOUBTFUL
            yield from child.secret(its_kind, child.scalar(start))
        elif kind and _HOLDS_THE_VALUE.fullmatch(key):
            yield from child.secret(kind, child.scalar(start))
        elif kind and not key and child.line.outer_start == reader.line.outer_end:
            is_whole = not re.search(r"[{\[(]", reader.text) and kind is not NameKind.VAGUE
            yield from child.secret(NameKind.DOUBTFUL, child.scalar(start)) if is_whole else ()


def may_be_secret(key: str) -> bool:
    is_a_name = key.lower().endswith(("name", "address"))  # perhaps with no break before it
    return _NO_SECRET_BESIDE.isdisjoint(words_of(key)[-1:]) and not is_a_name


def _key_of_its_parent(reader: LineReader) -> Iterator[Span]:
    """`key` under `encryption` says what `encryption_key` does."""
    above = islice(reader.output.above(reader.line), _MOST_SIBLINGS)
    parent = next((line for line in above if line.indent < reader.line.indent), None)
    outer, own = parent and _ENTRY.match(parent.text), _ENTRY.match(reader.text)
    if outer and own and own["key"] and classify(f"{outer['key']}_key") is NameKind.CREDENTIAL:
        yield from reader.secret(NameKind.DOUBTFUL, reader.scalar(own.end()))


def in_kubernetes_secret(reader: LineReader) -> Iterator[Span]:
    """Given the line with `kind: Secret`. Its `data` may stand before that, or after."""
    output, column = reader.output, _column(reader.line)

    def is_in_it(line: Line) -> bool:
        return not line.text.strip() or (line.indent >= column and not line.text.startswith("---"))

    for lines in output.above(reader.line), output.below(reader.line):
        for line in takewhile(is_in_it, islice(lines, _MOST_CHILDREN)):
            field = line.text.strip(' ":{') if line.indent == column else ""
            if field == "kind" or field.startswith("kind:"):
                break
            if field in ("data", "stringData"):
                yield from _in_data(output, line, is_encoded=field == "data")


def in_a_part_of_a_secret(output: Output) -> Iterator[Span]:
    """A search or a diff may leave out `kind: Secret`. Then the file's name and base64 must do."""
    text = output.text
    if _NAMED_FOR_SECRETS.search(output.file) or (".y" in text and _NAMED_FOR_SECRETS.search(text)):
        for entry in _ENCODED_ENTRY.finditer(text):
            file = output.file_of(output.line_at(entry.start("key")))
            is_likely = _NAMED_FOR_SECRETS.search(file) and may_be_secret(entry["key"])
            if is_likely and len(meanings(entry["value"])) > 1:
                yield Span(*entry.span("value"), SecretKind.NAMED)


def _in_data(output: Output, data: Line, *, is_encoded: bool) -> Iterator[Span]:
    for child, key, start in _entries(output, _children(output, data)):
        value = child.quoted(start) or child.word(start, Place.SETTING)
        if is_encoded and key and not key.endswith(".crt") and _BASE64.fullmatch(value.text):
            start = child.line.start + value.start
            yield Span(start, start + len(value.text), SecretKind.NAMED, may_be_secret(key))
        elif key and may_be_secret(key):
            yield from child.secret(NameKind.DOUBTFUL, child.scalar(start))
