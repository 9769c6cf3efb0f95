import asyncio
import contextlib
import csv
import json
import re
import shutil
import sqlite3
import subprocess
import threading
import time

import aiohttp
import pytest

from tests.support.formats import FORMATS
from tests.support.network import free_port
from tests.support.product import (
    LedgerError,
    Record,
    SentRecord,
    Sqlite,
    ledger,
    retention,
    writing,
)
from tests.support.provider import COST, MODEL, Raw, Say, as_json
from tests.support.proxy import KEY, OPENCODE, ZDRGATE, execute, until

DAY = 86_400


def session(name, parent=None):
    return {"x-session-id": name} | ({"x-parent-session-id": parent} if parent else {})


async def test_a_session_budget_covers_its_subagents_and_survives_a_restart(start, store):
    proxy = await start(budget={"session_usd": 3 * COST})
    tree = [session("root"), session("child", "root"), session("grandchild", "child")]
    assert [(await proxy.ask(headers=each)).status for each in tree] == [200] * 3
    await proxy.stop()
    proxy = await start(budget={"session_usd": 3 * COST})
    assert [(await proxy.ask(headers=each)).reason for each in tree] == ["session_budget"] * 3
    assert (await proxy.ask(headers=session("other"))).status == 200


async def test_a_daily_budget_holds_across_two_processes(start_process, provider, rows):
    pair = await asyncio.gather(*(start_process(budget={"daily_usd": 3 * COST}) for _ in range(2)))
    statuses = []
    for proxy in pair * 3:
        statuses.append((await proxy.ask()).status)
        await until(lambda: len(rows()) == len(statuses))
    assert (statuses, len(provider.received)) == ([200] * 3 + [402] * 3, 3)


@pytest.mark.posix
async def test_kill_9_under_load_loses_at_most_a_second(start_process):
    proxy, answered = await start_process(), []

    async def load():
        with contextlib.suppress(aiohttp.ClientError):
            while await proxy.ask():
                answered.append(time.time())

    workers = asyncio.gather(*(load() for _ in range(8)))
    await until(lambda: answered and answered[-1] - answered[0] > 1.5)
    proxy.process.kill()
    older = sum(moment < time.time() - 1 for moment in answered)
    await workers
    assert proxy.ledger("PRAGMA integrity_check") == [{"integrity_check": "ok"}]
    assert len(proxy.ledger()) >= older > 10
    assert proxy.ledger("SELECT sum(cost_usd) AS cost FROM totals")[0]["cost"] == pytest.approx(
        len(proxy.ledger()) * COST, abs=0.1
    )


def test_a_new_ledger_opens_while_another_process_makes_it(tmp_path, monkeypatch):
    file, real = tmp_path / "ledger.sqlite3", Sqlite.execute

    def overtaken(db, *given):
        rows = real(db, *given)
        monkeypatch.setattr(Sqlite, "execute", real)
        Sqlite(file, 5).close()
        return rows

    monkeypatch.setattr(Sqlite, "execute", overtaken)
    with contextlib.closing(Sqlite(file, 5)) as db:
        assert db.value("SELECT count(*) FROM records") == 0


@contextlib.contextmanager
def locked_for(seconds, file):
    with contextlib.closing(sqlite3.connect(file, check_same_thread=False)) as db:
        db.execute("BEGIN IMMEDIATE")
        (timer := threading.Timer(seconds, db.rollback)).start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


def test_a_new_ledger_waits_for_its_lock_but_not_for_good(tmp_path):
    with locked_for(60, file := tmp_path / "ledger.sqlite3"), pytest.raises(LedgerError) as raised:
        Sqlite(file, 0.1)
    assert raised.value.reason == "ledger_busy"
    with locked_for(0.3, file), contextlib.closing(Sqlite(file, 5)) as db:
        assert db.value("PRAGMA journal_mode") == "wal"


def test_a_new_record_of_what_left_waits_for_its_lock(tmp_path):
    with locked_for(0.3, tmp_path / "sent.sqlite3"):
        record = SentRecord(tmp_path)
    record.close()
    assert record.problem == ""


