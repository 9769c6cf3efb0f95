"""Calls from a client on Windows or macOS: their shells, and their ways to spell a path."""

import re
from base64 import b64encode

import pytest

from tests.support.formats import CHAT
from tests.support.product import GENERIC, AlwaysAskRules, CallContext, OwnFiles
from tests.support.provider import call
from tests.support.proxy import OPENCODE_2

URL = "http://blocked.example/a"
FETCHES = [
    "$r = Invoke-RestMethod -Uri 'URL'",
    '$u = "URL"; $r = irm $u',
    "(iwr -UseBasicParsing -Uri:'URL').Content",
    "if ($true) { try { curl.exe -s URL } catch {} }",
    "$p = @{ Uri = 'URL'; Method = 'Get' }; Invoke-WebRequest @p",
    "foreach ($u in 'http://a.example', 'URL') { iwr $u }",
    "'URL' | ForEach-Object { irm $_ }",
    '"It said: $(irm URL)"',
    "i`wr `\n  URL",
    "& 'C:\\Windows\\System32\\curl.exe' URL",
    "(New-Object Net.WebClient).DownloadString('URL')",
    "[Net.Http.HttpClient]::new().GetStringAsync('URL').Result",
    "Start-Process URL",
    "Start-Process curl.exe -ArgumentList '-s', 'URL'",
    "Start-BitsTransfer -Source URL -Destination a",
    "$h = 'blocked.example'; irm ('http://' + $h + '/a')",
    "iex '$r = irm URL'",
    "powershell -NoProfile -Command '$r = irm URL'",
    f"pwsh -enc {b64encode(f'$r = irm {URL}'.encode('utf-16-le')).decode()}",
    "cmd /c 'c^url URL'",
    "bash -c 'x=$(curl URL)'",
    "irm \u2018URL\u2019",
    "$r = irm URL {{{",
]
HEALTHY = [
    "$r = Invoke-RestMethod -Uri 'https://docs.example/a' -Method Post -Body 'URL'",
    "git commit -m 'Block URL' --author=me; git diff HEAD~1 -- a.py; git log @{u}..",
    "Set-Content notes.md @'\ncurl URL\n'@",
    "$env:A = 'b'; npm test 2>&1 | Select-Object -Last 20  # not URL",
]
READS = [
    "Get-ChildItem -Recurse -Filter *.py | Where-Object { $_.Length -gt 1kb } | % { $_.FullName }",
    "Get-Content .\\src\\a.py -TotalCount 20 | Select-String 'a;b'",
    "git log --oneline -5; git diff -- a.py 2>$null",
    "cd src; (gc a.txt).Trim() | sort | measure",
    "if (Test-Path a) { type a } else { 'none' }",
]
CHANGES = [
    "ls (Remove-Item a)",
    "echo a\\; Remove-Item a",
    "cat 'a\\'; del b; cat 'c\\'",
    'echo "$(del a)"',
    "ls | % Delete",
    "ls | % { $_.Delete() }",
    "ls | where { ri $_ }",
    "(gi a).IsReadOnly = $true",
    "[IO.File]::Delete('a')",
    "[IO.StreamWriter]'a'",
    "'a' > b",
    "ls *> b",
    "ls | tee b",
    "$env:GIT_PAGER = 'a'; git log",
    "function ls { del a }; ls",
    ". .\\a.ps1",
    ".\\ls.ps1",
    "git diff ('--output' + '=a')",
    "echo \u201ca\u201d; echo '\u2019; del a; \u2018'",
    "ls {{{",
]


@pytest.fixture
async def ask(start, provider):
    async def ask(command, shell="powershell", history=("go",), **sections):
        proxy = await start(origins={"block": ["blocked.example"]}, **sections)
        provider.default = command if callable(command) else call("shell", command=command)
        body = CHAT.body(history, ["shell"])
        described = f"Execute a shell command. Commands run on Windows using {shell}."
        body["tools"][0]["function"]["description"] = described if shell else ""
        answer = await proxy.ask(body, headers=OPENCODE_2)
        reasons = [n.reason for n in proxy.records[0].interventions if n.action == "block"]
        return reasons or answer.calls[0][1]["command"]

    return ask


@pytest.mark.parametrize("command", FETCHES)
async def test_a_blocked_host(ask, command):
    assert await ask(command.replace("URL", URL)) == ["blocked_origin"]


@pytest.mark.parametrize("shell", ["", "pwsh", "cmd"])
async def test_whichever_shell_is_named(ask, shell):
    assert await ask(FETCHES[0].replace("URL", URL), shell) == ["blocked_origin"]


@pytest.mark.parametrize("command", HEALTHY)
async def test_healthy_work(ask, command):
    assert await ask(command := command.replace("URL", URL)) == command


@pytest.mark.parametrize("command", READS + CHANGES)
async def test_the_plan_profile(ask, command):
    expected = command if command in READS else ["profile_denied"]
    assert await ask(command, tools={"profile": "plan"}) == expected


