import json
import re

import pytest

from tests.support.product import Refusal
from tests.support.provider import CATALOG, MODEL, row
from tests.support.proxy import SHARED
from tests.support.routing import SONNET, outcome, router


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (MODEL, f"openrouter: {MODEL}"),
        (f"openrouter/{MODEL}", f"openrouter: {MODEL}"),
        ("glm-5.3-flash", f"openrouter: {MODEL}"),
        ("zai/GLM-5.3-Flash", f"openrouter: {MODEL}"),
        ("claude-sonnet-4-5", f"openrouter: {SONNET}"),
        ("anthropic/claude-sonnet-4-5", f"openrouter: {SONNET}"),
        ("claude-sonnet-4-5-20250929", f"openrouter: {SONNET}"),
        ("openai/gpt-5-2025-08-07", "openrouter: openai/gpt-5"),
        ("mistral-small-2503-1", "unknown_model"),
        (f"{MODEL}:nitro", f"openrouter: {MODEL}:nitro"),
        ("qwen/qwen3-32b:free", "openrouter: qwen/qwen3-32b:free"),
        ("fast", f"openrouter: {MODEL}"),
        ("own", "ollama: qwen3"),
        ("ollama/hf.co/a/b:Q4", "ollama: hf.co/a/b:Q4"),
        ("ollama/cloudy:7b", "ollama: cloudy:7b"),
        ("ollama/gpt-oss:120b-CLOUD", "ollama_cloud"),
        ("ollama/glm:cloud", "ollama_cloud"),
        ("opencode/glm-5.3-flash", "zen_refused"),
        ("OpenCode-Go/kimi", "zen_refused"),
        ("openrouter/opencode/x", "zen_refused"),
        ("opencode/y", "zen_refused"),
        ("zen", "zen_refused"),
        ("glm-5.3", "unknown_model"),
        ("glm-5.3-flash-free", "unknown_model"),
        (f"{MODEL}:free", "unknown_model"),
        ("twin", "unknown_model"),
        ("lmstudio/qwen3-32b", "unknown_model"),
        ("openai/gpt-5-nano", "model_denied"),
        ("gpt-5-nano:floor", "model_denied"),
        ("ollama/secret-1", "model_denied"),
        ("openrouter/auto", "other_model"),
        ("openrouter/openrouter/auto", "other_model"),
        ("@preset/x", "preset"),
        (f"{MODEL}:online:nitro", "plugin"),
        ("gemini-2.5-pro", "safety_retention"),
    ],
)
def test_resolution(model, expected):
    assert outcome(router(), model) == expected


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("new/model", "openrouter: new/model"),
        ("ollama/qwen3", "ollama: qwen3"),
        ("glm-5.3-flash", "no_catalog"),
        ("google/gemini-2.5-flash", "no_catalog"),
        ("new/model:unheard-of", "no_catalog"),
        ("new/model:online", "plugin"),
        ("openrouter/auto", "other_model"),
        ("openai/gpt-5-nano", "model_denied"),
    ],
)
def test_with_no_catalogue(model, expected):
    assert outcome(router(None), model) == expected


def test_settings_that_loosen_and_tighten():
    assert outcome(router(None, openrouter={"require_catalog": True}), MODEL) == "no_catalog"
    assert router(openrouter={"safety_retention": "allow"}).resolve("gemini-2.5-pro").excluded == []
    assert outcome(router(models={"allow": ["qwen/*"]}), MODEL) == "model_denied"


def test_embeddings_need_no_listing():
    assert outcome(router(), "a/embed", needs_listing=False) == "openrouter: a/embed"


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("opencode/claude-sonnet-4-5", f"openrouter/{SONNET}"),
        ("claude-4-5-sonnet", f'"claude-4-5-sonnet" = "{SONNET}"'),
        ("claude-sonnet-3-7-20250219", '"claude-sonnet-3-7-20250219" = "author/model"'),
        ("twin", "one/twin, two/twin"),
        ("gemini-2.5-pro", "openrouter.safety_retention"),
    ],
)
def test_refusals_say_what_to_do(model, advice):
    with pytest.raises(Refusal) as refused:
        router([row("anthropic/claude-sonnet-5.5"), *CATALOG]).resolve(model)
    assert advice in refused.value.explanation


def test_a_reranker_is_never_suggested():
    with pytest.raises(Refusal) as refused:
        router([row("qwen/qwen3-rank") | {"supported_parameters": []}, *CATALOG]).resolve("qwen3-r")
    assert refused.value.facts["nearest"][0] == "qwen/qwen3-32b"
    assert "rank" not in refused.value.explanation


@pytest.mark.skipif(not SHARED.exists(), reason="the list of real model IDs is not here")
def test_real_native_names_keep_their_identity():
    ids = json.loads((SHARED / "model-ids.json").read_text())
    real = router([row(model) for model in ids["openrouter"]], models={})
    served = {name: real.serves(name) for name in ids["anthropic"] + ids["openai"] + ids["google"]}
    resolved = {name: target.id for name, target in served.items() if target}
    assert len(resolved) > 60
    for name, model in resolved.items():
        assert re.fullmatch(rf"{model.partition('/')[2]}(-[\d-]{{8,10}})?", name), model
