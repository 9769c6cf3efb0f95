"""Which tools an agent may use, and what a search may show it.

The gate asks twice: of the tools on offer, and of each call.
"""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial

from cachetools import FIFOCache

from proxy import is_named, word_set
from proxy.commands import paths
from proxy.commands.output import Output
from proxy.commands.paths import is_env_file, is_inside, normalised
from proxy.commands.words import expand_braces
from proxy.config import PLAN, READ_ONLY, Profile, Tools
from proxy.conversation import STEPS, Content, Conventions, Kind, Prompt
from proxy.reasons import Action, Intervention, Reason, Refusal, printable
from proxy.secrets.values import words_of
from proxy.sessions import GuardContext
from proxy.tool_calls import EDITS, READING, CallUnderReview, ToolAction, ToolRole

# Of a script, the calls are judged.
_FREE = (*READING, ToolRole.NOTE, ToolRole.DELEGATE, ToolRole.FETCH, ToolRole.SCRIPT)
_LIMITED = (ToolRole.SHELL, ToolRole.EDIT, ToolRole.WRITE)
_PLAN_FILE = re.compile(r"(^|/)(\.opencode/plans?|opencode/plans)/[^/]+\.md$")
_ONLY_THE_PLAN = "Only the plan file may be written"
_SETTING = "tools.plan_allows"
# Of an MCP tool, only the name says what it does.
_LOOKS = word_set(
    "get list search read fetch find view show describe lookup docs library websearch"
)
_ACTS = word_set("""
    create add set put post write edit update patch replace insert append save delete remove drop
    clear move rename merge push commit send submit publish upload download run exec execute start
    stop install deploy mark apply and or
""")


@dataclass
class _ProfileState:
    bound: str = ""  # to the session's agent, and inherited by its subagents
    # The searches made under read-only, by hash, and whether a removal from each was recorded
    searches: FIFOCache[int, bool] = field(default_factory=lambda: FIFOCache(4096))


class PlanProfile:
    """Read, ask, delegate and write the plan, but change nothing else."""

    def __init__(self, extras: list[str]) -> None:
        """`extras` are the user's globs on further tools and commands."""
        self._extras = [glob.lower() for glob in extras]

    def offers(self, use: ToolAction) -> bool:
        words = set(words_of(use.tool))
        only_looks = use.role is ToolRole.OTHER and words & _LOOKS and not words & _ACTS
        return use.role in (*_FREE, *_LIMITED) or bool(only_looks) or self._is_extra(use.tool)

    def judge(self, use: ToolAction) -> Refusal | None:
        if self._is_extra(use.tool):
            return None
        is_the_plan = use.paths and all(map(_is_plan, use.paths))
        if use.role in EDITS and not is_the_plan:
            return Refusal(Reason.PROFILE_DENIED, profile=PLAN, limit=_ONLY_THE_PLAN)
        if use.role is ToolRole.SHELL and not use.commands:
            return Refusal(Reason.PROFILE_DENIED, profile=PLAN)
        changes = (each for each in use.effects.changes if not self._is_extra(each))
        for change in (*changes, *use.effects.doubted_syntax):
            shown = printable(change, 120)
            limit = f"Its shell runs only what is known to change nothing, unlike `{shown}`"
            return Refusal(Reason.PROFILE_DENIED, profile=PLAN, limit=limit, setting=_SETTING)
        return None

    def _is_extra(self, name_or_command: str) -> bool:
        """As in OpenCode's permissions, `make help *` also means plain `make help`."""
        text = name_or_command.lower()
        return any(fnmatchcase(each, glob) for each in (text, f"{text} ") for glob in self._extras)


def _is_plan(path: str | None) -> bool:
    return bool(path and _PLAN_FILE.search(paths.normalised(path)))


class EnvMatches:
    """Keeps `.env` lines out of what a search found under read-only, also once that has ended."""

    def __init__(self, context: GuardContext, *, read_only: bool) -> None:
        self._caller, self._notes, self._read_only = context.caller, context.notes, read_only
        self._searches = context.session.states.of(_ProfileState).searches

    def remember(self, pending: CallUnderReview) -> None:
        if self._read_only and pending.use.role is ToolRole.SEARCH and not pending.refusal:
            self._searches[hash(pending.call.id)] = False

    def remove(self, prompt: Prompt) -> None:
        if not (self._read_only or self._searches):
            return
        caller = self._caller
        for step in prompt.steps:
            is_guarded = self._read_only or hash(step.id) in self._searches
            role = is_guarded and step.action(caller.conventions, prompt.context).role
            if step.result and role is ToolRole.SEARCH:
                self._remove_from(step.result, hash(step.id))
        continuation = caller.conventions.continuation(prompt)
        for message in prompt.user_messages:
            if caller.kind is Kind.COMPACTION or message.content is continuation:
                self._remove_from(message.content, hash(tuple(message.content.texts)))

    def _remove_from(self, content: Content, key: int) -> None:
        before = content.texts
        content.rewrite(partial(without_env_matches, self._caller.conventions))
        # Every later request repeats the result, and once is enough to say so.
        if content.texts != before and not self._searches.get(key):
            self._searches[key] = True
            self._notes.append(Intervention(Reason.ENV_MATCHES, Action.REMOVE))


def without_env_matches(conventions: Conventions, text: str) -> str:
    """As if those files did not exist."""
    if ".env" not in text.lower():
        return text
    output = Output(text)
    matches = output.shown_under(lambda paths: next(filter(is_env_file, paths), None))
    rest = output.replaced((each.outer_start, each.outer_end, "") for each in matches)
    return conventions.recounted(text, rest)


_UPWARD = re.compile(r"(^|[/\\{,(|])\.\.($|[/\\},)|])")


def names_in_force(context: GuardContext) -> list[str]:
    """The profiles of a request. The session keeps its agent's, for its subagents to inherit."""
    tools, caller, session = context.config.tools, context.caller, context.session
    bound = tools.agents.get(caller.agent, "") if caller.agent else ""
    inherited = session.parent.states.of(_ProfileState).bound if session.parent else ""
    if caller.kind in STEPS:
        session.states.of(_ProfileState).bound = bound or inherited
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