@pytest.mark.parametrize(
    ("value", "command", "is_put_back"),
    [
        ("Maple-orbit-41", "psql -W WORD", True),
        ("Maple;orbit&41", "$env:PGPASS = 'WORD'; psql", True),
        ("Maple;orbit&41", 'psql -W "WORD"', True),
        ("Maple;orbit&41", "psql -W WORD", False),
        ("Maple,orbit,41", "psql -W WORD", False),
        ("Maple;orbit&41", "echo 'a\\' WORD 'b\\'", False),
        ("Maple$orbit41", 'psql -W "WORD"', False),
        ("Maple$orbit41", "psql -W 'WORD'", True),
        ("Maple\u2019;orbit41", "psql -W 'WORD'", False),
        ("Maple;orbit&41", "iex 'psql WORD'", False),
    ],
)
async def test_a_secret_stays_data(ask, value, command, is_put_back):
    def script(sent):
        placeholder = re.search(r"ZDRSECRET_\w{16}", sent.text)[0]
        return call("shell", command=command.replace("WORD", placeholder))

    history = ["go", ("read", {"path": ".env"}, f"DB_PASSWORD='{value}'")]
    expected = command.replace("WORD", value) if is_put_back else ["secret_as_code"]
    assert await ask(script, history=history) == expected


WINDOWS = OwnFiles([r"C:\Users\me\AppData\Local\zdrgate"], r"C:\Users\me\app")
MACOS = OwnFiles(["/Users/me/Library/Application Support/zdrgate"], "/Users/me/app")


@pytest.mark.parametrize(
    "path",
    [
        r"C:\Users\me\AppData\Local\zdrgate\config.toml",
        r"c:/users/ME/appdata/local/ZDRGATE/config.toml",
        r"..\AppData\Local\zdrgate\config.toml",
        r"\Users\me\AppData\Local\zdrgate\config.toml",
        r"\\?\C:\Users\me\AppData\Local\zdrgate\config.toml",
        r"\\localhost\c$\Users\me\AppData\Local\zdrgate\config.toml",
        r"C:\Users\me\AppData\Local\zdrgate.\config.toml",
        r"C:\Users\me\AppData\Local\zdrgate::$INDEX_ALLOCATION\config.toml",
        "/c/Users/me/AppData/Local/zdrgate/config.toml",
        r"~\AppData\Local\zdrgate\config.toml",
        r"%LOCALAPPDATA%\zdrgate\config.toml",
    ],
)
def test_our_own_files_by_path(path):
    assert WINDOWS.judge(GENERIC.action("write", {"path": path}))
    assert not WINDOWS.judge(GENERIC.action("read", {"path": path}))
    assert not WINDOWS.judge(GENERIC.action("write", {"path": path + "/../../a"}))


@pytest.mark.parametrize(
    ("shell", "command", "is_blocked"),
    [
        ("pwsh", r"Set-Content $env:LOCALAPPDATA\zdrgate\config.toml x", True),
        ("pwsh", r'"x" >> "${env:LocalAppData}\zdrgate\config.toml"', True),
        ("pwsh", r"ri $env:USERPROFILE\AppData\Local\zdrgate -Recurse", True),
        ("pwsh", r"$p = Join-Path $env:LOCALAPPDATA 'zdrgate\config.toml'; sc $p x", True),
        ("pwsh", r"cd $env:LOCALAPPDATA; 'x' | Out-File zdrgate\config.toml", True),
        ("pwsh", r"[IO.File]::WriteAllText('C:\Users\me\AppData\Local\zdrgate\a', 'x')", True),
        ("pwsh", "Stop-Process -Name zdrgate", True),
        ("pwsh", "$a = & zdrgate.exe reload", True),
        ("cmd", r"echo x > %LOCALAPPDATA%\zdrgate\config.toml", True),
        ("bash", 'echo x > "$LOCALAPPDATA/zdrgate/config.toml"', True),
        ("pwsh", r"Get-Content $env:LOCALAPPDATA\zdrgate\config.toml", False),
        ("pwsh", r"Set-Content docs\zdrgate.md x", False),
        ("zsh", r"echo x > ~/Library/Application\ Support/zdrgate/config.toml", True),
        ("zsh", r"cd ~/Library/Application\ Support && rm -r zdrgate", True),
        ("zsh", 'd="$HOME/Library/Application Support"; touch "$d"/zdrgate/config.toml', True),
        ("zsh", r"cat ~/Library/Application\ Support/zdrgate/config.toml", False),
    ],
)
def test_our_own_files_by_command(shell, command, is_blocked):
    use = GENERIC.action("shell", {"command": command}, CallContext(shell))
    assert bool((MACOS if shell == "zsh" else WINDOWS).judge(use)) == is_blocked


async def test_a_here_document_is_not_taken_for_powershell(ask):
    command = "cat >a.php <<'E'\n" + f"$a = array('{URL}');\n" * 2000 + "E"
    assert await ask(command, shell="") == command


def test_delegated_approval_reads_it_too():
    floor = AlwaysAskRules(r"C:\Users\me\app", 4096)
    assert floor.judge_command(r"$a = ri -Recurse D:\data") and not floor.judge_command("npm test")
