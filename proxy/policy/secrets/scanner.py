"""Every rule that needs no session, and the making of placeholders."""

import hmac
import re
from collections.abc import Iterator
from functools import lru_cache, partial

from proxy.config import Secrets
from proxy.policy.secrets import named, private_keys, vendors
from proxy.policy.secrets.known import Known
from proxy.policy.secrets.values import PREFIX, SecretKind, Span

_SHORTEST_TEXT = 4
_PIECE, _OVERLAP = 2**18, 2**14
_REST_OF_WORD = re.compile(r"[A-Za-z0-9]*")
_PLACEHOLDER = re.compile(rf"{PREFIX}\w*")


def _placeholder(key: bytes, value: str) -> str:
    """Keyed, so that nobody upstream can test a guess at the value."""
    return PREFIX + hmac.digest(key, b"secret:" + value.encode(), "sha256")[:8].hex()


class Scanner:
    def __init__(self, config: Secrets, key: bytes, known: tuple[str, ...] = ()) -> None:
        self.placeholder = lru_cache(1024)(partial(_placeholder, key))
        self.salt = hash((*config.patterns, *config.exempt, *known))  # for the memo
        self._exempt = {each.get_secret_value() for each in config.exempt}
        self._patterns = [re.compile(pattern) for pattern in config.patterns]
        values = [value for value in known if value not in self._exempt]
        self._known = Known(values)
        self.standing = {self.placeholder(value): value for value in values}

    def find(self, text: str, name: str = "") -> list[Span]:
        """`name` is that of the field whose value the text is."""
        if len(text) < _SHORTEST_TEXT:
            return []
        found = [*self._by_pattern(text)]
        # A search lets no other thread run, so a long text is taken in pieces that overlap.
        for start in range(0, len(text), _PIECE):
            piece = text[start : start + _PIECE + _OVERLAP]
            for rule in (self._known.find, private_keys.find, vendors.find, named.find):
                found += [Span(start + s.start, start + s.end, s.kind) for s in rule(piece)]
        kind = named.classify(name[-64:]) if name and "\n" not in text else None
        if kind and named.is_secret(kind, text):
            found.append(Span(0, len(text), SecretKind.NAMED))
        return self.tidied(text, found)

    def _by_pattern(self, text: str) -> Iterator[Span]:
        for pattern in self._patterns:
            for match in pattern.finditer(text):
                start, end = match.span(1 if pattern.groups else 0)
                if start < end:
                    yield Span(start, end, SecretKind.PATTERN)

    def tidied(self, text: str, spans: list[Span]) -> list[Span]:
        """In order, joined where they overlap, and each up to the end of its word."""
        if not spans:
            return []
        taken = {at for each in _PLACEHOLDER.finditer(text) for at in range(*each.span())}
        joined: list[Span] = []
        for start, end, kind in sorted(spans, key=lambda span: span.start):
            if start in taken or text[start:end] in self._exempt:
                continue
            if joined and end <= joined[-1].end:
                continue
            end = _REST_OF_WORD.match(text, end).end()  # type: ignore[union-attr]
            if joined and start <= joined[-1].end:
                joined[-1] = joined[-1]._replace(end=end)
            else:
                joined.append(Span(start, end, kind))
        return joined
