"""Feeds a wire format's reply its bytes, with no server."""

from tests.support.formats import CHAT, MESSAGES, RESPONSES
from tests.support.product import Refusal, dialects
from tests.support.provider import sse

DIALECTS = {CHAT: dialects.CHAT, RESPONSES: dialects.RESPONSES, MESSAGES: dialects.MESSAGES}


def relay(form, chunks, judge=list):
    reply = DIALECTS[form].reply(judge)
    try:
        for chunk in chunks:
            reply.feed(chunk)
        reply.close()
    except Refusal as refusal:
        reply.fail(refusal.reason, refusal.explanation)
    return reply.take(), reply.served


def chat(*parts, finish="tool_calls", done=True):
    deltas = [{"delta": {"tool_calls": [part]}} for part in parts] + [
        {"delta": {}, "finish_reason": finish}
    ]
    return [sse({"choices": [choice]}) for choice in deltas] + [sse(b"[DONE]")] * done


def part(name=None, arguments=None, **fields):
    return {"function": {"name": name, "arguments": arguments}} | fields