def newer_schema(file):
    with contextlib.closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    "spoil", [lambda file: file.write_bytes(b"not a database" * 99), newer_schema]
)
async def test_a_file_that_cannot_be_used_is_left_alone(start, tmp_path, spoil, caplog):
    (tmp_path / "state").mkdir()
    spoil(file := tmp_path / "state/ledger.sqlite3")
    before = file.read_bytes()
    free, budgeted = await start(), await start(budget={"daily_usd": 9})
    assert ((await free.ask()).status, (await budgeted.ask()).reason) == (200, "ledger_failed")
    assert (await free.metric("ledger_healthy"), file.read_bytes()) == (0, before)
    assert "cannot be written" in caplog.text
    assert "Ledger not usable" in (await free.get("/"))[1]
    file.rename(tmp_path / "damaged")
    assert (await budgeted.ask()).status == 200


async def test_a_full_disk(start, tmp_path, cleanup):
    (state := tmp_path / "state").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", state]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small disk cannot be mounted here")
    cleanup.callback(subprocess.run, ["umount", "-l", state])
    proxy = await start()
    await proxy.ask()
    await proxy.running.recorder.ledger.flush()
    with contextlib.suppress(OSError):
        (state / "filler").write_bytes(bytes(2**20))
    assert [(await proxy.ask()).status for _ in range(5)] == [200] * 5
    await proxy.running.recorder.ledger.flush()
    assert "full" in proxy.running.recorder.ledger.problem
    (state / "filler").unlink()
    cost = await proxy.metric("cost_usd_total")
    await proxy.stop()
    assert proxy.ledger("SELECT count(*) n, sum(cost) cost FROM records") == [
        {"n": 6, "cost": pytest.approx(cost)}
    ]


@pytest.mark.posix
async def test_retention_and_file_modes(start, store, rows):
    with contextlib.closing(store.connect(1)) as db:
        writing.write(
            db, [Record(time=time.time() - days * DAY, asked=f"{days}") for days in (0, 3, 6, 8)]
        )
    proxy = await start(ledger={"retention_days": 7})
    await until(lambda: [row["asked"] for row in rows()] == ["0", "3", "6"])
    assert {file.stat().st_mode & 0o077 for file in proxy.state_dir.glob("[lp]*")} == {0}


@pytest.mark.parametrize("restarts", [0, 2])
async def test_a_clock_that_jumps_ahead_and_back(start, rows, monkeypatch, restarts):
    monkeypatch.setattr(ledger, "MAINTENANCE_SECONDS", 0.02)
    monkeypatch.setattr(retention, "PRUNE_EVERY_SECONDS", 0)
    config = {"budget": {"daily_usd": COST}, "ledger": {"retention_days": 7}}
    proxy, now = await start(**config), time.time
    await proxy.ask()
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() + 100 * DAY)
        for _ in range(restarts):
            await proxy.ask()
            await proxy.stop()
            proxy = await start(**config)
        await asyncio.sleep(0.3)
    assert (len(rows()), (await proxy.ask()).reason) == (1 + restarts, "daily_budget")


async def test_rows_that_wait_at_a_stop_are_written_by_the_next_start(start, store, rows):
    proxy = await start()
    await proxy.running.recorder.ledger.flush()
    with contextlib.closing(store.connect(1)) as db, db.transaction():
        replies = [await proxy.ask(), await proxy.ask()]
        await proxy.stop()
    assert not (rows() or any(each.reason for each in replies))
    for _ in range(2):
        await (await start()).running.recorder.ledger.flush()
        assert len(rows()) == 2 and not list(store.waiting_files())


async def test_a_locked_ledger_is_a_quick_and_passing_fault(start, store):
    proxy = await start(budget={"daily_usd": 9})
    await proxy.ask()
    with contextlib.closing(store.connect(5)) as other, other.transaction():
        answers = await asyncio.wait_for(asyncio.gather(*(proxy.ask() for _ in range(20))), 5)
    assert {(answer.status, answer.reason) for answer in answers} == {(503, "ledger_busy")}

    async def works():
        return (await proxy.ask()).status == 200

    await until(works)


