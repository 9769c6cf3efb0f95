"""`zdrgate run` with a shell script in OpenCode's place, where the sandbox alone is tested."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import ordinary_user
from tests.support.programs import installed, need, write
from tests.support.provider import MODEL
from tests.support.proxy import ZDRGATE, finish, spawn, stop

# Where the tests are root only inside a user namespace, they are an ordinary user already.
IS_ROOT = os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split()[2] != "1"
AS_USER = [sys.executable, ordinary_user.__file__] if IS_ROOT else []
_OPENCODE = """#!/bin/sh
case $1 in
  --version) echo 1.19.5 ;;
  debug) printf %s "${OPENCODE_CONFIG_CONTENT:-"{}"}" ;;
  run) eval "$2" ;;
esac
"""


@pytest.fixture
def tmp_path():
    """One that the user can reach."""
    need("bwrap")
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


class Machine:
    """An ordinary user's, with a project in their home folder."""

    def __init__(self, top, env, cleanup):
        self.top, self.home, self._cleanup = top, Path(env["HOME"]), cleanup
        self.user = AS_USER
        self.project = self.home / "src/shop"
        self.project.mkdir(parents=True)
        write(top / "bin/opencode", _OPENCODE, 0o755)
        write(
            self.home / ".gitconfig",
            "[user]\nname = Me\nemail = me@a.test\n[init]\ndefaultBranch = main\n",
        )
        self.env = env | {"PATH": f"{top}/bin:/usr/local/bin:/usr/bin:/bin"}

    def use_a_new_git(self):
        self.env["PATH"] = f"{installed('git/bin')}:{self.env['PATH']}"

    async def start(self, *command, cwd=None):
        if self.user:  # only what is root's, since a change of owner counts as a change
            owner = ["chown", "-h", str(ordinary_user.UID), "{}", "+"]
            subprocess.run(["find", self.top, "-user", "0", "-exec", *owner], check=True)
        process = await spawn([*self.user, *command], self.env, cwd or self.project)
        self._cleanup.push_async_callback(stop, process)
        return process

    async def outside(self, script, cwd=None):
        """Its output. It must succeed."""
        result = await finish(await self.start("sh", "-ec", script, cwd=cwd))
        assert result.code == 0, result
        return result.out

    async def start_inside(self, script, *more, cwd=None, options=("--sandbox",)):
        words = ["run", *options, "--", "run", script, "-m", f"openrouter/{MODEL}", *more]
        return await self.start(*ZDRGATE, *words, cwd=cwd)

    async def inside(self, script, *more, **options):
        return await finish(await self.start_inside(script, *more, **options), 200)

    async def zdrgate(self, *words, cwd=None):
        return await finish(await self.start(*ZDRGATE, *words, cwd=cwd))


@pytest.fixture
def machine(tmp_path, env, cleanup):
    return Machine(tmp_path, env, cleanup)
