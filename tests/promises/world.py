"""A real proxy with all that can happen to it, and a log of what was true as each request left."""

import asyncio
import hashlib
import json
import re
import shutil
import time
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from dataclasses import dataclass, field
from datetime import date
from unittest import mock

import aiohttp
from pydantic import SecretStr

from tests.support.private import lay_out, prose
from tests.support.product import (
    Control,
    LedgerError,
    LedgerStore,
    Settings,
    Upstream,
    hang_up,
    ledger,
    listen,
    prepare,
    validated,
)
from tests.support.provider import MODEL, Provider, Raw, Say, as_json
from tests.support.proxy import KEY
from tests.support.secrets import made_up

COST, MAX_TOKENS = 0.04, 20_000  # so the worst case is a little over the cost
PEOPLE = ("ann", "bob", "admin", "nobody")
# The last two are one user to the proxy, so they share a secret.
SECRETS = {name: f"{made_up()[:24]}{n}x" for n, name in enumerate(("ann", "bob", ""))}
_REAL_TIME, _SEND, _CONNECT = time.time, Upstream.send, LedgerStore.connect


@dataclass(frozen=True)
class Choices:
    """What the config file says."""

    people: frozenset  # who has a token
    daily: float | None = None
    session: float | None = None
    anns: float | None = None
    mode: str = "auto"
    denies_the_model: bool = False
    acmes: float | None = None  # the budget of one project
    local_only: str = ""  # the name of a project


@dataclass
class Asked:
    number: int
    person: str
    session: str
    parent: str
    is_free: bool
    fate: str  # what the provider will do with it
    is_held: bool
    finished_before: set  # the numbers of the requests that had ended when it began
    project: str = ""  # where its client says that it works
    file: str = ""  # which it shows, from that project
    task: asyncio.Task | None = None
    # As it left:
    choices: Choices | None = None
    needed_a_token: bool = False
    day: date | None = None
    reply: bytes | None = None
    cost: float = 0  # at least
    may_be_lost: bool = False

    @property
    def user(self):
        return self.person if self.needed_a_token and self.person in SECRETS else ""


