"""What was true when a request was sent, and the statement of it. On both kinds of ledger."""

import html
import json
import re
import sys
from datetime import date, timedelta

import pytest

from tests.support.page import is_green, read
from tests.support.product import OPENCODE_1, Run
from tests.support.provider import Say, as_json
from tests.support.proxy import OPENCODE, ZDRGATE, execute
from tests.support.releases import checkout_of, reports
from tests.support.secrets import made_up


async def statement(env, *words):
    result = await execute([*ZDRGATE, "report", "--format", "html", *words], env)
    assert result.code == 0 and not re.search(r"<script|<img|(src|href)=\"(?!data:)", result.out)
    body = result.out.partition("<main")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


async def test_safety_retention_stays_on_the_record(store, start, env):
    before = await start(openrouter={"safety_retention": "allow"})
    await before.ask(model="google/gemini-2.5-pro")
    await before.ask()
    await before.stop()
    after = await start()
    assert "1 of those could go to an endpoint under Safety" in await read(after, part="privacy")
    assert not await is_green(after)
    assert "Exceptions 1 request. ZDR was demanded, but endpoints under" in await statement(env)


async def test_so_does_a_missing_catalogue(store, start, provider, env):
    listed, provider.catalog = provider.catalog, as_json({}, 500)
    before = await start()
    await before.ask()
    await before.stop()
    provider.catalog = listed
    after = await start()
    await after.ask()
    assert "1 of those left with no ZDR catalogue" in await read(after, part="privacy")
    assert "was not at hand" in await statement(env) and not await is_green(after)


async def test_a_later_setting_does_not_spoil_a_clean_record(store, start):
    before = await start()
    await before.ask()
    await before.stop()
    assert await is_green(await start(openrouter={"safety_retention": "allow"}))


@pytest.mark.parametrize("release", ["ac1b56c", "286f15b"])
async def test_a_released_ledger_opens_whole(store, start_process, start, env, tmp_path, release):
    if release == "ac1b56c" and "ZDRGATE_LEDGER__URL" in env:
        pytest.skip("schema 1 was only ever a file")
    old = [sys.executable, "-P", "-m", "proxy"]
    old_env = env | {"PYTHONPATH": str(checkout_of(release, tmp_path / "released"))}
    before = await start_process([*old, "serve"], old_env)
    for model in "openai/gpt-5", "qwen/qwen3-32b", "opencode/zen":
        await before.ask(headers=OPENCODE, model=model)
    before.process.terminate()
    await before.process.wait()
    expected = await reports(old, old_env)
    assert "Masking of secrets not recorded (2 requests)" in await statement(env)

    after = await start()
    assert await reports(ZDRGATE, env) == expected
    await after.ask()
    assert "For 2 of those, whether Safety Retention" in await read(after, part="privacy")


async def test_two_projects_of_one_name(store, start, provider, env, tmp_path):
    provider.script = [Say("a", provider="<i>Elsewhere")]
    for owner, requests in ("ann", 1), ("bob", 2):
        (folder := tmp_path / owner / "app").mkdir(parents=True)
        proxy = await start(run=Run(OPENCODE_1, "app", folder), tools={"profile": "plan"})
        for _ in range(requests):
            await proxy.ask(history=[f"API_KEY={made_up()}"])
        await proxy.stop()
    anns, bobs = [await statement(env, "--project", tmp_path / f"{o}/app") for o in ("ann", "bob")]
    assert "Requests sent 1 " in anns and "<i>Elsewhere" in anns and "see the exceptions" in anns
    assert "Requests sent 2 " in bobs and "Elsewhere" not in bobs and "Exceptions None" in bobs
    for words in "secrets on (2 requests)", "Sandbox off (2", "profile plan (2", "cannot know":
        assert words in bobs
    rows = json.loads((await execute([*ZDRGATE, "report", "--by=project", "--json"], env)).out)
    assert sorted(row["requests"] for row in rows) == [1, 2]

    today, yesterday = date.today(), date.today() - timedelta(1)
    assert "no prompt" in await statement(env, "--until", yesterday)
    assert "Requests sent 3 " in await statement(env, "--since", today, "--until", today)
    backwards = await execute([*ZDRGATE, "report", "--since", today, "--until", yesterday], env)
    assert backwards.code == 2 and "is after" in backwards.err
