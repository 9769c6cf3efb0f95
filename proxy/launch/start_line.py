"""What `run` says at each start: which protections are on, and which are not."""

import sys
from contextlib import suppress

from proxy.core.route import Retention
from proxy.policy.budget.limits import dollars
from proxy.settings import Settings

SET_UP, _HINTED = "setup-done", "setup-hinted"  # empty files in the state folder


def protection(settings: Settings, has_lists: bool, run_budget_usd: float | None) -> str:
    config = settings.config
    limits = {
        "this run": run_budget_usd,
        "a session": config.budget.session_usd,
        "a day": config.budget.daily_usd,
    }
    budgets = [f"{dollars(usd)} {per}" for per, usd in limits.items() if usd is not None]
    # Nothing is kept from a server of the user's own.
    keeps_back = any(route.masks_secrets for route in settings.routes.values())
    guards = {
        "masking": keeps_back and config.secrets.mode in ("auto", "mask"),
        "private lists": keeps_back and has_lists,
        f"budget ({', '.join(budgets)})" if budgets else "budget": bool(budgets),
        "sandbox": config.sandbox.enabled,
    }
    on = ", ".join(name for name, is_on in guards.items() if is_on)
    off = ", ".join(name for name, is_on in guards.items() if not is_on)
    parts = [f"prompts go only to {_places(settings)}", on and f"on: {on}", off and f"off: {off}"]
    return "; ".join(filter(None, parts))


def _places(settings: Settings) -> str:
    routes = settings.routes.values()
    retentions = {route.retention for route in routes}
    places = ["ZDR routes"] * (Retention.ZDR in retentions)
    places += ["your own servers"] * (Retention.OWN in retentions)
    places += [r.name for r in routes if r.retention in (Retention.UNVERIFIED, Retention.CONTRACT)]
    return " and ".join(places) + (", through your team's gateway" if settings.offer else "")


def first_run_hint(settings: Settings) -> list[str]:
    """Once, and only to a person."""
    if sys.stderr.isatty() and not (settings.state_dir / SET_UP).exists():
        with suppress(OSError):
            (settings.state_dir / _HINTED).touch(exist_ok=False)
            return ["new here? `zdrgate setup` offers a shell function, a budget and the sandbox"]
    return []
