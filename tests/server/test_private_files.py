"""Private files through the running proxy: routes, records and the commands."""

import asyncio

import pytest

from tests.support.formats import CHAT, MESSAGES
from tests.support.private import MARKER, TELLTALE, lay_out, prose
from tests.support.product import OPENCODE_1, Run
from tests.support.provider import call
from tests.support.proxy import OPENCODE, ZDRGATE, execute, user, variables

TEXT = prose(1)


@pytest.fixture
def folder(tmp_path):
    lay_out(tmp_path / "shop", {".aiignore": "# ours\np/", "p/a.md": TEXT, "b.md": "b"})
    return tmp_path / "shop"


@pytest.fixture
async def routed(start, folder, another_provider):
    own = await another_provider()
    routes = {"own": {"base_url": own.url}, "lab": {"base_url": own.url, "mask_secrets": True}}
    prices = {"qwen3": {"input": 1, "output": 1}}
    vendor = {"kind": "contract", "mask_secrets": False, "api_key": "k", "prices": prices}
    routes["vendor"] = {"base_url": own.url} | vendor
    return await start(run=Run(OPENCODE_1, "shop", folder), routes=routes), own


async def test_only_your_own_server_gets_the_text(routed, provider):
    proxy, own = routed
    for model in "own/qwen3", "lab/qwen3", "vendor/qwen3", "gpt-5", "gpt-5":
        await proxy.ask(history=[TEXT], model=model, headers=OPENCODE)
    sent = [bool(TELLTALE.search(each.text)) for each in own.received + provider.received]
    assert sent == [True, False, False, False, False]
    assert provider.received[0].body == provider.received[1].body
    assert await proxy.metric("private_passages_total") == 1
    assert "1 passage of private files withheld" in (await proxy.get("/"))[1]
    assert "a.md" not in str(proxy.ledger())


async def test_signed_reasoning_that_a_local_model_wrote(routed, provider):
    proxy, _ = routed
    thought = {"type": "thinking", "thinking": TEXT, "signature": "SIGNATURE"}
    body = MESSAGES.body()
    body["messages"].append({"role": "assistant", "content": [thought]})
    await proxy.ask(body | {"model": "own/qwen3"}, MESSAGES, OPENCODE)
    await proxy.ask(body, MESSAGES, OPENCODE)
    assert not TELLTALE.search(provider.received[0].text)


async def test_serve_honours_the_lists_of_the_folder_that_a_caller_names(start, provider, folder):
    proxy = await start(privacy={"private_files": ["b.md"]})
    provider.script = [call("read", filePath=name) for name in ("p/a.md", "b.md", "c.md")]
    body = CHAT.body([TEXT], system=f"Working directory: {folder}")
    answers = [await proxy.ask(body) for _ in range(3)]
    assert ["private_file" in each.text for each in answers] == [True, True, False]
    assert MARKER.findall(provider.received[0].text) == ["p/a.md"]


async def test_a_title_waits_for_its_sessions_folder(start, provider, folder):
    proxy = await start()
    title = CHAT.body([TEXT], tools=(), system="You are a title generator.")
    turn = CHAT.body([TEXT], system=f"Working directory: {folder}")
    await asyncio.gather(*(proxy.ask(each, headers=OPENCODE) for each in (title, turn)))
    assert [bool(MARKER.search(each.text)) for each in provider.received] == [True, True]


@pytest.mark.parametrize("header", ["x-forwarded-for", "forwarded"])
async def test_a_caller_from_elsewhere_names_no_folder(start, provider, folder, header):
    """The marker would tell them what the server's files say."""
    body = CHAT.body([TEXT], system=f"Working directory: {folder}")
    await (await start()).ask(body, headers={header: "192.0.2.1"})
    assert not MARKER.search(provider.received[0].text)


async def test_nor_does_a_teams_member(start, provider, folder):
    proxy = await start(users={"ann": user("a")})
    body = CHAT.body([TEXT], system=f"Working directory: {folder}")
    await proxy.ask(body, headers={"Authorization": "Bearer a"})
    assert not MARKER.search(provider.received[0].text)


async def test_accept(start, provider, folder, env, tmp_path):
    state = {"state_dir": str(tmp_path / "state")}
    proxy = await start(run=Run(OPENCODE_1, "shop", folder), server=state)
    await proxy.ask(history=[TEXT])
    (folder / ".aiignore").unlink()
    await proxy.ask(history=[TEXT])
    env |= variables({"server": state})
    assert (await execute([*ZDRGATE, "explain", "p/a.md"], env, folder)).code == 1
    assert (await execute([*ZDRGATE, "accept"], env, folder)).code == 0
    assert (await execute([*ZDRGATE, "explain", "p/a.md"], env, folder)).code == 0


async def test_serve_honours_its_workspace_and_absolute_patterns(start, provider, folder):
    lay_out(folder.parent, {"c.md": prose(2)})
    privacy = {"private_files": [f"{folder.parent}/c.md"]}
    proxy = await start(privacy=privacy, tools={"workspace": str(folder)})
    await proxy.ask(history=[f"{TEXT}and\n{prose(2)}"])
    assert MARKER.findall(provider.received[0].text) == [
        "p/a.md",
        f"{folder.parent.as_posix()}/c.md",
    ]


async def test_nothing_leaves_while_a_list_is_broken(routed, provider, folder):
    proxy, _ = routed
    lay_out(folder, {".aiignore": "p/["})
    answer = await proxy.ask(history=[TEXT])
    assert (answer.reason, provider.received) == ("private_unknown", [])


async def test_explain(env, folder):
    lay_out(folder, {"p/c.pdf": "%PDF-1.7", "package.json": "{}"})
    expected = {
        "p/a.md": (1, "private   p/a.md, by .aiignore:2: p/\n"),
        "p/new.md": (1, "private   p/new.md, by .aiignore:2: p/\n"),
        "package.json": (0, "public    package.json is on no list\n"),
        ".": (
            0,
            "public    shop is on no list\n"
            "name only p/c.pdf (damaged or locked), so its text is not known\n",
        ),
    }
    for subject, said in expected.items():
        result = await execute([*ZDRGATE, "explain", subject], env, folder)
        assert (result.code, result.out) == said
