"""Every way in which zdrgate intervenes, and the words for each."""

import re
import sys
from collections.abc import Sequence
from enum import StrEnum
from functools import partial
from typing import NamedTuple, Self

Fact = str | Sequence[str] | None
_BETWEEN_SENTENCES = re.compile(r"(?<=[.}]) (?=[A-Z`{])")


class Reason(StrEnum):
    """A code, its HTTP status and its sentences. A sentence whose fact is missing is left out."""

    status: int
    sentences: list[str]

    def __new__(cls, code: str, status: int = 403, text: str = "") -> Self:
        reason = str.__new__(cls, code)
        reason._value_, reason.status = code, status
        reason.sentences = _BETWEEN_SENTENCES.split(" ".join(text.split()))
        return reason

    # fmt: off
    # Access and input
    BAD_TOKEN = "bad_token", 401, """
        The token is missing or wrong. Send your own token, or the value of server.token, as the API
        key."""
    FOREIGN_ORIGIN = "foreign_origin", 403, """
        Web pages may not use this proxy. Call it from a program that sends no Origin header."""
    FOREIGN_HOST = "foreign_host", 403, """
        The Host header is not a loopback name. Use 127.0.0.1 or localhost, or set server.token."""
    MISSING_KEY = "missing_key", 401, """
        There is no OpenRouter key. Set OPENROUTER_API_KEY for zdrgate, or send an OpenRouter key
        (sk-or-...) as the API key."""
    PROJECT_KEY = "project_key", 401, """
        This project has a key of its own, which cannot be read. It belongs in {file}. Once it is
        saved, run `zdrgate reload`."""
    BAD_REQUEST = "bad_request", 400, "The request is not valid. {problem}."
    BODY_TOO_LARGE = "body_too_large", 400, """
        The body is over 64 MiB or holds over four million values. Attach less, or start a new
        session."""
    REQUEST_STALLED = "request_stalled", 408, "The body stopped coming for server.stall_seconds."
    OUT_OF_MEMORY = "out_of_memory", 503, """
        zdrgate has no memory for this request, and sent nothing further. Give it more, or retry
        your request."""
    UNKNOWN_PATH = "unknown_path", 404, """
        This path or method is not served. POST to /v1/chat/completions, /v1/responses, /v1/messages
        or /v1/embeddings."""
    TOKEN_COUNTING = "token_counting", 403, """
        A token count carries the whole prompt, and no ZDR route is known for it. Read the usage in
        each reply instead."""
    GOOGLE_FORMAT = "google_format", 403, """
        Google's wire format is not served. Use the openrouter provider. Pick the model
        openrouter/{equivalent}."""

    # Routes
    ZEN = "zen_refused", 403, """
        OpenCode Zen and Go are outside OpenRouter's ZDR controls. Nothing was sent on. Use the
        openrouter provider or your own server. The same model on a ZDR route is
        openrouter/{equivalent}."""
    LOCAL_ONLY = "local_only", 403, """
        This proxy or this project is local-only, so nothing goes to OpenRouter or another model
        vendor. Pick a model of your own server; `zdrgate models` lists them."""
    UNKNOWN_FOLDER = "unknown_folder", 403, """
        This request names no folder, and some projects may not use its route. Nothing was sent.
        Send a message in that session first."""
    NEEDS_GATEWAY = "needs_gateway", 403, """
        This project's prompts must go through a gateway, and `serve` uses none. Start `zdrgate run`
        in it."""
    UNKNOWN_MODEL = "unknown_model", 403, """
        No route, alias or single ZDR model has this name. It was asked for as {model}. The nearest
        usable models: {nearest}. No model of that version is usable. Other versions and models:
        {others}. To map it, add this under [models.aliases]: {alias}"""
    MODEL_DENIED = "model_denied", 403, """
        models.allow or models.deny rules this model out. It resolves to {model}. Pick another, or
        change those settings."""
    SAFETY_RETENTION = "safety_retention", 403, """
        Every ZDR endpoint of this model may keep any prompt, to look for abuse. The model is
        {model}. Pick another, or set openrouter.safety_retention = "allow"."""
    NO_CATALOG = "no_catalog", 403, """
        OpenRouter's ZDR catalogue has not been loaded. Check that zdrgate can reach
        openrouter.base_url. {fix}."""
    NO_ENDPOINT = "no_endpoint", 403, """
        The provider preferences leave no endpoint that is allowed. Widen provider.{field} in the
        request or in openrouter.provider."""
    NO_TOOLS = "no_tools", 403, """
        The request offers tools, and no allowed endpoint takes them. The model is {model}. Pick
        another; `zdrgate explain MODEL` shows which take tools."""
    ROUTE_NOT_PRIVATE = "route_not_private", 403, """
        This route's host resolves to an address that is not private. If the server is yours, set
        trusted = true on the route."""
    UNVERIFIED_ROUTE = "unverified_route", 200, """
        Prompts went to a server whose retention is not verified. If the server is yours, set kind =
        "own" on its route."""
    CONTRACT_ROUTE = "contract_route", 200, """
        Prompts had zero retention by your contract, not verified. Check that the vendor's account
        has zero retention turned on."""
    KEY_COMMAND_FAILED = "key_command_failed", 403, """
        The route's api_key_command gave no key, so nothing was sent. {problem}. Run that command
        yourself, log in if it asks, and send a message."""
    OLLAMA_CLOUD = "ollama_cloud", 403, """
        Ollama would forward this model to its cloud. Pick a model that runs on your own server."""
    UNLOCKED_FOLDER = "unlocked_folder", 403, """
        This folder's OpenCode config gets round the lock of this run. {problem} Nothing was sent.
        Start another `zdrgate run` in that folder."""

    # Features that cannot be had privately
    OTHER_MODEL = "other_model", 403, """
        Routers, floating aliases and fallbacks let another model serve the prompt. Remove
        {feature}. Name exactly one model."""
    PRESET = "preset", 403, """
        A preset can add models, tools and caching that zdrgate cannot see. Remove {feature}."""
    PLUGIN = "plugin", 403, """
        Plugins and web search hand the prompt to services outside ZDR. Remove {feature}."""
    SERVER_TOOL = "server_tool", 403, """
        Tools that run on a server are outside ZDR. Remove {feature}. Offer only tools that the
        client runs."""
    UNJUDGED_TOOL = "unjudged_tool", 403, """
        zdrgate cannot judge the calls of this kind of tool. Remove {feature}. Offer the same
        actions as ordinary tools, or through MCP."""
    SERVER_COMPACTION = "server_compaction", 403, """
        A server that ignores `compaction` would answer, not summarise. Let the client compact, or
        name that field in the route's pass_fields."""
    STORAGE = "storage", 403, """
        This feature needs the provider to store content. Remove {feature}. Send the whole
        conversation with each request."""

    # Upstream. The passing faults are worded so that clients do retry them.
    NO_ZDR_ENDPOINT = "no_zdr_endpoint", 404, """
        OpenRouter found no ZDR endpoint for this request. The model may have none, or none that
        supports tools or your provider preferences. Pick another model; `zdrgate explain MODEL`
        lists its endpoints."""
    UPSTREAM_REDIRECT = "upstream_redirect", 403, """
        The upstream answered with a redirect, which is never followed. Correct the route's
        base_url."""
    REPLY_TOO_LARGE = "reply_too_large", 400, """
        The reply was cut off, and no tool call was released. It held more than {limit}. Ask for
        smaller steps."""
    UPSTREAM_ERROR = "upstream_error", 502, "The upstream declined the request. It said: {text}"
    UPSTREAM_UNREACHABLE = "upstream_unreachable", 502, """
        Connection error: the upstream cannot be reached. The cause is {cause}. Check the route's
        base_url and HTTPS_PROXY. {fix}."""
    UPSTREAM_BROKEN = "upstream_broken", 502, """
        Connection lost before the reply was complete. No tool call was released, so it is safe to
        retry your request."""
    UPSTREAM_GAVE_UP = "upstream_gave_up", 502, """
        Server error: the model gave up before its reply was complete. It said {cause}. No tool call
        was released, so it is safe to retry your request."""
    UPSTREAM_STALLED = "upstream_stalled", 504, """
        Stream timed out: no data came for server.stall_seconds. No tool call was released, so it is
        safe to retry your request."""
    UPSTREAM_MALFORMED = "upstream_malformed", 502, """
        Server error: the reply is not in the format asked for. No tool call was released, so it is
        safe to retry your request."""
    PROXY_FAULT = "proxy_fault", 500, """
        Internal error: zdrgate failed, and forwarded nothing further. Its log shows where."""
    UNLISTED_PROVIDER = "unlisted_provider", 200, """
        A provider that the catalogue does not allow saw the request. Choose "ZDR only" on your
        OpenRouter account, and check its own provider keys."""
    UNEXPECTED_PLUGIN = "unexpected_plugin", 200, """
        A plugin ran that zdrgate did not ask for. Turn off the default plugins on your OpenRouter
        account."""

    # Tool calls and egress
    MALFORMED_CALL = "malformed_call", 403, """
        The call has no name, or its arguments are not one JSON object. It did not run. Send it
        again, complete."""
    CALL_CUT_OFF = "call_cut_off", 403, """
        The reply reached its limit in the middle of this call. It did not run. Do it in smaller
        steps, or allow a longer reply."""
    UNDECIDED = "undecided", 403, """
        This could not be judged, so it was blocked. {problem}. Try a simpler form."""
    METADATA_ORIGIN = "metadata_origin", 403, """
        Cloud metadata and link-local addresses are blocked. The user can lift this under [origins]
        with: {allow}"""
    BLOCKED_ORIGIN = "blocked_origin", 403, """
        This host is on origins.block. The user can lift this under [origins] with: {allow}"""
    UNLISTED_ORIGIN = "unlisted_origin", 403, """
        Only the hosts on origins.allow are reachable. The user can lift this under [origins] with:
        {allow}"""
    BLOCKED_SCHEME = "blocked_scheme", 403, """
        Local files and other non-web URLs are blocked. To view a local page, serve it on
        http://localhost."""
    HOST_CODE = "host_code", 403, """
        This tool runs code outside the page, where it can read local files. Use the other browser
        tools. The user can lift this with tools.allow_host_code = true."""
    SECRET_FILE = "secret_file", 403, """
        This file may hold secrets, so it is off limits. Work without it."""
    ENV_MATCHES = "env_matches", 200, "Lines of a .env file were taken out of a search result."
    SECRET_FOUND = "secret_found", 200, "A secret was found in a request."
    SCAN_FAILED = "scan_failed", 403, """
        The search for secrets failed, so nothing was sent. The cause is {cause}. To send requests
        unmasked, set secrets.mode = "observe"."""
    UNKNOWN_PLACEHOLDER = "unknown_placeholder", 403, """
        A secret's placeholder in this call is altered or stale. Read the file again, and copy the
        placeholder exactly."""
    SECRET_AS_CODE = "secret_as_code", 403, """
        The real value of this secret could change what the command does. Put it in single quotes,
        or use the variable or the file that holds it."""
    SECRET_MISSPELT = "secret_misspelt", 403, """
        The real value of this secret has signs that would not be read back from this place. Put it
        in other quotes, use a tool that edits files, or refer to the variable that holds it."""
    SECRET_IN_URL = "secret_in_url", 403, """
        This URL would carry a secret to a public host. Work without it."""
    SECRET_PUBLISHED = "secret_published", 403, """
        This call would publish the real value of a secret. Git would take it in {file}. Leave it
        out, refer to the variable that holds it, or have git ignore that file. Mend or unstage a
        file in a call of its own, before `git add`."""
    OWN_SECRET = "own_secret", 403, """
        This placeholder stands for zdrgate's own key, which no call may use. Leave the line that
        has it as it is, or ask the user."""
    PRIVATE_FILE = "private_file", 403, """
        The user keeps this file private, so no call may open it. The file is {file}. Work without
        it."""
    PRIVATE_TEXT = "private_text", 200, """
        A passage of a private file was withheld from a request. To ask about such a file, pick a
        model on your own server."""
    WITHHELD_MARKER = "withheld_marker", 403, """
        This call has a marker in it, which would replace real text. Change only the lines that you
        can see, with a smaller edit."""
    PRIVATE_UNKNOWN = "private_unknown", 403, """
        zdrgate cannot tell what is private, so nothing was sent. {problem}. Mend the list of
        private files, and send a message."""
    UNPROMPTED_WRITE = "unprompted_write", 403, """
        A redirection with no command empties a file, and OpenCode would ask nobody. Use a command,
        such as `truncate -s 0 FILE`."""
    OWN_FILES = "own_files", 403, """
        Only the user may change zdrgate's settings or state, or control it. Tell the user what you
        need."""
    PROFILE_DENIED = "profile_denied", 403, """
        The tool profile does not allow this call. The profile is {profile}. {limit}. Work with what
        it allows. If this only reads, the user can add it to {setting}."""
    OUTSIDE_WORKSPACE = "outside_workspace", 403, """
        This path or pattern leads out of the workspace. Stay inside {workspace}."""
    ZEN_HOST = "zen_host", 403, """
        opencode.ai serves Zen and Go, which are outside OpenRouter's controls. The user can lift
        this under [origins] with: {allow}"""
    PROVIDER_HOST = "provider_host", 403, """
        Model providers are reached through zdrgate's API, not directly. The user can lift this
        under [origins] with: {allow}"""
    PRIVATE_NETWORK = "private_network", 403, """
        egress.private_networks keeps this network closed. The user can lift this under [origins]
        with: {allow}"""
    OWN_PORT = "own_port", 403, "zdrgate's own ports are not reachable through its egress proxy."
    HOST_PORT = "host_port", 403, """
        Nothing in the sandbox has this port, and the host's ports are closed. The user can lend it
        under [sandbox] with: ports = [{port}]"""
    EGRESS_CLOSED = "egress_closed", 403, "The read-only profile allows no network access."
    EGRESS_BUSY = "egress_busy", 503, "The egress proxy has too many connections open."

    # Loops and budgets
    REPEATED_EDIT = "repeated_edit", 403, """
        This exact edit has already failed twice. Read the file again and try something else."""
    FAILING_EDITS = "failing_edits", 403, """
        Three edits of this file have failed, with none succeeding since. Read the file again, then
        try something else, such as a smaller edit."""
    CYCLE = "cycle", 403, """
        The same calls keep coming round with the same results. They are: {tools}. Use what they
        returned, or try something else."""
    REPEATED_RESULT = "repeated_result", 403, """
        These calls keep returning results that were seen before. Use what they returned, or try
        something else."""
    REPEATED_CALL = "repeated_call", 403, """
        This call has been made 30 times running. Try something else."""
    DUPLICATE_CALLS = "duplicate_calls", 403, """
        This reply makes the same call over and over. Use the first result, or try something
        else."""
    BLOCKED_RETRIES = "blocked_retries", 403, "The agent keeps retrying calls that are blocked."
    MAX_STEPS = "max_steps", 403, """
        The run was stopped: it has used up loops.max_steps. Send a message to resume, or raise that
        setting and run `zdrgate reload`."""
    TOO_MANY_SUBAGENTS = "too_many_subagents", 403, """
        Subagents are nested ten deep, or are too many for one task. Do this work without starting
        another."""
    COMPACTION_LOOP = "compaction_loop", 403, """
        The run was stopped: this is the third compaction with no tool call since the first. Send a
        message to resume, or start a new session."""
    RUNAWAY_TEXT = "runaway_text", 403, """
        The reply was stopped: it repeats one passage without end. Send a message to resume."""
    LOOP_STOPPED = "loop_stopped", 403, """
        The run was stopped: the agent is stuck in a loop. {why} The tool is {tool}. Send a message
        to resume."""
    SESSION_BUDGET = "session_budget", 402, """
        This session and its subagents have spent budget.session_usd. That is {amounts}. Start a new
        session, or raise that setting. It belongs in {place}. Then run `zdrgate reload`, and send a
        message."""
    DAILY_BUDGET = "daily_budget", 402, """
        Today's spend has reached budget.daily_usd. That is {amounts}. It starts afresh at local
        midnight; to go on now, raise that setting. It belongs in {place}. Then run `zdrgate
        reload`, and send a message."""
    PROJECT_BUDGET = "project_budget", 402, """
        Today's spend under an entry of `projects` has reached its budget.daily_usd. The entry is
        {entry}. That is {amounts}. It starts afresh at local midnight; to go on now, raise it. It
        belongs in {place}. Then run `zdrgate reload`, and send a message."""
    USER_BUDGET = "user_budget", 402, """
        Your spend today has reached your own daily budget. That is {amounts}. It starts afresh at
        midnight, or ask whoever runs this proxy."""
    RUN_BUDGET = "run_budget", 402, """
        This run has spent its --budget. That is {amounts}. To go on, start it again with
        `--continue` and a new `--budget`."""
    BUDGET_RESERVED = "budget_reserved", 503, """
        Requests in flight have held the rest of the budget for too long. Nothing was sent, so it is
        safe to retry your request."""
    RESERVATION_LOST = "reservation_lost", 200, """
        A proxy ended in mid-request, so the worst case counts as spent."""
    LEDGER_BUSY = "ledger_busy", 503, """
        Another program has locked the ledger that the budget rests on. Nothing was sent, so it is
        safe to retry your request."""
    LEDGER_UNREACHABLE = "ledger_unreachable", 503, """
        A budget is set, and the ledger's database does not answer. {problem}. Nothing was sent, so
        it is safe to retry your request."""
    LEDGER_FAILED = "ledger_failed", 403, """
        A budget is set, and the ledger that it rests on cannot be used. {problem}. {fix}. Or unset
        the budget."""
    # fmt: on


