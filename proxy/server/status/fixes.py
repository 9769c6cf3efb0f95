"""What to do about each reason, for a reader who has none of the request's facts."""

from proxy.reasons import Reason, by_code, in_general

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
    Reason.METADATA_ORIGIN: _ALLOW,
    Reason.BLOCKED_ORIGIN: "To reach it, take it off origins.block and run `zdrgate reload`.",
    Reason.UNLISTED_ORIGIN: _ALLOW,
    Reason.ZEN_HOST: _ALLOW,
    Reason.PROVIDER_HOST: _ALLOW,
    Reason.PRIVATE_NETWORK: _ALLOW,
    Reason.BLOCKED_SCHEME: "If the tool opens no page, describe it under [tools.arguments]."
    " To view a local page, serve it on http://localhost.",
    Reason.ENV_MATCHES: "To let the agent see them, use a profile other than read-only.",
    Reason.SECRET_FOUND: 'To mask them, set secrets.mode = "auto".',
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
    """What happened, and the fix. A newer zdrgate may have written a code that we do not know."""
    if code == Reason.UPSTREAM_ERROR and status in _BY_STATUS:
        return _BY_STATUS[status]
    if not (reason := by_code(code)):
        return code, ""
    what, fix = in_general(reason)
    if reason is Reason.UPSTREAM_UNREACHABLE:
        what = "The upstream could not be reached, so nothing was sent."
    elif reason is Reason.UPSTREAM_ERROR and status:
        what = f"{what[:-1]} ({status})."
    return what, _FIXES.get(reason, fix)
