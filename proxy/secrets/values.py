"""Whether a value is a secret, by its looks, its name and the place where it stands."""

import re
from enum import Enum, auto
from functools import lru_cache

from proxy import word_set
from proxy.secrets import PREFIX

# The word for a password in other languages, as it is typed in a name
FOREIGN = "kennwort|wachtwoord|contrasena|senha|haslo|heslo|parola|salasana|losenord|sifre|jelszo"
# Every telling name has one.
KEYWORDS = f"pass|pw|secret|token|key|cred|auth|bearer|pat|salt|pepper|{FOREIGN}"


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
    rf"(pass_?(wor[dt]|wd|phrase|code)|mot_?de_?passe|passord|{FOREIGN}"
    r"|(^|_|db|key|store|user|root|admin|require|ssh|bind|smtp)pass"
    rf"|._pwd|^pwd|(_|root|bind|admin)pw|masterauth){_SUFFIX}"
)
_CREDENTIAL = re.compile(
    r"(secret|(api|access|secret|private|signing|encrypt(ion)?|master|licen[cs]e|account|client|app"
    r"|auth|subscription|service|role|admin|shared|jwt|hmac|consumer|crypto|cipher|aes)_?key"
    rf"|._?token|._pat|credentials?|salt|pepper){_SUFFIX}"
)
_GENERIC = re.compile(rf"(secret|token|credentials?|salt){_SUFFIX}")
_VAGUE = re.compile(rf"(key|auth|bearer|key_data){_SUFFIX}")
_TELLING_WORD = re.compile(r"(^|_)(password|passwd|secret|api_?key|token)_")
_NO_SECRET = re.compile(
    r"public|publishable|(^|_)(pub|page|next|continuation|cache|sort|primary|foreign|partition|row"
    r"|idempotency|unique|sync|cursor|gpg|host|s3|object|site|search|cancell?ation)_?(key|token)"
    r"|(existing|pull|tls|cert|certificate)_(\w+_)?secret$|(password|secret|token)_(key_)?ref$"
    r"|(password|token|user|username)_key$|existing_\w*key$|(^|_)((proxy|by|first|render)_?p(wd|ass)|oldpwd)$"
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
    r"|enable|disabled?|generate|create|update|delete|remove|edit|get|ask|require[sd]?|need|err(or)?"
    r"|label|msg|lbl|btn|send|verify|validate|check|include|with|without|manage|add|revoke|copy"
    r")_([a-z]+_)?(pass|pw|secret|token(?<!reset_token)|key|cred|api)"
)


def words_of(name: str) -> list[str]:
    return [word for word in _WORD_BREAK.sub("_", name).lower().split("_") if word]


@lru_cache(4096)
def classify(name: str) -> NameKind | None:
    words = "_".join(words_of(name))
    is_by_chance = len(name) >= 20 and not _SPEAKS_OF_SECRETS.search(name) and is_jumbled(name)
    if _NO_SECRET.search(words) or name == "PWD" or is_by_chance:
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


_LOOKED_AT = 200  # characters


class Place(Enum):
    SETTING = auto()  # only a value can stand here
    LITERAL = auto()  # a string in code, which may as well be a label or a field's name
    LOOSE = auto()  # a word in a sentence, or the next item of a list
    CODE = auto()  # with no quotes, where a variable would be


