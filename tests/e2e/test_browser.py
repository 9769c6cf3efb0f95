"""Real Playwright and Chromium. 127.0.0.3 stands in for a forbidden host."""

import asyncio
import json

import pytest

from tests.e2e.conftest import playwright
from tests.support.provider import Say, call
from tests.support.proxy import spawn, stop, until
from tests.support.site import Site


@pytest.fixture
def browser(env, tmp_path, cleanup):
    async def start(*options):
        process = await spawn(
            playwright(*options), env, tmp_path, stdin=asyncio.subprocess.PIPE, limit=2**24
        )
        cleanup.push_async_callback(stop, process)

        async def ask(method, **params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            process.stdin.write(json.dumps(request).encode() + b"\n")
            while "result" not in (answer := json.loads(await process.stdout.readline())):
                assert "error" not in answer
            return answer["result"]

        async def use(tool, **arguments):
            return (await ask("tools/call", name=f"browser_{tool}", arguments=arguments))[
                "content"
            ][0]["text"]

        client = {"name": "test", "version": "1"}
        await ask("initialize", protocolVersion="2025-03-26", capabilities={}, clientInfo=client)
        return use

    return start


@pytest.mark.parametrize("blocked", [True, False], ids=["blocked", "control"])
async def test_every_way_to_a_blocked_host(start, browser, cleanup, blocked):
    proxy = await start(origins={"block": ["127.0.0.3"] * blocked})
    targets = direct, other_port, redirect, image, socket = [
        await Site().start("127.0.0.3", cleanup) for _ in range(5)
    ]
    pages = {"/redirect": redirect.url, "/": f'<h1>Welcome</h1><img src="{image.url}/a.png">'}
    site = await Site().start("127.0.0.2", cleanup, pages)
    use = await browser("--proxy-server", proxy.egress_url)

    await use("navigate", url=site.url)
    assert "Welcome" in await use("snapshot")
    opened = f"new WebSocket('ws://{socket.authority}')"
    await use("evaluate", function=f"() => new Promise(done => {opened}.onclose = () => done())")
    for url in direct.url, other_port.url, f"{site.url}/redirect":
        await use("navigate", url=url)
        assert ("origins.block" if blocked else "Hello from the site") in await use("snapshot")
    assert [target.connections > 0 for target in targets] == [not blocked] * 5


async def test_run_wires_up_playwright(opencode, provider, cleanup):
    forbidden = await Site().start("127.0.0.3", cleanup)
    site = await Site().start("127.0.0.2", cleanup, {"/": forbidden.url})
    opencode.env["ZDRGATE_ORIGINS__BLOCK"] = '["127.0.0.3"]'
    opencode.configure(
        mcp={"pw": {"type": "local", "command": playwright("--proxy-bypass", "127.0.0.3")}}
    )
    provider.script = [call("pw_browser_navigate", url=site.url)]
    result = await opencode.zdrgate("run", "--", "run", "--title", "t", "browse")
    assert (bool(site.requests), forbidden.connections, "blocked_origin" in result.err) == (
        True,
        0,
        True,
    ), result


async def test_the_status_page(start, provider, browser):
    proxy = await start(server={"token": "tok"}, budget={"daily_usd": 5})
    use, url = await browser(), proxy.url.replace("//", "//me:tok@")
    await use("navigate", url=url)
    assert "No requests in the last 24 hours" in await use("snapshot")

    markup = "\"><img src=x onerror=document.title='run'>"
    headers = {"Authorization": "Bearer tok", "x-session-id": f"session{markup}"}
    provider.script = [Say("a", provider=f"provider{markup}")]
    await proxy.ask(headers=headers)
    await proxy.ask(headers=headers, model=f"model{markup}")

    async def refreshed():
        return "unknown_model" in await use("snapshot")

    await until(refreshed, 20)  # by itself
    page = await use("snapshot")
    assert (
        page.count("<img src=x") >= 3 and "$0.0100 today" in page and "Check your account" in page
    )
    facts = (
        "[document.title, document.images.length, performance.getEntriesByType('resource').length]"
    )
    assert "zdrgate,0,0" in await use("evaluate", function=f"() => {facts}.join()")
