"""The real programs that tests run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.product import merge
from tests.support.provider import MODEL
from tests.support.proxy import ZDRGATE, execute, spawn, stop

TOOLS = Path.home() / ".cache/zdrgate-tests"
LATEST_1, LATEST_2 = "1.19.5", "2.2.5"
OLDEST = ("1.18.31", "2.1.2")
both_majors = pytest.mark.parametrize("version", [LATEST_1, LATEST_2])
OFFLINE = "MODELS_FETCH AUTOUPDATE LSP_DOWNLOAD SHARE DEFAULT_PLUGINS CLAUDE_CODE EXTERNAL_SKILLS"


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}; see docs/development.md")


def need(program):
    return shutil.which(program) or missing(program)


def installed(path):
    need("node")
    return TOOLS / path if (TOOLS / path).exists() else missing(f"{path} (tests/install-programs)")


def playwright(*options):
    script = installed("playwright/node_modules/@playwright/mcp/cli.js")
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
    browser = ["--headless", "--isolated", "--executable-path", need("chromium")]
    return ["node", str(script), *browser, *sandbox, *options]


def devtools(*options):
    script = installed("chrome-devtools/node_modules/.bin/chrome-devtools-mcp")
    sandbox = ["--chromeArg=--no-sandbox"] if os.geteuid() == 0 else []
    browser = ["--headless", "--isolated", "--executablePath", need("chromium")]
    return ["node", str(script), "--no-usage-statistics", *browser, *sandbox, *options]


class OpenCode:
    """The real one, with a scratch home and project."""

    def __init__(self, version, env, folder, cleanup):
        self.program = installed(f"opencode-{version}/node_modules/.bin/opencode")
        self.project, self.home, self._cleanup = folder / "project", Path(env["HOME"]), cleanup
        self.env = env | {f"OPENCODE_DISABLE_{name}": "1" for name in OFFLINE.split()}
        self.env |= {"PWD": str(self.project), "PATH": f"{self.program.parent}:{env['PATH']}"}
        self.project.mkdir()
        subprocess.run(["git", "init", "-q", self.project], check=True)
        # With these in place it does not try to install its plugin package.
        self.config_folder = self.home / ".config/opencode"
        (self.config_folder / "node_modules").mkdir(parents=True)
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        (self.config_folder / "package-lock.json").write_text(json.dumps(lock))
        self.config = {}
        self.configure(model=f"openrouter/{MODEL}")

    def configure(self, **config):
        self.config = merge(self.config, config)
        (self.config_folder / "opencode.json").write_text(json.dumps(self.config))

    def point_at(self, proxy, provider="openrouter", key="none"):
        self.configure(
            provider={provider: {"options": {"baseURL": f"{proxy.url}/v1", "apiKey": key}}}
        )

    def add_stub_mcp(self):
        """Returns a function that lists the calls which reached the stub."""
        log = self.home / "mcp-calls"
        log.touch()
        stub = Path(__file__).with_name("stub_mcp.py")
        self.configure(
            mcp={"Pw": {"type": "local", "command": [sys.executable, str(stub), str(log)]}}
        )
        return lambda: [json.loads(line) for line in log.read_text().splitlines()]

    async def run(self, *words):
        return await execute(
            [self.program, "run", "--pure", "--auto", *words], self.env, self.project
        )

    async def zdrgate(self, *words):
        return await execute([*ZDRGATE, *words], self.env, self.project)

    async def start_zdrgate(self, *words, **options):
        process = await spawn([*ZDRGATE, *words], self.env, self.project, **options)
        self._cleanup.push_async_callback(stop, process)
        return process


def alive(opencode):
    """The processes that have this test's home folder."""
    return [
        each.info["cmdline"]
        for each in psutil.process_iter(["environ", "cmdline"])
        if (each.info["environ"] or {}).get("HOME") == str(opencode.home)
    ]


def write(file, content, mode=None):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(content if isinstance(content, str) else json.dumps(content))
    if mode:
        file.chmod(mode)
    return file
