"""The router and the admission of a request, with no server."""

import json

from tests.support.product import (
    GENERIC,
    Admission,
    Catalog,
    Config,
    Identity,
    Login,
    Refusal,
    Request,
    Rules,
    Sessions,
    routes_of,
)
from tests.support.provider import CATALOG, MODEL

SONNET = "anthropic/claude-sonnet-4.5"
CONFIG = {
    "routes": {"ollama": {"base_url": "http://127.0.0.1:11434/v1"}},
    "models": {
        "aliases": {"fast": MODEL, "own": "ollama/qwen3", "zen": "opencode/x", "opencode/y": MODEL},
        "deny": ["*/GPT-5-nano", "ollama/secret*"],
    },
}


def rules(rows=CATALOG, secret=b"", **sections):
    catalog = Catalog(json.dumps({"data": rows}).encode()) if rows else None
    config = Config.model_validate(CONFIG | sections)
    return Rules(config, secret, routes=routes_of(config, Login()), catalog=catalog)


def router(rows=CATALOG, **sections):
    return rules(rows, **sections).router


def outcome(router, model, **options):
    try:
        target = router.resolve(model, **options)
    except Refusal as refusal:
        return refusal.reason
    return f"{target.route.name}: {target.wire_id}"


def admit(rules, dialect, body, identity=None, sessions=None):
    request = Request.read(dialect, identity or Identity(GENERIC), {"x-session-id": "ses"}, body)
    admission = Admission(
        rules, request, (sessions or Sessions()).get(request.caller.session), None
    )
    return admission.admit(request), admission
