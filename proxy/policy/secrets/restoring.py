"""Puts the real values back into a call, before the other guards judge it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from proxy import hosts
from proxy.commands import quoting
from proxy.conversation import Caller, Speaker, Text, ToolAction, ToolRole, strings_in
from proxy.long_text import matches, replaced
from proxy.policy.pending import CallUnderReview
from proxy.policy.secrets.masking import LIKE_A_PLACEHOLDER
from proxy.policy.secrets.reply_text import TextRestorer
from proxy.policy.secrets.restored import Fingerprint
from proxy.policy.secrets.scanner import Scanner
from proxy.policy.secrets.spans import PREFIX
from proxy.policy.secrets.spellings import spellings
from proxy.policy.sessions import Session
from proxy.reasons import Reason, Refusal

_ONLY_TALK = (
    ToolRole.DELEGATE,
    ToolRole.NOTE,
)  # what they are given goes to a model, or to the user
_BARE_HASH = re.compile(r"(?<![0-9a-f])[0-9a-f]{16}(?![0-9a-f])")
_URL_IN_SCRIPT = re.compile(r"""(?:https?|wss?)://[^\s'"`]+""", re.IGNORECASE)


@dataclass
class Restoring:
    _scanner: Scanner
    _session: Session
    _caller: Caller

    def restore(self, pending: CallUnderReview) -> None:
        call, masked = pending.call, pending.use
        if pending.refusal or call.arguments is None or masked.role in _ONLY_TALK:
            return
        texts = list(strings_in(Speaker.CALL, [call.arguments], 0))
        values = {word: value for text in texts for word, value in self._values_in(text, masked)}
        if not values:
            return
        if any(map(self._scanner.is_own, values.values())):
            raise Refusal(Reason.OWN_SECRET)
        for use in (masked, *masked.inner):
            if use.role is ToolRole.PUBLISH:
                raise Refusal(Reason.SECRET_PUBLISHED)
            _check_stays_data(use, values)
        for text in texts:
            text.holder[text.key] = self._restored(text, masked, call.arguments, values)
        pending.use = self._caller.conventions.action(call.name, call.arguments, pending.context)
        for use in (pending.use, *pending.use.inner):
            _check_urls(use, values)

    def in_text(self) -> TextRestorer:
        return TextRestorer(self._value_for_text, self._keep)

    def _value_for_text(self, word: str) -> str | None:
        vault = self._session.vault
        value = vault.values.get(word) or self._scanner.standing.get(word)
        return None if not value or word in vault.literals or self._scanner.is_own(value) else value

    def _values_in(self, text: Text, use: ToolAction) -> Iterator[tuple[str, str]]:
        """An edit is fuzzy: with a placeholder left in it, it would overwrite the real value."""
        vault, relayed = self._session.vault, self._caller.is_relayed
        for word in (found[0] for found in matches(LIKE_A_PLACEHOLDER, text.value)):
            value = vault.values.get(word) or self._scanner.standing.get(word)
            held_by = vault.literals.get(word)
            if value is not None and not (held_by and held_by.intersection(use.paths)):
                yield word, value
            elif value is None and held_by is None and not (relayed or _only_looks_for(word, use)):
                raise Refusal(Reason.UNKNOWN_PLACEHOLDER)
        rest = replaced(LIKE_A_PLACEHOLDER, lambda _: "", text.value) if vault.values else ""
        if any(PREFIX + digits[0] in vault.values for digits in matches(_BARE_HASH, rest)):
            raise Refusal(Reason.UNKNOWN_PLACEHOLDER)

    def _restored(
        self,
        text: Text,
        use: ToolAction,
        arguments: Mapping[str, object],
        values: Mapping[str, str],
    ) -> str:
        def real(word: re.Match[str]) -> str:
            if word[0] not in values:
                return word[0]
            value = self._caller.conventions.escaped(use, arguments, str(text.key), values[word[0]])
            self._remember(value)
            return value

        return replaced(LIKE_A_PLACEHOLDER, real, text.value)

    def _remember(self, value: str) -> None:
        """The next request shows this call, where no rule may find the value."""
        spelled = {self._scanner.placeholder(each): each for each in spellings(value)}
        self._session.vault.values.update(spelled)
        self._keep(value)

    def _keep(self, value: str) -> None:
        """This needs no session's lock."""
        prints = {
            Fingerprint.of(each, self._scanner.placeholder(each)) for each in spellings(value)
        }
        self._session.vault.restored.add(self._session.names_for(self._caller), value, prints)


def _only_looks_for(word: str, use: ToolAction) -> bool:
    is_the_prefix = PREFIX.startswith(word) and use.role is ToolRole.SHELL
    return use.role is ToolRole.SEARCH or (is_the_prefix and use.effects.only_reads)


def _check_stays_data(use: ToolAction, values: Mapping[str, str]) -> None:
    for word, value in values.items():
        in_a_script = any(word in script for script in use.scripts)
        runs = product((each for each in use.commands if word in each), use.shells)
        fits_commands = all(quoting.stays_data(*run, word, value) for run in runs)
        if (in_a_script and quoting.ENDS_A_STRING.search(value)) or not fits_commands:
            raise Refusal(Reason.SECRET_AS_CODE)


def _check_urls(use: ToolAction, values: Mapping[str, str]) -> None:
    in_scripts = (url[0] for script in use.scripts for url in matches(_URL_IN_SCRIPT, script))
    web_links = filter(_URL_IN_SCRIPT.match, (*use.likely_urls, *use.links))
    for url in (*use.urls, *web_links, *(() if use.role is ToolRole.SCRIPT else in_scripts)):
        if any(value in url for value in values.values()) and not hosts.is_local_url(url):
            raise Refusal(Reason.SECRET_IN_URL)