MARK = "zdrgate ["
_MARKED = re.compile(re.escape(MARK) + r"(\w+)\]: ")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_LONGEST_FACT = 300
_BY_CODE = {reason.value: reason for reason in Reason}


def printable(text: str, limit: int) -> str:
    """Someone else's text, made fit for one line of a terminal, a log or a table."""
    text = text[:limit]
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(names: Sequence[str], most: int = 5) -> str:
    rest = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return ", ".join([*names[:most], *rest])


def by_code(code: str | None) -> Reason | None:
    return _BY_CODE.get(code or "")


def marked_reason(text: str) -> Reason | None:
    """The reason of the last zdrgate message in `text`, as when a client sends it back."""
    codes = _MARKED.findall(text)
    return _BY_CODE.get(codes[-1]) if codes else None


class Refusal(Exception):
    """A reason with its facts. Facts may quote the request: they go to the client alone."""

    def __init__(self, reason: Reason, **facts: Fact) -> None:
        super().__init__(reason.value)
        self.reason = reason
        self.facts = facts

    def without(self, words: re.Pattern[str] | None) -> str:
        """For an error body, where some words would set the client off: facts with those go."""
        usual, sentences, is_cut = self.reason.sentences, [], False
        # A `remedy` takes the place of the usual one.
        for sentence in (usual[0], "{remedy}") if "remedy" in self.facts else usual:
            if not (placeholder := _PLACEHOLDER.search(sentence)):
                sentences.append(sentence)
                continue
            fact = self.facts.get(placeholder[1]) or ()
            filled = partial(sentence.replace, placeholder[0])
            given = [fact] if isinstance(fact, str) else fact
            values = [printable(each, _LONGEST_FACT) for each in given]
            kept = [value for value in values if not (words and words.search(filled(value)))]
            sentences += [filled(", ".join(kept))] if kept else []
            is_cut |= kept != values
        sentences += ["(Some details are left out here; `zdrgate explain` shows them.)"] * is_cut
        return f"{MARK}{self.reason}]: {' '.join(sentences)}"

    @property
    def explanation(self) -> str:
        """For a terminal, a page or a tool result, where no wording does harm."""
        return self.without(None)


