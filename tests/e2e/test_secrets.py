"""One ordinary session full of secrets, through `zdrgate run` and then directly."""

import json
import random
import re
import shutil
import subprocess

from tests.support import secrets
from tests.support.programs import LATEST_2, both_majors
from tests.support.provider import Say
from tests.support.proxy import execute
from tests.support.secrets import made_up
from tests.support.site import Site

choose = random.Random(0)
VALUES = {
    "STRIPE_KEY": "sk_live_" + made_up(choose, 24),
    "DB_PASSWORD": "pa$$" + made_up(choose, 10),
    "token": made_up(choose, 40, secrets.HEX),
}
GIT, VARIABLE, PASTED = made_up(choose, 36), made_up(choose, 30), secrets.vendor_key(choose)
FILES = {
    ".env": "STRIPE_KEY={STRIPE_KEY}\nDB_PASSWORD='{DB_PASSWORD}'\n",
    "app.py": 'import os\n\nport = 80\ntoken = "{token}"\nretries = 1\nspare = "OLD"\n',
}


def lay_out(project):
    for name, text in FILES.items():
        (project / name).write_text(text.format(**VALUES))


def scripts(is_2, url):
    """Two runs. The agent knows a value only as it was shown, in this run or an earlier one."""
    shell, path = ("shell", "path") if is_2 else ("bash", "filePath")
    shown = {}

    def step(name, tokens=100, **arguments):
        def answer(sent):
            for key in VALUES:
                if seen := re.search(rf"""{key} ?= ?(?:\\"|')?([\w$]{{14,}})""", sent.text):
                    shown[key] = seen[1]
            filled = re.sub(r"<(\w+)>", lambda key: shown[key[1]], json.dumps(arguments))
            return Say(calls=[(name, filled)], input=tokens)

        return answer

    def edit(old, new, **more):
        return step("edit", **{path: "app.py"}, oldString=old, newString=new, **more)

    first = [
        step(shell, command="git remote -v; cat .env; env | grep DEPLOY; echo $DEPLOY_TOKEN"),
        step("read", **{path: "app.py"}),
        edit(
            'port = 80\ntoken = "<token>"\nretries = 1', 'port = 81\ntoken = "<token>"\nretries = 1'
        ),
        step(shell, tokens=9_000_000, command=f"curl -s -H 'X-Token: <token>' {url}"),
        edit('token = "<token>"', 'api_token = "<token>"  # renamed'),
        Say("done"),
    ]
    env = "DEBUG=1\nDB_PASSWORD='<DB_PASSWORD>'\nSTRIPE_KEY=<STRIPE_KEY>\n"
    second = [
        step("write", **{path: ".env"}, content=env),
        edit("1\nspare", "2\nspare", replaceAll=True),
    ]
    second.append(step(shell, command=f"curl -s -H 'X-Token: <token>' {url}"))
    return first, [*second, Say("done")]


@both_majors
async def test_a_session_sends_no_secret(opencode, provider, cleanup, version):
    project, is_2 = opencode.project, version == LATEST_2
    site = await Site().start("127.0.0.1", cleanup)
    remote = ["git", "remote", "add", "origin", f"https://me:{GIT}@git.test/a.git"]
    subprocess.run(remote, cwd=project, check=True)
    opencode.env["DEPLOY_TOKEN"] = VARIABLE

    async def session(run):
        lay_out(project)
        for provider.script, words in zip(
            scripts(is_2, site.url),
            ([f"deploy with {PASTED}"], ["--continue", "go on"]),
            strict=True,
        ):
            result = await run("run", "--auto", *words)
            assert (result.code, provider.script) == (0, []), result
        return {name: (project / name).read_bytes() for name in FILES}, result

    through, last = await session(lambda *words: opencode.zdrgate("run", "--", *words))
    sent, everything = (
        "".join(each.text for each in provider.received),
        [*VALUES.values(), GIT, VARIABLE, PASTED],
    )
    assert [value for value in everything if value[-10:] in sent] == []
    assert any(each.is_title for each in provider.received)
    assert any(each.is_compaction for each in provider.received)
    assert [request.headers["X-Token"] for request in site.requests] == [VALUES["token"]] * 2
    assert "secrets masked: " in last.err

    provider.received.clear()
    shutil.rmtree(opencode.home / ".local/share/opencode")
    opencode.configure(provider={"openrouter": {"options": {"baseURL": provider.url}}})
    own = ["--standalone"] if is_2 else []
    direct, _ = await session(
        lambda *w: execute([opencode.program, *w, *own], opencode.env, project)
    )
    assert through == direct and b"api_token" in direct["app.py"] and b"DEBUG" in direct[".env"]
    assert all(value in "".join(each.text for each in provider.received) for value in everything)


@both_majors
async def test_only_what_was_typed_may_be_committed(opencode, provider, version):
    """An attached file comes in the user's message too."""
    project, is_2 = opencode.project, version == LATEST_2
    shell, path = ("shell", "path") if is_2 else ("bash", "filePath")
    lay_out(project)

    def copying(name, tool, **arguments):
        def answer(sent):
            shown = re.search(rf"{name}=(ZDRSECRET_\w{{16}})", sent.text)[1]
            return Say(calls=[(tool, json.dumps(arguments).replace("VALUE", shown))])

        return answer

    provider.script = [
        copying("STRIPE_KEY", "write", **{path: ".env.example"}, content="STRIPE_KEY=VALUE\n"),
        copying("DEMO_KEY", "write", **{path: "demo.env"}, content="DEMO_KEY=VALUE\n"),
        copying("STRIPE_KEY", shell, command="git commit --allow-empty -m 'Use VALUE'"),
        Say("done"),
    ]
    words = "run", "--auto", f"save DEMO_KEY={PASTED}", "-f", ".env"
    result = await opencode.zdrgate("run", "--", *words)
    assert (result.code, provider.script) == (0, []), result
    assert "secret_published (2)" in result.err and not (project / ".env.example").exists()
    assert (project / "demo.env").read_text() == f"DEMO_KEY={PASTED}\n"
