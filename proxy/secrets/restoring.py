"""Puts the real values back: into a call, before it is judged, and into some clients' text."""

import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

from proxy import Json, hosts
from proxy.commands import bash
from proxy.commands.script import Command
from proxy.conversation import Speaker, Text, TextRewriter, strings_in
from proxy.reasons import Reason, Refusal
from proxy.secrets import PLACEHOLDER, PREFIX, ProjectView
from proxy.secrets.known import spellings
from proxy.secrets.landing import Change, Landing
from proxy.secrets.masking import LIKE_A_PLACEHOLDER
from proxy.secrets.scanner import Scanner
from proxy.secrets.vault import Fingerprint, Vault
from proxy.sessions import GuardContext
from proxy.text_search import matches
from proxy.tool_calls import CallUnderReview, ToolAction, ToolRole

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


@dataclass
class TextRestorer:
    """For one text of a reply, since some clients apply edits from there."""

    _value_of: Callable[[str], str | None]
    _on_restored: Callable[[str], object]
    _passed: str = ""  # the end of what has gone on, with its placeholders
    _held: str = ""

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
        return PLACEHOLDER.sub(real, text[:end])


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


_ONLY_TALK = (ToolRole.DELEGATE, ToolRole.NOTE)  # what they get goes to a model, or to the user
_BARE_HASH = re.compile(r"(?<![0-9a-f])[0-9a-f]{16}(?![0-9a-f])")
_URL_IN_SCRIPT = re.compile(r"""(?:https?|wss?)://[^\s'"`]+""", re.IGNORECASE)


class Restoring:
    def __init__(
        self, scanner: Scanner, context: GuardContext, project: ProjectView | None
    ) -> None:
        self._scanner, self._caller, self._project = scanner, context.caller, project
        self._vault, self._session = Vault.of(context.session), context.session
        self._sessions = context.session.names_for(context.caller)
        self._commands: list[Command] = []

    def restore(self, pending: CallUnderReview) -> None:
        call, masked = pending.call, pending.use
        if not self._scanner.masks:
            return
        if pending.refusal or call.arguments is None or masked.role in _ONLY_TALK:
            return
        texts = list(strings_in(Speaker.CALL, [call.arguments], 0))
        values = {word: value for text in texts for word, value in self._values_in(text, masked)}
        if any(map(self._scanner.is_own, values.values())):
            raise Refusal(Reason.OWN_SECRET)
        folder = self._session.folder
        landing = Landing(masked, values, self._vault, self._project, folder, self._commands)
        landing.note_values()
        changes = [list(landing.changes(text)) if values else [] for text in texts]
        landing.check_what_goes_on()
        if not values:
            return
        spelled = {(word[0], value) for each in changes for word, value in each}
        for use in (masked, *masked.inner):
            _check_stays_data(use, spelled)
        for text, its_changes in zip(texts, changes, strict=True):
            text.holder[text.key] = self._restored(text, masked, call.arguments, its_changes)
        pending.use = self._caller.conventions.action(call.name, call.arguments, pending.context)
        for use in (pending.use, *pending.use.inner):
            _check_urls(use, [value for _, value in spelled])

    def text_restorer(self) -> Callable[[], TextRewriter] | None:
        """What puts values back into the reply's text, if the client needs that."""
        is_needed = self._caller.conventions.may_edit_by_text and self._vault.values
        restorer = partial(TextRestorer, self._value_for_text, self._keep)
        return restorer if self._scanner.masks and is_needed else None

    def _value_for_text(self, word: str) -> str | None:
        vault, value = self._vault, self._value_of(word)
        return None if not value or word in vault.literals or self._scanner.is_own(value) else value

    def _values_in(self, text: Text, use: ToolAction) -> Iterator[tuple[str, str]]:
        """An edit is fuzzy: with a placeholder left in it, it would overwrite the real value."""
        vault, relayed = self._vault, self._caller.is_relayed
        for word in (found[0] for found in matches(LIKE_A_PLACEHOLDER, text.value)):
            value, held_by = self._value_of(word), vault.literals.get(word)
            if value is not None and not (held_by and held_by.intersection(use.paths)):
                yield word, value
            elif value is None and held_by is None and not (relayed or _only_looks_for(word, use)):
                raise Refusal(Reason.UNKNOWN_PLACEHOLDER)
        rest = LIKE_A_PLACEHOLDER.sub("", text.value) if vault.values else ""
        if any(PREFIX + digits[0] in vault.values for digits in matches(_BARE_HASH, rest)):
            raise Refusal(Reason.UNKNOWN_PLACEHOLDER)

    def _restored(self, text: Text, use: ToolAction, given: Json, changes: list[Change]) -> str:
        pieces, position = [], 0
        for word, spelled in changes:
            value = self._caller.conventions.escaped(use, given, str(text.key), spelled)
            # The next request shows this call, where no rule may find the value.
            has_new_quotes = spelled[0] in "'\"" and spelled != self._value_of(word[0])
            self._vault.values.update(self._keep(value[1:-1] if has_new_quotes else value))
            pieces += [text.value[position : word.start()], value]
            position = word.end()
        return "".join([*pieces, text.value[position:]])

    def _value_of(self, word: str) -> str | None:
        """A summary may have the placeholder of a value that this run has not shown."""
        value = self._vault.values.get(word) or self._scanner.standing.get(word)
        known = self._project.values() if self._project and not value else ()
        return next((each for each in known if self._scanner.placeholder(each) == word), value)

    def _keep(self, value: str) -> dict[str, str]:
        """Returns its spellings, by placeholder. This needs no session's lock."""
        spelled = {self._scanner.placeholder(each): each for each in spellings(value)}
        prints = {Fingerprint.of(each, placeholder) for placeholder, each in spelled.items()}
        self._vault.restored.add(self._sessions, value, prints)
        return spelled


def _only_looks_for(word: str, use: ToolAction) -> bool:
    is_the_prefix = PREFIX.startswith(word) and use.role is ToolRole.SHELL
    return use.role is ToolRole.SEARCH or (is_the_prefix and use.effects.only_reads)


def _check_stays_data(use: ToolAction, values: set[tuple[str, str]]) -> None:
    for word, value in values:
        in_a_script = any(word in script for script in use.scripts)
        runs = product((each for each in use.commands if word in each), use.shells)
        fits_commands = all(bash.stays_data(*run, word, value) for run in runs)
        if (in_a_script and bash.ENDS_A_STRING.search(value)) or not fits_commands:
            raise Refusal(Reason.SECRET_AS_CODE)


def _check_urls(use: ToolAction, values: list[str]) -> None:
    in_scripts = (url[0] for script in use.scripts for url in matches(_URL_IN_SCRIPT, script))
    web_links = filter(_URL_IN_SCRIPT.match, (*use.likely_urls, *use.links))
    for url in (*use.urls, *web_links, *(() if use.role is ToolRole.SCRIPT else in_scripts)):
        if any(value in url for value in values) and not hosts.is_local_url(url):
            raise Refusal(Reason.SECRET_IN_URL)
