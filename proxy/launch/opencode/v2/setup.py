"""What a server of OpenCode 2 says of its set-up, and how its rules read."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from proxy.conversation import Json
from proxy.launch.opencode.lock_spec import LockSpec
from proxy.launch.opencode.models import ModelPicker
from proxy.launch.opencode.places import is_the_users


def rule(action: str, resource: str, effect: str) -> Json:
    """A permission or a policy. Of those that match, the last wins."""
    return {"action": action, "resource": resource, "effect": effect}


def matches(text: str, pattern: str) -> bool:
    wildcards = re.escape(pattern.replace("\\", "/")).replace(r"\*", ".*").replace(r"\?", ".")
    return bool(re.fullmatch(wildcards, text.replace("\\", "/"), re.DOTALL))


def rules_for(action: str, rules: list[Json]) -> list[Json]:
    """Those that still bear on an action: the last for every resource, and what follows it."""
    found: list[Json] = []
    for each in rules:
        if matches(action, each["action"]):
            found = [each] if each["resource"] == "*" else [*found, each]
    return found


def is_denied(action: str, rules: list[Json]) -> bool:
    found = rules_for(action, rules)
    return bool(found) and found[0]["resource"] == "*" and all(r["effect"] == "deny" for r in found)


@dataclass
class V2Setup:
    spec: LockSpec
    env: Mapping[str, str]
    sources: list[Json]  # config documents and folders, the weakest first
    models: list[Json]
    agents: list[Json]

    @property
    def documents(self) -> list[Json]:
        return [source for source in self.sources if source["type"] == "document"]

    def values(self, *keys: str) -> Iterator[tuple[Json, Any]]:
        """Each document that sets a key, with its value."""
        for document in self.documents:
            value = document["info"]
            for key in keys:
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                yield document, value

    def value(self, *keys: str) -> Any:
        return next((value for _, value in reversed([*self.values(*keys)])), None)

    def is_projects(self, source: Json) -> bool:
        """Whether it came with the project, and not from the user or an administrator."""
        return "path" in source and not is_the_users(source["path"], self.env)

    def plugins(self, source: Json) -> list[str]:
        """The packages and files of code that a source brings in."""
        if source["type"] == "directory":
            folders = (Path(source["path"], name) for name in ("plugin", "plugins"))
            return [str(file) for folder in folders for file in sorted(folder.glob("*"))]
        entries = source["info"].get("plugins") or ()
        names = [entry if isinstance(entry, str) else entry["package"] for entry in entries]
        return [name for name in names if not re.match(r"-|opencode\.|(.*\.)?\*$", name)]

    def allows_plugin(self, name: str) -> bool:
        # For policies, the weakest document has the last word.
        for _, policies in self.values("policies"):
            for policy in reversed(policies):
                spelling = {"plugin.use": name, "integration.use": f"plugin:{name}"}
                action = policy["action"]
                if action in spelling and matches(spelling[action], policy["resource"]):
                    return bool(policy["effect"] == "allow")
        return True

    @property
    def project_plugins(self) -> list[str]:
        return [name for s in self.sources if self.is_projects(s) for name in self.plugins(s)]

    @property
    def servers(self) -> Json:
        """A later document's MCP server replaces an earlier one's whole."""
        return {n: s for _, servers in self.values("mcp", "servers") for n, s in servers.items()}

    @cached_property
    def picker(self) -> ModelPicker:
        declared = {
            f"{provider}/{name}": model.get("modelID", name)
            for _, providers in self.values("providers")
            for provider, entry in providers.items()
            for name, model in (entry.get("models") or {}).items()
            if not model.get("disabled")
        }
        others = {
            (section, name): _spelled(entry["model"])
            for section in ("agents", "commands")
            for _, entries in self.values(section)
            for name, entry in entries.items()
            if entry.get("model")
        }
        # An agent that is defined in Markdown is in no document.
        for agent in filter(lambda agent: agent.get("model"), self.agents):
            others["agents", agent["id"]] = _spelled(agent["model"])
        main, small = self.value("model"), others.pop(("agents", "title"), None)
        spec = self.spec
        return ModelPicker(
            spec.config, spec.router, main and _spelled(main), small, declared, others
        )


def _spelled(model: Json) -> str:
    return f"{model['providerID']}/{model.get('model') or model['id']}"
