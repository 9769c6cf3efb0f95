"""Finds every piece of text in a request, and every attachment, in any wire format.

The formats gain fields every few months. So every string counts as text, unless its field is
known to hold something else: a name, an ID, a signature or media.
"""

from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import repeat
from typing import Any

from proxy import Json, word_set
from proxy.conversation import Attachment, Speaker, Text, strings_in
from proxy.lenient_json import digest

_RESPONSES = ("input_image", "input_file", "input_video")
_ATTACHED = ("image_url", "video_url", "file", "input_audio", "image", "document", *_RESPONSES)
_HOLDERS = ("image_url", "video_url", "input_video", "file", "input_audio", "source")


def attachments_in(values: Iterable[Any]) -> Iterator[Attachment]:
    """`values` are messages, or any pieces of one."""
    for value in values:
        if isinstance(value, list):
            yield from attachments_in(value)
        elif isinstance(value, dict) and value.get("type") in _ATTACHED:
            yield _read(value)
            yield from attachments_in([value.get("source")])  # a document may be made of parts
        elif isinstance(value, dict):
            yield from attachments_in([value.get("content"), value.get("output")])


def _read(part: Json) -> Attachment:
    fields = dict(part)
    for holder in map(part.get, _HOLDERS):
        fields |= holder if isinstance(holder, dict) else {}
    places = (fields.get(key) for key in ("url", "file_data", "data", "image_url", "video_url"))
    data, content = next((each for each in places if isinstance(each, str)), ""), b""
    with suppress(ValueError):
        content = b64decode(data.rpartition(",")[2])
    name = str(fields.get("filename") or fields.get("title") or "")
    return Attachment(name, content, partial(_replace, part))


def _replace(part: Json, text: str) -> None:
    is_flat = not any(isinstance(part.get(each), dict) for each in _HOLDERS)  # Chat has videos too
    kind = "input_text" if part["type"] in _RESPONSES and is_flat else "text"
    kept = {"cache_control": part["cache_control"]} if "cache_control" in part else {}
    part.clear()
    part.update(type=kind, text=text, **kept)


_NOT_TEXT = word_set("""
    type role status id call_id tool_call_id tool_use_id file_id name namespace format phase
    signature thought_signature extra_content encrypted_content encrypted_index cache_control
    image_url video_url input_video file_url file_data input_audio audio media_type detail data
""")
_SETTINGS = frozenset(
    "model provider plugins tool_choice include session_id prompt_cache_key cache_control".split()
)
_BY_FIELD = dict.fromkeys(("system", "instructions"), Speaker.SYSTEM)
_BY_FIELD |= {"messages": Speaker.USER, "input": Speaker.USER, "prediction": Speaker.ASSISTANT}
_BY_ROLE = {"user": Speaker.USER, "assistant": Speaker.ASSISTANT}
_BY_ROLE |= dict.fromkeys(("system", "developer"), Speaker.SYSTEM)
_BY_ROLE |= dict.fromkeys(("tool", "function"), Speaker.RESULT)
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation")


class Texts:
    def __init__(self, body: Json) -> None:
        self._body = body
        self._found: dict[int, list[Text]] = {}

    @cached_property
    def _parts(self) -> list[tuple[str, Any, str | int]]:
        """The field that each part is in, and its place."""
        parts: list[tuple[str, Any, str | int]] = []
        for field, value in self._body.items():
            if field in _BY_FIELD and isinstance(value, list):
                parts += zip(repeat(field), repeat(value), range(len(value)))
            elif field not in _SETTINGS and isinstance(value, (str, list, dict)):
                parts.append((field, self._body, field))
        return parts

    @cached_property
    def digests(self) -> list[int]:
        return [digest(holder[key]) for _, holder, key in self._parts]

    def note_change(self, number: int) -> None:
        _, holder, key = self._parts[number]
        self.digests[number] = digest(holder[key])
        self._found.pop(number, None)

    def of_part(self, number: int) -> list[Text]:
        if number not in self._found:
            self._found[number] = list(_texts_of(*self._parts[number]))
        return self._found[number]

    def attachments(self, number: int) -> Iterator[Attachment]:
        _, holder, key = self._parts[number]
        return attachments_in([holder[key]])


def _texts_of(field: str, holder: Any, key: str | int) -> Iterable[Text]:
    if field in _BY_FIELD:
        return _said(_BY_FIELD[field], holder, key)
    return _described(holder, key) if field == "tools" else strings_in(Speaker.OPTION, holder, key)


def _keys(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    return range(len(value)) if isinstance(value, list) else ()


def _described(holder: Any, key: str | int) -> Iterator[Text]:
    value = holder[key]
    for inner in _keys(value):
        if isinstance(inner, int) or inner in ("function", "tools"):
            yield from _described(value, inner)
        elif inner not in ("type", "name", "cache_control"):
            yield from strings_in(Speaker.TOOL, value, inner)


def _said(speaker: Speaker, holder: Any, key: str | int) -> list[Text]:
    value = holder[key]
    if isinstance(value, str):
        return [Text(speaker, holder, key)] if value else []
    speaker = _speaker_of(value, speaker) if isinstance(value, dict) else speaker
    texts: list[Text] = []
    for inner in _keys(value):
        if inner in _ARGUMENTS:
            texts += strings_in(Speaker.CALL, value, inner)
        elif inner == "tools":
            texts += _described(value, inner)
        elif inner not in _NOT_TEXT or (inner == "data" and value.get("type") == "text"):
            texts += _said(speaker, value, inner)
    return texts


def _speaker_of(part: Json, around: Speaker) -> Speaker:
    kind = str(part.get("type"))
    if part.get("signature") or part.get("encrypted_content"):
        return Speaker.SIGNED
    if kind == "tool_result" or kind.endswith("_call_output"):
        return Speaker.RESULT
    if kind == "reasoning":
        return Speaker.ASSISTANT
    return _BY_ROLE.get(str(part.get("role")), around)
