"""What the proxy owes, checked after each step of a random history. See `world.py` for the steps.

PROMISE_EXAMPLES=N tries so many fresh histories, in place of the seeded ones.
"""

import asyncio
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import traceback
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as some
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from tests.promises.world import PEOPLE, SECRETS, Choices, World
from tests.support import views
from tests.support.formats import CHAT, FORMATS
from tests.support.postgres import postgres_server  # noqa: F401
from tests.support.private import MARKER, TELLTALE
from tests.support.product import Selection, UserError, statement
from tests.support.proxy import until

BUDGETS = some.sampled_from([0.05, None, 0.1])
WITH_TOKENS = some.sampled_from(["ann", "ann bob", "admin", "", "bob", "ann bob admin"]).map(
    lambda names: frozenset(names.split())
)
CHOICES = some.builds(
    Choices,
    people=WITH_TOKENS,
    daily=some.sampled_from([0.1, None, 0.3]),
    session=some.sampled_from([None, None, 0.1]),
    anns=BUDGETS,
    mode=some.sampled_from(["auto", "mask", "observe", "auto"]),
    denies_the_model=some.sampled_from([False] * 5 + [True]),
    acmes=BUDGETS,
    local_only=some.sampled_from(["", "", "globex", "acme"]),
)
PERSONS = some.sampled_from(["ann", *PEOPLE])
SESSIONS = some.sampled_from([("a", ""), ("b", ""), ("a-child", "a"), ("", "")])


