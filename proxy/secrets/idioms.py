"""Places where a password stands with no name of its own: URLs, headers, SQL and commands."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from proxy.secrets import SecretKind, Span
from proxy.secrets.assignments import QUOTE, LineReader, Value, without_closers
from proxy.secrets.values import NameKind, Place

_QUOTED = rf"(?P<quote>{QUOTE})(?P<quoted>.{{1,400}}?)(?P=quote)"
_ARGUMENT = rf"""(?:{_QUOTED}|(?P<word>[^\s"'`\\;|&<>-][^\s"'`\\;|&<>]{{0,400}}+))"""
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
    return Idiom(rf"(?:{program})\b", rf"\b(?:{program}){_OPTIONS} {flag}{_ARGUMENT}")


IDIOMS = (
    Idiom(
        r"://[^\s/]*:\S+@",
        r"""://[^\s/:"']{0,200}+:(?!\d{1,5}[/?#,])"""  # a user, and then no port
        r"""([^\s/"'`]{3,400}|[\w+/=]{16,400})@[\w\[${<%/-]""",
        SecretKind.URL,
    ),
    Idiom(  # a slash should be escaped there, and one from `openssl rand -base64` seldom is
        r"://[\w.%+-]*:[^\s@]*/[^\s@]*@",
        r"://[\w.%+-]{0,200}+:(?!\d{1,5}/)([\w+=!#%*.-]{0,200}+/[\w+/=!#%*.-]{1,200})(?<!/)@[\w\[]",
        SecretKind.URL,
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
    Idiom(
        "identified ",
        rf"(?i:identified (?:with \w+ )?(?:by|as) (?:password )?){_QUOTED}",
    ),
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
