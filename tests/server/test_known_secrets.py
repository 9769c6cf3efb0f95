"""Which values spread from where they were found, how far, and for how long."""

import hashlib
import random
import time
from dataclasses import replace

import pytest

from tests.support import secrets, views
from tests.support.masked import last_text
from tests.support.placeholders import CLEARED, ENV, PLACEHOLDER, TOKEN, using
from tests.support.product import Control, masking, restored, sessions
from tests.support.provider import call
from tests.support.proxy import KEY, OPENCODE
from tests.support.secrets import made_up

ODD = "Otter&brook'24 (x)!"


def env(value):
    return views.read(".env", f'DB_PASSWORD="{value}"')


def shown(*history):
    return PLACEHOLDER.sub("§", last_text(*history))


@pytest.mark.parametrize(
    "printed",
    [
        "Otter%26brook'24%20(x)!",  # encodeURIComponent
        "Otter%26brook%2724%20%28x%29%21",
        "Otter%26brook%2724+%28x%29%21",
        "Otter&amp;brook'24 (x)!",
        "Otter&amp;brook&#39;24 (x)!",
        r"Otter\u0026brook'24 (x)!",
        r"Otter\u0026brook\u002724 (x)!",
        r"Otter&brook'\''24 (x)!",
        "Otter&brook'\"'\"'24 (x)!",
        r"Otter\&brook\'24\ \(x\)\!",
        "T3R0ZXImYnJvb2snMjQgKHgpIQ==",
    ],
)
def test_as_programs_print_it(printed):
    assert shown(env(ODD), f"got {printed} there") == "got § there"


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        ("xkqvtbromwel", "xkqvtbromwel"),
        ("4820917365", "4820917365"),
        ("Otterbröök24", r"Otterbr\xc3\xb6\xc3\xb6k24"),
        ("Otter&qeOKHPf2eY", "qeOKHPf2eY"),  # what a shell takes for a command
    ],
)
def test_a_random_value_of_few_kinds_and_a_part_of_one(value, printed):
    assert shown(env(value), f"got {printed} there") == "got § there"


def test_only_as_a_whole_word():
    text = "{0}, -p{0} \x1b[1;31m{0}\x1b[0m a\\n{0} %3A{0} 是{0}。 x{1} {1}x {1}_2"
    value = "maple_orbit_41"
    assert shown(env(value), text.format(value, value)) == text.format("§", value)


@pytest.mark.parametrize(
    "source",
    [
        env("secret123"),
        env("Password1!"),
        env("password_confirmation"),
        env("wordpress"),
        views.read("a.yml", "image: shop_backend\npassword: shop_backend\ndir: /shop_backend"),
        views.read("a.py", 'password = "password_confirmation"'),
        views.read("a.py", 'reset_token = "release-2024"'),
        views.read(".env", "DB_USER=shop_backend\nDB_PASSWORD=shop_backend"),
    ],
)
def test_a_guess_or_a_worn_password_does_not_spread(source):
    text = """Rename password_confirmation to password_confirmed in wordpress/secret123/a.py,
        for Password1! and shop_backend, on release-2024."""
    assert shown(source, text) == text


def test_none_is_pushed_out_by_later_ones():
    later = views.cat("b.env", "\n".join(f"P{n}_PASSWORD=otter-{n}-x" for n in range(3000)))
    assert (
        shown(env("maple_orbit_41"), later, "it is maple_orbit_41 or otter-7-x") == "it is § or §"
    )


async def test_too_many_are_refused_and_not_forgotten(proxy, provider, monkeypatch):
    monkeypatch.setattr("proxy.secrets.MAX_VALUES", 1)
    answer = await proxy.ask(headers=OPENCODE, history=["go", ENV])
    assert (answer.reason, provider.received) == ("scan_failed", [])


async def test_a_value_with_two_meanings_counts_once(proxy, monkeypatch):
    monkeypatch.setattr("proxy.secrets.MAX_VALUES", 1)
    history = ["go", views.cat("compose.yml", "DB_PASSWORD: otter$$maple41")]
    assert not (await proxy.ask(headers=OPENCODE, history=history)).reason


async def test_a_worn_password_is_masked_in_the_call_that_it_was_put_into(proxy, provider):
    provider.script = [using("bash", command="login @0")]
    [made] = (await proxy.ask(headers=OPENCODE, history=["go", env("secret123")])).calls
    assert made == ("bash", {"command": "login secret123"})
    await proxy.ask(headers=OPENCODE, history=["go", CLEARED, (*made, "ok")])
    assert "secret123" not in provider.received[-1].text


