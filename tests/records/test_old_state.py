"""What the first release stored, opened by today's code."""

import sys

import pytest

from tests.support.product import Config, LedgerStore, Report, Selection, load, reading
from tests.support.provider import COST, Say, call
from tests.support.proxy import OPENCODE, ZDRGATE, execute, until
from tests.support.releases import checkout_of, reports

RELEASE = "ac1b56c"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return checkout_of(RELEASE, tmp_path_factory.mktemp("released"))


@pytest.fixture
def old(released, env):
    """The command and the environment of the release."""
    return [sys.executable, "-P", "-m", "proxy"], env | {"PYTHONPATH": str(released)}


@pytest.mark.parametrize("release", [RELEASE, "286f15b", "beefab2"])
def test_each_releases_config_file(release, tmp_path):
    config = load(checkout_of(release, tmp_path) / "config/zdrgate.example.toml").config
    assert config == Config(ledger={"retention_days": 90})


async def test_a_state_folder_gives_the_same_reports_and_budgets(old, env, start_process, provider):
    budget = {"session_usd": 3 * COST}
    before = await start_process([*old[0], "serve"], old[1], budget=budget)
    provider.script = [call("webfetch", url="file:///x"), Say("a", provider="Elsewhere")]
    child = OPENCODE | {"x-session-id": "child", "x-parent-session-id": "ses_1"}
    for headers in OPENCODE, child, child, OPENCODE, {"x-session-id": "ses_0"}:
        await before.ask(headers=headers)
    await until(lambda: len(before.ledger("SELECT * FROM requests")) == 5)
    expected = await reports(*old)
    before.process.terminate()
    await before.process.wait()
    assert await reports(ZDRGATE, env) == expected

    after = await start_process(budget=budget)
    await until(lambda: after.ledger("PRAGMA user_version") == [{"user_version": 3}])
    assert await reports(ZDRGATE, env) == expected
    assert (await after.ask(headers=child)).reason == "session_budget"
    await after.ask(headers={"x-session-id": "ses_0"})
    pseudonyms = [sent.headers.get("X-Session-Id") for sent in provider.received]
    assert pseudonyms[-1] == pseudonyms[-2] != pseudonyms[0]


KILLED_AT = """
import os, sys
from pathlib import Path
from tests.support.product import Sqlite
execute, left = Sqlite.execute, int(sys.argv[2])
def counting(*given):
    global left
    if (left := left - 1) < 0:
        os._exit(9)
    return execute(*given)
Sqlite.execute = counting
Sqlite(Path(sys.argv[1]), 1)
"""


async def test_the_upgrade_survives_a_kill_at_any_point(old, env, start_process, tmp_path):
    before = await start_process([*old[0], "serve"], old[1])
    await before.ask()
    before.process.terminate()
    await before.process.wait()
    # One process forks for each point, which spares an import each time.
    each_point = f"""
import os, shutil, sys
import tests.support.product
for point in range(40):
    sys.argv = ["", f"{tmp_path}/killed-{{point}}", str(point)]
    shutil.copy("{tmp_path}/state/ledger.sqlite3", sys.argv[1])
    if not os.fork():
        exec({KILLED_AT!r})
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    codes = (await execute([sys.executable, "-c", each_point], env)).out.split()
    assert (codes[0], codes[20], codes[-1]) == ("9", "9", "0")
    for point in range(40):
        with reading(LedgerStore(tmp_path / f"killed-{point}")) as db:
            assert Report(db, Selection()).total()["cost_usd"] == COST
