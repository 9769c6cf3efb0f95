"""`Prompt.texts` finds every text. A marker is its speaker's name; all else must be left alone."""

import json
import re

import pytest

from tests.support.product import dialects

SCHEMA = {"type": "object", "properties": {"id": {"description": "TOOL", "enum": ["TOOL"]}}}
IMAGE = "data:image/png;base64,AAAA"


def part(text, kind="text"):
    return {"type": kind, "text": text}


CHAT = {
    "messages": [
        {"role": "system", "content": "SYSTEM"},
        {"role": "developer", "content": [part("SYSTEM"), part("SYSTEM")]},
        {
            "role": "user",
            "content": [part("USER"), {"type": "image_url", "image_url": {"url": IMAGE}}],
        },
        {
            "role": "assistant",
            "content": "ASSISTANT",
            "refusal": "ASSISTANT",
            "reasoning_content": "ASSISTANT",
            "reasoning_details": [
                {"type": "reasoning.text", "text": "SIGNED", "signature": "opaque"},
                {"type": "reasoning.summary", "summary": "ASSISTANT"},
                {"type": "reasoning.encrypted", "data": "opaque"},
            ],
            "tool_calls": [{"id": "opaque", "function": {"name": "opaque", "arguments": "CALL"}}],
        },
        {"role": "tool", "tool_call_id": "opaque", "content": "RESULT"},
        {"role": "tool", "tool_call_id": "opaque", "content": [part("RESULT")]},
    ],
    "tools": [
        {
            "type": "function",
            "function": {"name": "opaque", "description": "TOOL", "parameters": SCHEMA},
        }
    ],
    "stop": ["OPTION"],
    "prediction": {"type": "content", "content": "ASSISTANT"},
    "response_format": {"json_schema": {"description": "OPTION"}},
}
RESPONSES = {
    "instructions": "SYSTEM",
    "input": [
        {"role": "developer", "content": "SYSTEM"},
        {"role": "user", "content": [part("USER", "input_text"), {"image_url": IMAGE}]},
        {"type": "reasoning", "summary": [part("ASSISTANT", "summary_text")]},
        {"type": "reasoning", "summary": [part("SIGNED")], "encrypted_content": "opaque"},
        {"role": "assistant", "id": "opaque", "content": [part("ASSISTANT", "output_text")]},
        {"type": "function_call", "call_id": "opaque", "name": "opaque", "arguments": "CALL"},
        {"type": "function_call_output", "call_id": "opaque", "output": "RESULT"},
        {"type": "custom_tool_call", "name": "opaque", "input": "CALL"},
        {"type": "custom_tool_call_output", "output": [part("RESULT", "input_text")]},
        {"type": "local_shell_call", "action": {"command": ["CALL"], "env": {"name": "CALL"}}},
        {"type": "shell_call_output", "output": [{"stdout": "RESULT", "stderr": "RESULT"}]},
        {"type": "apply_patch_call", "operation": {"path": "CALL", "diff": "CALL"}},
    ],
    "tools": [
        {
            "type": "namespace",
            "name": "opaque",
            "description": "TOOL",
            "tools": [{"type": "function", "name": "opaque", "parameters": SCHEMA}],
        }
    ],
    "text": {"format": {"description": "OPTION"}},
}
MESSAGES = {
    "system": [part("SYSTEM"), part("SYSTEM")],
    "messages": [
        {"role": "user", "content": "USER"},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "SIGNED", "signature": "opaque"},
                {"type": "redacted_thinking", "data": "opaque"},
                part("ASSISTANT"),
                {"type": "tool_use", "id": "opaque", "name": "opaque", "input": {"id": ["CALL"]}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "opaque", "content": [part("RESULT")]},
                {"type": "document", "title": "USER", "source": {"type": "text", "data": "USER"}},
                {"type": "image", "source": {"type": "base64", "data": "opaque"}},
            ],
        },
    ],
    "tools": [{"name": "opaque", "description": "TOOL", "input_schema": SCHEMA}],
    "stop_sequences": ["OPTION"],
}


def texts_of(prompt):
    parts = range(len(prompt.texts.digests))
    return [text for number in parts for text in prompt.texts.of_part(number)]


@pytest.mark.parametrize(
    ("dialect", "planted"),
    [
        (dialects.CHAT, CHAT),
        (dialects.RESPONSES, RESPONSES),
        (dialects.RESPONSES, {"input": "USER"}),
        (dialects.MESSAGES, MESSAGES),
        (dialects.EMBEDDINGS, {"input": ["USER", {"content": [part("USER")]}]}),
    ],
)
def test_every_marker_is_reached(dialect, planted):
    body = json.loads(json.dumps(planted)) | {"model": "opaque"}
    for text in texts_of(dialect.read(body)):
        assert text.value not in ("opaque", IMAGE)
        if text.value.isupper():
            assert text.speaker.name == text.value
            text.holder[text.key] = "reached"
    assert re.findall(r'"[A-Z]+"', json.dumps(body)) == []
