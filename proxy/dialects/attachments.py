"""Finds the images, documents and sounds that a request carries in itself, in any wire format."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from proxy.conversation import Attachment, Json

_CHAT_AND_MESSAGES = ("image_url", "video_url", "file", "input_audio", "image", "document")
_RESPONSES = ("input_image", "input_file")
_HOLDERS = ("image_url", "video_url", "file", "input_audio", "source")


def attachments_in(value: Any) -> Iterator[Attachment]:
    """`value` is a message, or any piece of one."""
    if isinstance(value, list):
        for each in value:
            yield from attachments_in(each)
    elif isinstance(value, dict) and value.get("type") in (*_CHAT_AND_MESSAGES, *_RESPONSES):
        yield _read(value)
    elif isinstance(value, dict):
        yield from attachments_in([value.get("content"), value.get("output")])


def _read(part: Json) -> Attachment:
    fields = dict(part)
    for holder in map(part.get, _HOLDERS):
        fields |= holder if isinstance(holder, dict) else {}
    places = (fields.get(key) for key in ("url", "file_data", "data", "image_url"))
    data, content = next((each for each in places if isinstance(each, str)), ""), b""
    with suppress(ValueError):
        content = b64decode(data.rpartition(",")[2])
    name = str(fields.get("filename") or fields.get("title") or "")
    return Attachment(name, content, partial(_replace, part))


def _replace(part: Json, text: str) -> None:
    kind = "input_text" if part["type"] in _RESPONSES else "text"
    kept = {"cache_control": part["cache_control"]} if "cache_control" in part else {}
    part.clear()
    part.update(type=kind, text=text, **kept)