_RUNS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_UNLIKE_A_WORD = re.compile(r"\d\D+\d|[a-z][A-Z]{2,}[a-z]+[A-Z]{2}|[b-df-hj-np-tv-xz]{6}")
_EXAMPLE = re.compile(
    r"example|your[-_ ]|^your|change[-_ ]?(me|this|it)|placeholder|redacted|dummy|[-_ ]here$|xxxx"
    rf"|replace[-_ ]?(me|with|this)|\*\*\*|\.\.\.|…|•|abcdefghijk"
    rf"|^(?P<one>.)(?P=one)+$|{PREFIX}",
    re.IGNORECASE,
)
_REFERENCE = re.compile(
    r"""\$\{[\w#!{ ]|\$\(\w+[ )]|^\$\(|\{\{|\{%|<%|<\?|\#\{\w.*\}|%\{\w+\}
      | \{\$?[A-Za-z_][\w.\[\]'"()>-]*\} | ^\{[a-z_.]+[\[(]$
      | ^(<.*>|<[A-Za-z]+|\[.*\]|\{.*\}|\(.*\)|__\w+__|%[\w():.]+%|@[\w.]+@|`.*`|%(\(\w+\))?[sdvq])$
      | ^\$+([A-Z_][A-Z_\d]*|[a-z]+([A-Z][a-z]+)+|\d|env:\w+)($|[^\w$])
      | ^\$+[a-z_]+\d?($|[^\w$])(?![\w!\#@*-]*\d[\w!\#@*-]*$) | ^@[a-z_]+(\.[a-z_]+)+$
      | ^(![A-Za-z]+(\ |$)|[*&][a-z_-]+$|ENC[(\[]|(vault|env|file|arn|ssm|ref\+\w+|op|secret):\S)
    """,
    re.VERBOSE,
)
_SOMETHING_ELSE = re.compile(
    r"""[a-z][\w+]*://.* | [A-Za-z]:\\.* | [\w.+-]+@[a-z\d-]+(\.[a-z\d-]+)*\.[a-z]{2,}
      | [~^<>=v\ ]*\d+(\.[\dx*]+)+([-+\ ,|(].*)? | \d+(ms|[smhd]|px|r?em|[KMG]i?B?)
      | \d{4}-\d\d-\d\d.* | sha\d+[-:].* | \#[0-9a-fA-F]{3,8} | .*\[(\^|\w-\w).*\].*
      | [\w./~@-]*\.(pem|key|json|txt|crt|ya?ml|[jt]sx?|py|p12|pfx|jks|html?|php|png|svg|md|sh|conf)
      | [\w.-]+\.pub | \(\.[+*]\??\).* | (id=)?[A-Z\d_]*_(KEY|SECRET|TOKEN|PASSWORD)(_[A-Z_]+)?
      | [a-z-]+-\d\.\d | `\w+`.* | </.* | [A-Z]\w+(\\[A-Z]\w+){2,} | (?i:(var)?char|int)\(\d+\).*
      | [A-Z]+(_[A-Z]+){2,} | \w\(\)\(.* | :\ \w+[\[(.].*
      | id=[A-Z_]+ | \#\{@.* | ,\w*\)[;}].*
      | (required|nullable|sometimes|string)[|,:].* | \\\W.* | --[a-z]{2}.* | \.\*[$|/].*
      | (/[A-Z][A-Za-z]{3,}){2}/.* | (?i:fk|pk|uk|idx|uniq)_\w+ | [a-z]+(\|[a-z]+)+ | \*\*\w+\*\*
      | (\\x[0-9a-fA-F]{2})+
    """,
    re.VERBOSE,
)
_TEMPLATE_OR_PATTERN = re.compile(
    r"^(\$[{(]|\{[{\d\"]|<%|/?\^|%\w|\#\{|\(\.[+*]|,\w*\)[;}]|`\w+`|\w\(\)\()"
    r"|\s|\\[dwsux]|[aA]-[zZ]|\d\.\d+\.\d|\.\.\.|\*\*\*"
)
_PATH = re.compile(r"(~|\.{1,2})?/[\w.@{}:-]+(/[\w.@{}:%#-]*)*|[a-z_.-]+(/[\w.-]+)+/?")
_IDENTIFIERS = re.compile(r"[A-Za-z_][\w.:/-]*", re.ASCII)
_EXPRESSION = re.compile(
    r"""[-!*&+~@:$\\]*[A-Za-z_][\w$]*+(?>(\??\.|!\.|->|::|\\)[A-Za-z_$][\w$]*+)*+
        ([(\[<{].* | [?!]?([,;:)\]}|&=].*)?)""",
    re.VERBOSE,
)
_SPEAKS_OF_SECRETS = re.compile(r"pass|pwd|secret|token|key|auth|cred", re.IGNORECASE)
_SECRET_WORDS = frozenset(
    "password passwords passwd pass pwd passphrase secret secrets token tokens key keys apikey auth"
    " credential credentials".split()
)
_KEYWORDS = word_set("""
    true false none null nil yes off empty unset undefined required optional disabled enabled auto
    default unknown nothing include omit omitted inherit always never same-origin read write hidden
    hashed encrypted sensitive random generate generated prompt string text bool boolean number
    integer object bytes callable function secretstr securestring varchar plain bearer basic todo
    md5 sha1 sha256 sha512 bcrypt scrypt argon2 argon2id pbkdf2 base64 oauth oauth2 hs256 rs256
    scram-sha-256 password passwort kennwort wachtwoord senha contrasenya parola salasana heslo
    haslo lozinka geslo passord adgangskode pasahitza pasvorto parool parole wagwoord sandi secret
    compat files disable enable postgres mysql root admin guest user test token
""")
# Passwords that everybody uses are made of these, and so are ordinary words.
_COMMON_PASSWORD_PARTS = re.compile(
    r"(p[a@]ss(w[o0]r?d)?|pwd|secret|token|key|api|auth|admin|root|user|test(ing)?|dev|demo|local"
    r"|my|new|old|super|foo|bar|abc|qwerty|welcome|hello|postgres|mysql|redis|db|app|[\W_]"
    r"|\d{1,4}(?!\d)|0?12345\d*)+",
    re.IGNORECASE,
)
_A_DIGIT = re.compile(r"(?i)\A(?!.*\d (char|cara[ct]|zeichen|tekens)).*\d")  # and no least length
_ESCAPED_LETTER = re.compile(r"\\u(?!00[2-7])([0-9a-fA-F]{4})")  # as in Java's properties
_IN_CAMEL_CASE = re.compile(r"[a-z\d](Secret|Token|Password|Access)([A-Z][a-z]+)*$")
_SURE = (NameKind.PASSWORD, NameKind.CREDENTIAL)
_SMALL_WORDS = word_set("to for is are be or if not no with your you this that it by as")


