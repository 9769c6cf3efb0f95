"""Replaces the secrets in a request.

A request is taken in parts: each message, and each other field. What was decided for a part is
remembered, and holds for the rest of the session. So a history costs next to nothing the second
time, and goes out as it did before, which the provider's prompt cache needs.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from proxy import lenient_json
from proxy.conversation import (
    Action,
    Caller,
    Intervention,
    Kind,
    Prompt,
    Role,
    Speaker,
    Text,
    strings_in,
)
from proxy.long_text import matches
from proxy.policy.secrets.scanner import Scanner
from proxy.policy.secrets.values import PREFIX, Span
from proxy.policy.secrets.vault import MAX_PARTS, Findings, Fingerprint
from proxy.policy.sessions import Session
from proxy.reasons import Reason, Refusal

NOTICE = (
    f"A word that starts with {PREFIX} stands for a secret: copy it exactly wherever the real value"
    " belongs, and that value will be put in its place in your tool calls."
)
LIKE_A_PLACEHOLDER = re.compile(r"[Zz](?i:DR[_-]?SECRET)[_-]?[A-Za-z0-9]*")
_SHOWS_FILES = (Role.READ, Role.SEARCH, Role.SHELL, Role.SCRIPT)


class _Part:
    """The texts of one part. Arguments that are JSON in a string are opened, and closed again."""

    def __init__(self, texts: Iterable[Text]) -> None:
        self.texts: list[Text] = []
        self._opened: dict[int, tuple[Text, list[object]]] = {}
        for text in texts:
            if text.speaker is not Speaker.SIGNED:
                self._add(text)

    def _add(self, text: Text) -> None:
        if text.key == "arguments":
            with suppress(ValueError):
                opened = [lenient_json.loads(text.value)]
                for inner in strings_in(Speaker.CALL, opened, 0):
                    self._opened[len(self.texts)] = text, opened
                    self.texts.append(inner)
                return
        self.texts.append(text)

    def rewrite(self, new_texts: dict[int, str]) -> None:
        for position, new in new_texts.items():
            text = self.texts[position]
            text.holder[text.key] = new
        changed = {id(each[1]): each for at, each in self._opened.items() if at in new_texts}
        for outer, opened in changed.values():
            outer.holder[outer.key] = lenient_json.dumps(opened[0]).decode()


@dataclass
class Masking:
    _scanner: Scanner
    _session: Session
    _caller: Caller
    _notes: list[Intervention]
    _action: Action | None  # MASK, COUNT, or None for a server that may see secrets

    def mask(self, prompt: Prompt) -> None:
        try:
            self._mask(prompt)
        except RecursionError:
            raise
        except Exception as error:
            if self._action is Action.MASK:
                raise Refusal(Reason.SCAN_FAILED, cause=type(error).__name__) from None
        if self._action is Action.MASK:
            prompt.notice = NOTICE

    def _mask(self, prompt: Prompt) -> None:
        digests, settings = prompt.texts.digests(), hash((self._scanner.salt, self._action))
        keys = [digest ^ settings for digest in digests]  # so that other settings start afresh
        findings = [self._session.sent.get(key) for key in keys]
        if None in findings:
            self._search_new_parts(prompt, digests, findings)
            if self._caller.kind in (Kind.MAIN, Kind.SUBAGENT):
                parts = zip(keys[:MAX_PARTS], findings, strict=False)
                self._session.sent = {key: found or () for key, found in parts}
        if any(findings):
            self._replace(prompt, findings)

    def _search_new_parts(
        self, prompt: Prompt, digests: list[int], findings: list[Findings | None]
    ) -> None:
        """Fills in the findings that are None."""
        new = [number for number, found in enumerate(findings) if found is None]
        # Every rule first: a value that one message names may stand bare in an earlier one.
        for number in new:
            findings[number] = self._by_rule(prompt, number, digests[number] ^ self._scanner.salt)
        restored = self._session.vault.restored.of(self._caller.session)
        lost = [each for each in restored if each.placeholder not in self._session.vault.values]
        for number in new if lost else ():
            self._recover(_Part(prompt.texts.of_part(number)), lost)
        for number in new if self._session.vault.known else ():
            findings[number] = self._with_known(prompt, number, findings[number] or ())

    def _by_rule(self, prompt: Prompt, number: int, digest: int) -> Findings:
        found: Findings | None = self._session.vault.memo.get(digest)
        if found == ():
            return ()
        part = _Part(prompt.texts.of_part(number))
        if found is None:
            scanned = enumerate(self._scanner.find(t.value, _name_of(t)) for t in part.texts)
            # A text with a placeholder in it is listed too, so that each session looks at it.
            found = tuple((n, s) for n, s in scanned if s or PREFIX in part.texts[n].value)
            self._session.vault.memo.put(digest, found)
        for position, spans in found:
            text = part.texts[position]
            self._note_literals(prompt, text)
            for span in spans:
                if is_distinctive(value := text.value[span.start : span.end]):
                    self._session.vault.known.add(value)
        return found

    def _note_literals(self, prompt: Prompt, text: Text) -> None:
        if text.speaker is not Speaker.RESULT or PREFIX not in text.value:
            return
        for step in prompt.steps:
            if step.result and step.result.holds(text):
                use = self._caller.conventions.use(step.name, step.parsed() or {}, {})
                shown = text.value if use.role in _SHOWS_FILES else ""
                for word in matches(LIKE_A_PLACEHOLDER, shown):
                    self._session.vault.literals.setdefault(word[0], set()).update(use.paths)

    def _recover(self, part: _Part, lost: list[Fingerprint]) -> None:
        """Find again the values that were put into calls. A summary may quote those."""
        for text in part.texts:
            for fingerprint in lost if text.speaker in (Speaker.CALL, Speaker.USER) else ():
                for candidate in fingerprint.candidates(text.value):
                    if self._scanner.placeholder(candidate) == fingerprint.placeholder:
                        self._session.vault.known.add(candidate)

    def _with_known(self, prompt: Prompt, number: int, found: Findings) -> Findings:
        by_rule, findings = dict(found), []
        for position, text in enumerate(_Part(prompt.texts.of_part(number)).texts):
            spans = [*by_rule.get(position, ()), *self._session.vault.known.find(text.value)]
            if spans := self._scanner.tidied(text.value, spans):
                findings.append((position, spans))
        return tuple(findings)

    def _replace(self, prompt: Prompt, findings: list[Findings | None]) -> None:
        for number, found in enumerate(findings):
            if found:
                part = _Part(prompt.texts.of_part(number))
                masked = {
                    at: self._masked(part.texts[at].value, spans) for at, spans in found if spans
                }
                if self._action is Action.MASK:
                    part.rewrite(masked)

    def _masked(self, text: str, spans: list[Span]) -> str:
        pieces: list[str] = []
        position, values = 0, self._session.vault.values
        for start, end, kind in spans:
            placeholder = self._scanner.placeholder(value := text[start:end])
            if placeholder not in values:
                values[placeholder] = value
                if self._action:
                    self._notes.append(Intervention(Reason.SECRET_FOUND, self._action, kind.value))
            pieces += (text[position:start], placeholder)
            position = end
        return "".join([*pieces, text[position:]])


def _name_of(text: Text) -> str:
    return text.key if text.speaker is Speaker.CALL and isinstance(text.key, str) else ""


def is_distinctive(value: str) -> bool:
    """A password that is a plain word would be masked in every sentence that has the word."""
    return len(value) >= 12 or (len(value) >= 7 and not value.isalpha())
