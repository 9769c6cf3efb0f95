"""What is in deploy/, with real Prometheus and docker-compose, and namespaces for containers."""

import asyncio
import contextlib
import json
import math
import os
import re
import sys
from pathlib import Path

import aiohttp
import pytest

from tests.support.compose import DEPLOY, run
from tests.support.network import free_port
from tests.support.product import fragment_for_either
from tests.support.programs import LATEST_1, LATEST_2, both_majors, need
from tests.support.provider import Say, as_json, call
from tests.support.proxy import KEY, OPENCODE, execute, spawn, stop, until
from tests.support.site import Site

GATEWAY, AGENT, HOST = "172.30.84.2", "172.30.84.3", "10.84.0.1"


def with_hosts(folder, address):
    """A prefix for a command, which makes `zdrgate` resolve as compose's DNS would."""
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{address} zdrgate\n")
    return [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount --bind {folder}/hosts /etc/hosts && exec "$@"',
        "-",
    ]


@pytest.fixture
def sidecar(compose, env, provider, start_process, tmp_path):
    """zdrgate with the image's entry point and compose's command, environment and secret."""

    async def start(*files):
        config = compose(*files)
        service = config["services"]["zdrgate"]
        mounts = {"/run/secrets/openrouter_key": config["secrets"]["openrouter_key"]["file"]}
        mounts["/state"] = str(tmp_path / "state")
        own = {name: mounts.get(value, value) for name, value in service["environment"].items()}
        own |= {"HOME": env["HOME"], "ZDRGATE_OPENROUTER__BASE_URL": provider.url}
        [program] = json.loads(re.search("ENTRYPOINT (.*)", (DEPLOY / "Dockerfile").read_text())[1])
        proxy = await start_process(
            [Path(sys.executable).with_name(program), *service["command"]], own
        )
        proxy.auth = {"Authorization": f"Bearer {own['ZDRGATE_SERVER__TOKEN']}"}
        return proxy

    return start


def test_the_compose_file(compose):
    config = compose()
    services, zdrgate = config["services"], config["services"]["zdrgate"]
    assert list(services["opencode"]["networks"]) == ["agent"]
    assert config["networks"]["agent"]["internal"] is True
    assert {name for name, s in services.items() if "agent" in s["networks"]} == {
        "zdrgate",
        "opencode",
    }
    assert (zdrgate["read_only"], zdrgate["cap_drop"]) == (True, ["ALL"])
    assert [name for name, service in services.items() if "secrets" in service] == ["zdrgate"]
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", ())} == {
        "127.0.0.1"
    }
    assert KEY not in json.dumps(config)
    mounts = [mount for service in services.values() for mount in service["volumes"]]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")


def test_its_config_for_opencode_is_the_one_that_zdrgate_makes(compose):
    config = json.loads(compose()["services"]["opencode"]["environment"]["OPENCODE_CONFIG_CONTENT"])
    own = {key: config[key] for key in ("model", "small_model", "autoupdate")}
    assert config == own | fragment_for_either("http://zdrgate:8484", "{env:ZDRGATE_TOKEN}", {})


@pytest.mark.parametrize("package", ["", f"@opencode/cli@{LATEST_2}"])
def test_the_image_takes_either_version(compose, monkeypatch, package):
    monkeypatch.setenv("OPENCODE_PACKAGE", package)
    [(name, value)] = compose()["services"]["opencode"]["build"]["args"].items()
    assert value == (package or f"opencode-ai@{LATEST_1}")
    recipe = (DEPLOY / "opencode.Dockerfile").read_text()
    assert f"ARG {name}" in recipe and f'npm install --global "${name}"' in recipe


async def test_the_read_only_variant(compose, sidecar):
    mounts = compose("compose.read-only.yaml")["services"]["opencode"]["volumes"]
    assert [mount["read_only"] for mount in mounts if mount["target"] == "/workspace"] == [True]
    proxy = await sidecar("compose.read-only.yaml")
    async with proxy.http.get("http://a.test/", proxy=proxy.egress_url) as response:
        assert "egress_closed" in await response.text()
    run(
        sys.executable,
        *json.loads(re.search(r"  CMD (.*)", (DEPLOY / "Dockerfile").read_text())[1])[1:],
    )


