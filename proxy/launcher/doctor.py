"""Judges a plain `opencode`, or the one that `zdrgate run` would start."""

import secrets
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from proxy import Env, Json, __version__
from proxy.launcher import lock
from proxy.launcher.run import for_one_run
from proxy.opencode import findings
from proxy.opencode.findings import Finding
from proxy.projects import entries_line
from proxy.reasons import UserError
from proxy.routing.route import OPENROUTER
from proxy.sandbox import Sandbox
from proxy.sandbox.bubblewrap import OURS, MountKind
from proxy.sandbox.layout import SYSTEM
from proxy.service import local_url
from proxy.settings import KEY_VARIABLE, Settings, environment
from proxy.upstream.catalogue import STALE_SECONDS
from proxy.upstream.servers import connect


@dataclass
class Diagnosis:
    facts: Json
    findings: list[Finding]


async def diagnose(settings: Settings, folder: Path, *, as_run: bool, url: str | None) -> Diagnosis:
    env, config = environment(), settings.config
    url = (url or local_url(config.server.host, config.server.port)).rstrip("/").removesuffix("/v1")
    egress_url = f"{url.rpartition(':')[0]}:{config.egress.port}"
    async with AsyncExitStack() as cleanup:
        opencode = await lock.program(settings, folder, env, cleanup, may_be_sandboxed=as_run)
        major = await lock.identify(opencode, env, cleanup)
        one_run = for_one_run(settings, major.logins(env), secrets.token_urlsafe(24))
        connecting = connect(one_run if as_run else settings)
        servers, rulebook = await cleanup.enter_async_context(connecting)
        spec = await lock.lock_spec(servers, url, egress_url)
        facts = {
            "zdrgate": __version__,
            "opencode": await opencode.version(env),
            "config": str(settings.file) if settings.file else None,
            "key": bool(one_run.key or (config.gateway.url and config.gateway.token)),
            "gateway": config.gateway.url,
            "project": entries_line(config),
            "local_only": OPENROUTER not in one_run.routes,
            "catalog_age_seconds": rulebook.catalog.age,
            "sandbox": _sandbox_facts(settings, folder, env),
        }
        try:
            if as_run:
                servers.check_one_answers()
                # No proxy is listening for these questions, and none of them carries a prompt.
                locked = await lock.locked_environment(major, one_run, spec, env)
                env = {name: value for name, value in locked.items() if value != egress_url}
        except UserError as error:
            fix = "`zdrgate run` would not start until this is mended."
            found = [Finding("leak", "run_refused", f"{error}", fix)]
        else:
            found = [*await major.examine(spec, env), *findings.git(folder)]
    if as_run:
        for leak in findings.telemetry(environment()):
            found.append(replace(leak, level="proxy", message=f"In a plain start, {leak.message}"))
    else:
        found = [*major.shared_state(env), *found]
    fix = "`zdrgate explain MODEL` shows what is sent there."
    for warning in settings.route_warnings():
        found.append(Finding("proxy", "named_route", f"Note: {warning}.", fix))
    return Diagnosis(facts, [*found, *proxy_findings(facts)])


def _sandbox_facts(settings: Settings, folder: Path, env: Env) -> Json:
    """Whether it would work, and what it would expose beside the system."""
    facts: Json = {"enabled": settings.config.sandbox.enabled, "problem": None}
    try:
        sandbox = Sandbox(settings, folder, env)
    except UserError as error:
        return facts | {"problem": str(error)}
    plan = sandbox.layout.plan

    def outermost(access: MountKind) -> list[str]:
        places = (place for place in plan.places(access) if not plan.shows(place.parent))
        return [str(place) for place in places if not (place in SYSTEM or OURS in place.parents)]

    facts |= {"write": outermost(MountKind.WRITE), "read": outermost(MountKind.READ)}
    facts |= {"notes": plan.notes, "ports": sorted(sandbox.bridge.lent)}
    return facts | {"secret_variables": sandbox.layout.variables.lent_secrets}


def proxy_findings(facts: Json) -> Iterator[Finding]:
    if not (facts.get("local_only") or facts["key"]):
        fix = f"Set {KEY_VARIABLE} or openrouter.key_file."
        yield Finding("proxy", "no_key", "There is no OpenRouter key.", fix)
    fix, age = "Check that openrouter.base_url can be reached.", facts["catalog_age_seconds"]
    if age is None and not facts.get("local_only"):
        message = "There is no ZDR catalogue, so only Vertex's Safety Retention can be avoided."
        yield Finding("proxy", "no_catalog", message, fix)
    elif (age or 0) > STALE_SECONDS:
        yield Finding("proxy", "stale_catalog", "The ZDR catalogue is over six hours old.", fix)
    if warning := lock.untested(facts["opencode"]):
        yield Finding("proxy", "untested_version", warning, "Look for a newer zdrgate.")
