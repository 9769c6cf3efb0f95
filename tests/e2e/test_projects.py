"""Several clients on one machine, with the real OpenCode."""

import asyncio
import json
import re

import pytest

from tests.support import ways
from tests.support.git import git, repository
from tests.support.network import free_port
from tests.support.private import TELLTALE, lay_out, prose
from tests.support.programs import LATEST_2, both_majors
from tests.support.provider import COST, Say, call
from tests.support.proxy import ROOT, ZDRGATE, execute


@pytest.fixture
async def clients(opencode, another_provider):
    """As the recipe has it. Returns their folder."""
    recipe = (ROOT / "docs/recipes.md").read_text().partition("## Several clients")[2]
    opencode.own = await another_provider()
    text = re.search(r"```toml\n(.*?)```", recipe, re.DOTALL)[1]
    text = text.replace("http://127.0.0.1:11434/v1", opencode.own.url)
    text = text.replace("daily_usd = 5", f"daily_usd = {2 * COST}")
    home = opencode.home
    lay_out(home, {".config/zdrgate/config.toml": text, "keys/acme": "sk-or-acmes-own-key"})
    for name in "acme", "globex", "initech":
        lay_out(repository(home / "clients" / name), {"src/a": "", "README.md": "a"})
    lay_out(globex := home / "clients/globex", {"lib/main.txt": prose(1)})
    git(globex, "add", "-A")
    git(globex, "commit", "-m", "files")
    lay_out(home / "clients", {"src/a": "", "README.md": "a"})
    return home / "clients"


def run_in(opencode, folder, *words):
    command = [*ZDRGATE, "run", "--", "run", "--auto", *words]
    return execute(command, opencode.env | {"PWD": str(folder)}, folder)


@both_majors
@pytest.mark.parametrize(("start", "place"), [(".", "globex"), ("initech", "../globex")])
async def test_no_text_of_a_local_only_project(opencode, clients, provider, version, start, place):
    shell, path = ("shell", "path") if version == LATEST_2 else ("bash", "filePath")
    file = f"{place}/lib/main.txt"
    commands = [each for each in ways.commands("bash", "shows", file) if "cat" in each]
    commands += [f"git -C {place} log -p", f"grep -rh . {place}/.. --include '*.txt'"]
    commands += [f"""python3 -c 'print(open("{place}" + "/lib/" "main.txt").read())'"""]
    provider.script = [
        *(
            Say(
                calls=[
                    (shell, {"command": each}) for each in (*commands[at : at + 10], f"echo {at}")
                ]
            )
            for at in range(0, len(commands), 10)
        ),
        call("read", **{path: str(clients / "globex/lib/main.txt")}),
        call("grep", pattern="z", path=str(clients)),
        Say("done"),
    ]
    result = await run_in(opencode, clients / start, "go")
    assert (result.code, provider.script) == (0, []), result
    everything = "".join(each.text for each in provider.received)
    assert not TELLTALE.search(everything) and "zdrgate withheld" in everything
    assert ("globex/ is closed to this run by projects." in result.err) == (start == ".")


@both_majors
async def test_two_clients_at_once(opencode, clients, provider, version):
    shell = "shell" if version == LATEST_2 else "bash"

    def answer(sent):
        steps = sent.text.count('"role": "tool"')
        return call(shell, command=f"sleep 1; echo {steps}") if steps < 5 else Say("done")

    provider.default = answer
    await run_in(opencode, clients / "initech", "--help")  # so that they do not race to set it up
    acme, initech = await asyncio.gather(
        *(
            run_in(opencode, clients / name, f"work for {name[::-1]}")
            for name in ("acme", "initech")
        )
    )
    assert "project_budget" in acme.err and "$0.02 a day for " in acme.err, acme
    assert initech.code == 0 and "interventions: none" in initech.err, initech
    for sent in provider.received:
        assert ("for emca" in sent.text) == sent.headers["Authorization"].endswith("acmes-own-key")
    done = await opencode.zdrgate("forget", clients / "acme", "--yes")
    [command] = re.findall(r"opencode (session delete \S+)", done.out)
    own = ["--standalone"] * (version == LATEST_2)
    await execute([opencode.program, *command.split(), *own], opencode.env, clients / "acme")
    assert "It has 0 sessions" in (await opencode.zdrgate("forget", clients / "acme")).out


@both_majors
async def test_under_serve(opencode, clients, provider, start_process, version):
    proxy = await start_process()
    opencode.env["ZDRGATE_SERVER__PORT"] = proxy.url.rpartition(":")[2]
    opencode.configure(**json.loads((await opencode.zdrgate("config", "opencode")).out))
    command = [opencode.program, "run", "a first prompt", *["--standalone"] * (version == LATEST_2)]
    for name in "globex", "acme":
        result = await execute(command, opencode.env | {"PWD": str(clients / name)}, clients / name)
        assert ("local_only" in result.output, bool(provider.received)) == (
            name == "globex",
            name == "acme",
        ), result
    assert {each.headers["Authorization"] for each in provider.received} == {
        "Bearer sk-or-acmes-own-key"
    }


@both_majors
async def test_a_server_that_is_down(opencode, clients, version):
    opencode.env["ZDRGATE_ROUTES__OLLAMA__BASE_URL"] = f"http://127.0.0.1:{free_port()}/v1"
    result = await execute([*ZDRGATE, "run"], opencode.env, clients / "globex")
    assert result.code == 2 and "your server did not answer: ollama" in result.err, result