class Promises(RuleBasedStateMachine):
    def __init__(self, ledger_url, log):
        super().__init__()
        self._runner, self._ledger_url, self._log = asyncio.Runner(), ledger_url, log
        self._folder, self.world = Path(tempfile.mkdtemp()), None
        self._lost_rows = self._written_rows = 0

    def do(self, step, *given, **more):
        """On the proxy's loop, which then runs for a moment."""

        async def and_a_moment():
            result = step(*given, **more)
            result = await result if asyncio.iscoroutine(result) else result
            await asyncio.sleep(0.015)
            return result

        return self._runner.run(and_a_moment())

    @initialize(choices=CHOICES, host=some.sampled_from(["127.0.0.1", "0.0.0.0"]))
    def start(self, choices, host):
        self.world = World(
            self._folder, host if choices.people else "127.0.0.1", choices, self._ledger_url
        )
        self.do(self.world.open)

    def teardown(self):
        if isinstance(sys.exception(), Exception):
            traceback.print_exc()  # Hypothesis hides one that a replay does not repeat
        try:
            if self.world:
                self.come_to_rest()
                self.check_all()
                self.compare_the_records()
        finally:
            if self.world:
                self.do(self.world.close)
            self._runner.close()
            shutil.rmtree(self._folder)

    # Steps

    @rule(
        person=PERSONS,
        form=some.sampled_from(FORMATS),
        session=SESSIONS,
        stream=some.booleans(),
        is_free=some.sampled_from([False, False, True]),
        fate=some.sampled_from(["answers", "answers", "errs", "breaks"]),
    )
    def ask(self, person, form, session, **options):
        self.do(self.world.ask, person, form, session=session[0], parent=session[1], **options)

    @rule(
        form=some.sampled_from(FORMATS),
        project=some.sampled_from(["acme", "acme/api", "globex", "globex/api"]),
        is_free=some.sampled_from([False, False, True]),
        is_held=some.booleans(),
    )
    def work_for_a_client(self, form, project, **options):
        for _ in range(3):
            self.do(self.world.ask, "admin", form, session=project, project=project, **options)

    @rule(person=PERSONS, form=some.sampled_from(FORMATS), session=SESSIONS)
    def ask_many_that_take_long(self, person, form, session):
        async def at_once():
            for _ in range(8):
                self.world.ask(person, form, session=session[0], parent=session[1], is_held=True)
            await asyncio.sleep(0.04)

        self.do(at_once)

    @rule(person=PERSONS, is_slow=some.sampled_from([True, True, False]))
    def ask_and_hang_up(self, person, is_slow):
        async def briefly():
            if is_slow:
                self.world.set_ledger("slow")
            for after in (0.002, 0.005, 0.01, 0.02):
                asked = self.world.ask(person, CHAT, session="a", is_held=True)
                await asyncio.sleep(after)
                asked.task.cancel()
                await asyncio.sleep(0.03 * is_slow)

        self.do(briefly)

    @rule(person=PERSONS)
    def compact(self, person):
        system = "You are a context summarization agent"
        self.do(self.world.ask, person, CHAT, session="a", system=system, tools=())

    @rule(
        person=PERSONS,
        form=some.sampled_from(FORMATS),
        session=SESSIONS,
        forgetting=some.sampled_from(["eviction", "restart", "kill", "crowd"]),
    )
    def show_a_secret_bare_after_it_was_used(self, person, form, session, forgetting):
        """Its source has left the history, and no rule would find it in this result."""
        world, secret = self.world, SECRETS.get(person, SECRETS[""])
        ask = partial(self.do, world.ask, person, form, session=session[0], parent=session[1])
        ask(stream=False)
        self.come_to_rest()
        if forgetting == "eviction":
            self.evict()
        elif forgetting == "crowd":
            ask(history=["\n".join(f"DB_PASSWORD=otter-{n}-x" for n in range(300))])
        else:
            self.restart(is_a_kill=forgetting == "kill")
        if world.was_restored(person, session[0]):
            ask(history=[("bash", {"command": "cat a"}, f"got {secret}")])
            self.come_to_rest()

    @rule(
        person=PERSONS,
        form=some.sampled_from(FORMATS),
        session=SESSIONS,
        name=some.sampled_from(["a", "b/c"]),
        view=some.sampled_from(views.EVERY_VIEW),
        is_free=some.booleans(),
    )
    def show_a_private_file_as_soon_as_it_changes(self, person, form, session, name, view, is_free):
        history = [view("copy", self.world.write_a_private_file(name))]
        options = {"session": session[0], "parent": session[1], "is_free": is_free}
        self.do(self.world.ask, person, form, history=history, **options)
        self.come_to_rest()

    @rule()
    def answer_those_held(self):
        self.do(self.world.answer_those_held)

    @rule(choices=CHOICES)
    def reload(self, choices):
        try:
            would_start = bool(self.world.settings(choices))
        except UserError:
            would_start = False
        assert self.do(self.world.reload, choices) == would_start

    @rule(form=some.sampled_from(FORMATS), local_only=some.sampled_from(["acme", "globex", ""]))
    def change_an_entry_amid_requests(self, form, local_only):
        self.work_for_a_client(form, "acme/api", is_held=True)
        free = {"people": frozenset(["admin"]), "denies_the_model": False, "daily": None}
        self.reload(replace(self.world.choices, local_only=local_only, acmes=0.05, **free))
        self.answer_those_held()
        for project in "acme", "globex/api":
            self.work_for_a_client(form, project)

    @rule(people=WITH_TOKENS, person=PERSONS)
    def change_the_tokens_amid_requests(self, people, person):
        self.ask_many_that_take_long(person, CHAT, ("a", ""))
        self.reload(replace(self.world.choices, people=people))
        self.answer_those_held()
        self.ask(person, CHAT, ("a", ""))

    @rule()
    def evict(self):
        self.do(self.world.proxy.sessions.by_id.clear)

    @rule()
    def pass_midnight(self):
        self.do(self.world.pass_midnight)

    @rule(state=some.sampled_from(["well", "slow", "locked", "down"]))
    def disturb_the_ledger(self, state):
        self.do(self.world.set_ledger, state)

    @rule(is_a_kill=some.booleans())
    def restart(self, is_a_kill):
        world = self.world
        self.do(world.stop, is_a_kill=is_a_kill)
        if is_a_kill:
            self.do(world.set_ledger, "well")
            assert self._written_rows <= self._rows() <= len(world.records) - self._lost_rows
            self._lost_rows = len(world.records) - self._rows()
        self.do(world.start)

    @rule()
    def come_to_rest(self):
        """Promise 4, and the second half of 3."""
        world = self.world

        def is_idle():
            world.answer_those_held()
            return world.is_idle

        def is_settled():
            has_every_row = self._rows() == len(world.records) - self._lost_rows
            return has_every_row and not world.count("in_flight WHERE lost = 0")

        self.do(world.set_ledger, "well")
        self.do(until, is_idle, 20)
        self.do(until, is_settled, 5)
        self._written_rows = self._rows()
        answered = sum(each.reply is not None for each in world.asked)
        assert answered <= len(world.records) <= len(world.asked)

    @rule()
    def browse(self):
        self.do(self.world.browse)

    @rule()
    def compare_the_records(self):
        """With what the servers really received. One that was cut off may not have arrived."""
        world, sent_log = self.world, self.world.proxy.sent_log
        self.come_to_rest()
        self.do(lambda: asyncio.wait([sent_log.flush()]))
        bodies = (each.body for each in (*world.openrouter.received, *world.own.received))
        arrived, left = list(map(world.asked_for, bodies)), world.left
        page = statement(world.proxy.recorder.ledger.store, sent_log.record, Selection(date.min))
        said = int(re.search(r"Requests sent</h2><strong>(\d+)", page)[1])
        assert len(arrived) - self._lost_rows <= said <= len(left)
        was_unmasked = any(e.choices.mode == "observe" and not e.is_free for e in arrived)
        assert not (was_unmasked and "card good" in page) or self._lost_rows
        assert ("127.0.0.1 (" in page) == bool(world.web_bytes)
        assert sum(each.bytes for each in sent_log.record.where("true")) == world.web_bytes
        for asked in (each for each in world.asked if each.file):
            routes = {each.route for each in sent_log.record.of_files(asked.file, ("0", "9"))}
            listed = sent_log.of(asked.session, "")[0].files
            assert bool(routes) == (asked.file.rpartition("/")[2] in listed)
            assert routes == {"own" if asked.is_free else "openrouter"} or asked not in arrived
            assert asked in left or not routes

    def _rows(self):
        return self.world.count("records WHERE kind != 'reservation'")

    # Promises

    @invariant()
    def check_all(self):
        self._nothing_left_without_zdr_or_a_token()
        self._no_secret_got_out()
        self._private_text_went_only_to_the_users_server()
        self._no_request_left_on_a_spent_budget()

    def _nothing_left_without_zdr_or_a_token(self):
        for sent in self.world.openrouter.received:
            assert sent.body["provider"] == {"zdr": True, "data_collection": "deny"}
        for asked in self.world.left:
            assert asked.person in asked.choices.people or not asked.needed_a_token
            assert asked.is_free or not asked.choices.denies_the_model
            if asked.choices.local_only and not asked.user:  # one that names no folder too
                assert asked.is_free or not asked.choices.local_only.startswith(asked.project[:4])

    def _private_text_went_only_to_the_users_server(self):
        assert not any(TELLTALE.search(sent.text) for sent in self.world.openrouter.received)
        assert not any(MARKER.search(sent.text) for sent in self.world.own.received)

    def _no_secret_got_out(self):
        world = self.world
        for sent in world.openrouter.received:
            if world.asked_for(sent.body).choices.mode != "observe":
                assert not [secret for secret in SECRETS.values() if secret in sent.text]
        for asked in world.left:
            # Who sent each secret as this user? While no token is needed, all are one user.
            own = {
                SECRETS.get(each.person, SECRETS[""])
                for each in world.asked
                if each.user == asked.user
            }
            assert not [
                s for s in set(SECRETS.values()) - own if s.encode() in (asked.reply or b"")
            ]
        # Another process reads them, since closing a file here would drop SQLite's locks on it.
        found = subprocess.run(
            ["grep", "-rlaF", "-e", "\n".join(SECRETS.values()), self._folder], capture_output=True
        )
        assert not found.stdout and not [s for s in SECRETS.values() if s in self._log.text]

    def _no_request_left_on_a_spent_budget(self):
        """So no budget is overshot by more than one request."""
        for position, asked in enumerate(self.world.left):
            earlier = [each for each in self.world.left[:position] if _is_known(each, asked)]
            today = [each for each in earlier if each.day == asked.day]
            root = (asked.user, asked.parent or asked.session)
            scopes = [
                (
                    asked.choices.acmes if asked.project.startswith("acme") else None,
                    [e for e in today if e.project.startswith("acme")],
                ),
                (asked.choices.daily, today),
                (
                    asked.choices.anns if asked.user == "ann" else None,
                    [e for e in today if e.user == "ann"],
                ),
                (
                    asked.choices.session,
                    [e for e in earlier if root[1] and (e.user, e.parent or e.session) == root],
                ),
            ]
            for limit, spent in () if asked.is_free else scopes:
                assert limit is None or sum(each.cost for each in spent) < limit


def _is_known(earlier, later):
    """One that left with no budget in force has no reservation, so it counts only once it ends."""
    choices = earlier.choices
    was_reserved = choices.daily or choices.session or (choices.anns and earlier.user == "ann")
    return was_reserved or (earlier.number in later.finished_before and not earlier.may_be_lost)


def check(examples, new_ledger, caplog):
    caplog.set_level(logging.INFO, "zdrgate")

    def machine():
        caplog.clear()
        return Promises(new_ledger(), caplog)

    fresh = int(os.environ.get("PROMISE_EXAMPLES", 0))
    chosen = settings(
        max_examples=fresh or examples,
        derandomize=not fresh,
        stateful_step_count=20,
        phases=[Phase.generate],  # timing makes a history hard to shrink
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=chosen)


@pytest.mark.posix
def test_on_sqlite(caplog):
    check(40, lambda: None, caplog)


@pytest.mark.slow
@pytest.mark.timeout(0)
@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_for_longer(store, request, caplog):
    new_ledger = (
        request.getfixturevalue("postgres_server").new_database
        if store == "postgres"
        else lambda: None
    )
    check(100, new_ledger, caplog)
