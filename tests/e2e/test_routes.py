"""The real OpenCode over a contract route in each format, and through a team's gateway."""

import hashlib
import json
import sys

import pytest

from tests.support.formats import CHAT
from tests.support.git import git
from tests.support.private import TELLTALE, lay_out, prose
from tests.support.programs import LATEST_2, both_majors
from tests.support.provider import Say, call, ending
from tests.support.secrets import made_up

KEY, SECRET = made_up(), made_up()[::-1]
ROUTES = [
    ("azure", "responses", "gpt-5", "/responses"),
    ("openai", "responses", "gpt-5", "/responses"),
    ("azure", "chat", "gpt-5", "/chat/completions"),
    ("anthropic", "messages", "claude-sonnet-4-5", "/messages"),
    ("bedrock", "messages", "anthropic.claude-sonnet-4-5", "/messages"),
]


def job(opencode, version):
    lay_out(opencode.project, {".env": f"API_KEY={SECRET}", ".aiignore": "p/", "p/a.md": prose(1)})
    git(opencode.project, "add", "p")  # or a sandbox would not have it
    shell = "shell" if version == LATEST_2 else "bash"
    look = Say(
        calls=[(shell, {"command": "cp */a.md a; cat .env a; env"})], reasoning="First look."
    )
    return [look, call(shell, command="echo made >made"), Say("done")]


def check(opencode, result, server):
    assert (result.code, server.script) == (0, []), result
    everything = "".join(each.text for each in server.received)
    assert (opencode.project / "made").exists() and "zdrgate withheld" in everything
    assert SECRET not in everything and KEY not in everything and not TELLTALE.search(everything)


@both_majors
@pytest.mark.parametrize(("name", "form", "model", "path"), ROUTES)
async def test_a_contract_route(
    opencode, another_provider, provider, version, name, form, model, path
):
    vendor = await another_provider()
    route = {"kind": "contract", "base_url": vendor.url, "format": form}
    route |= {"api_key_command": [sys.executable, "-c", f"print('{KEY}')"]}
    route |= {"prices": {model: {"input": 1, "output": 2, "context": 200_000}}}
    opencode.env["ZDRGATE_ROUTES"] = json.dumps({name: route})
    del opencode.env["OPENROUTER_API_KEY"], opencode.config["model"]
    opencode.configure()
    vendor.script = job(opencode, version)
    result = await opencode.zdrgate("run", "--", "run", "--auto", "do it")
    check(opencode, result, vendor)
    assert {(each.path, each.body["model"]) for each in vendor.received} == {(f"/v1{path}", model)}
    assert all(KEY in str(each.headers.values()) for each in vendor.received)
    assert form == "chat" or "SIGNATURE" in vendor.turns[-1].text
    assert f"{name}, by your contract, not verified" in result.err and not provider.received


@both_majors
@pytest.mark.parametrize(
    ("model", "sandbox"), [("openrouter", "--sandbox"), ("lab", "--no-sandbox")]
)
async def test_a_gateway(opencode, start, provider, another_provider, version, model, sandbox):
    own = await another_provider()
    users = {"ann": {"token_sha256": hashlib.sha256(KEY.encode()).hexdigest()}}
    gateway = await start(users=users, routes={"lab": {"base_url": own.url}})
    del opencode.env["OPENROUTER_API_KEY"], opencode.env["ZDRGATE_OPENROUTER__BASE_URL"]
    opencode.env |= {
        "ZDRGATE_GATEWAY__TOKEN": KEY,
        "ZDRGATE_SERVER__STATE_DIR": f"{opencode.home}/z",
    }
    server, named = (own, ["-m", "lab/qwen3"]) if model == "lab" else (provider, [])
    server.script = job(opencode, version)
    words = ["run", sandbox, "--gateway", gateway.url, "--", "run", "--auto", *named, "do it"]
    check(opencode, await opencode.zdrgate(*words), server)
    [(user, session, project)] = {
        (r.user, r.session, r.project) for r in gateway.records if r.kind == "main"
    }
    assert (user, session[:8], project) == ("ann", "ann/ses_", "project")


@both_majors
async def test_the_run_goes_on_after_a_call_was_cut_off(opencode, provider):
    provider.script = [
        ending(CHAT, Say(calls=[("write", '{"content": "a')]), "tool_calls", "length", True)
    ]
    result = await opencode.zdrgate("run", "--", "run", "--auto", "do it")
    assert result.code == 0 and "call_cut_off" in provider.turns[-1].text, result
