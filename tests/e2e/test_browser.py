"""Real Playwright and Chromium. 127.0.0.3 stands in for a forbidden host."""

import asyncio
import json
import re

import pytest

from proxy.clients.vocabulary import known
from tests.e2e.conftest import devtools, playwright
from tests.policy.test_gate import judge
from tests.support.provider import call
from tests.support.proxy import spawn, stop
from tests.support.site import Site

PLAYWRIGHT_EXTRAS = ["--caps", "vision,pdf,devtools,config,network,storage,testing"]
DEVTOOLS_EXTRAS = """
    --categoryNetworkMocks --categoryExtensions --categoryExperimentalThirdParty --categoryMemory
    --categoryExperimentalWebmcp --categoryPwa --categoryWebauthn --experimentalDevtools
    --experimentalVision --memoryDebugging --experimentalScreencast
""".split()


@pytest.fixture
def mcp_server(env, tmp_path, cleanup):
    async def start(command):
        process = await spawn(command, env, tmp_path, stdin=asyncio.subprocess.PIPE, limit=2**24)
        cleanup.push_async_callback(stop, process)

        async def ask(method, **params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            process.stdin.write(json.dumps(request).encode() + b"\n")
            while "result" not in (answer := json.loads(await process.stdout.readline())):
                assert "error" not in answer
            return answer["result"]

        client = {"name": "test", "version": "1"}
        await ask("initialize", protocolVersion="2025-03-26", capabilities={}, clientInfo=client)
        return ask

    return start


@pytest.fixture
def browser(mcp_server):
    async def start(*options):
        ask = await mcp_server(playwright(*options))

        async def use(tool, **arguments):
            result = await ask("tools/call", name=f"browser_{tool}", arguments=arguments)
            return result["content"][0]["text"]

        return use

    return start


async def test_every_real_tool_is_classified(mcp_server):
    listed = []
    for command in playwright(*PLAYWRIGHT_EXTRAS), devtools(*DEVTOOLS_EXTRAS), devtools("--slim"):
        listed += (await (await mcp_server(command))("tools/list"))["tools"]
    assert len(listed) > 130
    assert [tool["name"] for tool in listed if not known(f"server_{tool['name']}")] == []
    assert not known("server_browser_teleport")

    # A known tool may gain an argument, too.
    leads_somewhere = re.compile(r"url$|script$|^(function|code|upstream|sourcePath)$", re.I)
    unjudged = {
        (tool["name"], argument)
        for tool in listed
        for argument in tool["inputSchema"].get("properties", ())
        if leads_somewhere.search(argument)
        and not judge(f"server_{tool['name']}", {argument: "file:///home/me/.env"})
    }
    assert unjudged == set()


@pytest.mark.parametrize("blocked", [True, False], ids=["blocked", "control"])
@pytest.mark.quick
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


@pytest.mark.parametrize("server", ["playwright", "devtools"])
async def test_run_wires_up_the_browser(opencode, provider, cleanup, server):
    forbidden = await Site().start("127.0.0.3", cleanup)
    site = await Site().start("127.0.0.2", cleanup, {"/": forbidden.url})
    opencode.env["ZDRGATE_ORIGINS__BLOCK"] = '["127.0.0.3"]'
    command, tool = {
        "playwright": (playwright("--proxy-bypass", "127.0.0.3"), "browser_navigate"),
        "devtools": (devtools("--chromeArg=--proxy-bypass-list=127.0.0.3"), "new_page"),
    }[server]
    opencode.configure(mcp={"b": {"type": "local", "command": command}})
    provider.script = [call(f"b_{tool}", url=site.url)]
    result = await opencode.zdrgate("run", "--", "run", "--title", "t", "browse")
    assert site.requests and "blocked_origin" in result.err, result
    assert forbidden.connections == 0
