"""An OpenCode that is never started: the launcher's decisions, given what it would answer."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import pytest

from tests.support.product import OpenCodeServer, Program, merge, v2
from tests.support.provider import MODEL


@dataclass
class Answering(Program):
    """Version 1 merges the variable over the project's config, and an administrator's over both."""

    project: dict = field(default_factory=dict)
    managed: dict = field(default_factory=dict)
    questions: list = field(default_factory=list)

    async def version(self, env):
        return "1.19.5"

    async def ask(self, env, *words):
        self.questions.append(words)
        if words == ("models",):
            return f"openrouter/{MODEL}".encode()
        ours = json.loads(env.get("OPENCODE_CONFIG_CONTENT", "{}"))
        return json.dumps(merge(merge(self.project, ours), self.managed)).encode()


@pytest.fixture
def home_env(tmp_path):
    return {"HOME": str(tmp_path / "home"), "XDG_DATA_HOME": str(tmp_path / "data")}


@pytest.fixture
def program(tmp_path):
    (tmp_path / "project/.git").mkdir(parents=True)
    return Answering(tmp_path / "opencode", tmp_path / "project", memory=tmp_path / "checked")


@pytest.fixture
def server_says(monkeypatch):
    """What version 2's private server answers, by path."""
    answers = {"config": [], "model": [], "agent": []}

    @asynccontextmanager
    async def private_server(opencode, env):
        yield OpenCodeServer("http://127.0.0.1:4096", "pw")

    async def ask(server):
        return list(answers.values())

    monkeypatch.setattr(v2, "private_server", private_server)
    monkeypatch.setattr(v2, "ask", ask)
    return answers
