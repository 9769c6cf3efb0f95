"""`zdrgate run -- serve` in one folder, and sessions in others."""

import json
from urllib.parse import urlencode

import pytest

from tests.support.opencode_server import Server, Server2
from tests.support.programs import LATEST_2, both_majors
from tests.support.provider import MODEL, Say
from tests.support.proxy import until


@pytest.fixture
def folder_with(tmp_path):
    def make(name, **config):
        (tmp_path / name).mkdir()
        (tmp_path / name / "opencode.json").write_text(json.dumps(config))
        return tmp_path / name

    return make


async def ask_1(server, folder):
    query = urlencode({"directory": folder})
    session = (await server.call(f"/session?{query}", {"title": "t"}))["id"]
    parts = [{"type": "text", "text": f"in {folder.name}"}]
    return str(await server.call(f"/session/{session}/message?{query}", {"parts": parts}))


async def ask_2(server, folder):
    made = await server.call("/api/session", {"title": "t", "location": {"directory": str(folder)}})
    path = f"/api/session/{made['data']['id']}"
    await server.call(f"{path}/prompt", {"text": f"in {folder.name}"})

    async def ending():
        messages = str(await server.call(f"{path}/message"))
        return ("It is done" in messages or "zdrgate [" in messages) and messages

    return await until(ending, 60)


@both_majors
async def test_each_folder_is_locked_or_refused(
    opencode, provider, another_provider, http, folder_with, version
):
    elsewhere = await another_provider()
    server = (Server2 if version == LATEST_2 else Server)(opencode, provider, http)
    ask, provider.default = (ask_2 if version == LATEST_2 else ask_1), Say("It is done")
    await server.start(reviewed=False)

    browser = {"pw": {"type": "local", "command": ["false", "@playwright/mcp"]}}
    own_url = {"models": {MODEL: {"provider": {"api": elsewhere.url}}}}
    refused = [
        folder_with("browser", mcp=browser),
        folder_with("diverted", provider={"openrouter": own_url}),
    ]
    for folder in refused:
        assert "unlocked_folder" in await ask(server, folder), folder
    assert provider.received == elsewhere.received == []

    searching = folder_with("search", agent={"build": {"permission": {"websearch": "allow"}}})
    answer = await ask(server, searching)
    assert ("It is done" if version == LATEST_2 else "Web search is possible") in answer

    assert "It is done" in await ask(server, folder_with("plain"))
    offered = {tool["function"]["name"] for sent in provider.turns for tool in sent.body["tools"]}
    assert "read" in offered and "websearch" not in offered