@pytest.mark.posix
async def test_a_deleted_file_is_put_back(start, caplog):
    proxy = await start(budget={"daily_usd": COST})
    await proxy.ask()
    await proxy.running.recorder.ledger.flush()
    shutil.rmtree(proxy.state_dir)
    assert (await proxy.ask()).reason == "daily_budget"
    await proxy.stop()
    assert (len(proxy.ledger()), "was deleted" in caplog.text) == (2, True)


async def test_nothing_sent_is_not_counted_as_sent(start, store, env):
    proxy = await start(routes={"down": {"base_url": f"http://127.0.0.1:{free_port()}/v1"}})
    await proxy.ask(model="down/m")
    await proxy.stop()
    shown = (await execute([*ZDRGATE, "report"], env)).out
    assert "0 to your own servers" in shown and re.search(r"upstream_unreachable +fail +1", shown)


async def test_report(store, proxy, provider, env):
    provider.script = [Say("a"), Say("a", provider="DeepInfra")]
    for model in MODEL, MODEL, "opencode/x":
        await proxy.ask(model=model, headers=session("=cmd()[/x]"))
    await proxy.stop()
    forms = (
        ["--json"],
        ["--by", "provider", "--json"],
        ["--by", "session", "--format", "csv"],
        ["--by", "session"],
    )
    days, providers, sheet, table = await asyncio.gather(
        *(execute([*ZDRGATE, "report", *f], env) for f in forms)
    )
    [day] = json.loads(days.out)
    expected = {"requests": 3, "zdr": 2, "refused": 1, "cost_usd": 2 * COST, "cache_hit_share": 0.6}
    assert day.items() >= (expected | {"interventions": {"zen_refused": 1}}).items()
    assert {row["provider"]: row["zdr"] for row in json.loads(providers.out)} == {
        "Fireworks": 1,
        "DeepInfra": 1,
        "none": 0,
    }
    assert next(csv.DictReader(sheet.out.splitlines()))["session"] == "'=cmd()[/x]"
    assert "=cmd()[/x]" in table.out
    assert "DeepInfra, Fireworks" in table.out


@pytest.mark.parametrize("log_format", ["text", "json"])
async def test_no_content_is_kept_anywhere(start_process, provider, log_format):
    marker = "zq7marker"
    proxy = await start_process(
        server={"log_format": log_format},
        origins={"block": ["*.test"]},
        compaction={"restate": True},
    )
    calls = [
        ("webfetch", {"url": f"http://{marker * 3}.test/{marker}"}),
        ("read", {marker: marker}),
        (marker, "{"),
    ]
    for form in FORMATS:
        provider.script = [
            Say(marker, calls, reasoning=marker),
            as_json({"error": {"message": marker}}, 400),
            Raw([f'data: {{"error": {{"message": "{marker}"}}}}\n\n'.encode()]),
            Raw([f"data: {marker}\n\n".encode()]),
        ]
        while provider.script:
            history = [marker, ("read", {"a": marker}, marker)]
            await proxy.ask(form=form, history=history, headers=OPENCODE, stream=True, user=marker)
    await proxy.http.get(f"http://{marker * 3}.test/{marker}", proxy=proxy.egress_url)
    await proxy.http.post(f"{proxy.url}/{marker}", data=marker)
    reader, writer = await asyncio.open_connection(*proxy.url[7:].split(":"))
    writer.write(f"POST / HTTP/1.1\r\n{marker} {marker}\r\n\r\n".encode())
    await reader.read()
    writer.close()
    kept = (await proxy.get("/metrics"))[1].encode() + (await proxy.get("/"))[1].encode()
    proxy.process.terminate()
    await proxy.process.wait()
    kept += b"".join(file.read_bytes() for file in (proxy.log, *proxy.state_dir.iterdir()))
    assert len(proxy.ledger()) == 14
    assert marker.encode() not in kept
    assert KEY.encode() not in kept
    if log_format == "json":
        assert (
            sum("outcome" in json.loads(line) for line in proxy.log.read_text().splitlines()) == 14
        )