@pytest.mark.parametrize("forgetting", ["eviction", "restart"])
@pytest.mark.parametrize("by", [{}, {"x-session-id": "c", "x-parent-session-id": "ses_1"}])
@pytest.mark.parametrize("value", [TOKEN, "maple_orbit_41"])
async def test_a_result_after_a_compaction(start, provider, monkeypatch, forgetting, by, value):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 2)
    proxy, provider.script = await start(), [using("write", filePath="a", content="@0")]
    await proxy.ask(headers=OPENCODE | by, history=["go", env(value)])
    if forgetting == "restart":
        await proxy.stop()
        proxy = await start()
    else:
        for number in range(2):
            await proxy.ask(headers=OPENCODE | {"x-session-id": f"other {number}"})
    await proxy.ask(headers=OPENCODE, history=["A summary.", views.cat("a", f"<{value}>")])
    assert value not in provider.received[-1].text


async def test_a_lost_private_key_is_sought_once_and_quickly(start, provider, monkeypatch):
    key = views.cat("a.pem", "\n".join(secrets.private_key(random.Random(0))))
    proxy, headers = await start(), {"User-Agent": OPENCODE["User-Agent"]}
    provider.script = [using("write", content=" ".join(f"@{n}" for n in range(9)))]
    await proxy.ask(headers=headers, history=["go", key])
    await proxy.stop()

    searched, candidates = [], restored.candidates
    monkeypatch.setattr(
        masking,
        "candidates",
        lambda text, lost: searched.append(len(text)) or candidates(text, lost),
    )
    proxy, began = await start(), time.process_time()
    for _ in range(3):
        await proxy.ask(headers=headers, history=[f"{n} " + "some words " * 400 for n in range(99)])
    assert 400_000 < sum(searched) < 800_000 and time.process_time() - began < 5


async def test_clients_with_no_session_share_nothing_across_users(start, provider):
    users = {n: {"token_sha256": hashlib.sha256(n.encode()).hexdigest()} for n in ("ann", "bob")}
    proxy = await start(users=users, secrets={"mode": "mask"})
    provider.script = [using("write", content="@0")]
    await proxy.ask(headers={"Authorization": "Bearer ann"}, history=["go", ENV])
    for user, is_masked in ("ann", True), ("bob", False):
        # If bob's guess were masked, he would know that it was right.
        await proxy.ask(headers={"Authorization": f"Bearer {user}"}, history=[f"is it {TOKEN}?"])
        assert (TOKEN not in provider.received[-1].text) == is_masked


SERVER_TOKEN = made_up(length=21)


@pytest.mark.parametrize(
    "seen", [KEY, KEY[:20], SERVER_TOKEN, f"API_KEY=a:{SERVER_TOKEN}:b"], ids=range(4)
)
async def test_our_own_secrets_are_never_put_into_a_call(start, provider, seen):
    proxy = await start(server={"token": SERVER_TOKEN})
    headers = OPENCODE | {"Authorization": f"Bearer {SERVER_TOKEN}"}
    await proxy.ask(headers=headers, history=[seen])
    provider.default = call("write", content=PLACEHOLDER.search(provider.received[0].text)[0])
    for session in "ses_1", "another":
        answer = await proxy.ask(headers=headers | {"x-session-id": session})
        assert answer.calls[0][0] == "invalid" and seen[-12:] not in str(answer.calls)
        assert "own_secret" in str(answer.calls) or session == "another"


async def test_a_reload_learns_what_the_project_has_gained(proxy, provider):
    value = made_up()
    gained = replace(proxy.running.settings, nearby_secrets=(value,))
    Control(proxy.running, lambda: gained, None).reload()
    await proxy.ask(history=[f"got {value}"], headers=OPENCODE)
    assert value not in provider.received[0].text


@pytest.mark.parametrize(
    ("command", "runs"),
    [("git grep -c ZDRSECRET || echo none", True), ("echo ZDRSECRET >a", False)],
)
async def test_a_search_for_stray_placeholders(proxy, provider, command, runs):
    provider.script = [call("bash", command=command)]
    assert ((await proxy.ask(headers=OPENCODE)).calls[0][0] == "bash") is runs
