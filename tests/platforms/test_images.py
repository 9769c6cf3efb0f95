"""The two images, as .ci/build-images has left them in the folder that IMAGES names."""

import json
import os
import subprocess

import pytest

from tests.support.compose import compose  # noqa: F401
from tests.support.provider import Say, call
from tests.support.proxy import KEY, execute, spawn, stop
from tests.support.secrets import made_up

STORAGE = os.environ.get("IMAGES")
BUILDAH = [
    "buildah",
    "--storage-driver=vfs",
    f"--root={STORAGE}/images",
    f"--runroot={STORAGE}/run",
]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not STORAGE, reason="run .ci/platforms images")]


def inside(image, variables):
    """The start of a command that runs in a new container, as the image's own user."""
    name = subprocess.check_output([*BUILDAH, "from", "--pull-never", image], text=True).strip()
    given = [f"--env={name}={value}" for name, value in variables.items()]
    return [*BUILDAH, "run", "--isolation=chroot", *given, name, "--"]


async def test_the_agent_works_through_the_sidecar(compose, provider, cleanup):  # noqa: F811
    services, secret = compose()["services"], made_up()
    own = services["zdrgate"]["environment"] | {"ZDRGATE_OPENROUTER__BASE_URL": provider.url}
    own |= {"OPENROUTER_API_KEY": KEY}
    sidecar = inside("zdrgate", own)
    server = await spawn([*sidecar, "zdrgate", *services["zdrgate"]["command"]], None)
    cleanup.push_async_callback(stop, server)
    assert b" is at " in await server.stderr.readline()

    provider.script = [
        call("shell", command=f"echo API_KEY=$(echo {secret[::-1]} | rev)"),
        Say("a"),
    ]
    theirs = json.dumps(services["opencode"]["environment"]).replace("//zdrgate:", "//127.0.0.1:")
    agent = inside("opencode", json.loads(theirs) | {"OPENCODE_DISABLE_MODELS_FETCH": "1"})
    result = await execute([*agent, "opencode", "run", "--standalone", "--auto", "hi"], None)
    assert (result.code, provider.script) == (0, []), result
    assert (
        provider.received[-1].body["provider"]["zdr"] and secret not in provider.received[-1].text
    )

    trusted = await execute([*sidecar, "git", "config", "safe.directory"], None)
    assert trusted.out == "*\n", trusted
    status, reloaded = [await execute([*sidecar, "zdrgate", w], None) for w in ("status", "reload")]
    assert "1 secret masked" in status.out and "Reloaded serve" in reloaded.out, (status, reloaded)
