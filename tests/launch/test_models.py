"""Which model a run uses, and which its picker shows."""

import pytest

from tests.support.product import LastModel, ModelPicker, Outcome, Record, UserError, candidates
from tests.support.provider import MODEL
from tests.support.routing import SONNET, rules

RULES = rules()
GLM = f"openrouter/{MODEL}"


def picker(main=None, small=None, others=None):
    return ModelPicker(RULES.config, RULES.router, main, small, {}, others or {})


@pytest.mark.parametrize(
    ("configured", "asked", "main", "small"),
    [
        ((GLM, None), None, GLM, GLM),
        ((GLM, "openrouter/fast"), "ollama/qwen3", "ollama/qwen3", "openrouter/fast"),
        (
            ("anthropic/claude-sonnet-4-5", None),
            None,
            f"openrouter/{SONNET}",
            f"openrouter/{SONNET}",
        ),
        ((GLM, "opencode/claude-sonnet-4-5"), None, GLM, f"openrouter/{SONNET}"),
        ((GLM, "openrouter/google/gemini-2.5-pro"), None, GLM, GLM),
        ((None, None), None, GLM, GLM),
    ],
)
def test_choosing(configured, asked, main, small):
    (chosen := picker(*configured)).choose(asked, ["openrouter/not/served", GLM])
    assert (chosen.main, chosen.small) == (main, small)


@pytest.mark.parametrize("model", ["lmstudio/qwen3-32b", "opencode/big-pickle", "ollama/secret-1"])
def test_a_model_that_is_not_served(model):
    with pytest.raises(UserError, match="is not served"):
        picker().choose(model, [GLM])


def test_agents_models_are_mapped_or_warned_of():
    others = {("agent", "a"): "anthropic/claude-sonnet-4-5", ("command", "b"): "lmstudio/x"}
    (chosen := picker(GLM, others=others)).choose(None, [])
    assert chosen.overrides() == {"agent": {"a": {"model": f"openrouter/{SONNET}"}}}
    assert "b will fail: its model, lmstudio/x, is not served" in chosen.notes


def test_each_providers_menu():
    served = {MODEL: MODEL, "ollama/qwen3": "ollama/qwen3", "own": "ollama/qwen3"}
    assert picker().menu("ollama", served).shown == ["qwen3"]
    shown, ids = picker().menu("openrouter", served)
    assert (shown, ids) == ([MODEL, "own", "fast"], {"fast": MODEL, "own": "ollama/qwen3"})


def test_the_default_is_the_last_one_used_else_one_that_codes_well(tmp_path):
    served = dict.fromkeys(["qwen/qwen3-32b:free", "ollama/qwen3", MODEL, SONNET, "fast"])
    best = [f"openrouter/{SONNET}", GLM, "ollama/qwen3"]
    assert candidates(tmp_path / "m", RULES.router, served) == best
    for kind, model in ("main", "ollama/qwen3"), ("title", "ollama/small"):
        LastModel(tmp_path / "m").on_record(
            Record(kind=kind, model=model, route="ollama", outcome=Outcome.OK)
        )
    assert candidates(tmp_path / "m", RULES.router, served) == ["ollama/qwen3", *best]
