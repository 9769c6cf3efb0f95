"""The branch and pull request that the human was on at launch."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import orjson

from proxy.conversation import Json
from proxy.programs import program

_ANSWER_SECONDS = 5
_ELSEWHERE = re.compile(
    r"\b(cd|pushd|checkout|switch)\b|\s-[CR]|--(repo|git-dir|work-tree)|\bG(IT|H)_\w+="
)
_REPOSITORY = re.compile(r"(?:://[^/\s]+/|@[^:\s]+:|\brepos/)([\w.-]+/[\w.-]+)")


async def _output(folder: Path, name: str, *words: str) -> str:
    """Empty if the program is missing, fails or hangs."""
    with suppress(OSError):
        nothing, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            program(name), *words, cwd=folder, stdin=nothing, stdout=pipe, stderr=nothing
        )
        try:
            output, _ = await asyncio.wait_for(process.communicate(), _ANSWER_SECONDS)
        finally:
            if process.returncode is None:
                process.kill()
        return output.decode(errors="replace").strip() if process.returncode == 0 else ""
    return ""


@dataclass(frozen=True)
class RepositoryFacts:
    top: str
    branch: str
    pull_request: str  # its URL

    @classmethod
    async def at(cls, folder: Path) -> "RepositoryFacts":
        top = await _output(folder, "git", "rev-parse", "--show-toplevel")
        branch = top and await _output(folder, "git", "branch", "--show-current")
        url = ""
        if branch:
            with suppress(ValueError, LookupError, TypeError):
                shown = await _output(folder, "gh", "pr", "view", "--json", "url,state")
                found = orjson.loads(shown)
                url = found["url"] if found["state"] == "OPEN" else ""
        return cls(top, branch, url)

    async def evidence(self, command: str, folder: Path) -> Json:
        """What the reviewer is told, while the live checkout still matches this pinned one."""
        if not (self.branch and re.search(r"\b(git|gh)\b", command)) or _ELSEWHERE.search(command):
            return {}
        named = {name.lower().removesuffix(".git") for name in _REPOSITORY.findall(command)}
        if not named <= set(_REPOSITORY.findall(self.pull_request.lower())):
            return {}
        if await RepositoryFacts.at(folder) != self:
            return {}
        facts = {"branch": self.branch, "pull_request": self.pull_request}
        return {name: value for name, value in facts.items() if value}
