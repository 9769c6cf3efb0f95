"""A session's own lists and newest request, who may see them, and `--capture`."""

import hashlib
import json
import re
from base64 import b64encode

import pytest

from tests.support.formats import CHAT, FORMATS
from tests.support.git import git, repository
from tests.support.page import read
from tests.support.private import lay_out, prose
from tests.support.product import OPENCODE_1, Run, capture, departures, setting_names
from tests.support.provider import COST, call
from tests.support.proxy import KEY, OPENCODE, ZDRGATE, execute, until, user
from tests.support.secrets import made_up

SECRET, PAGE = made_up(), "?session=ses_1"
HISTORY = [
    "<script>alert(1)</script>",
    ("bash", {"command": "cat conf/.env"}, f"SHOP_API_KEY={SECRET}"),
    ("read", {"filePath": "src/<b>.py"}, "print(1)"),
]


def basic(password):
    return {"Authorization": "Basic " + b64encode(f"me:{password}".encode()).decode()}


def as_its_user(proxy):
    return basic(proxy.running.access.page_key)


@pytest.mark.parametrize("form", FORMATS, ids=repr)
async def test_the_lists_and_the_request(proxy, provider, form):
    provider.script = [call("webfetch", url="https://docs.example.com/a?b")]
    await proxy.ask(form=form, history=HISTORY, headers=OPENCODE)
    auth = as_its_user(proxy)
    assert (await read(proxy, PAGE, "files", headers=auth)).endswith("conf/.env src/<b>.py")
    assert "masked SHOP_API_KEY in conf/.env" in await read(proxy, PAGE, "found", headers=auth)
    assert (await read(proxy, PAGE, "hosts", headers=auth)).endswith(" docs.example.com")
    _, page = await proxy.get(f"/{PAGE}", headers=auth)
    placeholder = re.search(r"ZDRSECRET_[0-9a-f]{16}", provider.received[0].text)[0]
    mark = re.search(rf'SHOP_API_KEY=<mark id="([\w-]+)">{placeholder}</mark>', page)[1]
    assert f'href="#{mark}"' in page and "&lt;script&gt;alert" in page
    assert SECRET not in page and "<script>alert" not in page and "<b>.py" not in page


async def test_a_value_that_an_own_server_got_is_still_not_shown(start, another_provider):
    own = await another_provider()
    proxy = await start(routes={"lab": {"base_url": own.url}})
    await proxy.ask(history=HISTORY, headers=OPENCODE, model="lab/qwen3")
    page = await read(proxy, PAGE, headers=as_its_user(proxy))
    assert SECRET in own.received[0].text and SECRET not in page
    assert "sent as it is SHOP_API_KEY" in page


@pytest.mark.parametrize("token", [None, "agents-token"])
async def test_what_the_agent_has_does_not_open_it(start, token):
    proxy = await start(server={"token": token})
    bearer = {"Authorization": f"Bearer {token}"}
    await proxy.ask(history=HISTORY, headers=OPENCODE | bearer)
    for login in bearer, basic(token or ""):
        page = await read(proxy, PAGE, headers=login)
        assert "with a password" in page and "conf/.env" not in page and "alert" not in page
        assert (await proxy.get(f"/{PAGE}&unlock=1", headers=login))[0] == 401


async def test_only_its_own_user_sees_it(start):
    names = "ann", "bob"
    proxy = await start(
        users={name: {"token_sha256": hashlib.sha256(name.encode()).hexdigest()} for name in names}
    )
    await proxy.ask(history=HISTORY, headers=OPENCODE | {"x-api-key": "ann"})
    readers = [*map(basic, names), as_its_user(proxy)]
    pages = [await read(proxy, "?session=ann/ses_1", headers=each) for each in readers]
    assert ["conf/.env" in each or "alert" in each for each in pages] == [True, False, False]


async def test_it_is_bounded_and_says_so(proxy, monkeypatch):
    monkeypatch.setattr(departures, "MAX_REPORTED", 1)
    monkeypatch.setattr(departures, "MAX_REQUEST_BYTES", 100)
    await proxy.ask(history=HISTORY, headers=OPENCODE)
    page = await read(proxy, PAGE, headers=as_its_user(proxy))
    assert "not whole" in page and "too large to keep" in page


async def test_a_restart_keeps_the_lists_and_counts_nothing_twice(start, tmp_path):
    lay_out(tmp_path, {"deal.md": prose(1)})
    config = {"server": {"token": "a"}, "privacy": {"private_files": [str(tmp_path / "deal.md")]}}
    for marker in {}, {"cache_control": {"type": "ephemeral"}}:
        proxy, body = await start(**config), CHAT.body(HISTORY)
        body["messages"] += [
            {"role": "user", "content": [{"type": "text", "text": prose(1)} | marker]}
        ]
        await proxy.ask(body, headers=OPENCODE | {"x-api-key": "a"})
        await proxy.stop()
    page = await read(await start(**config), PAGE, headers=as_its_user(proxy))
    for said in (
        "2 requests",
        "conf/.env",
        "deal.md 1 passage",
        "Secrets masked 1 ",
        "only in memory",
    ):
        assert said in page
    assert "not whole" not in page


