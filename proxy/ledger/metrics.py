"""Prometheus metrics. No label takes more than a fixed number of values, whatever clients send."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from proxy.conversation import TOKEN_TYPES, Kind
from proxy.guards import loop_rules
from proxy.ledger import EGRESS, UNKNOWN, Outcome, Record
from proxy.reasons import Action, Reason

MAX_LABEL_VALUES = 100
OTHER = "other"
_USER, _WHERE = "user", ("route", "model")
_COUNTED_AT_ONCE = 64
_LABEL = re.compile(r"[\w.:/@~+-]{1,100}", re.ASCII)
_LOOP_ACTIONS = (Action.NUDGE, Action.STOP, Action.OBSERVE)
_STOPS = (Reason.BLOCKED_RETRIES, Reason.MAX_STEPS, Reason.COMPACTION_LOOP, Reason.RUNAWAY_TEXT)
_AUDITS = (Reason.UNLISTED_PROVIDER, Reason.UNEXPECTED_PLUGIN)
_MODEL_SECONDS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
_PROXY_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2)


class _BoundedLabel:
    """The first hundred values stand for themselves, and the rest are `other`."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def __call__(self, value: str, *, admit: bool = True) -> str:
        if value in self._known or value == UNKNOWN:
            return value
        if not admit or len(self._known) >= MAX_LABEL_VALUES or not _LABEL.fullmatch(value):
            return OTHER
        self._known.add(value)
        return value


class Metrics:
    def __init__(self) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry, self._of_users = CollectorRegistry(), CollectorRegistry()
        prometheus_client.ProcessCollector(registry=self._registry)
        self._model, self._tool = _BoundedLabel(), _BoundedLabel()
        self._uncounted: list[Record] = []
        counter, histogram = self._counter, self._histogram
        self._requests = counter("requests", "Inference requests", *_WHERE, "kind", "outcome")
        self._tokens = counter("tokens", "Tokens that the upstream reported", *_WHERE, "type")
        self._cost = counter("cost_usd", "Cost, reported or estimated", "route", "model")
        self._user_requests = counter("user_requests", "Requests of a named user", _USER)
        self._user_cost = counter("user_cost_usd", "Cost of a named user", _USER)
        self._refusals = counter("refusals", "Refused requests, calls and connections", "reason")
        self._tool_calls = counter("tool_calls", "Tool calls judged", "tool", "verdict")
        self._loops = counter("loops", "Loops found", "rule", "action")
        self._secrets = counter("secrets", "Secrets found, once a session", "kind", "action")
        self._withheld = counter("private_passages", "Passages withheld, once a session")
        self._repeated = counter("repeated_requests", "Requests equal to a recent one", "model")
        self._audits = counter("audit_findings", "Replies at odds with what was asked", "reason")
        self._dropped = counter("dropped_fields", "Request fields that were not passed on")
        self._compactions = counter("compactions", "Completed compactions")
        self.egress = counter("egress_connections", "Egress connections", "outcome")
        self.egress_bytes = counter("egress_bytes", "Bytes through the egress proxy", "direction")
        self._first_token = histogram("first_token", "Until the first event", _MODEL_SECONDS)
        self._duration = histogram("request_duration", "Until the reply ended", _MODEL_SECONDS)
        self._overhead = histogram("overhead", "Spent on checks before and after", _PROXY_SECONDS)

        # A series that is born at 1 shows no increase, so those that alerts watch start at 0.
        for reason in Reason:
            if 400 <= reason.status < 500 and reason not in loop_rules.RULES:
                self._refusals(reason.value)
        for rule in loop_rules.RULES + _STOPS:
            for action in (Action.STOP, Action.OBSERVE) if rule in _STOPS else _LOOP_ACTIONS:
                self._loops(rule.value, action.value)
        for reason in _AUDITS:
            self._audits(reason.value)

    def _counter(self, name: str, text: str, *labels: str) -> Callable[..., Counter]:
        registry = self._of_users if _USER in labels else self._registry
        counter = Counter(f"zdrgate_{name}_total", text, labels, registry=registry)
        return cache(counter.labels) if labels else lambda: counter

    def _histogram(self, name: str, text: str, buckets: Any) -> Callable[[str], Histogram]:
        name = f"zdrgate_{name}_seconds"
        histogram = Histogram(name, text, ["route"], buckets=buckets, registry=self._registry)
        return cache(histogram.labels)

    def gauge(self, name: str, text: str, read: Callable[[], float]) -> None:
        Gauge(f"zdrgate_{name}", text, registry=self._registry).set_function(read)

    def render(self, *, with_users: bool) -> bytes:
        self._catch_up()
        of_users = prometheus_client.generate_latest(self._of_users) if with_users else b""
        return prometheus_client.generate_latest(self._registry) + of_users

    def add(self, record: Record) -> None:
        """Nothing shows until a scrape, and many are counted at a third of the cost of each."""
        self._uncounted.append(record)
        if len(self._uncounted) >= _COUNTED_AT_ONCE:
            self._catch_up()

    def _catch_up(self) -> None:
        records, self._uncounted = self._uncounted, []
        for record in records:
            self._count(record)

    def _count(self, record: Record) -> None:
        for note in record.interventions:
            self._count_intervention(*note)
        if record.kind == EGRESS:
            return
        # A name earns a label by being served, so that typos and junk cannot use them up.
        is_real = record.listed or record.status == 200
        route, model = record.route, self._model(record.model, admit=is_real)
        self._requests(route, model, record.kind, record.outcome.value).inc()
        if record.user:  # which only the config can name
            self._user_requests(record.user).inc()
            self._user_cost(record.user).inc(record.cost)
        self._count_usage(record, model)
        self._count_events(record, model)
        if record.outcome is not Outcome.REFUSED:
            self._duration(route).observe(record.seconds)
            self._overhead(route).observe(record.overhead_seconds)
        if record.first_token_seconds is not None:
            self._first_token(route).observe(record.first_token_seconds)

    def _count_intervention(self, reason: Reason, action: Action, subject: str) -> None:
        if reason is Reason.SECRET_FOUND:
            self._secrets(subject, action.value).inc()
        elif action is Action.WITHHOLD:
            self._withheld().inc()
        elif action in _LOOP_ACTIONS:
            self._loops(reason.value, action.value).inc()
        elif action is Action.WARN:
            self._audits(reason.value).inc()
        elif action not in (Action.FAIL, Action.NOTE):
            self._refusals(reason.value).inc()

    def _count_usage(self, record: Record, model: str) -> None:
        if record.status == 200:
            for kind in TOKEN_TYPES:
                series = self._tokens(record.route, model, kind)  # which starts it at 0
                if count := getattr(record.usage, kind):
                    series.inc(count)
        if record.status == 200 or record.cost:
            self._cost(record.route, model).inc(record.cost)

    def _count_events(self, record: Record, model: str) -> None:
        for tool, released in record.tool_calls:
            self._tool_calls(self._tool(tool), "allowed" if released else "blocked").inc()
        if record.repeated:
            self._repeated(model).inc()
        if record.dropped:
            self._dropped().inc(len(record.dropped))
        if record.kind == Kind.COMPACTION and record.outcome is Outcome.OK:
            self._compactions().inc()
