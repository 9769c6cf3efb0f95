"""Gathers what `findings` judges: a plain `opencode`, or the one that `zdrgate run` would start."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from proxy import __version__
from proxy.conversation import Json
from proxy.launch import opencode as program
from proxy.launch.findings import Finding, Setup, examine
from proxy.launch.lock import Lock
from proxy.launch.models import Picker
from proxy.launch.opencode import OpenCode
from proxy.launch.run import for_one_run
from proxy.reasons import UserError
from proxy.server.gateway import open_gateway
from proxy.server.service import local_url
from proxy.settings import KEY_VARIABLE, Settings, environment, read_text

TESTED_VERSIONS = ("1.18.", "1.19.")
STALE_SECONDS = 6 * 3600


@dataclass
class Diagnosis:
    facts: Json
    findings: list[Finding]


async def diagnose(settings: Settings, folder: Path, *, as_run: bool, url: str | None) -> Diagnosis:
    env = environment()
    opencode = OpenCode(program.find(env), folder)
    config, logins = settings.config, program.logins(env)
    url = (url or local_url(config.server.host, config.server.port)).rstrip("/").removesuffix("/v1")
    egress_url = f"{url.rpartition(':')[0]}:{config.egress.port}"
    findings = []
    async with open_gateway(for_one_run(settings, env) if as_run else settings) as gateway:
        router = await gateway.catalog.wait()
        if as_run:
            try:
                env = await Lock(gateway, url, egress_url).environment(opencode, env)
            except UserError as error:
                fix = "`zdrgate run` would not start until this is mended."
                findings.append(Finding("leak", "run_refused", f"{error}", fix))
        facts = {
            "zdrgate": __version__,
            "opencode": await opencode.version(env),
            "config": str(settings.file) if settings.file else None,
            "key": bool(settings.key or logins.get("openrouter", {}).get("key")),
            "catalog_age_seconds": gateway.catalog.age,
        }
    if not findings:
        # No proxy is listening for these questions, and none of them carries a prompt.
        asked = {n: v for n, v in env.items() if not (as_run and v == egress_url)}
        picker = Picker(config, router, await opencode.config(asked))
        providers = await opencode.providers(asked)
        files = {} if env.get("OPENCODE_DISABLE_PROJECT_CONFIG") else project_files(folder)
        has_git = any((each / ".git").exists() for each in (folder, *folder.parents))
        findings = examine(Setup(picker, url, egress_url, providers, env, logins, files, has_git))
    return Diagnosis(facts, [*findings, *proxy_findings(facts)])


def project_files(folder: Path) -> Mapping[Path, Json]:
    """The config files that OpenCode finds from this folder up to the top of its repository."""
    found = {}
    for each in (folder, *folder.parents):
        for file in (*each.glob("opencode.json*"), *each.glob(".opencode/opencode.json*")):
            if file.suffix in (".json", ".jsonc"):
                with suppress(UserError):  # OpenCode has read it, and its effects are judged anyway
                    found[file] = program.parse_jsonc(read_text(file), file)
        if (each / ".git").exists():
            break
    return found


def proxy_findings(facts: Json) -> Iterator[Finding]:
    if not facts["key"]:
        fix = f"Set {KEY_VARIABLE} or openrouter.key_file."
        yield Finding("proxy", "no_key", "There is no OpenRouter key.", fix)
    fix = "Check that openrouter.base_url can be reached."
    if facts["catalog_age_seconds"] is None:
        message = "There is no ZDR catalogue, so Safety Retention cannot be excluded."
        yield Finding("proxy", "no_catalog", message, fix)
    elif facts["catalog_age_seconds"] > STALE_SECONDS:
        yield Finding("proxy", "stale_catalog", "The ZDR catalogue is over six hours old.", fix)
    if not facts["opencode"].startswith(TESTED_VERSIONS):
        message = f"zdrgate was tested with OpenCode 1.18 and 1.19, not {facts['opencode']}."
        yield Finding("proxy", "untested_version", message, "Look for a newer zdrgate.")