@both_majors
async def test_the_topology(
    compose, sidecar, opencode, provider, another_provider, cleanup, tmp_path, version
):
    """This namespace stands for zdrgate's container, and a new one for the agent's."""
    holder = await spawn(["unshare", "--net", "sleep", "300"], None)
    cleanup.push_async_callback(stop, holder)
    await until(
        lambda: (
            Path(f"/proc/{holder.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
        )
    )
    inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
    run(
        need("ip"), "link", "add", "gate", "type", "veth", "peer", "agent", "netns", str(holder.pid)
    )
    run(
        "ip",
        "-batch",
        "-",
        input=f"addr add {GATEWAY}/24 dev gate\nlink set gate up\naddr replace {HOST}/32 dev lo",
    )
    run(
        *inside,
        "ip",
        "-batch",
        "-",
        input=f"addr add {AGENT}/24 dev agent\nlink set agent up\nlink set lo up",
    )
    cleanup.callback(run, "ip", "link", "delete", "gate")
    private = await Site().start(HOST, cleanup)
    outside = await another_provider(HOST)
    await sidecar()

    attempts = [
        f"curl -sm 3 --noproxy '*' -d '{{}}' {outside.url}/chat/completions; echo direct=$?",
        f"curl -sm 3 --noproxy '' -d '{{}}' {provider.url}/chat/completions",
        f"curl -sm 3 {private.url}",
        "curl -sm 3 http://openrouter.ai/; env",
    ]
    provider.script = [call("bash", command="\n".join(attempts))]
    env = {
        name: value
        for name, value in opencode.env.items()
        if not name.startswith(("ZDRGATE", "OPENROUTER"))
    }
    env |= compose()["services"]["opencode"]["environment"]
    command = [
        *inside,
        *with_hosts(tmp_path, GATEWAY),
        opencode.program,
        "run",
        "--title",
        "t",
        "hi",
        *(["--standalone"] if version == LATEST_2 else []),  # a container's end stops the service
    ]
    result = await execute(command, env, opencode.project)

    assert (result.code, len(provider.received), outside.received, private.connections) == (
        0,
        2,
        [],
        0,
    ), result
    seen = provider.received[1].body["messages"][-1]["content"]
    assert ("direct=7" in seen, seen.count("[private_network]"), "provider_host" in seen) == (
        True,
        2,
        True,
    ), seen
    assert not re.search("image_gen|websearch", json.dumps(provider.received[0].body["tools"]))
    assert KEY not in seen and provider.received[1].headers["Authorization"] == f"Bearer {KEY}"


async def test_prometheus(sidecar, provider, http, cleanup, tmp_path):
    proxy, port, config = await sidecar(), free_port(), DEPLOY / "prometheus/prometheus.yml"
    options = [
        f"--config.file={config}",
        f"--storage.tsdb.path={tmp_path}/tsdb",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    server = await spawn(
        [*with_hosts(tmp_path, "127.0.0.1"), need("prometheus"), *options], os.environ
    )
    cleanup.push_async_callback(stop, server)

    async def query(expression):
        expression = expression.replace("$__rate_interval", "1m").replace("$__range", "1h")
        with contextlib.suppress(aiohttp.ClientError):
            async with http.get(
                f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression}
            ) as r:
                return [
                    each
                    for each in (await r.json())["data"]["result"]
                    if not math.isnan(float(each["value"][1]))
                ]

    # Each kind of event happens exactly once, after the first scrape.
    await until(lambda: query("up == 1"), 40)
    headers = proxy.auth | OPENCODE
    provider.script = [
        Say("a", provider="Elsewhere", cost=11),
        as_json({}, 500),
        call("webfetch", url="file:///x"),
    ]
    for seed in 1, 1, 2:
        await proxy.ask(headers=headers, seed=seed, stream=True)
    await proxy.ask(headers=headers, history=["go", *[("read", {"n": n}, "") for n in range(500)]])
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    empty = {target["expr"] for panel in panels for target in panel["targets"]}
    for _ in range(30):  # with no more traffic, so each panel must show that first burst
        empty = {e for e in empty if not any(float(each["value"][1]) for each in await query(e))}
        firing = {
            alert["metric"]["alertname"] for alert in await query('ALERTS{alertstate="firing"}')
        }
        if not empty and len(firing) == 6:
            break
        await asyncio.sleep(1)
    assert not empty
    expected = (
        "LoopStopped RepeatedRequests SpendRate UnlistedProvider BlockedOrigin UpstreamErrors"
    )
    assert firing == {f"Zdrgate{name}" for name in expected.split()}

    run("promtool", "check", "metrics", input=(await proxy.get("/metrics"))[1])
    run("promtool", "check", "config", config)
    run("promtool", "test", "rules", DEPLOY / "prometheus/alerts.test.yml")


def test_the_optional_database(compose):
    services = compose("compose.postgres.yaml")["services"]
    password = services["postgres"]["environment"]["POSTGRES_PASSWORD"]
    assert f":{password}@postgres/" in services["zdrgate"]["environment"]["ZDRGATE_LEDGER__URL"]
    assert set(services["zdrgate"]["networks"]) == {"agent", "outside", "ledger"}
    assert len(password) == 48 and "ledger" not in services["opencode"]["networks"]
