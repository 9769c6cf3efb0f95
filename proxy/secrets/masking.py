"""Replaces the secrets in a request.

A request is taken in parts: each message, and each other field. What was decided for a part is
remembered, and holds for the rest of the session. So a history costs next to nothing the second
time, and goes out as it did before, which the provider's prompt cache needs.
"""

import re
from bisect import bisect_left
from itertools import islice, takewhile

from proxy.commands.output import Output, without_colours
from proxy.conversation import STEPS, Kind, Speaker
from proxy.parts import FoundSecret, Part, PartReport, Parts, Shown
from proxy.reasons import Action, Intervention, Reason, Refusal
from proxy.secrets import PREFIX, ProjectView, Span, spelling
from proxy.secrets.known import spellings
from proxy.secrets.scanner import Scanner
from proxy.secrets.values import classify
from proxy.secrets.vault import Fingerprint, Vault, candidates
from proxy.sessions import MAX_PARTS, GuardContext, Memo
from proxy.text_search import matches
from proxy.tool_calls import ToolRole

NOTICE = (
    f"A word that starts with {PREFIX} stands for a secret: copy it exactly wherever the real value"
    " belongs, and that value will be put in its place in your tool calls."
)
LIKE_A_PLACEHOLDER = re.compile(r"[Zz](?i:DR[_-]?SECRET)[_-]?[A-Za-z0-9]*")
_NAME = re.compile(r"""(?<![\w.-])-{0,2}[A-Za-z_][\w.-]{0,80}+(?=["']? ?[:=>,](?!//)| ZDR)""")
_A_DATABASES_NAME = re.compile(r"[a-z]{2,20}[_-](dev|development|test|local|db)")
_IN_NO_FILE = {Speaker.USER: "a message", Speaker.SYSTEM: "the system prompt"}
_SHORTEST_HIDDEN = 4
MAX_REPORTED = 2001  # one more than a session's list holds
_GET_VALUES_BACK = (Speaker.CALL, Speaker.ASSISTANT)
_SHOWS_FILES = (ToolRole.READ, ToolRole.SEARCH, ToolRole.SHELL, ToolRole.SCRIPT)


Findings = tuple[tuple[int, list[Span]], ...]  # the texts of a part that hold secrets, by position
_BY_RULE = Memo[Findings](MAX_PARTS)  # for every session


class _LastRequest(dict[int, Findings]):
    """What was masked in each part of a session's last request."""


