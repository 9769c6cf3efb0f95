"""The status page in Chromium."""

import json
import re

import pytest

from tests.e2e.test_browser import browser, mcp_server  # noqa: F401
from tests.support.provider import Say
from tests.support.proxy import until

MARKUP = "\"><img src=x onerror=document.title='run'>"


@pytest.mark.parametrize("width", [1200, 390])
async def test_the_page(start, provider, browser, width):  # noqa: F811
    proxy = await start(server={"token": "tok"})
    use = await browser("--timeout-settle", "50")

    async def value(script):
        result = await use("evaluate", function=f"async () => {{ {script} }}")
        return json.loads(re.search(r"### Result\n(.*?)\n###", result, re.S)[1])

    async def text():
        return await value("return document.body.innerText")

    async def after_a_refresh():
        return await value(
            "await refresh(); return document.querySelector('#cost strong').innerText"
        )

    await use("resize", width=width, height=700)
    await use("navigate", url=proxy.url.replace("//", "//me:tok@"))
    assert "First steps" in await text()
    headers = {"Authorization": "Bearer tok", "x-session-id": f"session{MARKUP}" + "x" * 60}
    provider.script = [Say("a", provider=f"provider{MARKUP}")]
    await proxy.ask(headers=headers, system=f"Working directory: /a/{MARKUP}")

    async def has_updated():
        return "Check your account" in await text()

    await until(has_updated, 20)  # by itself
    assert (await text()).count("<img src=x") >= 5
    assert await value("return [document.title, document.images.length]") == ["zdrgate", 0]
    cells = "[...document.querySelectorAll('td')]"
    off_screen = f"{cells}.filter(cell => cell.getBoundingClientRect().right > innerWidth)"
    assert await value(
        f"return [{off_screen}.length, document.body.scrollWidth <= innerWidth]"
    ) == [0, True]

    await value("document.querySelector('#session th a').focus(); scrollTo(0, 300); return 1")
    await proxy.ask(headers=headers)
    assert await after_a_refresh() == "$0.02 today"
    assert await value("return [document.activeElement.innerText.trim(), scrollY > 0]") == [
        "Session",
        True,
    ]

    await proxy.ask(headers=headers)
    await value(
        "getSelection().selectAllChildren(document.querySelector('#cost strong')); return 1"
    )
    assert await after_a_refresh() == await value("return String(getSelection())") == "$0.02 today"
    await value("getSelection().empty(); pause.click(); return 1")
    assert await after_a_refresh() == "$0.02 today"
    await value("pause.click(); return 1")
    assert await after_a_refresh() == "$0.03 today"

    await value("setTimeout(() => document.querySelector('#breaches button').click()); return 1")

    async def is_acknowledged():
        return "Not all of it" in await use("snapshot")

    await until(is_acknowledged)
    await proxy.stop()
    await after_a_refresh()
    assert "not answering" in await text()
