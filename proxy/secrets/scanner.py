"""Finds secrets by every rule that needs no session, and makes their placeholders.

A file's name says how sure a rule must be. In settings, any value under a password's name is one,
but for references, examples and words such as `null`. In code it must be a quoted string that looks
like one, and in a translation or a lock file, a random key. Text with no file name is judged by the
lines around it. No rule rests on randomness alone, and no comment turns one off.

The rules are our own, since scanners for repositories need not find exactly where a value ends.
"""

import hmac
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import groupby

from proxy.commands.output import Output
from proxy.config import Secrets
from proxy.secrets import PREFIX, SecretKind, Span, by_context, check_count, vendors
from proxy.secrets.known import KnownValues
from proxy.secrets.values import Place, classify, is_distinctive, is_jumbled, is_secret

_SHORTEST_TEXT = 4
_SHORTEST_OWN = 12  # a key such as "none" or "lm-studio" is no secret
_PIECE, _OVERLAP = 2**18, 2**14
_WRAPPED = re.compile(  # lines that fill a window, and one that starts with the rest of a word
    r"\n(?>(?:.{78,79}|.{118,119})[\w+/-]\r?\n(?= *+[\w+/=-]++(?:\r?$|[\"']))){1,20}+.*",
    re.MULTILINE,
)
_LINE_BREAK = re.compile(r"\r?\n *")
_REST_OF_WORD = re.compile(r"[A-Za-z0-9]*")
_NAME = r"""(?:(?i:user|name|db|database)["']? ?[:=] ?["']?|://)"""
_BY_A_NAME = (SecretKind.NAMED, SecretKind.URL)
_MOST_DOUBTED = 200  # each costs a reading of the text
# A certificate has a part of its private key's text.
_NO_SECRET = re.compile(rf"{PREFIX}\w*|-BEGIN (?:CERTIFICATE|PUBLIC KEY)-----[\w+/=:\s]*+-----END")


def _placeholder(key: bytes, value: str) -> str:
    """Keyed, so that nobody upstream can test a guess at the value."""
    return PREFIX + hmac.digest(key, b"secret:" + value.encode(), "sha256")[:8].hex()


def _doubting_names(text: str, spans: list[Span]) -> list[Span]:
    """A password that is also a user's, a database's or the project's name stands all over it."""
    guessed = Counter(text[s.start : s.end] for s in spans if s.kind in _BY_A_NAME)
    if len(guessed) > _MOST_DOUBTED:
        return spans
    repeated = {value: text.count(value) - times for value, times in guessed.items()}
    names = {
        value
        for value, others in repeated.items()
        if others and not is_jumbled(value)
        if (others > 1 and not re.search(r"\d", value)) or re.search(_NAME + re.escape(value), text)
    }
    return [s._replace(is_certain=False) if text[s.start : s.end] in names else s for s in spans]


class Scanner:
    def __init__(
        self, config: Secrets, key: bytes, known: tuple[str, ...] = (), own: tuple[str, ...] = ()
    ) -> None:
        """`known` are the user's secrets, and `own` are zdrgate's."""
        self.mode, self.masks = config.mode, config.mode in ("auto", "mask")
        self.placeholder = lru_cache(1024)(partial(_placeholder, key))
        self.salt = hash((*config.patterns, *config.exempt, *known, *own))  # for the memo
        self._exempt = {each.get_secret_value() for each in config.exempt}
        self._patterns = [re.compile(pattern) for pattern in config.patterns]
        self._own_values = [v for v in own if len(v) >= _SHORTEST_OWN or is_distinctive(v)]
        values = [value for value in (*known, *self._own_values) if value not in self._exempt]
        self._known = KnownValues(values)
        self._own = KnownValues(self._own_values)
        self.standing = {self.placeholder(value): value for value in values}

    def is_own(self, value: str) -> bool:
        """Whether it has one of zdrgate's own secrets in it, or a part of one."""
        return any(own in value for own in self._own_values) or any(self._own.find(value))

    def may_mask(self, value: str) -> bool:
        return value not in self._exempt

    def find(self, output: Output, name: str = "") -> list[Span]:
        """In its plain text. `name` is that of the field whose value it is. Raises Refusal."""
        if len(text := output.text) < _SHORTEST_TEXT:
            return []
        found = [*by_pattern(self._patterns, text), *self._known.find(text)]
        found += () if output.file else self._wrapped(text)
        # A search lets no other thread run, so a long text is taken in pieces that overlap.
        for start in range(0, len(text), _PIECE):
            for span in vendors.find(text[start : start + _PIECE + _OVERLAP]):
                found.append(Span(start + span.start, start + span.end, span.kind))
        distinct = set()
        for span in by_context.find(output):
            found.append(span)
            distinct.add(text[span.start : span.end])
            check_count(len(distinct))
        kind = classify(name[-64:]) if name and "\n" not in text else None
        if kind and is_secret(kind, text, Place.LITERAL):
            found.append(Span(0, len(text), SecretKind.NAMED))
        return _doubting_names(text, self.tidied(text, found)) if found else []

    def _wrapped(self, text: str) -> Iterator[Span]:
        """A console, as PowerShell's, breaks a long key where its window ends."""
        for wrapped in _WRAPPED.finditer(f"\n{text}"):
            stretch = wrapped.start(), wrapped.end() - 1
            breaks = _LINE_BREAK.finditer(text, *stretch)
            gaps = {at for each in breaks for at in range(*each.span())}
            places = [at for at in range(*stretch) if at not in gaps]
            whole = "".join(text[at] for at in places)
            for span in self.find(Output(whole)):
                inside = places[span.start : span.end]
                is_broken = inside[-1] - inside[0] >= len(inside)
                if is_broken and is_jumbled(whole[span.start : span.end]):
                    for _, run in groupby(enumerate(inside), lambda each: each[1] - each[0]):
                        first, *rest = (at for _, at in run)
                        yield span._replace(start=first, end=first + len(rest) + 1)

    def tidied(self, text: str, spans: list[Span]) -> list[Span]:
        """In order, joined where they overlap, and each up to the end of its word."""
        if not spans:
            return []
        harmless = _NO_SECRET.finditer(text) if PREFIX in text or "-BEGIN" in text else ()
        taken = {at for each in harmless for at in range(*each.span())}
        joined: list[Span] = []
        for span in sorted(spans, key=lambda span: span.start):
            if span.start in taken or text[span.start : span.end] in self._exempt:
                continue
            if joined and span.end <= joined[-1].end:
                continue
            end = _REST_OF_WORD.match(text, span.end).end()  # type: ignore[union-attr]
            if joined and span.start <= joined[-1].end:
                joined[-1] = joined[-1]._replace(end=end)
            else:
                joined.append(span._replace(end=end))
        return joined


def by_pattern(patterns: list[re.Pattern[str]], text: str) -> Iterator[Span]:
    for pattern in patterns:
        for match in pattern.finditer(text):
            start, end = match.span(1 if pattern.groups else 0)
            if start < end:
                yield Span(start, end, SecretKind.PATTERN)


def secrets_in(text: str) -> list[Span]:
    """By the built-in rules alone."""
    return Scanner(Secrets(), b"").find(Output(text))