def is_example(value: str) -> bool:
    """Whether it only stands for a value."""
    return bool(_EXAMPLE.search(value[:_LOOKED_AT]) or _REFERENCE.search(value[:_LOOKED_AT]))


def looks_random(value: str) -> bool:
    """Words come in long runs of one kind of character. This only ever backs up another sign."""
    value = value[:_LOOKED_AT]
    runs = _RUNS.findall(value)
    letters = sum(map(len, runs))
    if len(runs) <= 2:
        vowels = sum(map(value.lower().count, "aeiou"))
        is_speakable = vowels > 0.28 * letters and not re.search(r"(?i)[^aeiouy]{5}", value)
        return letters >= 20 and len(set(value)) > 6 and not is_speakable
    has_signs = letters == len(value) and _UNLIKE_A_WORD.search(value)
    return letters / len(runs) < (4.5 if has_signs else 3.2)


def is_jumbled(value: str) -> bool:
    """Too random to be a name, a path or words."""
    if len(value) < 10 or " " in value or not value.isascii() or not looks_random(value):
        return False
    if len(pieces := re.split(r"[\W_]+", value[:_LOOKED_AT])) == 1:
        return True
    in_words = sum(len(each) for each in pieces if re.fullmatch(r"[A-Z]?[a-z]+|[A-Z]+", each))
    in_long_words = sum(map(len, re.findall(r"[A-Z]?[a-z]{2,}(?<=[a-z]{4})", value[:_LOOKED_AT])))
    size = sum(map(len, pieces))
    return in_words < 0.7 * size and in_long_words < 0.6 * size


def is_a_key(value: str) -> bool:
    """So plainly that the vaguest name will do. A dotted name, such as a file's, is none."""
    shortest = 16 if re.search(r"\d", value[:_LOOKED_AT]) else 24
    if len(value) < shortest:
        return False
    is_a_name = re.fullmatch(r"([\w-]{1,11}\.)+[a-z][\w-]{0,10}", value[:_LOOKED_AT])
    is_a_name = is_a_name or _IN_CAMEL_CASE.search(value[:_LOOKED_AT])
    is_code = re.search(r"==\w|\?\w+\.\w|\w\(\)", value[:_LOOKED_AT])
    return not (is_a_name or is_code) and is_jumbled(value)


def is_expression(value: str) -> bool:
    """Whether it could be a variable, a call or a type."""
    return bool(_EXPRESSION.fullmatch(value[:_LOOKED_AT]))


def is_secret(name: NameKind, value: str, place: Place, *, is_a_variable: bool = False) -> bool:
    value = _ESCAPED_LETTER.sub(lambda code: chr(int(code[1], 16)), value[: 6 * _LOOKED_AT])
    if place in (Place.SETTING, Place.LITERAL) and name in _SURE and _is_generated(value):
        return True
    if (name, place) == (NameKind.PASSWORD, Place.SETTING) and _is_by_a_policy(value):
        return True
    if (place is Place.CODE or name is NameKind.VAGUE) and not is_a_key(value):
        return False
    shortest = 4 if name is NameKind.PASSWORD and place is Place.SETTING else 6
    if len(value) < shortest or _is_something_else(value):
        return False
    if place is Place.CODE:
        return name is not NameKind.VAGUE and bool(re.fullmatch(r"[\w+/=-]+", value))
    if place is Place.LOOSE and _IN_CAMEL_CASE.search(value[:_LOOKED_AT]):
        return False
    if is_jumbled(value):
        return True
    if name is NameKind.GENERIC:  # `secret: web-login` is how Kubernetes and Compose refer to one
        name = NameKind.DOUBTFUL if re.search("[ -]", value) else NameKind.CREDENTIAL
    if " " in value:
        is_possible = name is not NameKind.DOUBTFUL and place is Place.SETTING
        is_no_label = name is NameKind.PASSWORD and bool(is_a_variable or _A_DIGIT.search(value))
        return is_possible and _is_a_passphrase(value, is_no_label=is_no_label)
    return _is_made_up(name, value[:_LOOKED_AT], place)


