"""The status page in Chromium."""

import json
import re
import time
from functools import partial
from unittest import mock

import pytest

from tests.support.browser import (
    browser,  # noqa: F401
    mcp_server,  # noqa: F401
)
from tests.support.network import free_port
from tests.support.programs import installed, need
from tests.support.provider import Say, call
from tests.support.proxy import OPENCODE, ZDRGATE, execute, until
from tests.support.secrets import made_up

MARKUP = "\"><img src=x onerror=document.title='run'>"


async def evaluate(use, script):
    result = await use("evaluate", function=f"async () => {{ {script} }}")
    return json.loads(re.search(r"### Result\n(.*?)\n###", result, re.S)[1])


@pytest.mark.parametrize("width", [1200, 390])
async def test_the_page(start, provider, browser, width):  # noqa: F811
    proxy = await start(server={"token": "tok"})
    use = await browser("--timeout-settle", "50")
    value = partial(evaluate, use)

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


async def test_focus_selection_and_a_restart(start, browser):  # noqa: F811
    settings = {"token": "tok", "port": free_port()}
    proxy, use = await start(server=settings), await browser("--timeout-settle", "50")
    value = partial(evaluate, use)

    async def ask(session):
        await proxy.ask(headers={"x-api-key": "tok", "x-session-id": session})

    await ask("older")
    await use("navigate", url=proxy.url.replace("//", f"//me:{proxy.running.access.page_key}@"))
    await value("document.querySelector('#session td a').focus(); return 1")
    await ask("newer")  # which takes the first row
    rows = "document.querySelectorAll('#session td a').length"
    assert await value(f"await refresh(); return [{rows}, document.activeElement.innerText]") == [
        2,
        "older",
    ]

    select = "getSelection().selectAllChildren(document.querySelector('#cost strong'))"
    assert "Updates wait" not in await value("return document.body.innerText")
    await value(f"{select}; return 1")
    assert "Updates wait" in await value("return document.body.innerText")
    await value("getSelection().empty(); return 1")

    await proxy.stop()
    proxy = await start(server=settings)
    await ask("after")
    assert await value(f"await refresh(); return {rows}") == 3

    await proxy.stop()
    await start(server=settings | {"shared_key": "another-key-and-so-another-password"})
    assert "no longer works" in await value("await refresh(); return document.body.innerText")


async def test_the_printed_link_leads_to_a_session(start_process, env, browser):  # noqa: F811
    proxy, use = await start_process(), await browser("--timeout-settle", "50")
    steps = [("read", {"filePath": f"src/{n}.py"}, "a = 1\n" * 60) for n in range(60)]
    steps.insert(30, ("bash", {"command": "cat .env"}, f"API_KEY={made_up()}"))
    await proxy.ask(history=steps, headers=OPENCODE)
    link = re.search(r"page +(\S+)", (await execute([*ZDRGATE, "status"], env)).out)[1]
    await use("navigate", url=link)
    await evaluate(
        use, "setTimeout(() => document.querySelector('#session td a').click()); return 1"
    )

    async def has_the_lists():
        return "API_KEY" in await use("snapshot")

    await until(has_the_lists)
    top_of = "Math.round(document.querySelector('{}').getBoundingClientRect().top)".format
    assert await evaluate(use, f"return {top_of('#files')}") < 200
    go = "document.querySelector('#contents a[href^=\"#mark\"]').click()"
    assert abs(await evaluate(use, f"{go}; return {top_of('mark')}")) < 50


@pytest.mark.parametrize("paper", ["A4", "Letter"])
async def test_a_months_statement_is_one_page(start, provider, env, tmp_path, paper):
    provider.script = [Say("a", provider=name) for name in ("Elsewhere", "Together", "DeepInfra")]
    provider.script += [call("webfetch", url=f"https://docs{n}.example.com") for n in range(30)]
    provider.script += [call("webfetch", url=url) for url in ("file:///a", "ftp://a.test")]
    proxy = await start(openrouter={"safety_retention": "allow"})
    models = "z-ai/glm-5.3-flash", "openai/gpt-5", "google/gemini-2.5-pro", "opencode/zen"
    for n in range(60):
        with mock.patch("time.time", return_value=time.time() - 86_400 * (29 - n // 2)):
            await proxy.ask(history=[f"API_KEY={made_up()}"], model=models[n % 4], headers=OPENCODE)
    await proxy.stop()
    page = (await execute([*ZDRGATE, "report", "--format", "html"], env)).out
    assert "cannot know" in page and "and 18 more" in page
    (file := tmp_path / "statement.html").write_text(page)
    script = """
        const [modules, executablePath, url, format] = process.argv.slice(1);
        require(modules).chromium.launch({ executablePath }).then(async (browser) => {
            const page = await browser.newPage();
            await page.goto(url);
            const margin = { top: "1cm", right: "1cm", bottom: "1cm", left: "1cm" };
            await page.pdf({ path: "statement.pdf", format, margin });
            await browser.close();
        });
    """
    words = installed("playwright/node_modules/playwright-core"), need("chromium"), file.as_uri()
    assert (await execute(["node", "-e", script, *words, paper], env, tmp_path)).code == 0
    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "statement.pdf").read_bytes())) == 1
