"""Real Playwright and Chromium. 127.0.0.3 stands in for a forbidden host."""

import re

import pytest

from tests.support.gate import judge
from tests.support.product import known
from tests.support.programs import devtools, playwright
from tests.support.provider import call
from tests.support.site import Site

PLAYWRIGHT_EXTRAS = ["--caps", "vision,pdf,devtools,config,network,storage,testing"]
DEVTOOLS_EXTRAS = """
    --categoryNetworkMocks --categoryExtensions --categoryExperimentalThirdParty --categoryMemory
    --categoryExperimentalWebmcp --categoryPwa --categoryWebauthn --experimentalDevtools
    --experimentalVision --memoryDebugging --experimentalScreencast
""".split()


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
