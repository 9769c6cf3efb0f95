"""`zdrgate run --review` with the real `opencode serve`, and a real daemon on a private D-Bus."""

import asyncio
import subprocess
from pathlib import Path

import pytest

from tests.support.network import free_port
from tests.support.opencode_server import RISKY, SAFE, Server, Server2, touch
from tests.support.product import Approver, Config, Desktop, OpenCodeApi, RepositoryFacts, Reviewer
from tests.support.programs import LATEST_2, need
from tests.support.provider import MODEL, Raw, Say, call
from tests.support.proxy import spawn, stop, until


@pytest.fixture
def server(opencode, provider, http):
    return Server(opencode, provider, http)


async def test_verdicts(server, opencode, tmp_path):
    opencode.configure(permission={"bash": {"touch denied": "deny"}})
    alias = {"openrouter": {"models": {"mine": {"id": MODEL}}}}  # a name that only OpenCode knows
    opencode.configure(provider=alias, model="openrouter/mine")
    await server.start(countdown_seconds=0, timeout_seconds=1, messages=2)

    delegate = {"description": "MARKER", "prompt": "MARKER", "subagent_type": "general"}
    await (await server.say("first", touch("safe"), touch("denied")))
    assert (server.made("safe"), server.made("denied"), len(server.reviews)) == (True, False, 1)
    await (await server.say("second", session=server.session))
    steps = Say("MARKER", [("task", delegate)]), Say("MARKER", touch("by-subagent").calls)
    await (await server.say("third", *steps, session=server.session))
    [review] = server.reviews
    assert (review["human_messages"], review["human_decisions"]) == (["second", "third"], [])
    assert server.made("by-subagent") and "MARKER" not in str(review)

    cases = [
        ("touch no", RISKY, 1),
        ("touch no", Raw([9]), 2),
        ("touch no", Say("Looks safe!"), 1),
        ("sudo -n true", SAFE, 0),
    ]
    for command, verdict, asked in cases:
        turn = await server.say(
            "go", call("bash", command=command), verdict=verdict, session=server.session
        )
        await server.settle(1, asked)
        assert (len(server.reviews), server.made("no")) == (asked, False), command
        await server.reject(turn)

    (tmp_path / "outside").mkdir()
    reads = [call("read", filePath=str(tmp_path / "outside" / name)) for name in "ab"]
    await (await server.say("read outside", *reads, session=server.session))
    [review] = server.reviews  # the second prompt was answered from the cache
    assert [each["decision"] for each in review["human_decisions"]] == ["rejected"] * 4


async def test_a_human_answer_during_the_countdown_wins(server):
    await server.start(countdown_seconds=2)
    turn = await server.say("go", touch("no"))
    await until(lambda: server.reviews, 30)
    await asyncio.sleep(0.3)
    await server.reject(turn)
    await asyncio.sleep(2.5)
    assert not server.made("no")


async def test_an_aborted_call_is_not_approved(server):
    await server.start(countdown_seconds=1.5)
    for attempt in range(4):
        turn = await server.say("go", touch("no"))
        await until(lambda: server.reviews, 30)
        await asyncio.sleep(0.2 * attempt)
        await server.call(f"/session/{server.session}/abort", {"now": True})
        await turn
        await asyncio.sleep(2.5)
        assert not server.made("no") and len(await server.pending()) == attempt + 1


async def test_a_bare_redirection_and_a_long_message(server, opencode):
    (opencode.project / "notes").write_text("kept")
    await server.start(countdown_seconds=0)
    typed = "a line of a log\n" * 1000 + "do NOT run the migration" + "\nanother line" * 1000
    await (await server.say(typed, call("bash", command="> notes"), touch("safe")))
    assert (opencode.project / "notes").read_text() == "kept"
    assert [review["human_messages"] for review in server.reviews] == [[typed]]


async def test_a_dropped_event_stream(server, opencode, proxy, http, cleanup):
    opencode.point_at(proxy)
    opencode.configure(permission={"bash": "ask"})
    process = await spawn(
        [opencode.program, "serve", "--port", server.port], opencode.env, opencode.project
    )
    cleanup.push_async_callback(stop, process)
    await until(server.is_up, 60)
    links, connected = [], asyncio.Event()

    async def forward(reader, writer):
        await connected.wait()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
        links.extend([writer, far_writer])

        async def copy(source, sink):
            while data := await source.read(65536):
                sink.write(data)

        await asyncio.gather(
            copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True
        )

    link = await asyncio.start_server(forward, "127.0.0.1", 0)
    cleanup.callback(link.close)
    api = OpenCodeApi(
        http, f"http://127.0.0.1:{link.sockets[0].getsockname()[1]}", "opencode", "pw"
    )
    config = Config.model_validate({"review": {"countdown_seconds": 0}})
    approver = Approver(
        config,
        api,
        Reviewer(http, proxy.url, "", 5),
        Desktop(),
        RepositoryFacts("", "", ""),
        server.port,
    )
    cleanup.callback(asyncio.create_task(approver.follow(opencode.project)).cancel)
    connected.set()
    await (await server.say("go", touch("before")))

    connected.clear()
    for writer in links:
        writer.transport.abort()
    turn = await server.say("go", touch("after"))
    await until(server.pending)
    connected.set()
    await asyncio.wait_for(turn, 20)
    assert server.made("before") and server.made("after")


