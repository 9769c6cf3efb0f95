"""`serve` applies the entries of the folder that a caller on this machine names."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from tests.support.formats import CHAT, FORMATS
from tests.support.private import lay_out
from tests.support.product import project_key
from tests.support.provider import COST, MODEL, call
from tests.support.proxy import KEY, OPENCODE, ZDRGATE, execute, until, variables

TITLE = {"system": "You are a title generator", "tools": ()}
ENTRIES = """
[projects."{top}/acme"]
budget.daily_usd = {usd}
openrouter.key_file = "acme.key"
origins.default = "deny"
origins.allow = ["docs.acme.test"]
secrets.patterns = ['(?i)roadrunner']

[projects."{top}/globex"]
privacy.local_only = true

[projects."{top}/loose"]
secrets.mode = "off"
models.allow = ["*"]
"""


@pytest.fixture
async def serving(start_process, env, tmp_path, another_provider):
    text = ENTRIES.format(top=tmp_path.as_posix(), usd=2 * COST)
    folders = {f"{name}/a": "" for name in ("acme/api", "acme/web", "globex", "loose", "other")}
    lay_out(tmp_path, folders | {"config.toml": text, "acme.key": "sk-or-acmes-own-key"})
    own = await another_provider()
    env |= {"ZDRGATE_CONFIG": str(tmp_path / "config.toml")}
    env |= variables({"routes": {"own": {"base_url": own.url}}, "models": {"deny": ["openai/*"]}})
    proxy = await start_process(env=env)

    async def ask(folder, session=None, form=CHAT, headers=(), **fields):
        headers = OPENCODE | {"x-session-id": session or folder} | dict(headers)
        named = {"system": f"Working directory: {tmp_path / folder}"} if folder else {}
        return await proxy.ask(form=form, headers=headers, **named | fields)

    proxy.within = ask
    return proxy


async def test_each_has_its_own_key_and_budget(serving, provider):
    replies = [await serving.within(each) for each in ("acme/api", "acme/web", "acme", "other")]
    assert [each.reason for each in replies] == [None, None, "project_budget", None]
    keys = [sent.headers["Authorization"][7:] for sent in provider.received]
    assert keys == ["sk-or-acmes-own-key"] * 2 + [KEY]


async def test_its_guards(serving, provider):
    urls = "https://docs.acme.test/", "https://other.test/"
    provider.script = [call("webfetch", url=url) for url in urls]
    replies = [await serving.within("acme", history=["the Roadrunner"]) for _ in urls]
    assert ["unlisted_origin" in str(each.calls) for each in replies] == [False, True]
    assert "Roadrunner" not in provider.received[0].text


@pytest.mark.parametrize("form", FORMATS)
async def test_a_local_only_one(serving, provider, form):
    assert (await serving.within("globex", form=form)).reason == "local_only"
    assert (await serving.within("globex", form=form, model="own/qwen3")).reason is None
    subagent = {"x-parent-session-id": "globex"}
    assert (await serving.within("other", "child", form, subagent)).reason == "local_only"
    assert (await serving.within("other", "globex", form)).reason == "local_only"
    assert not provider.received


async def test_a_title_waits_for_its_folder(serving, provider):
    async def session(folder):
        title = asyncio.create_task(serving.within("", folder, **TITLE))
        await asyncio.sleep(0.1)
        await serving.within(folder, model="own/qwen3")
        return (await title).reason

    assert [await session("globex"), await session("acme")] == ["local_only", None]
    assert [sent.headers["Authorization"] for sent in provider.received] == [
        "Bearer sk-or-acmes-own-key"
    ]


async def test_one_whose_folder_is_never_known(serving, provider):
    assert (await serving.within("", "lost", **TITLE)).reason == "unknown_folder"
    assert (await serving.within("", "lost", model="own/qwen3")).reason is None
    assert (await serving.ask(model=MODEL)).reason is None  # no OpenCode, so in no project


async def test_a_request_lifts_nothing(serving, provider):
    await serving.within("loose", history=["DB_PASSWORD=otter-Maple-41"])
    assert "otter-Maple" not in provider.received[0].text
    assert (await serving.within("loose", model="openai/gpt-5")).reason == "model_denied"
    await serving.within("acme", headers={"x-forwarded-for": "10.1.1.1"})
    assert provider.received[-1].headers["Authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("ending", ["terminate", "kill"])
async def test_forgetting(serving, env, tmp_path, ending):
    lay_out(tmp_path, {"acme/web/.aiignore": "b", "acme/web/b": "a private sentence of acme's own"})
    for folder in "acme/api", "acme/web", "other":
        await serving.within(folder, folder[-3:])
    await until(lambda: len(serving.ledger()) == 3)
    getattr(serving.process, ending)()
    await serving.process.wait()
    (tmp_path / "acme/api/a").unlink()
    (tmp_path / "acme/api").rmdir()
    command = [*ZDRGATE, "forget", tmp_path / "acme"]
    unasked = await execute(command, env)
    assert unasked.code == 2 and "--yes" in unasked.err and len(serving.ledger()) == 3
    done = await execute([*command, "--yes"], env)
    for said in "the records of 2 requests", "hashes of private text", "OpenCode keeps its own":
        assert said in done.out, done
    assert [row["project"] for row in serving.ledger()] == ["other"]
    kept = b"".join(f.read_bytes() for f in (tmp_path / "state").rglob("*") if f.is_file())
    assert b"acme" not in kept and not list((tmp_path / "state/withheld").iterdir())
    assert "holds nothing" in (await execute(command, env)).out


async def test_forgetting_keeps_a_neighbours_own_lists(serving, env, tmp_path):
    lay_out(tmp_path, {"acme/web/.aiignore": "merger.md", "other/.aiignore": "a"})
    await serving.within("other")
    serving.process.kill()
    await serving.process.wait()
    (tmp_path / "other/.aiignore").write_text("")  # as an agent might, so the old one must hold
    [held] = (tmp_path / "state/lists").iterdir()
    assert "merger.md" in held.read_text()
    assert (await execute([*ZDRGATE, "forget", tmp_path / "acme", "--yes"], env)).code == 0
    assert "merger.md" not in held.read_text() and "acme" not in held.read_text()
    explained = await execute([*ZDRGATE, "explain", "a"], env, cwd=tmp_path / "other")
    assert explained.code == 1 and ".aiignore" in explained.out, explained


async def test_forgetting_says_when_names_could_not_be_deleted(serving, env, tmp_path):
    await serving.within("acme/api", "api")
    serving.process.terminate()
    await serving.process.wait()
    with closing(sqlite3.connect(tmp_path / "state/sent.sqlite3", isolation_level=None)) as db:
        db.execute("INSERT INTO entries (project_key) VALUES (?)", [project_key(tmp_path / "acme")])
        db.execute("BEGIN IMMEDIATE")
        done = await execute([*ZDRGATE, "forget", tmp_path / "acme", "--yes"], env)
    assert (done.code, "Deleted" in done.out, "locked" in done.err) == (2, False, True), done
