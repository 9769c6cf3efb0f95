"""Secrets that their surroundings give away: a name, a URL or a header."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache

from proxy.policy.secrets.values import SecretKind, Span, is_example, looks_random

_LONGEST_NAME = 64
# Run on lower case: the end of a name, and what joins it to a value.
_ASSIGNMENT = re.compile(
    rb"""(?:pass|pwd|secret|token|key|credential|auth|pat\b)[\w.-]{0,24}+(?P<joint>
        (?:\\{0,3}["'])?\]?(?:
            (?::\ ?[\w.\[\]&|]{1,24})?[ \t]{0,40}(?::=|=>|\?=|={1,3})    # name = , name: str =
          | (?:,?\s{1,40}|\\n\ {0,40})["']?value["']?\ ?[:=]             # name: X, value:
          | \ ?:
        ) | ["'], | > | [ \t]
    )[ \t]{0,40}+""",
    re.VERBOSE,
)
_NAME_BACKWARDS = re.compile(r"[\w.-]*")
_VALUE = re.compile(
    r"""[bru@]?(?P<quote>\\{0,3}["'`])(?P<quoted>(?:[^\\\n]|\\.){1,4096}?)(?P=quote)
      | ["']?(?P<bare>(?:[^\s"'`\\]|\\(?![nrt"'\\])){1,4096}+)""",
    re.VERBOSE,
)
_LINE_END = re.compile(r"""[ \t]{0,40}(?:$|\#|\r|\\[nr"]|["'])""", re.MULTILINE)
_WORD_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|[.-]")
_SUFFIX = r"(_?\d+|_(prod(uction)?|live|dev|staging|test|value|base|hex|b64|base64|old|new))*$"
_PASSWORD = re.compile(rf"(pass(word|wd|phrase)|(^|_)pass|._pwd|^pwd){_SUFFIX}")
_CREDENTIAL = re.compile(
    r"(secret|(api|access|secret|private|signing|encryption|master|license|account|client|app|auth"
    rf"|subscription|service|role|admin|shared)_?key|._?token|._pat|credentials?){_SUFFIX}"
)
_VAGUE = re.compile(rf"(token|key|auth|key_data){_SUFFIX}")
_NO_SECRET = re.compile(
    r"public|publishable|(^|_)(pub|page|next|continuation|cache|sort|primary|foreign|partition|row"
    r"|idempotency|sync|cursor|gpg|host|s3|object)_?(key|token)"
)
_EXPRESSION = re.compile(r"[(\[{<|,]|&&|\?\.|->|::")
_VARIABLE = re.compile(r"[-!*&+~]*[A-Za-z_$][\w$]*(\.[A-Za-z_$][\w$]*)*[:!?]?")
_PATH = re.compile(r"(~|\.{1,2})?/[\w.@-]+/[\w./@-]*")
_NOT_A_VALUE = re.compile(
    r"[a-z][\w+]*://.*|[A-Za-z]:\\.*|[~^<>=v]*\d+(\.[\dx*]+)+([-+ ].*)?"
    r"|sha\d+[-:].*|.*\.(pem|key|json|txt|crt|ya?ml|[jt]s|py)|#[0-9a-fA-F]{3,8}|.*\[(\^|\w-\w).*\].*"
)
_PLAIN_WORDS = re.compile(r"[\w.:/ -]*", re.UNICODE)
_SPEAKS_OF_SECRETS = re.compile(r"pass|secret|token|key|auth|cred", re.IGNORECASE)
_COMMON = frozenset(
    """
    string boolean number object undefined required optional postgres disabled enabled default
    unknown nothing include omitted bytes callable function password
    """.split()
)

_URL_PASSWORD = re.compile(r"""://(?:[^\s/:@"']{0,200}+:)?([^\s/"'`]{3,400})@[\w\[-]""")
_SCHEME = re.compile(rb"(bearer|basic|token|apikey) {1,3}([\w.+/=~-]{8,4096}+)")
_CURL_USER = re.compile(r""" (?:-u|--user) ["']?[\w.@-]{1,100}:([^\s"'\\]{6,400})""")


class Name(Enum):
    PASSWORD = auto()  # which a person may have made up
    CREDENTIAL = auto()
    VAGUE = auto()  # `key` and `token` mean many things


@lru_cache(4096)
def classify(name: str) -> Name | None:
    words = _WORD_BREAK.sub("_", name).lower().strip("_")
    if _NO_SECRET.search(words):
        return None
    if _PASSWORD.search(words):
        return Name.PASSWORD
    if _CREDENTIAL.search(words) or (name.isupper() and words.endswith("_key")):
        return Name.CREDENTIAL
    return Name.VAGUE if _VAGUE.search(words) else None


def is_secret(name: Name, value: str, *, is_setting: bool = False) -> bool:
    """Of a literal value. With `is_setting`, it stands where no code or prose would."""
    if len(value) < 6 or is_example(value) or _NOT_A_VALUE.fullmatch(value[:200]):
        return False
    if _PATH.fullmatch(value[:200]) and (value.islower() or not _is_jumbled(value)):
        return False
    if " " not in value and looks_random(value):
        return len(value) >= {Name.PASSWORD: 6, Name.CREDENTIAL: 10, Name.VAGUE: 16}[name]
    if name is Name.VAGUE or value.lower() in _COMMON:
        return False
    has_digit = any(map(str.isdigit, value[:200]))
    if " " in value:
        return is_setting and name is Name.PASSWORD
    if name is Name.CREDENTIAL:
        is_long = len(value) >= (8 if is_setting else 16)
        return is_long and (has_digit or (is_setting and not value.isupper() and len(value) >= 16))
    if has_digit or not _PLAIN_WORDS.fullmatch(value):
        return True
    is_a_phrase = value.islower() and value.isascii() and not _SPEAKS_OF_SECRETS.search(value)
    return len(value) >= 8 and (is_a_phrase or (is_setting and not value.isupper()))


def find(text: str) -> Iterator[Span]:
    lowered = text.encode("ascii", "replace").lower()  # which keeps every position
    read_up_to = 0
    for assignment in _ASSIGNMENT.finditer(lowered):
        if assignment.start() >= read_up_to and (span := _assigned(text, assignment)):
            read_up_to = span.end
            yield span
    yield from _in_headers(text, lowered)
    for url in _URL_PASSWORD.finditer(text):
        has_user = text[url.start(1) - 1] == ":"
        if is_secret(Name.PASSWORD if has_user else Name.VAGUE, url[1], is_setting=True):
            yield Span(*url.span(1), SecretKind.URL)


def _assigned(text: str, assignment: re.Match[bytes]) -> Span | None:
    end = assignment.start("joint")
    backwards = text[max(end - _LONGEST_NAME, 0) : end][::-1]
    name = _NAME_BACKWARDS.match(backwards)[0][::-1]  # type: ignore[index]
    if backwards[len(name) :].startswith("\\"):  # the n of an escaped line end
        name = name[1:]
    if not ((kind := classify(name)) and (value := _VALUE.match(text, assignment.end()))):
        return None
    joint = assignment["joint"].decode()
    is_setting = joint == "=" and name.isupper()
    if not joint.strip() or joint.endswith((",", ">")):
        kind = _by_a_loose_joint(kind, name, joint)
    if value["quoted"]:
        is_one = is_secret(kind, value["quoted"], is_setting=is_setting)
        return Span(*value.span("quoted"), SecretKind.NAMED) if is_one else None
    start, bare = value.start("bare"), value["bare"]
    if backwards[len(name) :].startswith(("?", "&", ";")):  # a query, or a connection string
        bare = re.split("[&;]", bare)[0]
    bare = bare.partition("</")[0] if is_setting else bare.partition("</")[0].rstrip(",;)]}")
    if name.isidentifier() and joint.strip() == "=" and bare.isalpha() and not is_setting:
        kind = kind if _is_jumbled(bare) else Name.VAGUE  # `password = entered`
    is_literal = is_setting or name.startswith("--") or joint == ">"
    ends_its_line = bool(_LINE_END.match(text, start + len(bare)))
    if _is_code(bare, is_literal=is_literal, ends_its_line=ends_its_line):
        return None
    is_one = is_secret(kind, bare, is_setting=is_setting)
    return Span(start, start + len(bare), SecretKind.NAMED) if is_one else None


def _by_a_loose_joint(kind: Name, name: str, joint: str) -> Name:
    """After a space or a comma comes prose or the next item, more often than a value."""
    is_tight = joint.endswith(">") or name.startswith("--")  # XML, `=>` or an option
    return kind if is_tight else Name.VAGUE


def _is_code(bare: str, *, is_literal: bool, ends_its_line: bool) -> bool:
    """Whether a value with no quotes is a variable, a call or a type."""
    if is_literal:
        return bool(re.match(r"[A-Za-z_.]+[(\[]", bare)) and not _is_jumbled(bare)
    if _EXPRESSION.search(bare):
        return True
    if not _VARIABLE.fullmatch(bare[:200]) or _is_jumbled(bare):
        return False
    is_a_name = _SPEAKS_OF_SECRETS.search(bare) or re.search(r"[._]|^[A-Za-z]*[A-Z][a-z]*$", bare)
    return bool(is_a_name) or not ends_its_line


def _is_jumbled(value: str) -> bool:
    """Too random to be a name."""
    return (
        len(value) >= 10
        and looks_random(value)
        and not re.search(r"[a-z]{5}[._/]|[._/][a-z]{5}", value[:200])
    )


def _in_headers(text: str, lowered: bytes) -> Iterator[Span]:
    has_any = b"bearer" in lowered or b"authorization" in lowered
    for scheme in _SCHEME.finditer(lowered) if has_any else ():
        value = text[scheme.start(2) : scheme.end(2)].rstrip(".")
        is_in_a_header = b"authorization" in lowered[max(scheme.start() - 24, 0) : scheme.start()]
        is_sure = is_in_a_header and (looks_random(value) or any(map(str.isdigit, value)))
        is_likely = scheme[1] == b"bearer" and is_secret(Name.VAGUE, value)
        if (is_sure or is_likely) and not is_example(value):
            yield Span(scheme.start(2), scheme.start(2) + len(value), SecretKind.HEADER)
    for user in _CURL_USER.finditer(text) if "curl" in text else ():
        if is_secret(Name.PASSWORD, user[1]):
            yield Span(*user.span(1), SecretKind.HEADER)