async def test_what_was_not_sent_is_not_listed(proxy, tmp_path):
    lay_out(top := repository(tmp_path / "shop"), {".aiignore": "deal.md", "deal.md": prose(1)})
    lay_out(top, {"api/src/a.py": "", "api/src/b.py": ""})
    history = [
        ("bash", {"command": "cat /etc/shadow"}, "cat: /etc/shadow: Permission denied"),
        ("bash", {"command": "cat ../deal.md"}, prose(1)),
        ("bash", {"command": "cat src/*.py"}, "print(1)"),
    ]
    await proxy.ask(history=history, headers=OPENCODE, system=f"Working directory: {top}/api")
    listed = await read(proxy, PAGE, "files", headers=as_its_user(proxy))
    assert listed.endswith(" 2 api/src/a.py api/src/b.py")


async def test_an_escaped_secret_is_not_shown(start):
    proxy = await start(secrets={"mode": "observe"})
    body = CHAT.body([("write", {"filePath": ".env", "content": f"API_KEY=§{SECRET}"}, "ok")])
    body = json.loads(json.dumps(body).replace("\\\\u00a7", r"\\u0061"))
    await proxy.ask(body, headers=OPENCODE)
    assert SECRET[-12:] not in await read(proxy, PAGE, headers=as_its_user(proxy))


@pytest.mark.parametrize(
    "config", [{"ledger": {"file_names": False}}, {"users": {"ann": user("a")}}]
)
async def test_where_no_files_name_reaches_the_disk(start, config):
    proxy, is_ann = await start(**config), "users" in config
    await proxy.ask(history=HISTORY, headers=OPENCODE | {"x-api-key": "a"})
    page, login = ("?session=ann/ses_1", basic("a")) if is_ann else (PAGE, as_its_user(proxy))
    assert (await read(proxy, page, "files", headers=login)).endswith(" 2 conf/.env src/<b>.py")
    await proxy.stop()
    kept = b"".join(file.read_bytes() for file in proxy.state_dir.rglob("*") if file.is_file())
    assert b"SHOP_API_KEY" in kept and b"conf/" not in kept and SECRET.encode() not in kept
    assert "is not kept" in await read(await start(**config), page, "files", headers=login)


async def test_a_runs_budget_covers_all_its_sessions(start, provider):
    proxy = await start(run=Run(OPENCODE_1, "a", budget_usd=1.5 * COST))
    reasons = [(await proxy.ask(headers={"x-session-id": each})).reason for each in "abc"]
    assert reasons == [None, None, "run_budget"] and len(provider.received) == 2


async def test_serve_captures_what_leaves_and_nothing_else(start_process, provider, tmp_path):
    proxy = await start_process([*ZDRGATE, "serve", "--capture", folder := tmp_path / "a/b"])
    await proxy.ask(model="opencode/zen")
    await proxy.ask(history=HISTORY, headers=OPENCODE)
    [text] = await until(lambda: list(filter(None, (f.read_text() for f in folder.iterdir()))))
    assert text.encode() == provider.received[0].raw and KEY not in text and SECRET not in text
    assert "capturing every prompt" in proxy.log.read_text()


def test_a_capture_deletes_only_its_own_oldest(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "MAX_BYTES", 25)
    (tmp_path / "0-mine.json").write_text("mine" * 99)
    sealed = type("Sealed", (), {"route": type("Route", (), {"name": "a"})})
    for letter in b"a", b"b", b"c":  # each in a run of its own
        sealed.body, kept = letter * 10, capture.Capture(tmp_path)
        kept.on_departure(sealed)
        assert not kept.close()
    assert [file.read_text()[0] for file in sorted(tmp_path.iterdir())] == ["m", "b", "c"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--capture", "file/a"], "cannot capture into"),
        (["--summary", "."], "it is a folder"),
        (["--budget", "inf"], "an amount in dollars"),
    ],
)
async def test_a_bad_flag_stops_the_run_before_it_starts(env, tmp_path, words, cause):
    (tmp_path / "file").touch()
    result = await execute([*ZDRGATE, "run", *words], env, tmp_path)
    assert (result.code, cause in result.err) == (2, True), result


def test_only_the_flag_turns_the_capture_on():
    assert not [name for name in setting_names() if "capture" in name]


def test_a_capture_inside_a_project_is_ignored_by_git(tmp_path):
    repository(tmp_path)
    capture.Capture(tmp_path / "prompts").close()
    assert git(tmp_path, "check-ignore", "prompts/a.json")