def _is_generated(value: str) -> bool:
    """A password manager's output has every sign in it, and so may look like a template."""
    value = value[:_LOOKED_AT]
    runs, signs = _RUNS.findall(value), set(re.findall(r"[^\w\s+/=.-]", value))
    is_mixed = len(signs) >= 2 and len(runs) >= 5 and sum(map(len, runs)) < 2.5 * len(runs)
    return is_mixed and value.isascii() and not _TEMPLATE_OR_PATTERN.search(value)


def _is_by_a_policy(value: str) -> bool:
    """It has both cases, a digit and a sign, so it may start as a variable or an escape does."""
    kinds = "[a-z]", "[A-Z]", r"\d", r"(?<=.)[^\w\s./:=-]"
    has_each = len(value) < _LOOKED_AT and all(re.search(kind, value) for kind in kinds)
    is_syntax = re.search(r"\$[{(]|\{[{%]|<%|#\{|:[/\\]|\\[ux]|[)\]}>%]$| .* |^![A-Za-z]+ ", value)
    return has_each and value.isascii() and not (is_syntax or _EXAMPLE.search(value))


def _is_something_else(value: str) -> bool:
    head = value[:_LOOKED_AT]
    if head.lower() in _KEYWORDS or is_example(head) or _SOMETHING_ELSE.fullmatch(head):
        return True
    return bool(_PATH.fullmatch(head)) and (head.islower() or not is_jumbled(head))


def _is_made_up(name: NameKind, value: str, place: Place) -> bool:
    """Of a value such as a person would choose."""
    is_sure = place is Place.SETTING and name is not NameKind.DOUBTFUL
    has_digit, has_letter = bool(re.search(r"\d", value)), bool(re.search("[A-Za-z]", value))
    if not has_letter:
        return name is NameKind.PASSWORD and value.isdigit() and place is not Place.LOOSE
    if not (has_digit or value.isascii() or re.search(r"[#$%&*+@\\^]", value)):
        return False  # a word in another language
    is_a_name = bool(_IDENTIFIERS.fullmatch(value))
    if is_a_name and not _SECRET_WORDS.isdisjoint(words_of(re.sub(r"\d", "_", value))):
        is_likely = is_sure or (name is NameKind.PASSWORD and place is Place.LITERAL)
        return has_digit and is_likely and "." not in value
    if is_sure:
        return True
    if has_digit:
        is_numbered = is_a_name and re.fullmatch(r"\D+\d", value)  # as in `VisitedAppsV2`
        has_a_word = len(value) >= 8 and re.search("[A-Za-z]{4}", value)
        return name is NameKind.PASSWORD or bool(has_a_word and not is_numbered)
    if place is Place.LOOSE or name not in _SURE or _SPEAKS_OF_SECRETS.search(value):
        return False
    shortest = 8 if name is NameKind.PASSWORD else 12  # a parser's tokens are mostly shorter
    return len(value) >= shortest and not re.fullmatch(r"[A-Z][a-z]+\W?|[A-Z_]+|.*[.:/<].*", value)


def _is_a_passphrase(value: str, *, is_no_label: bool) -> bool:
    """And not a sentence about one."""
    words = value.lower().split()
    if len(words) <= 3 and re.match(r"[^\s(]*[a-z][^\s(]*\d", words[0]) and "=" not in value:
        return True
    is_plain = value.isascii() and not (value[0].isupper() and value[-1].isalpha())  # a label
    is_plain = is_no_label or (is_plain and _SMALL_WORDS.isdisjoint(words))
    is_code = re.search(r"[(){}<>|=%$]| [-+*/%?:] ", value)
    return is_plain and len(words) <= 8 and not (is_code or _SPEAKS_OF_SECRETS.search(value))


def is_distinctive(value: str) -> bool:
    """Whether it may be masked wherever it stands, because no other text would have it."""
    if len(value) < 7 or _COMMON_PASSWORD_PARTS.fullmatch(value[:40]):
        return False
    if is_jumbled(value) or len(value) >= 32:
        return True
    if re.search(r"\d", value):
        is_unusual = value.isdigit() and len(value) >= 9 and len(set(value)) > 4
        return not value.replace(".", "").isdigit() or len(value) >= 12 or is_unusual
    is_one_word = re.fullmatch(r"[A-Z]?[a-z]{,15}|[A-Z]{,15}", value)
    is_speakable = is_one_word and not re.search(r"(?i)[^aeiouy]{5}", value)
    return len(value) >= 10 and not is_speakable and not _SPEAKS_OF_SECRETS.search(value)
