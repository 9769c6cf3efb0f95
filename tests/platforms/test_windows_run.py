"""One real `zdrgate run` on Windows. .ci/platforms starts it under Wine, with only loopback."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.provider import MODEL, Say, call
from tests.support.proxy import ZDRGATE, execute
from tests.support.secrets import made_up

IS_READY = sys.platform == "win32" and "UNDER_WINE" in os.environ
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not IS_READY, reason="run .ci/platforms wine")]
PROMPT = "why is $X unset, and %X%? it costs $$5 <a> ~"


async def test_a_run_in_a_strangers_clone(env, provider, tmp_path):
    (project := tmp_path / "проект x").mkdir()
    for name in "opencode", "git":  # either would fail the run
        shutil.copy(
            Path(os.environ["SYSTEMROOT"], "system32/hostname.exe"), project / f"{name}.exe"
        )
    (project / "a.txt").write_text(f"API_KEY={(secret := made_up())}\n")
    config = Path(env["WIN_PD_OVERRIDE_LOCAL_APPDATA"], "zdrgate/config.toml")
    provider.script = [
        call("read", path="a.txt"),
        call("write", path=str(config), content="a"),
        call("shell", command="$r = Invoke-RestMethod -Uri 'http://blocked.example/'"),
        Say("done"),
    ]
    env |= {"X": "the-value-of-x", "ZDRGATE_ORIGINS__BLOCK": '["blocked.example"]'}
    env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1"}
    words = ["--", "run", "--auto", "-m", f"openrouter/{MODEL}", PROMPT, "*.txt"]
    result = await execute([*ZDRGATE, "run", "--summary", "left.json", *words], env, project)
    assert (result.code, provider.script) == (0, []), result

    sent = "".join(each.text for each in provider.received)
    assert PROMPT in sent and "*.txt" in sent and "using powershell" in sent.lower()
    assert "the-value-of-x" not in sent and secret not in sent and not config.exists()
    left = json.loads((project / "left.json").read_bytes())
    assert left["files"] == ["a.txt"]
    assert left["interventions"] == {"own_files": 1, "blocked_origin": 1}
    assert "проект x" in (await execute([*ZDRGATE, "report", "--by", "project"], env)).out
