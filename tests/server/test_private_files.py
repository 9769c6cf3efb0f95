"""Private files through the running proxy: routes, records and the commands."""

import pytest

from tests.support.formats import CHAT, MESSAGES
from tests.support.private import MARKER, TELLTALE, lay_out, prose
from tests.support.product import OPENCODE_1, Run
from tests.support.provider import call
from tests.support.proxy import OPENCODE, ZDRGATE, execute

TEXT = prose(1)


@pytest.fixture
def folder(tmp_path):
    lay_out(tmp_path / "shop", {".aiignore": "# ours\np/", "p/a.md": TEXT, "b.md": "b"})
    return tmp_path / "shop"


@pytest.fixture
async def routed(start, folder, another_provider):
    own = await another_provider()
    routes = {"own": {"base_url": own.url}, "lab": {"base_url": own.url, "mask_secrets": True}}
    return await start(run=Run(OPENCODE_1, "shop", folder), routes=routes), own


async def test_only_your_own_server_gets_the_text(routed, provider):
    proxy, own = routed
    for model in "own/qwen3", "lab/qwen3", "gpt-5", "gpt-5":
        await proxy.ask(history=[TEXT], model=model, headers=OPENCODE)
    sent = [bool(TELLTALE.search(each.text)) for each in own.received + provider.received]
    assert sent == [True, False, False, False]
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


async def test_serve_honours_absolute_patterns(start, provider, folder):
    proxy = await start(privacy={"private_files": [f"{folder}/p/", "b.md"]})
    provider.script = [call("read", filePath=name) for name in ("p/a.md", "b.md")]
    body = CHAT.body([TEXT], system=f"Working directory: {folder}")
    blocked, allowed = [await proxy.ask(body) for _ in range(2)]
    assert "private_file" in blocked.text and allowed.calls
    assert MARKER.findall(provider.received[0].text) == [f"{folder.as_posix()}/p/a.md"]


async def test_nothing_leaves_while_a_list_is_broken(routed, provider, folder):
    proxy, _ = routed
    lay_out(folder, {".aiignore": "p/".encode("utf-16")})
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
            "public    shop is on no list\nname only p/c.pdf (binary), so its text is not known\n",
        ),
    }
    for subject, said in expected.items():
        result = await execute([*ZDRGATE, "explain", subject], env, folder)
        assert (result.code, result.out) == said
