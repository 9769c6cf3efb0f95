"""Replaces the secrets in a request.

A request is taken in parts: each message, and each other field. What was decided for a part is
remembered, and holds for the rest of the session. So a history costs next to nothing the second
time, and goes out as it did before, which the provider's prompt cache needs.
"""

import re
from dataclasses import dataclass
from functools import cache

from proxy.conversation import (
    Action,
    Caller,
    Intervention,
    Kind,
    Prompt,
    Speaker,
    Text,
    ToolRole,
)
from proxy.long_text import matches
from proxy.policy.parts import Part
from proxy.policy.secrets.restored import Fingerprint, candidates
from proxy.policy.secrets.scanner import Scanner
from proxy.policy.secrets.spans import PREFIX, Span
from proxy.policy.secrets.spellings import meanings
from proxy.policy.secrets.vault import MAX_PARTS, Findings
from proxy.policy.sessions import Session
from proxy.policy.shown_files import ShownFiles
from proxy.reasons import Reason, Refusal

NOTICE = (
    f"A word that starts with {PREFIX} stands for a secret: copy it exactly wherever the real value"
    " belongs, and that value will be put in its place in your tool calls."
)
LIKE_A_PLACEHOLDER = re.compile(r"[Zz](?i:DR[_-]?SECRET)[_-]?[A-Za-z0-9]*")
_GET_VALUES_BACK = (Speaker.CALL, Speaker.ASSISTANT)
_SHOWS_FILES = (ToolRole.READ, ToolRole.SEARCH, ToolRole.SHELL, ToolRole.SCRIPT)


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
        except Refusal:
            if self._action is Action.MASK:
                raise
        except Exception as error:
            if self._action is Action.MASK:
                raise Refusal(Reason.SCAN_FAILED, cause=type(error).__name__) from None
        if self._action is Action.MASK and not (
            self._caller.is_relayed and NOTICE in prompt.system
        ):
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
        vault, files = self._session.vault, ShownFiles(prompt, self._caller.conventions)
        new = [number for number, found in enumerate(findings) if found is None]
        part = cache(lambda number: Part(prompt.texts.of_part(number)))
        # Every rule first: a value that one message names may stand bare in an earlier one.
        certain: set[str] = set()
        for number in new:
            digest = digests[number] ^ self._scanner.salt
            if (found := vault.memo.get(digest)) is None:
                vault.memo.put(digest, found := self._by_rule(part(number), files))
            findings[number] = found
            for position, spans in found:
                self._note_literals(text := part(number).texts[position], files)
                certain.update(text.value[s.start : s.end] for s in spans if s.is_certain)
        vault.learn(meant for value in certain for meant in meanings(value))

        sessions = self._session.names_for(self._caller)
        for number in new if vault.restored.lost(sessions) else ():
            if vault.restored.is_new_part(sessions, digests[number]):
                self._recover(part(number), sessions)
        vault.learn_restored(vault.restored.values(sessions))
        for number in new if vault.known or vault.in_calls else ():
            findings[number] = self._with_known(part(number), findings[number] or ())

    def _by_rule(self, part: Part, files: ShownFiles) -> Findings:
        scanned = enumerate(
            self._scanner.find(t.value, _name_of(t), files.of(t)) for t in part.texts
        )
        # A text with a placeholder in it is listed too, so that each session looks at it.
        return tuple((n, spans) for n, spans in scanned if spans or PREFIX in part.texts[n].value)

    def _note_literals(self, text: Text, files: ShownFiles) -> None:
        use = files.use_behind(text) if PREFIX in text.value else None
        if use and use.role in _SHOWS_FILES:
            for word in matches(LIKE_A_PLACEHOLDER, text.value):
                self._session.vault.literals.setdefault(word[0], set()).update(use.paths)

    def _recover(self, part: Part, sessions: frozenset[str]) -> None:
        """Find again the values that were put into calls before a restart."""
        restored = self._session.vault.restored
        lost = restored.lost(sessions)
        for value in {each for text in part.texts for each in candidates(text.value, lost)}:
            if (fingerprint := Fingerprint.of(value, self._scanner.placeholder(value))) in lost:
                restored.add(sessions, value, {fingerprint})

    def _with_known(self, part: Part, found: Findings) -> Findings:
        vault, by_rule, findings = self._session.vault, dict(found), []
        for position, text in enumerate(part.texts):
            spans = [*by_rule.get(position, ()), *vault.known.find(text.value)]
            spans += vault.in_calls.find(text.value) if text.speaker in _GET_VALUES_BACK else ()
            if spans := self._scanner.tidied(text.value, spans):
                findings.append((position, spans))
        return tuple(findings)

    def _replace(self, prompt: Prompt, findings: list[Findings | None]) -> None:
        for number, found in enumerate(findings):
            if found:
                part = Part(prompt.texts.of_part(number))
                masked = {
                    at: self._masked(part.texts[at].value, spans) for at, spans in found if spans
                }
                if self._action is Action.MASK:
                    part.rewrite(masked)

    def _masked(self, text: str, spans: list[Span]) -> str:
        pieces: list[str] = []
        position, values = 0, self._session.vault.values
        for start, end, kind, _ in spans:
            placeholder = self._scanner.placeholder(value := text[start:end])
            if placeholder not in self._session.vault.kinds:
                self._session.vault.kinds[placeholder] = kind.value
            if placeholder not in values:
                values[placeholder] = value
                if self._action:
                    self._notes.append(Intervention(Reason.SECRET_FOUND, self._action, kind.value))
            pieces += (text[position:start], placeholder)
            position = end
        return "".join([*pieces, text[position:]])


def _name_of(text: Text) -> str:
    return text.key if text.speaker is Speaker.CALL and isinstance(text.key, str) else ""