@dataclass
class World:
    folder: object
    host: str
    choices: Choices
    ledger_url: str | None = None
    asked: list = field(default_factory=list)
    left: list = field(default_factory=list)
    records: list = field(default_factory=list)
    ledger_is: str = "well"
    web_bytes: int = 0
    _ahead: float = 0

    @property
    def private_folder(self):
        return self.folder.with_suffix(".private")

    @property
    def clients(self):
        return self.folder.with_suffix(".clients")

    def write_a_private_file(self, name):
        """Returns its text, which is new."""
        lay_out(self.private_folder, {name: (text := prose(len(self.asked), lines=2))})
        return text

    async def open(self):
        self._stack = AsyncExitStack()
        self._lock = self._stack.enter_context(ExitStack())
        for place, value in {
            (time, "time"): lambda: _REAL_TIME() + self._ahead,
            (Upstream, "send"): lambda *given: self._note_leaving(*given),
            (LedgerStore, "connect"): lambda *given, **more: self._faulty(_CONNECT(*given, **more)),
            (ledger, "_LOCK_SECONDS"): 0.01,
            (ledger, "MAINTENANCE_SECONDS"): 0.03,
            (ledger, "_BATCH_SECONDS"): 0.01,
        }.items():
            self._stack.enter_context(mock.patch.object(*place, value))
        lay_out(self.clients, {f"{name}/api/a.txt": "a" for name in ("acme", "globex")})
        self._go_on = asyncio.Event()
        self.openrouter, self.own = await Provider().start(), await Provider().start()
        for provider in self.openrouter, self.own:
            provider.default = self._answer
            self._stack.push_async_callback(provider.close)
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        self._http = await self._stack.enter_async_context(
            aiohttp.ClientSession(connector=connector)
        )
        await self.start()

    async def close(self):
        await self.stop()
        await self._stack.aclose()
        shutil.rmtree(self.private_folder, ignore_errors=True)
        shutil.rmtree(self.clients)

    # The proxy

    def settings(self, choices):
        """Raises UserError where a fresh start would."""
        users = {
            name: {"token_sha256": hashlib.sha256(name.encode()).hexdigest()}
            for name in choices.people - {"admin"}
        }
        users.get("ann", {})["daily_usd"] = choices.anns
        values = {
            "server": {
                "host": self.host,
                "port": 0,
                "token": "admin" if "admin" in choices.people else None,
            },
            "egress": {"port": 0},
            "openrouter": {"base_url": self.openrouter.url},
            "routes": {"own": {"base_url": self.own.url}},
            "models": {"deny": [MODEL] * choices.denies_the_model},
            "budget": {"daily_usd": choices.daily, "session_usd": choices.session},
            "secrets": {"mode": choices.mode},
            "privacy": {"private_files": [str(self.private_folder)]},
            "ledger": {"url": self.ledger_url},
            "loops": {"mode": "observe"},
            "users": users,
            "projects": {
                str(self.clients / name): {
                    "privacy": {"local_only": name == choices.local_only},
                    "budget": {"daily_usd": choices.acmes if name == "acme" else None},
                }
                for name in ("acme", "globex")
            },
        }
        return Settings(validated(values, "the test"), None, self.folder, SecretStr(KEY), {})

    async def start(self):
        self.needs_a_token = bool(self.choices.people)
        self._running = AsyncExitStack()
        self.proxy = await self._running.enter_async_context(prepare(self.settings(self.choices)))
        self._server = await self._running.enter_async_context(listen(self.proxy, grace_seconds=1))
        self.proxy.recorder.listeners.append(self.records.append)

    async def browse(self):
        """Through the egress proxy, to a web server that counts what it gets."""

        async def count(reader, writer):
            self.web_bytes += len(
                await reader.readuntil(b"\r\n\r\n") + await reader.readexactly(99)
            )
            writer.write(b"HTTP/1.1 204 None\r\n\r\n")
            writer.close()

        async with await asyncio.start_server(count, "127.0.0.1") as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
            await self._http.post(url, data=b"x" * 99, proxy=self.proxy.egress_url)

    async def stop(self, *, is_a_kill=False):
        """A kill loses what is not yet written, and leaves its reservations to run out."""
        if not is_a_kill:
            self.set_ledger("well")
        was, self.ledger_is = self.ledger_is, "down" if is_a_kill else "well"
        hang_up(self._server)
        await self._running.aclose()
        await asyncio.gather(*(each.task for each in self.asked), return_exceptions=True)
        self.ledger_is = was
        if is_a_kill:
            self._ahead += 61
            for file in self.folder.glob("ledger-waiting-*"):  # which only a real stop saves
                file.unlink()
            for each in self.asked:
                each.may_be_lost = True

    def reload(self, choices):
        """Whether it was taken."""
        is_taken = "error" not in Control(self.proxy, lambda: self.settings(choices), None).reload()
        if is_taken:
            self.choices, self.needs_a_token = choices, self.needs_a_token or bool(choices.people)
        return is_taken

    def was_restored(self, person, session):
        """Whether their secret has been put into a call, for this session as they are now."""
        user = person if self.needs_a_token and person in SECRETS else ""
        secret = SECRETS.get(person, SECRETS[""]).encode()
        own = (e for e in self.asked if e.user == user and session in (e.session, e.parent or None))
        return any(secret in (each.reply or b"") for each in own)

    def pass_midnight(self):
        self._ahead += 86_400

    # The ledger

    def set_ledger(self, state):
        self._lock.close()
        self.ledger_is = state
        if state == "locked":
            db = self._lock.enter_context(closing(_CONNECT(self.proxy.recorder.ledger.store, 5)))
            self._lock.enter_context(db.transaction())

    def _faulty(self, db):
        is_current, execute = db.is_current, db.execute

        def slowly():
            time.sleep(0.02 if self.ledger_is == "slow" else 0)
            return is_current()

        def unless_down(*given):
            if self.ledger_is == "down":
                raise LedgerError("it is down")
            return execute(*given)

        db.is_current, db.execute = slowly, unless_down
        return db

    def count(self, rows):
        with closing(_CONNECT(self.proxy.recorder.ledger.store, 5)) as db:
            return db.value(f"SELECT count(*) FROM {rows}")

    # Requests

    @property
    def is_idle(self):
        return all(each.task.done() for each in self.asked) and not self._server.connections

    def ask(
        self,
        person,
        form,
        *,
        session,
        parent="",
        is_free=False,
        fate="answers",
        is_held=False,
        stream=True,
        history=None,
        project="",
        **fields,
    ):
        finished = {each.number for each in self.asked if each.task.done()}
        self.asked.append(
            asked := Asked(
                len(self.asked), person, session, parent, is_free, fate, is_held, finished
            )
        )
        if project:
            asked.file = f"{self.clients / project}/f{asked.number}.py"
            history = [("read", {"filePath": asked.file}, f"API_KEY={SECRETS['']}")]
            asked.project, fields["system"] = (
                project,
                f"Working directory: {self.clients / project}",
            )
        named = f"API_KEY={SECRETS.get(person, SECRETS[''])}"
        history = [f"Request {asked.number}. {'' if history else named}", *(history or ())]
        limit = {"max_output_tokens" if form.path == "/responses" else "max_tokens": MAX_TOKENS}
        model = "own/qwen3" if is_free else MODEL
        body = form.body(
            history, model=model, stream=stream, provider={"zdr": False}, **limit, **fields
        )
        headers = {"User-Agent": "opencode/1.19.5", "Host": "localhost", "x-api-key": person}
        headers |= {"x-session-id": session, "x-parent-session-id": parent}
        asked.task = asyncio.create_task(self._post(asked, form, body, headers))
        return asked

    async def _post(self, asked, form, body, headers):
        with suppress(aiohttp.ClientError):
            async with self._http.post(
                f"{self.proxy.url}/v1{form.path}", json=body, headers=headers
            ) as response:
                asked.reply = await response.read()
            is_whole = response.status == 200 and asked.fate == "answers" and "tools" in body
            asked.cost = COST if is_whole and not asked.is_free else 0

    def _note_leaving(self, upstream, sealed, key):
        asked = self.asked_for(json.loads(sealed.body))
        asked.choices, asked.needed_a_token = self.choices, self.needs_a_token
        asked.day = date.fromtimestamp(time.time())
        self.left.append(asked)
        return _SEND(upstream, sealed, key)

    def asked_for(self, body):
        return self.asked[int(re.search(r"Request (\d+)\.", json.dumps(body))[1])]

    def _answer(self, received):
        """It writes every placeholder that it has ever seen, whosever that is."""
        asked = self.asked_for(received.body)
        seen = dict.fromkeys(
            re.findall(r"ZDRSECRET_\w{16}", "".join(r.text for r in self.openrouter.received))
        )
        calls = [("write", {"filePath": "a", "content": placeholder}) for placeholder in seen]
        raw = Say("a", calls, cost=None if asked.is_free else COST, piece=99).render(
            received.path, received.body["stream"]
        )
        raw = {
            "answers": raw,
            "errs": as_json({"error": {"message": "no"}}, 500),
            "breaks": Raw(raw.chunks[:-3], reset=True),
        }[asked.fate]
        raw.chunks[:0] = [self._go_on] * asked.is_held
        return raw

    def answer_those_held(self):
        self._go_on.set()
        self._go_on = asyncio.Event()
