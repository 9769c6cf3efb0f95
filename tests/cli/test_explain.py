"""`explain` against a running proxy, on generated requests."""

import asyncio
import json
import random
from collections import Counter

import pytest

from tests.support.formats import FORMATS, TOOLS
from tests.support.product import Reason, UserError, explain, explained, load, logs
from tests.support.provider import MODEL

MODELS = [MODEL, MODEL, "claude-sonnet-4-5", "gpt-5", "google/gemini-2.5-pro", "opencode/x", "no"]
FIELDS = {
    "user": "me",
    "metadata": {"a": 1},
    "temperature": 0.5,
    "store": True,
    "provider": {"zdr": False, "sort": "price"},
    "models": ["a/b"],
    "tool_choice": "auto",
}


def names_in(body):
    return [tool.get("function", tool)["name"] for tool in body.get("tools", ())]


async def test_explain_and_the_server_agree(start, provider, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logs, "configure", lambda *_, **__: None)
    monkeypatch.chdir(tmp_path)  # since each `explain` reads the folder that it runs in
    tools = {"profile": "mine", "profiles": {"mine": {"deny": ["bash", "w*"]}}}
    proxy = await start(tools=tools, secrets={"mode": "observe"})
    choose, file, statuses = random.Random(0), tmp_path / "request.json", Counter()
    for _ in range(60):
        form, fields = choose.choice(FORMATS), choose.sample(sorted(FIELDS), choose.randint(0, 3))
        body = form.body(tools=["read", *choose.sample(TOOLS[2:], 2)], model=choose.choice(MODELS))
        file.write_text(json.dumps(body := body | {field: FIELDS[field] for field in fields}))
        code = await asyncio.to_thread(explain, proxy.running.settings, str(file))
        lines = [line.split(None, 1) for line in capsys.readouterr().out.splitlines()]
        answer = await proxy.ask(body, form)
        statuses[answer.status] += 1
        if answer.status != 200:
            assert (code, lines) == (1, [["refused", answer.error["message"]]])
            continue
        sent, said = provider.received[-1], dict(lines)
        assert code == 0 and said["route"].endswith(f"{sent.path})")
        sets = (text.split(" = ") for label, text in lines if label == "sets")
        expected = {k: v for k, v in body.items() if k not in said.get("drops", "").split(", ")}
        expected |= {field: json.loads(value) for field, value in sets}
        removed = said.get("removes", "").removeprefix("the tools ").split(", ")
        expected["tools"] = [form.tool(name) for name in names_in(body) if name not in removed]
        assert sent.body == expected
    assert min(statuses[200], statuses[403]) > 10


def test_every_code_is_explained(capsys):
    for reason in Reason:
        assert explain(load(), reason) == 0
        assert capsys.readouterr().out.startswith(f"zdrgate [{reason}]: {explained(reason)[0]}")


def test_a_code_gets_the_users_remedy_and_a_mistyped_one_a_guess(capsys):
    explain(load(), "[Private-File]")
    assert "`zdrgate explain PATH` names the line" in capsys.readouterr().out
    with pytest.raises(UserError, match="did you mean daily_budget"):
        explain(load(), "daily_budgte")
