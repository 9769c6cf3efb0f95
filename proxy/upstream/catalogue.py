"""Keeps the rules that are in force, with the ZDR catalogue: from disk at once, then refreshed."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cachetools import TTLCache

from proxy.files import private_file, write_whole
from proxy.ledger.log import log
from proxy.reasons import Reason, Refusal
from proxy.routing.catalogue import Catalog
from proxy.routing.request import Rules
from proxy.settings import Settings
from proxy.upstream.send import Upstream

REFRESH_SECONDS = 3600
STALE_SECONDS = 6 * REFRESH_SECONDS
RETRY_SECONDS = 30
FIRST_WAIT_SECONDS = 5
_FETCH_SECONDS, _AGAIN_SECONDS = 30, 60


class CatalogKeeper:
    def __init__(
        self, settings: Settings, upstream: Upstream | None, on_load: Callable[[Catalog], None]
    ) -> None:
        self._on_load = on_load
        self._config = settings.config
        self._upstream = upstream
        # One server's list says nothing of another's.
        source = hashlib.sha256(settings.config.openrouter.base_url.encode()).hexdigest()[:8]
        self._file = settings.state_dir / f"catalog-{source}.json"
        self._tried = asyncio.Event()
        self._patience_ends = time.monotonic() + FIRST_WAIT_SECONDS
        self.problem: str | None = None  # with the last try
        self._fetched: float | None = None
        self._second_looks: TTLCache[str, asyncio.Task[str | None]] = TTLCache(64, _AGAIN_SECONDS)

    @property
    def age(self) -> float | None:
        return None if self._fetched is None else max(time.time() - self._fetched, 0)

    @property
    def settled(self) -> bool:
        """Whether there is no more point in waiting for the first load."""
        return self._tried.is_set() or time.monotonic() >= self._patience_ends

    async def wait(self) -> None:
        if not self.settled:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._tried.wait(), self._patience_ends - time.monotonic())

    async def run(self) -> None:
        if not self._upstream:
            return self._tried.set()
        with suppress(OSError, ValueError):
            self._adopt(await asyncio.to_thread(self._file.read_bytes), self._file.stat().st_mtime)
            if (self.age or 0) < REFRESH_SECONDS:
                self._tried.set()
        failing = False
        while True:
            self.problem = problem = await self.refresh()
            self._tried.set()
            if problem and not failing:
                meaning = self._consequence()
                log.warning("the ZDR catalogue was not loaded (%s); %s", problem, meaning)
            failing = bool(problem)
            await asyncio.sleep(RETRY_SECONDS if failing else REFRESH_SECONDS)

    async def look_again_for(self, provider: str) -> None:
        """The list gains rows every day, so a name that is not on our copy may be on today's."""
        if self._upstream:
            if not (fetching := self._second_looks.get(provider)):
                fetching = self._second_looks[provider] = asyncio.create_task(self.refresh())
            await asyncio.wait([fetching], timeout=FIRST_WAIT_SECONDS)

    async def refresh(self) -> str | None:
        """What went wrong, if anything. The last good copy then stays."""
        assert self._upstream
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                # OpenRouter's list is public, so it is not told who asks.
                token = await self._upstream.key() if self._upstream.route.via_gateway else None
                status, raw = await self._upstream.look_up("/endpoints/zdr", token)
            if status != 200:
                return f"HTTP {status}"
            self._adopt(raw, time.time())
        except Refusal as refusal:
            return refusal.explanation if "fix" in refusal.facts else refusal.reason.value
        except TimeoutError:
            return "no answer in time"
        except ValueError:
            return "it is empty or malformed"
        try:
            await asyncio.to_thread(write_whole, self._file, raw)
        except OSError as error:
            log.warning("the ZDR catalogue was not cached: %s", error.strerror)
        return None

    def _adopt(self, raw: bytes, fetched: float) -> None:
        self._on_load(Catalog(raw))
        self._fetched = fetched

    def _consequence(self) -> str:
        if self._fetched is not None:
            return "the last good copy stays in use"
        if self._config.openrouter.require_catalog:
            return "OpenRouter requests are refused until it is"
        return "requests still demand ZDR, and avoid Vertex, where Safety Retention is known"


_SECRET_BYTES = 32
_BUDGETS = {Reason.SESSION_BUDGET: "budget.session_usd", Reason.DAILY_BUDGET: "budget.daily_usd"}
_BUDGETS[Reason.PROJECT_BUDGET] = "projects"


class Rulebook:
    """A change is one assignment to `current`, so no request ever sees half of it."""

    def __init__(self, settings: Settings, openrouter: Upstream | None) -> None:
        shared = settings.config.server.shared_key
        secret = shared.get_secret_value().encode() if shared else _own_secret(settings.state_dir)
        self.current = Rules(settings.config, secret, routes=settings.routes)
        self.apply(settings)
        self.catalog = CatalogKeeper(settings, openrouter, self._adopt)

    def apply(self, settings: Settings) -> None:
        self.current = replace(
            self.current,
            config=settings.config,
            needs_token=self.current.needs_token or settings.config.has_tokens,
            # A key that has been replaced may still be valid.
            known_secrets=_joined(self.current.known_secrets, settings.nearby_secrets),
            own_secrets=_joined(self.current.own_secrets, settings.own_secrets),
            own_paths=settings.own_paths,
            projects_keys=settings.projects_keys,
            places={reason: settings.where_set(name) for reason, name in _BUDGETS.items()},
        )

    def add_own_secret(self, key: str) -> None:
        self.current = replace(self.current, own_secrets=_joined(self.current.own_secrets, (key,)))

    async def settled(self) -> Rules:
        """Once the catalogue has loaded, or has had its chance to."""
        await self.catalog.wait()
        return self.current

    async def for_model(self, model: str) -> Rules:
        """A request for the user's own server does not wait for OpenRouter's catalogue."""
        if self.catalog.settled or self.current.router.is_named_route(model):
            return self.current
        return await self.settled()

    def _adopt(self, catalog: Catalog) -> None:
        self.current = replace(self.current, catalog=catalog)


def _joined(old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(old + new))


def _own_secret(state_dir: Path) -> bytes:
    """Kept on disk so that a restart does not cost the prompt caches; fresh if it cannot be."""
    file, secret = state_dir / "pseudonym-secret", secrets.token_bytes(_SECRET_BYTES)
    with suppress(OSError):
        if private_file(file).stat().st_size < _SECRET_BYTES:
            with file.open("ab") as end:  # so that of those who start together, the first wins
                end.write(secret)
        return file.read_bytes()[:_SECRET_BYTES]
    return secret
