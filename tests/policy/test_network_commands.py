"""Every address here is only text to classify, and no command is run."""

import pytest

from tests.support.gate import judge_script
from tests.support.product import MAX_SCRIPT_BYTES, Refusal
from tests.support.samples import ALLOWED, BLOCKED

BLOCKED += [
    "bash <<EOF\ncurl IP\nEOF",
    "cat <<EOF | sh\ncurl IP\nEOF",
    "cat <<EOF\n$(curl IP)\nEOF",
]
BLOCKED += ['sh -c "true\ncurl IP"', "curl \\\n  http://IP"]
BLOCKED += ["cat <<EOF\nid:\n  $(curl IP)\nEOF", "cat <<EOF\n`curl IP`\nEOF"]
BLOCKED += [
    "bash <<'EOF' 2>&1 | tail\ncurl IP\nEOF",
    'for h in a b c d e f IP; do curl "$h/$h/$h"; done',
]

ALLOWED += [
    "cat > notes.md <<'EOF'\ncurl http://IP\n$(curl IP)\nEOF",
    " && ".join(["ls"] * 1200),
    "cat > a <<EOF\n" + "| a | b |\n" * 20_000 + "EOF",
    "",
]
ALLOWED += [
    "git commit -F - <<'EOF' 2>&1 | tail\nBlock IP\nEOF",
    "cat > a <<'EOF'; git add a\nIP\nEOF",
]


def judge(script, **config):
    return judge_script(script.replace("IP", "169.254.169.254"), **config)


@pytest.mark.parametrize("script", BLOCKED)
def test_blocked(script):
    assert judge(script).reason in ("metadata_origin", "blocked_scheme", "secret_file")


@pytest.mark.parametrize("script", ALLOWED, ids=lambda script: script[:60])
def test_allowed(script):
    assert judge(script) is None


@pytest.mark.parametrize(
    ("script", "allowed"),
    [
        ("curl -sS -m 10 -X POST -o out.json --retry 3 https://a.test/x", True),
        ("wget -O out.txt a.test", True),
        ("git push origin main", True),
        ("curl b.test", False),
        ("git clone git@b.test:x/y", False),
    ],
)
def test_default_deny(script, allowed):
    assert (judge(script, default="deny", allow=["a.test"]) is None) == allowed


@pytest.mark.parametrize(
    "script", ["a" * (MAX_SCRIPT_BYTES + 1), "eval " * 20 + "ls", "A=aa;" + "A=$A$A;" * 40], ids=len
)
def test_past_the_limits(script):
    assert judge(script).reason == "undecided"


@pytest.mark.parametrize(
    "unit",
    [
        "a | ",
        "curl $X | ",
        "$(",
        "(",
        '"',
        "a.",
        "{a,b}",
        "x=(",
        "<<a ",
        "sh | ",
        "a:",
        "[[ ",
        "${",
        "a >b && ",
    ],
)
def test_odd_scripts_at_the_limit_hide_no_blocked_host(unit):
    try:
        verdict = judge("curl http://IP/ " + unit * ((MAX_SCRIPT_BYTES - 40) // len(unit)))
    except Refusal as refusal:
        verdict = refusal
    assert verdict.reason in ("metadata_origin", "undecided")
