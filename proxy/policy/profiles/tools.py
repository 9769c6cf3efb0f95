"""Which tools an agent may use. The gate asks twice: of the tools on offer, and of each call.

A tool in a Responses namespace is named `NAMESPACE__TOOL`; a `deny` entry may also give its bare
name. In Code Mode a tool is named `SERVER_TOOL` too, and an `allow` list must also name `execute`.
Version 1's names `bash`, `task` and `apply_patch` also mean version 2's `shell`, `subagent` and
`patch`.
"""

import re
from fnmatch import fnmatchcase

from proxy.commands.paths import is_env_file, is_inside, normalised
from proxy.commands.words import expand_braces
from proxy.config import PLAN, READ_ONLY, Profile, Tools
from proxy.conversation import READING, Caller, Conventions, Kind, Prompt, ToolAction
from proxy.policy.profiles.plan import PlanProfile
from proxy.policy.sessions import Session
from proxy.reasons import Reason, Refusal

_UPWARD = re.compile(r"(^|[/\\{,(|])\.\.($|[/\\},)|])")


def is_named(names: tuple[str, ...], globs: list[str]) -> bool:
    return any(fnmatchcase(name, glob.lower()) for name in names for glob in globs)


def names_in_force(tools: Tools, caller: Caller, session: Session) -> list[str]:
    """The profiles of a request. The session keeps its agent's, for its subagents to inherit."""
    bound = tools.agents.get(caller.agent, "") if caller.agent else ""
    inherited = session.parent.profile if session.parent else ""
    if caller.kind in (Kind.MAIN, Kind.SUBAGENT):
        session.profile = bound or inherited
    return [tools.profile, bound, inherited]


class Profiles:
    """The profiles that hold for one request. A call must satisfy them all."""

    def __init__(self, tools: Tools, names: list[str], conventions: Conventions) -> None:
        self._own: dict[str, Profile] = {n: tools.profiles[n] for n in names if n in tools.profiles}
        self.read_only = READ_ONLY in names
        is_planning = PLAN in names and PLAN not in tools.profiles
        self._plan = PlanProfile(tools.plan_allows) if is_planning else None
        self._workspace = tools.workspace
        self._conventions = conventions

    def offers(self, tool: str) -> bool:
        return self._denied_by(self._conventions.action(tool, {})) is None

    def withdraw(self, prompt: Prompt) -> None:
        if self.read_only or self._plan or self._own:
            prompt.withdrawn = [tool for tool in prompt.tools if not self.offers(tool)]

    def judge(self, use: ToolAction) -> Refusal | None:
        if profile := self._denied_by(use):
            return Refusal(Reason.PROFILE_DENIED, profile=profile)
        if self.read_only:
            return self._judge_paths(use)
        return self._plan.judge(use) if self._plan else None

    def _judge_paths(self, use: ToolAction) -> Refusal | None:
        if None in use.paths or None in use.globs:
            return Refusal(Reason.UNDECIDED, problem="A path must be a string")
        globs = [each for glob in filter(None, use.globs) for each in expand_braces(glob)]
        for path in (*filter(None, use.paths), *globs):
            resolved = normalised(path)
            # A saved result may have `.env` matches in it.
            if is_env_file(resolved) or self._conventions.holds_results(resolved):
                return Refusal(Reason.SECRET_FILE)
            climbs = path in globs and _UPWARD.search(path)
            if self._workspace and (climbs or not is_inside(path, self._workspace)):
                return Refusal(Reason.OUTSIDE_WORKSPACE, workspace=self._workspace)
        return None

    def _denied_by(self, use: ToolAction) -> str | None:
        if self.read_only and use.role not in READING:
            return READ_ONLY
        if self._plan and not self._plan.offers(use):
            return PLAN
        for name, profile in self._own.items():
            is_denied = is_named(use.names + use.loose_names, profile.deny)
            if is_denied or not is_named(use.names, profile.allow):
                return name
        return None
