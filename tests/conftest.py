import gc
import logging
import os
import re
import sys
from contextlib import AsyncExitStack
from dataclasses import replace

import aiohttp
import hypothesis
import pytest
from pydantic import SecretStr

from tests.support import network
from tests.support.product import Config, Settings, listen, merge, prepare
from tests.support.provider import Provider
from tests.support.proxy import KEY, ZDRGATE, Proxy, base_environment, spawn, until, variables

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    config.isolated = not os.environ.get("NO_NAMESPACE") and network.isolate()


# Real programs are run only in a network namespace.
collect_ignore = [] if sys.platform == "linux" else ["e2e"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX's signals, modes, links or scripts")
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("needs Linux")


def pytest_collection_finish():
    # A full collection of all that the tests import pauses long enough to set off short timeouts.
    gc.freeze()


@pytest.fixture
async def cleanup():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def http(cleanup):
    connector = aiohttp.TCPConnector(limit=0)
    return await cleanup.enter_async_context(aiohttp.ClientSession(connector=connector))


@pytest.fixture
def another_provider(cleanup):
    async def start(*address, **options):
        provider = await Provider().start(*address, **options)
        cleanup.push_async_callback(provider.close)
        return provider

    return start


@pytest.fixture
async def provider(another_provider):
    return await another_provider()


@pytest.fixture
def base_config(provider, tmp_path):
    return {
        "server": {"port": 0, "state_dir": str(tmp_path / "state")},
        "egress": {"port": 0},
        "openrouter": {"base_url": provider.url},
    }


@pytest.fixture
def start(base_config, http, cleanup, caplog):
    """Start a proxy in this process, with these config sections."""
    caplog.set_level(logging.INFO, "zdrgate")

    async def start(key=KEY, proxies=None, run=None, **sections):
        config = Config.model_validate(merge(base_config, sections))
        settings = Settings(config, None, config.server.state_dir, None, proxies or {})
        settings = replace(settings, key=SecretStr(key) if key else None)
        stack = await cleanup.enter_async_context(AsyncExitStack())
        service = await stack.enter_async_context(prepare(settings, run))
        server = await stack.enter_async_context(listen(service, grace_seconds=0.1))
        proxy = Proxy(http, service.url, service.egress_url, settings.state_dir)
        proxy.running, proxy.records, proxy.stop = service, [], stack.aclose
        proxy.server = server
        service.recorder.listeners.append(proxy.records.append)
        return proxy

    return start


@pytest.fixture
async def proxy(start):
    return await start()


@pytest.fixture
def env(base_config, tmp_path):
    """The environment for the real command."""
    own = variables(base_config) | {"OPENROUTER_API_KEY": KEY}
    return base_environment(tmp_path / "home") | own


@pytest.fixture
def start_process(env, http, cleanup, tmp_path):
    """Start `zdrgate serve` as a process of its own."""

    async def start(command=(*ZDRGATE, "serve"), env=env, **sections):
        log = tmp_path / f"serve-{len(list(tmp_path.glob('serve-*')))}.log"
        with log.open("wb") as file:
            process = await spawn(command, env | variables(sections), stdout=file, stderr=file)

        async def kill():
            if process.returncode is None:
                process.kill()
            await process.wait()

        cleanup.push_async_callback(kill)
        urls = await until(
            lambda: re.search(r"is at (\S+), its egress proxy at ([^\s\"]+)", log.read_text()), 30
        )
        proxy = Proxy(http, urls[1], urls[2], tmp_path / "state")
        proxy.process, proxy.log = process, log
        return proxy

    return start
