"""The model for a run that names none: the last one, else one that is known to code well."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from proxy.conversation import Kind
from proxy.core.route import OPENROUTER
from proxy.core.router import Router
from proxy.records.record import Outcome, Record
from proxy.server.addon import Addon

_FILE_NAME = "last-model"
_FAMILIES = ("claude-sonnet", "glm", "kimi", "coder", "deepseek", "devstral", "gpt", "qwen")
_NOT_FOR_CODE = re.compile(
    r"image|vision|-vl|\dv\b|audio|embed|rerank|guard|ocr|nano|distill|:free"
)


def candidates(state_dir: Path, router: Router, served: Mapping[str, str]) -> list[str]:
    """As OpenCode names them, the best first."""
    fit = []
    for name in served:
        if (target := router.serves(name)) and target.id == name and not _NOT_FOR_CODE.search(name):
            takes_tools = any(each.takes_tools is not False for each in target.endpoints)
            if not target.route.is_openrouter:
                fit.append(name)
            elif takes_tools:
                fit.append(f"{OPENROUTER}/{name}")
    with suppress(OSError, ValueError):
        return [(state_dir / _FILE_NAME).read_text(encoding="utf-8"), *sorted(fit, key=_rank)]
    return sorted(fit, key=_rank)


def _rank(model: str) -> tuple[int, list[int], int]:
    """By family, then the newest version, then the plainest name."""
    family = next((n for n, word in enumerate(_FAMILIES) if word in model.lower()), len(_FAMILIES))
    version = [-int(part) for part in re.findall(r"(?<!\d)\d(?![\db])", model)[:2]]
    return family, [*version, 0, 0][:2], len(model)


class LastModel(Addon):
    def __init__(self, state_dir: Path) -> None:
        self._file = state_dir / _FILE_NAME
        self._model = ""

    def on_record(self, record: Record) -> None:
        if record.kind != Kind.MAIN or record.outcome is not Outcome.OK:
            return
        model = f"{OPENROUTER}/{record.model}" if record.route == OPENROUTER else record.model
        if model != self._model:
            self._model = model
            with suppress(OSError):
                self._file.write_text(model, encoding="utf-8")
