"""Requests for what is never served, each told what to use instead."""

import re
from contextlib import suppress

from aiohttp import web

from proxy.clients.generic import Client
from proxy.core.router import is_zen_path
from proxy.dialects import CHAT, MESSAGES
from proxy.dialects.base import parse_body
from proxy.dialects.reply import text_of
from proxy.reasons import Reason, Refusal
from proxy.records.recorder import Recorder
from proxy.server.record_builder import RecordBuilder
from proxy.server.wire import read_body, refusal_response
from proxy.upstream.rulebook import Rulebook

_GOOGLE = re.compile(r"/models/([^/:]{1,256}):\w+$")
_COUNTING = ("/messages/count_tokens", "/responses/input_tokens")
_STORED = re.compile(r"/(files|batches|videos|uploads|conversations|vector_stores|responses/.)")


async def zen_refusal(rulebook: Rulebook, request: web.BaseRequest) -> Refusal:
    model, stall_seconds = "", rulebook.current.config.server.stall_seconds
    if in_path := _GOOGLE.search(request.path):
        model = in_path[1]
    else:
        with suppress(Refusal):  # the name is only for a hint, and not worth a large body's memory
            body = parse_body(await read_body(request, stall_seconds, memory=None))
            model = text_of(body.get("model"))[:256]
    return Refusal(Reason.ZEN, equivalent=(await rulebook.settled()).router.equivalent(model))


async def why_not(rulebook: Rulebook, client: Client, request: web.BaseRequest) -> Refusal:
    path = request.path
    if is_zen_path(path) or client.is_for_zen(request.headers):
        return await zen_refusal(rulebook, request)
    if google := _GOOGLE.search(path):
        router = (await rulebook.settled()).router
        return Refusal(Reason.GOOGLE_FORMAT, equivalent=router.equivalent(google[1]))
    if path.endswith(_COUNTING):
        return Refusal(Reason.TOKEN_COUNTING)
    if "/presets/" in path:
        return Refusal(Reason.PRESET, feature="/presets from the path")
    return Refusal(Reason.STORAGE if _STORED.search(path) else Reason.UNKNOWN_PATH)


def refuse(
    recorder: Recorder, client: Client, request: web.BaseRequest, refusal: Refusal
) -> web.Response:
    """Answer, in the format that the path suggests, a request that no dialect has read."""
    reason, message = refusal.reason, client.message(refusal)
    if request.method != "GET" or reason is not Reason.UNKNOWN_PATH:  # not for a favicon
        builder = RecordBuilder(recorder)
        builder.refused(refusal)
        builder.finish()
    if _GOOGLE.search(request.path):
        error = {"code": reason.status, "message": message, "status": reason.value}
        return refusal_response(reason, {"error": error})
    dialect = MESSAGES if "/messages" in request.path else CHAT
    return refusal_response(reason, dialect.error(reason, message))