def unreachable(cause: str, **more: Fact) -> Refusal:
    return Refusal(Reason.UPSTREAM_UNREACHABLE, cause=cause, **more)


def invalid(problem: Fact) -> Refusal:
    return Refusal(Reason.BAD_REQUEST, problem=problem)


class UserError(Exception):
    """A command cannot go on. Its text is the one line that the user sees."""


def say(text: str) -> None:
    """One line for the user of a command."""
    print(f"zdrgate: {printable(text, 2000)}", file=sys.stderr, flush=True)


_BY_STATUS = {
    401: ("The upstream refused the key (401).", "Check the key that zdrgate was given."),
    402: ("The upstream says that the credit has run out (402).", "Add credit to the account."),
    429: ("The upstream is limiting requests (429).", "Wait, or pick another model."),
}
_ALLOW = "To reach such a host, add it to origins.allow and run `zdrgate reload`."
_RAISE = "To go on now, raise {} and run `zdrgate reload`.".format
# For those whose own sentences lean on a fact, or speak to the model.
_FIXES = {
    Reason.BAD_REQUEST: "The client was told what is wrong; so does `zdrgate explain FILE`.",
    Reason.REQUEST_STALLED: "Check the client's connection, or raise that setting.",
    Reason.UNKNOWN_MODEL: "Pick one that `zdrgate models` lists, or map it in models.aliases.",
    Reason.NO_ENDPOINT: "Widen the preferences in the request or in openrouter.provider.",
    Reason.KEY_COMMAND_FAILED: "Run the route's api_key_command yourself, and log in if it asks.",
    Reason.PRESET: "Name a model, with no @preset and no `preset` field.",
    Reason.PLUGIN: "Remove `plugins`, `web_search_options` or `:online` from the client's request.",
    Reason.UPSTREAM_ERROR: "The client was shown the upstream's own words. Retry, or change model.",
    Reason.BLOCKED_ORIGIN: "To reach it, take it off origins.block and run `zdrgate reload`.",
    Reason.BLOCKED_SCHEME: "If the tool opens no page, describe it under [tools.arguments]."
    " To view a local page, serve it on http://localhost.",
    Reason.ENV_MATCHES: "To let the agent see them, use a profile other than read-only.",
    Reason.SECRET_FOUND: 'If they are only counted, secrets.mode = "auto" masks them.',
    Reason.PRIVATE_FILE: "`zdrgate explain PATH` names the line that makes a file private.",
    Reason.PROFILE_DENIED: "Leave Plan mode, add it to tools.plan_allows, or drop `--profile`.",
    Reason.OUTSIDE_WORKSPACE: "Start the run in a folder that holds what the agent must read.",
    Reason.OWN_PORT: "Reach zdrgate directly: add 127.0.0.1 to NO_PROXY.",
    Reason.HOST_PORT: "To lend a port of this machine, add it to sandbox.ports and start again.",
    Reason.EGRESS_CLOSED: "For work that needs the network, start with another `--profile`.",
    Reason.EGRESS_BUSY: "Close some of the agent's browser tabs or downloads, and retry.",
    Reason.BLOCKED_RETRIES: "Tell the agent what to do in their place, or lift what blocks them.",
    Reason.SESSION_BUDGET: f"Start a new session. {_RAISE('budget.session_usd')}",
    Reason.DAILY_BUDGET: f"It starts afresh at midnight. {_RAISE('budget.daily_usd')}",
    Reason.RESERVATION_LOST: "Compare with your provider's bill; raise the budget if it matters.",
    Reason.LEDGER_UNREACHABLE: "Check that the database is up, and ledger.url.",
    Reason.LEDGER_FAILED: "Free some disk space, move a damaged ledger away, or unset the budget.",
}


