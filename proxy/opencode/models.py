"""OpenCode's `provider/model` names against what the proxy serves, and the default among them."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from proxy import Json
from proxy.config import Config
from proxy.conversation import Kind
from proxy.git import project_key
from proxy.ledger import Outcome, Record
from proxy.reasons import Refusal, UserError
from proxy.routing.route import OPENROUTER
from proxy.routing.router import Router, names_at
from proxy.server import Addon

_FILE_NAME = "last-model"
_FAMILIES = ("claude-sonnet", "glm", "kimi", "coder", "deepseek", "devstral", "gpt", "qwen")
_NOT_FOR_CODE = re.compile(r"image|vision|-vl|\dv\b|audio|embed|rank|guard|ocr|nano|distill|:free")


def last_model_file(state_dir: Path, config: Config) -> Path:
    """One client's choice is not another's."""
    return state_dir / "-".join([_FILE_NAME, *map(project_key, config.entries[-1:])])


def candidates(last_model: Path, router: Router, served: Mapping[str, str]) -> list[str]:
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
        return [last_model.read_text(encoding="utf-8"), *sorted(fit, key=_rank)]
    return sorted(fit, key=_rank)


def _rank(model: str) -> tuple[int, list[int], int]:
    """By family, then the newest version, then the plainest name."""
    family = next((n for n, word in enumerate(_FAMILIES) if word in model.lower()), len(_FAMILIES))
    version = [-int(part) for part in re.findall(r"(?<!\d)\d(?![\db])", model)[:2]]
    return family, [*version, 0, 0][:2], len(model)


class LastModel(Addon):
    def __init__(self, file: Path) -> None:
        self._file = file
        self._model = ""

    def on_record(self, record: Record) -> None:
        if record.kind != Kind.MAIN or record.outcome is not Outcome.OK:
            return
        model = f"{OPENROUTER}/{record.model}" if record.route == OPENROUTER else record.model
        if model != self._model:
            self._model = model
            with suppress(OSError):
                self._file.write_text(model, encoding="utf-8")


class Menu(NamedTuple):
    """One provider's part of the model picker."""

    shown: list[str]
    # The names that OpenCode may not know. The real ID brings the real model's limits and prices.
    ids: dict[str, str]


@dataclass
class ModelPicker:
    config: Config
    router: Router
    # From OpenCode's config:
    main: str | None
    small: str | None
    declared: Mapping[str, str]  # each `provider/name`, with the ID that is sent for it
    others: dict[tuple[str, str], str]  # by the section and the name of an agent or a command
    notes: dict[str, None] = field(default_factory=dict)  # for the user, each once

    def _sent_as(self, model: str) -> str:
        provider, _, name = model.partition("/")
        name = self.declared.get(model, name)
        if provider in self.config.routes:
            return f"{provider}/{name.removeprefix(f'{provider}/')}"
        return name

    def why_unusable(self, model: str, proxied: Collection[str]) -> str | None:
        """`proxied` are the providers that point at the proxy."""
        provider = model.partition("/")[0]
        if provider in proxied:
            try:
                self.router.resolve(self._sent_as(model))
            except Refusal as refusal:
                return refusal.explanation
            return None
        if provider in self.router.routes:
            return f"Point the provider {provider} at zdrgate: see `zdrgate config opencode`."
        if self.config.privacy.local_only:
            return "This run is local-only, by a flag or zdrgate's config; see `zdrgate models`."
        instead = self.router.equivalent(model) or "AUTHOR/MODEL"
        return f"Its provider does not go through zdrgate; use openrouter/{instead}."

    def mapped(self, model: str) -> str:
        """A maker's name, or Zen's, is the same model on OpenRouter. A local server's is not."""
        name, mark, variant = model.partition("#")
        provider = name.partition("/")[0]
        if provider in self.router.routes:
            return model
        is_hosted = provider.startswith("opencode") or self.router.serves(name)
        if not (is_hosted and (equivalent := self.router.equivalent(name))):
            return model
        self.notes[f"{name} is served as {OPENROUTER}/{equivalent}"] = None
        return f"{OPENROUTER}/{equivalent}{mark}{variant}"

    def choose(self, asked: str | None, otherwise: Sequence[str]) -> None:
        """Settle every model. Raises UserError if the main one is not served."""
        providers = self.router.routes
        self.main = asked or self.main
        if self.main:
            self.main = self.mapped(self.main)
            if why := self.why_unusable(self.main, providers):
                raise UserError(f"the model {self.main} is not served. {why}")
        elif usable := [each for each in otherwise if not self.why_unusable(each, providers)]:
            self.main = usable[0]
            self.notes[f"using {self.main}; `zdrgate models` lists others, for -m"] = None
        self.small = self.small and self.mapped(self.small)
        if not self.small or self.why_unusable(self.small, providers):
            self.small = self.main
        for (_, name), model in self.others.items():
            if self.why_unusable(self.mapped(model), providers):
                self.notes[f"{name} will fail: its model, {model}, is not served"] = None

    def overrides(self) -> Json:
        """The config that gives each agent and command its settled model."""
        config: Json = {}
        for (section, name), model in self.others.items():
            if (mapped := self.mapped(model)) != model:
                config.setdefault(section, {})[name] = {"model": mapped}
        return config

    def chosen(self, provider: str) -> list[str]:
        models = [*filter(None, (self.main, self.small)), *map(self.mapped, self.others.values())]
        return names_at(provider, models)

    def menu(self, provider: str, served: Mapping[str, str]) -> Menu:
        """Only what would be served."""
        # An alias is OpenRouter's, even one for a named route.
        own = {name for name in filter(self.router.is_named_route, served) if served[name] == name}
        offered = [name if name in own else f"{OPENROUTER}/{name}" for name in served]
        aliases = self.config.models.aliases if provider == OPENROUTER else {}
        ids = {}
        for name in (*names_at(provider, self.declared), *self.chosen(provider), *aliases):
            if target := self.router.serves(self._sent_as(f"{provider}/{name}")):
                ids[name] = target.wire_id if target.route.is_openrouter else target.id
        return Menu(list(dict.fromkeys([*names_at(provider, offered), *ids])), ids)
