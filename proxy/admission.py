"""From a client's request to the bytes that may leave: read, route, rewrite, judge, seal.

Nothing here does I/O. The server sends the result and `zdrgate explain` prints it, so the two
cannot disagree. Sealing comes last, and its result is bytes that nothing can change.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from proxy import clients
from proxy.conversation import Caller, Intervention, Json, Prompt
from proxy.dialects.base import Dialect, serialise_body
from proxy.policy.budget import billing
from proxy.policy.gate import Gate
from proxy.policy.routing.routes import Target
from proxy.policy.rules import Rules
from proxy.policy.sessions import Sessions
from proxy.reasons import Refusal


@dataclass(slots=True, frozen=True)
class Request:
    """What a client asked for. `prompt` is a view of `body`: to rewrite one rewrites both."""

    dialect: Dialect
    headers: Mapping[str, str]
    body: Json
    prompt: Prompt
    caller: Caller


@dataclass(slots=True, frozen=True)
class Changes:
    """How what leaves differs from what came."""

    set_fields: Mapping[str, Any]
    dropped_fields: tuple[str, ...]
    withdrawn_tools: tuple[str, ...]
    notes: tuple[Intervention, ...]


@dataclass(slots=True, frozen=True)
class Admitted:
    body: bytes
    size: int  # of the body, for when that has been let go
    headers: Mapping[str, str]
    target: Target
    changes: Changes
    worst_case_usd: float
    stream: bool
    plugins: frozenset[str]  # those that we asked for
    gate: Gate  # which the calls in the reply must pass


class NotAdmitted(Refusal):
    """A refusal that came once the route was known, with what the guards had done by then."""

    def __init__(self, refusal: Refusal, target: Target, gate: Gate) -> None:
        super().__init__(refusal.reason, **refusal.facts)
        self.target = target
        self.notes, self.project = tuple(gate.notes), gate.project


def read(dialect: Dialect, headers: Mapping[str, str], body: Json, user: str = "") -> Request:
    """Raises Refusal for a body of the wrong shape."""
    prompt = dialect.read(body)
    caller = clients.identify(headers).describe(headers, prompt)
    if user:  # so that nobody reaches another's state by sending the same ID
        caller.session = caller.session and f"{user}/{caller.session}"
        caller.parent = caller.parent and f"{user}/{caller.parent}"
    return Request(dialect, headers, body, prompt, caller)


def admit(rules: Rules, sessions: Sessions, request: Request) -> Admitted:
    """Uses the request up. Raises Refusal."""
    target = rules.router.resolve(request.prompt.model, needs_listing=request.dialect.needs_listing)
    gate = Gate(rules, sessions, request.caller, target.route)
    try:
        gate.admit(request.prompt)
        return _seal(rules, request, target, gate)
    except Refusal as refusal:
        raise NotAdmitted(refusal, target, gate) from None


def _seal(rules: Rules, request: Request, target: Target, gate: Gate) -> Admitted:
    dialect, body, prompt = request.dialect, request.body, request.prompt
    if prompt.withdrawn:
        dialect.withdraw(body, set(prompt.withdrawn))
    if prompt.notice:
        dialect.instruct(body, prompt.notice)
    sealed = rules.privacy.seal(
        body,
        prompt,
        target,
        fields=dialect.fields,
        required=dialect.required(body, own_server=target.own_server),
        session=request.caller.session,
    )
    outgoing = serialise_body(sealed.body)
    set_fields = {
        field: value
        for field, value in sealed.body.items()
        if value is not body.get(field) and value != body.get(field)
    }
    dropped = (*sealed.dropped, *prompt.dropped)
    return Admitted(
        body=outgoing,
        size=len(outgoing),
        headers={**dialect.headers(request.headers), **sealed.headers},
        target=target,
        changes=Changes(set_fields, dropped, tuple(prompt.withdrawn), tuple(gate.notes)),
        worst_case_usd=billing.worst_case(target, len(outgoing), prompt.output_limit),
        stream=prompt.stream,
        plugins=sealed.plugins,
        gate=gate,
    )
