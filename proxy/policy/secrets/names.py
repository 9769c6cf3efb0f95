"""What a name says of its value."""

import re
from enum import Enum, auto
from functools import lru_cache

KEYWORDS = "pass|pw|secret|token|key|cred|auth|pat|salt|pepper"  # every telling name has one


class NameKind(Enum):
    PASSWORD = auto()
    CREDENTIAL = auto()  # a key or a token, though people make those up too
    GENERIC = auto()  # just `secret` or `token`, whose value may only name one
    DOUBTFUL = auto()  # `reset_password` and `password_admin` may hold one, or a label
    VAGUE = auto()  # `key` and `auth` mean many things


_WORD_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W_]+")
_SUFFIX = (
    r"(_?\d+|_(prod(uction)?|live|dev|staging|test|local|value|base|hex|b64|base64|old|new|default"
    r"|plain(text)?|confirm(ation)?|wo))*$"
)
_PASSWORD = re.compile(
    rf"(pass_?(word|wd|phrase|code)|(^|_|db|key|store|user|root|admin|require|ssh|bind|smtp)pass"
    rf"|._pwd|^pwd|(_|root|bind|admin)pw|masterauth){_SUFFIX}"
)
_CREDENTIAL = re.compile(
    r"(secret|(api|access|secret|private|signing|encrypt(ion)?|master|licen[cs]e|account|client|app"
    r"|auth|subscription|service|role|admin|shared|jwt|hmac|consumer|crypto|cipher|aes)_?key"
    rf"|._?token|._pat|credentials?|salt|pepper){_SUFFIX}"
)
_GENERIC = re.compile(rf"(secret|token|credentials?|salt){_SUFFIX}")
_VAGUE = re.compile(rf"(key|auth|key_data){_SUFFIX}")
_TELLING_WORD = re.compile(r"(^|_)(password|passwd|secret|api_?key|token)_")
_NO_SECRET = re.compile(
    r"public|publishable|(^|_)(pub|page|next|continuation|cache|sort|primary|foreign|partition|row"
    r"|idempotency|sync|cursor|gpg|host|s3|object|site|search|cancell?ation)_?(key|token)"
    r"|(existing|pull|tls|cert|certificate)_(\w+_)?secret$|(password|secret|token)_(key_)?ref$"
    r"|(password|token|user|username)_key$|existing_\w*key$|(^|_)(old|proxy|by|first|render)_?p(wd|ass)$"
    r"|(fastcgi|uwsgi|grpc|scgi)_pass$"
)
# After a telling word, these say that the value is about the secret, and is not the secret.
_ABOUT_IT = re.compile(
    r"_(id|name|file|filename|path|dir|url|uri|endpoint|type|format|pattern|regexp?|header|field"
    r"|label|prefix|suffix|algorithm|alg|method|hashers?|encoder|encoding|version|arn|ref|class|ttl"
    r"|timeout|expir\w+|lifetime|length|policy|mode|env|var|param|template|at|chars|age|validity"
    r"|scheme|duration|interval|source|provider|command|cmd|text|title|hint|placeholder|help|error)s?(_|$)"
)
_A_VERB = re.compile(
    r"(^|_)(change|reset|forgot(ten)?|show|hide|enter|invalid|incorrect|missing|use|has|is|no|allow"
    r"|enable|disable|generate|create|update|delete|remove|edit|get|ask|require[sd]?|need|err(or)?"
    r"|label|msg|lbl|btn|send|verify|validate|check|include|with|without|manage|add|revoke|copy"
    r"|confirm|current|repeat|retype)_"
)


def words_of(name: str) -> list[str]:
    return [word for word in _WORD_BREAK.sub("_", name).lower().split("_") if word]


@lru_cache(4096)
def classify(name: str) -> NameKind | None:
    words = "_".join(words_of(name))
    if _NO_SECRET.search(words) or name == "PWD":
        return None
    if _PASSWORD.search(words):
        return NameKind.DOUBTFUL if _A_VERB.search(words) else NameKind.PASSWORD
    if _GENERIC.fullmatch(words) or words.endswith("from_secret"):
        return NameKind.GENERIC
    if _CREDENTIAL.search(words):
        return NameKind.DOUBTFUL if _A_VERB.search(words) else NameKind.CREDENTIAL
    if name.isupper() and words.endswith("_key"):
        return NameKind.DOUBTFUL
    if _VAGUE.search(words):
        return NameKind.VAGUE
    telling = _TELLING_WORD.search(words)
    return NameKind.DOUBTFUL if telling and not _ABOUT_IT.search(words, telling.end() - 1) else None
