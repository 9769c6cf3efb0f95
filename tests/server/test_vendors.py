"""What the vendors' own specifications ask for."""

import pytest

from tests.support.formats import CHAT, MESSAGES, RESPONSES
from tests.support.product import _explain_request
from tests.support.provider import CATALOG, MODEL, Say, as_json, ending, row
from tests.support.proxy import OPENCODE, until

LS = ("bash", {"command": "ls"})


async def test_a_field_and_its_beta_stay_together(start, provider):
    proxy = await start(privacy={"pass_fields": ["resumption"]})
    go = [
        "thinking-binding-controls-2026-08-01",
        "advanced-tool-use-2025-11-20",
        "task-budgets-2026-03-13",
    ]
    asked = {"anthropic-beta": ",".join([*go, "fast-mode-2026-02-01", "resumption-2026-10-08"])}
    found = [{"type": "tool_reference", "tool_name": "read"}]
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    for more in {"speed": "fast"}, {"resumption": {"type": "enabled"}}:
        await proxy.ask(
            None, MESSAGES, asked, history=["a", ("find", {}, found)], thinking=thinking, **more
        )
    first, second = provider.received
    assert first.headers["anthropic-beta"].split(",") == go and "speed" not in first.body
    assert first.body["thinking"] == thinking and "tool_reference" in first.text
    assert second.headers["anthropic-beta"].endswith("resumption-2026-10-08")


@pytest.mark.parametrize("model", [MODEL, "own/qwen3"])
@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"thread": {"type": "continue", "previous_message_id": "a"}}, "storage"),
        ({"compaction": {"type": "summarize"}}, "server_compaction"),
        ({"compaction": {}}, "server_compaction"),
        ({"tools": [{"type": "browser_toolset_20260801"}]}, "unjudged_tool"),
        ({"tools": [{"type": "computer_toolset_20260801"}]}, "unjudged_tool"),
        ({"tools": [{"type": "mcp_toolset"}]}, "server_tool"),
        ({"tools": [{"type": "wait_20261101", "name": "wait"}]}, None),
    ],
)
async def test_what_cannot_be_honoured_is_refused(start, another_provider, model, fields, reason):
    proxy = await start(routes={"own": {"base_url": (await another_provider()).url}})
    assert (await proxy.ask(MESSAGES.body(model=model) | fields, MESSAGES)).reason == reason


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("stop", ["server_timeout", "schema_enforcement_failed"])
@pytest.mark.parametrize(
    ("form", "usual"), [(MESSAGES, "tool_use"), (CHAT, "tool_calls")], ids=repr
)
async def test_a_model_that_gave_up(proxy, provider, form, usual, stop, stream):
    provider.script = [ending(form, Say("a", [LS]), usual, stop, stream)]
    answer = await proxy.ask(form=form, stream=stream)
    assert (answer.reason, answer.calls) == ("upstream_gave_up", [])


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("form", "usual", "limit"),
    [(MESSAGES, "tool_use", "max_tokens"), (CHAT, "tool_calls", "length")],
    ids=repr,
)
async def test_a_call_that_the_limit_cut_off(proxy, provider, form, usual, limit, stream):
    provider.script = [
        ending(form, Say(calls=[LS, ("write", '{"content": "a')]), usual, limit, stream)
    ]
    answer = await proxy.ask(form=form, stream=stream, headers=OPENCODE)
    [whole, (stand_in, arguments)] = answer.calls
    assert (whole, stand_in, answer.finish) == (LS, "invalid", "length")
    assert "call_cut_off" in arguments["error"]


@pytest.mark.parametrize("form", [CHAT, RESPONSES], ids=repr)
async def test_a_long_life_in_the_cache(proxy, provider, form):
    part = {
        "type": "text",
        "text": "a",
        "prompt_cache_breakpoint": {"mode": "explicit", "ttl": "12h"},
    }
    for ttl in "12h", "30m":
        await proxy.ask(
            form=form, history=[[part]], prompt_cache_options={"mode": "explicit", "ttl": ttl}
        )
    long, usual = provider.received
    assert (
        "12h" not in long.text + usual.text and usual.body["prompt_cache_options"]["ttl"] == "30m"
    )
    assert proxy.records[0].dropped == ["prompt_cache_options.ttl", "prompt_cache_breakpoint.ttl"]


async def test_a_dated_name_that_is_another_models(start, provider):
    named = {"a/flash": "flash-20260901", "a/flash-1017": "flash-20261017"}
    provider.catalog = as_json(
        {"data": [row(m) | {"name": f"P | a/{slug}"} for m, slug in named.items()]}
    )
    proxy = await start()
    for name in "flash-20261017", "a/flash-2026-10-17", "flash-20260901", "flash-20250101":
        await proxy.ask(model=name)
    assert [r.body["model"] for r in provider.received] == ["a/flash-1017"] * 2 + ["a/flash"] * 2


async def test_variants_that_admit_other_tiers(start, provider):
    tiers = {"priority": "0.000009", "flex": "0.0000005"}
    rows = [
        row(MODEL, f"fireworks/{tier}")
        | {"service_tier": tier, "pricing": {"prompt": usd, "completion": usd}}
        for tier, usd in tiers.items()
    ]
    provider.catalog = as_json({"data": CATALOG + rows})
    proxy, said = await start(), {}
    for variant in "", ":nitro", ":floor":
        said[variant] = dict(
            await _explain_request(proxy.running.settings, CHAT.body(model=MODEL + variant))
        )
    prices = [each["price"].partition(" ")[0] for each in said.values()]
    assert prices == ["$1.00", "$1.00-9.00", "$0.50-1.00"]
    tariff = (await proxy.running.rulebook.settled()).router.resolve(f"{MODEL}:nitro").tariff
    assert tariff.usd(1e6, 0, 0) == pytest.approx(9)


@pytest.mark.parametrize("stream", [True, False])
async def test_a_provider_that_was_listed_after_our_fetch(proxy, provider, stream):
    await proxy.ask()
    provider.catalog = as_json({"data": [*CATALOG, row(MODEL, "new", "New")]})
    provider.script = [Say("a", provider="New"), Say("a", provider="Never listed")]
    for _ in range(2):
        await proxy.ask(stream=stream)
    await until(lambda: len(proxy.records) == 3)
    assert [n.subject for record in proxy.records for n in record.interventions] == ["Never listed"]


async def test_ollamas_context_size(start, another_provider):
    own = await another_provider()
    trained = {"model_info": {"llama.context_length": 131_072}}
    own.local_models = {
        "set": trained | {"parameters": 'stop "a"\nnum_ctx   8192'},
        "loaded": trained,
        "idle": trained,
    }
    own.loaded = [{"name": "loaded", "context_length": 4096}]
    shared = (await start(routes={"own": {"base_url": own.url}})).running
    models = shared.servers.own_models(await shared.servers.served_models(shared.rulebook.current))
    assert models["own"].limits == {"set": 8192, "loaded": 4096, "idle": None}
    assert [len(list(shared.servers.warnings(f"own/{n}"))) for n in own.local_models] == [0, 0, 1]