class Masking:
    def __init__(
        self, scanner: Scanner, context: GuardContext, project: ProjectView | None
    ) -> None:
        self._project = project
        self._scanner, self._caller, self._notes = scanner, context.caller, context.notes
        self._sessions = context.session.names_for(context.caller)
        self._vault = Vault.of(context.session)
        self._state = context.session.states.of(_LastRequest)
        # Where the route may see them they are still sought: a session may change its route.
        self.searches = scanner.mode != "off"
        action = Action.MASK if scanner.masks else Action.COUNT
        self.action = action if context.route_masks and self.searches else None

    def mask(self, parts: Parts) -> None:
        try:
            if self.searches:
                self._mask(parts)
        except RecursionError:
            raise
        except Refusal:
            if self.action is Action.MASK:
                raise
        except Exception as error:
            if self.action is Action.MASK:
                raise Refusal(Reason.SCAN_FAILED, cause=type(error).__name__) from None
        has_the_notice = self._caller.is_relayed and NOTICE in parts.prompt.system
        if self.action is Action.MASK and not has_the_notice:
            parts.prompt.notice = NOTICE

    def _mask(self, parts: Parts) -> None:
        digests, settings = parts.prompt.texts.digests, hash((self._scanner.salt, self.action))
        keys = [digest ^ settings for digest in digests]  # so that other settings start afresh
        findings = [self._state.get(key) for key in keys]
        if None in findings:
            self._search_new_parts(parts, findings)
            if self._caller.kind in STEPS:
                kept = zip(keys[:MAX_PARTS], findings, strict=False)
                self._state.clear()
                self._state.update((key, found or ()) for key, found in kept)
        for number, found in enumerate(findings):
            if found:
                self._replace(parts, number, found)

    def _search_new_parts(self, parts: Parts, findings: list[Findings | None]) -> None:
        """Fills in the findings that are None."""
        vault, digests = self._vault, parts.prompt.texts.digests
        new = [number for number, found in enumerate(findings) if found is None]
        # Every rule first: a value that one message names may stand bare in an earlier one.
        certain: set[str] = set()
        for number in new:
            digest = digests[number] ^ self._scanner.salt
            found = findings[number] = _BY_RULE.get(digest, self._by_rule, parts, number)
            for position, spans in found:
                self._note_literals(shown := parts.shown_in(number)[position])
                certain.update(shown.output.text[s.start : s.end] for s in spans if s.is_certain)
        vault.learn(certain)

        for number in new if vault.restored.lost(self._sessions) else ():
            if vault.restored.is_new_part(self._sessions, digests[number]):
                self._recover(parts.open(number), self._sessions)
        vault.learn_restored(put_back := vault.restored.values(self._sessions))
        for number in new if vault.known or vault.in_calls or self._project else ():
            findings[number] = self._with_known(parts.shown_in(number), findings[number] or ())
        restored = {each for value in put_back for each in spellings(value)}
        for number in new:
            for position, spans in findings[number] or ():
                self._note_sources(parts, parts.shown_in(number)[position], spans, restored)

    def _note_sources(
        self, parts: Parts, shown: Shown, spans: list[Span], restored: set[str]
    ) -> None:
        vault, text, output = self._vault, shown.text, shown.output
        is_typed = text.speaker is Speaker.USER and self._caller.kind is not Kind.SUBAGENT
        is_typed = is_typed and not parts.conventions.is_synthetic(text.value)
        attached = (each.outer_start for each in output.labels if each.is_sure) if is_typed else [0]
        typed_up_to = min(attached, default=len(output.text))
        for span in spans:
            value = output.text[span.start : span.end]
            is_new = self._scanner.placeholder(value) not in vault.values
            # A model that has seen only the placeholder may still hit on a name like `shop_test`.
            is_a_name = self.action is Action.MASK and _A_DATABASES_NAME.fullmatch(value)
            is_its_own = (is_new or is_a_name) and value not in restored
            placeholder = self._placeholder(output, span)
            if span.start < typed_up_to or (is_its_own and text.speaker in _GET_VALUES_BACK):
                vault.given.add(placeholder)
            if not spelling.is_plain(value):
                spot = spelling.spot_in(output, span.start, span.end)
                vault.spots.setdefault(placeholder, set()).add(spot)

    def _by_rule(self, parts: Parts, number: int) -> Findings:
        findings = []
        for position, (text, output, _) in enumerate(parts.shown_in(number)):
            spans = self._scanner.find(output, str(text.key) * (text.speaker is Speaker.CALL))
            if spans or PREFIX in output.original:  # so that each session looks at a placeholder
                findings.append((position, spans))
        return tuple(findings)

    def _note_literals(self, shown: Shown) -> None:
        text, _, use = shown
        if use and use.role in _SHOWS_FILES and PREFIX in text.value:
            for word in matches(LIKE_A_PLACEHOLDER, text.value):
                self._vault.literals.setdefault(word[0], set()).update(use.paths)

    def _recover(self, part: Part, sessions: frozenset[str]) -> None:
        """Find again the values that were put into calls before a restart."""
        restored = self._vault.restored
        lost = restored.lost(sessions)
        texts = (without_colours(text.value) for text in part.texts)
        for value in {each for text in texts for each in candidates(text, lost)}:
            if (fingerprint := Fingerprint.of(value, self._scanner.placeholder(value))) in lost:
                restored.add(sessions, value, {fingerprint})

    def _with_known(self, texts: list[Shown], found: Findings) -> Findings:
        vault, by_rule, findings = self._vault, dict(found), []
        for position, (text, output, _) in enumerate(texts):
            plain = output.text
            spans = [*by_rule.get(position, ()), *vault.known.find(plain)]
            spans += self._project.find(plain) if self._project else ()
            spans += vault.in_calls.find(plain) if text.speaker in _GET_VALUES_BACK else ()
            if spans := self._scanner.tidied(plain, spans):
                findings.append((position, spans))
        return tuple(findings)

    def _replace(self, parts: Parts, number: int, found: Findings) -> None:
        part, masked = parts.open(number), {}
        for position, spans in found:
            output = Output(part.texts[position].value)
            changes = [(s.start, s.end, self._placeholder(output, s)) for s in spans]
            masked[position] = output.replaced(changes)
            if report := parts.reports.get(number):
                self._report(report, parts, parts.shown_in(number)[position], spans)
        if self.action is Action.MASK:
            part.rewrite(masked)

    def _placeholder(self, output: Output, span: Span) -> str:
        vault = self._vault
        placeholder = self._scanner.placeholder(value := output.text[span.start : span.end])
        vault.kinds.setdefault(placeholder, span.kind.value)
        if placeholder not in vault.values:
            vault.values[placeholder] = value
            if self.action:
                self._notes.append(Intervention(Reason.SECRET_FOUND, self.action, span.kind.value))
        return placeholder

    def _report(self, report: PartReport, parts: Parts, shown: Shown, spans: list[Span]) -> None:
        text, output, use = shown
        place = f"the result of {use.tool}" if use else _IN_NO_FILE.get(text.speaker, "a reply")
        for span in spans[:MAX_REPORTED]:
            placeholder = self._placeholder(output, span)
            if placeholder not in report.secrets:
                file = output.file_of(output.line_at(span.start)) if use or not output.file else ""
                name, kind = _name_before(output, span, spans), self._vault.kinds[placeholder]
                where, is_masked = parts.name_of(file) or place, self.action is Action.MASK
                report.secrets[placeholder] = FoundSecret(name, where, kind, is_masked)

    def hidden(self, text: str) -> str:
        """For showing a text that left with its secrets in it."""
        output = Output(text)
        values = {output.text[each.start : each.end] for each in self._scanner.find(output)}
        text = output.text
        for value in sorted(values.union(list(self._vault.values.values())), key=len)[::-1]:
            if len(value) >= _SHORTEST_HIDDEN:
                text = text.replace(value, self._scanner.placeholder(value))
        return text


def _name_before(output: Output, secret: Span, all_secrets: list[Span]) -> str:
    """The telling name nearest before a secret, or else its line's first."""
    line = output.line_at(secret.start)
    above = next(output.above(line), line)
    start = max(above.start, secret.start - 2000)
    text = list(output.text[start : secret.start])
    first = bisect_left(all_secrets, start, key=lambda each: each.end)
    for other in takewhile(lambda each: each != secret, islice(all_secrets, first, None)):
        stretch = slice(max(other.start - start, 0), other.end - start)
        text[stretch] = " " * len(text[stretch])  # or one could be taken for a name
    around = "".join(text)
    names = _NAME.findall(f"{around[max(line.start - start, 0) :]}ZDR")
    if names[-1:] == ["value"]:
        names = re.findall(r"""name["']?: ["']?([\w.-]{1,80})""", around)[-1:] or names
    return str(next(filter(classify, reversed(names)), names[0] if names else ""))
