"""The texts of one part of a request, for a guard that rewrites them."""

from collections.abc import Iterable
from contextlib import suppress

from proxy import lenient_json
from proxy.conversation import Speaker, Text, strings_in


class Part:
    """Arguments that are JSON in a string are opened, and closed again."""

    def __init__(self, texts: Iterable[Text], *, with_signed: bool = False) -> None:
        self.texts: list[Text] = []
        self._opened: dict[int, tuple[Text, list[object]]] = {}
        signed = []
        for text in texts:
            if text.speaker is Speaker.SIGNED:
                signed.append(text)
            else:
                self._add(text)
        self.texts += signed if with_signed else []  # last, so the others' positions hold

    def _add(self, text: Text) -> None:
        if text.key == "arguments":
            with suppress(ValueError):
                opened = [lenient_json.loads(text.value)]
                for inner in strings_in(Speaker.CALL, opened, 0):
                    self._opened[len(self.texts)] = text, opened
                    self.texts.append(inner)
                return
        self.texts.append(text)

    def rewrite(self, new_texts: dict[int, str]) -> None:
        for position, new in new_texts.items():
            text = self.texts[position]
            text.holder[text.key] = new
        changed = {id(each[1]): each for at, each in self._opened.items() if at in new_texts}
        for outer, opened in changed.values():
            outer.holder[outer.key] = lenient_json.dumps(opened[0]).decode()
