"""Untidy streams, played to the real OpenCode directly and through the proxy."""

import asyncio
import json
import re
from collections import Counter

from tests.support import untidy
from tests.support.formats import CHAT, MESSAGES, RESPONSES
from tests.support.opencode_server import Server, Server2
from tests.support.programs import LATEST_2, both_majors
from tests.support.provider import MODEL, Say
from tests.support.proxy import spawn, stop, until

PACKAGES = {
    "@openrouter/ai-sdk-provider": CHAT,
    "@ai-sdk/openai-compatible": CHAT,
    "@ai-sdk/openai": RESPONSES,
    "@ai-sdk/anthropic": MESSAGES,
}
SIDES = ("direct", "through")


async def shown_by_1(server, provider, prompt):
    session = (await server.call("/session", {"title": "t"}))["id"]
    model, parts = {"providerID": provider, "modelID": "m"}, [{"type": "text", "text": prompt}]
    await server.call(f"/session/{session}/message", {"model": model, "parts": parts})
    return [part for m in await server.call(f"/session/{session}/message") for part in m["parts"]]


async def shown_by_2(server, provider, prompt):
    model = {"providerID": provider, "id": "m"}
    session = (await server.call("/api/session", {"title": "t", "model": model}))["data"]["id"]
    await server.call(f"/api/session/{session}/prompt", {"text": prompt})

    async def ended():
        messages = (await server.call(f"/api/session/{session}/message"))["data"]
        is_over = any("The end" in str(each) or each.get("error") for each in messages)
        return is_over and [part for each in messages for part in each.get("content", ())] + [{}]

    return await until(ended, 100)


@both_majors
async def test_never_worse_than_direct(opencode, start, provider, http, cleanup, version):
    proxy, is_2 = await start(), version == LATEST_2
    server = (Server2 if is_2 else Server)(opencode, provider, http)
    urls = dict(zip(SIDES, (provider.url, f"{proxy.url}/v1"), strict=True))
    models = {"m": {"id": MODEL}}
    opencode.configure(
        permission="allow",
        snapshot=False,
        provider={
            f"{side}{number}": {
                "npm": package,
                "models": models,
                "options": {"baseURL": url, "apiKey": "k"},
            }
            for number, package in enumerate(PACKAGES)
            for side, url in urls.items()
        },
    )
    forms, asked = list(PACKAGES.values()), Counter()

    def answer(sent):
        run, number, case = re.search(r"RUN (\w+(\d)-(\w+))", sent.text).groups()
        asked[run] += 1
        if asked[run] > 1:
            return Say("The end")
        command = {"command": f"echo >> {run}"}
        return untidy.play(forms[int(number)], case, "shell" if is_2 else "bash", command)

    provider.default = answer
    command = [opencode.program, "serve", "--port", server.port]
    cleanup.push_async_callback(stop, await spawn(command, opencode.env, opencode.project))
    await until(server.is_up, 60)

    async def outcome(name, case):
        parts = await (shown_by_2 if is_2 else shown_by_1)(server, name, f"RUN {name}-{case}")
        log = opencode.project / f"{name}-{case}"
        return {
            "ran": len(log.read_text()) if log.exists() else 0,
            "calls": sum(part.get("type") == "tool" for part in parts),
            "said": json.dumps([p.get("text") for p in parts]).count(json.dumps(untidy.TEXT)[1:-1]),
        }

    once, worked_directly = {"ran": 1, "calls": 1, "said": 1}, set()
    for number, form in enumerate(forms):
        cases = [case for each, case in untidy.CASES if each is form]
        runs = [outcome(f"{side}{number}", case) for case in cases for side in SIDES]
        outcomes = await asyncio.gather(*runs)
        assert dict(zip(cases, outcomes[1::2], strict=True)) == dict.fromkeys(cases, once), form
        worked_directly |= {c for c, o in zip(cases, outcomes[::2], strict=True) if o == once}
    assert worked_directly >= {"tidy", "split_character", "labelled_as_json"}