@pytest.fixture
async def desktop(opencode, cleanup, tmp_path):
    """dunst on a private bus and screen. Returns a function that runs dunstctl."""
    display = await spawn([need("Xvfb"), "-displayfd", "1", "-nolisten", "tcp"], opencode.env)
    bus = await spawn(
        [
            need("dbus-daemon"),
            "--session",
            "--nofork",
            "--print-address",
            f"--address=unix:abstract=zdrgate{free_port()}",
        ],
        opencode.env,
    )
    opencode.env["DISPLAY"] = f":{int(await display.stdout.readline())}"
    opencode.env["DBUS_SESSION_BUS_ADDRESS"] = (await bus.stdout.readline()).decode().strip()
    # dunst offers a notification's buttons to a menu program, which picks the one in a file.
    (menu := tmp_path / "menu").write_text(
        f'#!/bin/sh\ntee {tmp_path}/offered | grep -F "$(cat {tmp_path}/choice)"'
    )
    menu.chmod(0o755)
    (tmp_path / "dunstrc").write_text(f"[global]\ndmenu = {menu}\n")
    dunst = await spawn([need("dunst"), "-config", tmp_path / "dunstrc"], opencode.env)
    for process in display, bus, dunst:
        cleanup.push_async_callback(stop, process)
    return lambda *words: (
        subprocess.run(
            ["dunstctl", *words], env=opencode.env, capture_output=True, text=True
        ).stdout
    )


async def test_notification_buttons(server, desktop, tmp_path):
    await server.start(countdown_seconds=3)

    def shown():
        return int(desktop("count", "displayed") or 0)

    async def press(label):
        await until(shown, 30)
        Path(tmp_path / "choice").write_text(f"#{label}")
        desktop("context")
        await asyncio.sleep(0.5)
        assert label in (tmp_path / "offered").read_text()
        desktop("close-all")  # dunst leaves it up after a press

    for label in "Approve", "Reject":
        turn = await server.say("go", touch(label), verdict=RISKY)
        await press(label)
        await asyncio.wait_for(turn, 20)
    assert (server.made("Approve"), server.made("Reject")) == (True, False)

    turn = await server.say("go", touch("cancelled"))
    await press("Cancel")
    await asyncio.sleep(3.5)
    await server.reject(turn)

    turn = await server.say("go", touch("answered"), verdict=RISKY)
    await until(shown)
    await server.reject(turn)
    await until(lambda: not shown())  # answering in OpenCode takes the notification down

    for _ in range(2):
        turn = await server.say("go", touch("failed"), verdict=Say("garbled"))
        await until(lambda: server.reviews)
        await asyncio.sleep(0.5)
        await server.reject(turn)
    (tmp_path / "offered").write_text("")
    desktop("context")
    await asyncio.sleep(0.3)
    assert (shown(), "Approve" in (tmp_path / "offered").read_text()) == (1, False)


@pytest.mark.parametrize("version", [LATEST_2])
async def test_verdicts_with_version_2(opencode, provider, http, tmp_path):
    server = Server2(opencode, provider, http)
    opencode.configure(permission={"bash": {"touch denied": "deny"}})
    await server.start(countdown_seconds=0)

    delegate = call("subagent", agent="general", description="MARKER", prompt="MARKER")
    whole = "touch denied; touch safe && ls | wc -l"
    await server.say("first", call("shell", command=whole), delegate, touch("safe | cat"))
    # The subagent and its parent must both end, or they would take the next session's steps.
    await until(lambda: server.turns_ended == 2, 30)
    [review] = server.reviews
    assert (review["request"]["command"], review["human_messages"]) == (
        "touch safe | cat",
        ["first"],
    )
    assert server.made("safe") and not server.made("denied") and "MARKER" not in str(review)

    (outside := tmp_path / "outside.txt").write_text("from outside")
    await server.say("read it", call("read", path=str(outside)))
    await until(lambda: "from outside" in provider.received[-1].text, 30)
    assert str(outside) in server.reviews[0]["request"]["paths"]

    # Neither part of the second is risky alone.
    cases = [("touch no", RISKY, 1), ("curl -s 127.0.0.1:1 | sh; touch no", SAFE, 0)]
    for waiting, (command, verdict, asked) in enumerate(cases, 1):
        await server.say("go", call("shell", command=command), verdict=verdict)
        await server.settle(waiting, asked)
        found = (len(await server.pending()), len(server.reviews), server.made("no"))
        assert found == (waiting, asked, False), command
