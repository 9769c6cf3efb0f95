"""llama.cpp and Ollama, directly and through us. `UPDATE_RECORDINGS=1` keeps what they said."""

import json
import os

import pytest

from tests.local_servers import servers
from tests.local_servers.cases import CASES, check
from tests.support.provider import Raw

RECORDINGS = servers.HERE / "recordings.json"


@pytest.mark.parametrize("case", CASES, ids=str)
async def test_a_recording(start, another_provider, case):
    status, kind, text = json.loads(RECORDINGS.read_text())[str(case)]
    own = await another_provider()
    own.script = [Raw([text.encode()], status, kind)]
    proxy = await start(routes={"own": {"base_url": own.url}})
    check(case, (status, text.encode()), await proxy.ask(case.body("own/smol"), case.form))


@pytest.mark.slow
@pytest.mark.timeout(1800)
async def test_the_real_servers(start, http, tmp_path, request):
    if not request.config.isolated:
        pytest.skip("needs a Linux network namespace")
    recorded, failed = {}, []
    with servers.both(tmp_path) as urls:
        proxy = await start(routes={name: {"base_url": url} for name, url in urls.items()})
        shared = proxy.running
        limits = shared.servers.own_models(
            await shared.servers.served_models(shared.rulebook.current)
        )
        assert [list(each.limits.values()) for each in limits.values()] == [[servers.CONTEXT]] * 2
        for case in CASES:
            for _ in range(2):  # the second is computed from the cache, as ours will be
                async with http.post(
                    urls[case.server] + case.form.path,
                    json=case.body("smol"),
                    headers={"Connection": "close"},
                ) as own:
                    raw = await own.read()
                if "call" in case.scene:
                    break
            recorded[str(case)] = own.status, own.content_type, raw.decode()
            try:
                check(
                    case,
                    (own.status, raw),
                    await proxy.ask(case.body(f"{case.server}/smol"), case.form),
                )
            except AssertionError as error:
                failed.append(f"{case}: {error}")
    if os.environ.get("UPDATE_RECORDINGS"):
        RECORDINGS.write_text(json.dumps(recorded, indent=0) + "\n")
    assert not failed
