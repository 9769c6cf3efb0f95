"""Every field, beta, tool type and stop reason in the vendors' current SDKs is one that we know.

`.ci/full` upgrades the SDKs first. For each name that this lists, read what it does, teach the
source if it should pass or be refused for a reason of its own, and otherwise add it below.
"""

from typing import Literal, get_args, get_origin, get_type_hints

import pytest

from tests.support.product import (
    CHAT,
    GAVE_UP,
    MESSAGES,
    NEVER_PASSED,
    RESPONSES,
    betas,
    chat,
    messages,
    seal,
)

pytestmark = pytest.mark.slow

DROPPED_FIELDS = """
    metadata user safety_identifier session_id prompt_cache_key user_profile_id workspace_id
    betas billing_policy diagnostics fallback_credit_token resumption server_timeout_minutes
    audio moderation access_programs background_options image max_tool_calls storage_routing
    deferred_tools stop_server_tools_when safeguards modalities image_config
""".split()
DROPPED_BETAS = """
    mcp- code-execution- advisor-tool- fast-mode- server-side-fallback- managed-agents- dreaming-
    agent-memory- ce- admin- spend-limit- telemetry- webhooks- analytics- experimental-claude-tag-
    efs- platform-efs- google-managed-
""".split()
SERVER_TOOLS = """
    openrouter: web_search web_fetch code_execution code_interpreter advisor_ tool_search mcp
    file_search image_generation programmatic_tool_calling clock video_read
""".split()
PLAIN_ENDINGS = "stop end_turn stop_sequence tool_calls tool_use compaction pause_turn".split()
AS_A_LIMIT = "max_output_tokens max_messages reasoning_deadline_exceeded steered".split()
FAILURES = "error function_call".split()


def literals(hint):
    hint = getattr(hint, "__value__", hint)
    return (
        set(get_args(hint))
        if get_origin(hint) is Literal
        else set().union(*map(literals, get_args(hint)))
    )


def types_in(hint):
    hint = getattr(hint, "__value__", hint)
    if get_args(hint):
        return set().union(*map(types_in, get_args(hint)))
    return literals(get_type_hints(hint).get("type")) if hasattr(hint, "__annotations__") else set()


@pytest.fixture(scope="module")
def sdks():
    """For each format: its requests' fields, their tools' types, and its stop reasons."""
    from anthropic.types import beta
    from openai.types import chat as openai_chat
    from openai.types import responses

    components = pytest.importorskip("openrouter.components")
    requests = {
        CHAT: (
            openai_chat.completion_create_params.CompletionCreateParamsBase,
            components.ChatRequestTypedDict,
        ),
        RESPONSES: (
            responses.response_create_params.ResponseCreateParamsBase,
            components.ResponsesRequestTypedDict,
        ),
        MESSAGES: (
            beta.message_create_params.MessageCreateParamsBase,
            components.MessagesRequestTypedDict,
        ),
    }
    stops = [
        openai_chat.chat_completion.Choice.model_fields["finish_reason"].annotation,
        responses.response.IncompleteDetails.model_fields["reason"].annotation,
        beta.BetaStopReason,
        components.ChatFinishReasonEnum,
        components.ORAnthropicStopReason,
    ]
    hints = {dialect: list(map(get_type_hints, kinds)) for dialect, kinds in requests.items()}
    return hints, set().union(*map(literals, stops))


def test_fields(sdks):
    known = {*NEVER_PASSED, *seal.REFUSED_FIELDS, *DROPPED_FIELDS}
    found = {
        (d.path, f) for d, kinds in sdks[0].items() for k in kinds for f in k.keys() - d.fields
    }
    assert found and not sorted(each for each in found if each[1] not in known)


def test_betas():
    from anthropic.types import AnthropicBetaParam

    found = literals(AnthropicBetaParam)
    passing = betas.betas_that_pass(",".join(found), betas.BETAS_BY_FIELD).split(",")
    assert passing and not sorted(
        b for b in found - set(passing) if not b.startswith(tuple(DROPPED_BETAS))
    )


def test_tool_types(sdks):
    def is_known(dialect, kind):
        tool = {
            "type": kind,
            "name": "a",
            "function": {"name": "a"},
            "environment": {"type": "local"},
        }
        is_the_clients = dialect.tool_name(tool) or dialect.is_run_by_the_client(tool)
        # Chat's free-form tools are refused as a server's are, since no client of ours sends them.
        return is_the_clients or kind.startswith((*SERVER_TOOLS, "namespace", "custom"))

    found = [(d, t) for d, kinds in sdks[0].items() for k in kinds for t in types_in(k["tools"])]
    assert len(found) > 50 and not sorted(kind for d, kind in found if not is_known(d, kind))


def test_stop_reasons(sdks):
    known = {
        *chat.CUT_SHORT_FINISHES,
        *messages.CUT_SHORT_STOPS,
        *GAVE_UP,
        *PLAIN_ENDINGS,
        *AS_A_LIMIT,
        *FAILURES,
    }
    assert len(sdks[1]) > 10 and not sorted(sdks[1] - known)
