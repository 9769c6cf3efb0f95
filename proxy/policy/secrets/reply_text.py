"""Puts the real values back into a reply's text, for a client that may apply edits from it.

A placeholder in a public URL stays as it is, since a chat window may fetch the URL unasked. So text
is held from a placeholder's first letter to the end of its word, where a URL's host may be.
"""

import html
import re
from collections.abc import Callable, Iterator

from proxy import hosts
from proxy.policy.secrets.spans import PREFIX

_PLACEHOLDER = re.compile(rf"{PREFIX}[0-9a-f]{{16}}")
_STARTS = "|".join(PREFIX[:length] for length in range(1, len(PREFIX)))
_MAY_GO_ON = re.compile(rf"(?:{PREFIX}\S*|{_STARTS})\Z")
_LONGEST_URL = 4096
_URL_START = re.compile(
    r"(?:https?|wss?):[/\\]*|(?<![\w:/\\])[/\\]{2}(?=\w)|\b(?=www\.)|^(?=[\w.-]+\.[a-z]{2,}/)",
    re.IGNORECASE,
)
# Within these, a URL may have spaces: an HTML attribute, CSS's url(), and Markdown's ](<...>).
_OPENS_A_URL = {'"': ("=", "("), "'": ("=", "("), "<": ("(", ":")}
_QUOTES = ('"', "'", "`")
_ENDS_AT_ITS_HOST = re.compile(r"[\w.:-]+[,;|][^/?#\\]*")  # as in a row of a table
_IGNORED_IN_A_URL = re.compile(r"[\t\r\n]|\\(?=[^\w\\])")


class TextRestorer:
    """For one text."""

    def __init__(
        self, value_of: Callable[[str], str | None], on_restored: Callable[[str], None]
    ) -> None:
        self._value_of, self._on_restored = value_of, on_restored
        self._passed = ""  # the end of what has gone on, with its placeholders
        self._held = ""

    def feed(self, piece: str) -> str:
        """What is ready to go on."""
        text = self._held + piece
        unfinished = _MAY_GO_ON.search(text, max(len(text) - _LONGEST_URL, 0))
        ready = unfinished.start() if unfinished else len(text)
        self._held = text[ready:]
        return self._restored(text, ready)

    def finish(self) -> str:
        text, self._held = self._held, ""
        return self._restored(text, len(text))

    def _restored(self, text: str, end: int) -> str:
        """Of `text[:end]`."""
        whole, offset = self._passed + text, len(self._passed)

        def real(found: re.Match[str]) -> str:
            start, after = offset + found.start(), offset + found.end()
            before = whole[max(start - _LONGEST_URL, 0) : start]
            rest = re.split(r"\s", whole[after : after + _LONGEST_URL], maxsplit=1)[0]
            if (value := self._value_of(found[0])) is None or _is_public(before, value, rest):
                return found[0]
            self._on_restored(value)
            return value

        self._passed = whole[: offset + end][-_LONGEST_URL:]
        return _PLACEHOLDER.sub(real, text[:end])


def _is_public(before: str, value: str, rest: str) -> bool:
    """Whether the value would be part of a URL that leads off the user's own network."""
    word = before.rsplit(maxsplit=1)[-1] if before[-1:].strip() else ""
    starts = _open_urls(before, word)
    if not re.search("[.@]", rest):  # or the host would go on after it
        starts = (start for start in starts if not _ENDS_AT_ITS_HOST.fullmatch(start))
    urls = (f"http://{start}{value}{rest}" for start in starts)
    is_too_long_to_tell = len(word) >= _LONGEST_URL
    return is_too_long_to_tell or not all(map(hosts.is_local_url, urls))


def _open_urls(before: str, word: str) -> Iterator[str]:
    """Each from its host on."""
    plain = _as_a_browser_reads(word)
    for start in _URL_START.finditer(plain + "_"):
        opener, url = plain[: start.start()][-1:], plain[start.end() :]
        if not (opener in _QUOTES and opener in url):
            yield url
    for sign, openers in _OPENS_A_URL.items():
        head, _, inside = before.rpartition(sign)
        plain = _as_a_browser_reads(inside).lstrip()
        is_open = head.rstrip().endswith(openers) and not (sign == "<" and ">" in inside)
        if is_open and (scheme := _URL_START.match(plain + "_")):
            yield plain[scheme.end() :]


def _as_a_browser_reads(text: str) -> str:
    return _IGNORED_IN_A_URL.sub("", html.unescape(text))