def explained(code: str, status: int = 0) -> tuple[str, str]:
    """What happened and its remedy, for a reader who has none of the request's facts."""
    if code == Reason.UPSTREAM_ERROR and status in _BY_STATUS:
        return _BY_STATUS[status]
    if not (reason := by_code(code)):  # a newer zdrgate may have written it
        return code, ""
    what, *rest = reason.sentences
    if reason is Reason.UPSTREAM_UNREACHABLE:
        what = "The upstream could not be reached, so nothing was sent."
    elif reason is Reason.UPSTREAM_ERROR and status:
        what = f"{what[:-1]} ({status})."
    usual = " ".join(each for each in rest if not _PLACEHOLDER.search(each))
    usual = _ALLOW if "{allow}" in reason.sentences[-1] else usual
    return what, _FIXES.get(reason, usual)


class Action(StrEnum):
    """What was done for a reason."""

    REFUSE = "refuse"  # a request or a connection was turned away
    BLOCK = "block"  # a tool call was withheld
    REMOVE = "remove"  # text was taken out of a request
    MASK = "mask"  # a secret was replaced
    WITHHOLD = "withhold"  # a private file's text was replaced
    COUNT = "count"  # a secret was found, and sent
    NUDGE = "nudge"
    STOP = "stop"
    OBSERVE = "observe"  # a loop rule matched, and nothing was done
    WARN = "warn"  # found in the reply, too late to prevent
    NOTE = "note"  # nothing was done, and the record must say how the request left
    FAIL = "fail"  # the upstream failed


ONCE_A_SESSION = (Action.MASK, Action.WITHHOLD)  # noted only when first met


class Intervention(NamedTuple):
    reason: Reason
    action: Action
    subject: str = ""  # a tool's name, a provider's, or the kind of a secret

    def as_json(self) -> dict[str, str]:
        return {name: str(value) for name, value in self._asdict().items() if value}
