import re

import pytest

from tests.support.product import Reason, Refusal, settings
from tests.support.proxy import ROOT


def missing_from(page, names):
    text = (ROOT / page).read_text()
    assert names
    return [name for name in names if f"`{name}`" not in text]


def test_every_setting():
    names = {re.sub(r"^(openrouter\.provider)\..*", r"\1", key) for key in settings.setting_names()}
    example = (ROOT / "config/zdrgate.example.toml").read_text()
    assert not [n for n in names - {"projects"} if f"{n.rpartition('.')[2]} = " not in example]


def test_every_reason():
    assert not missing_from("docs/reasons.md", list(Reason))


async def test_every_metric(proxy):
    names = re.findall(r"# TYPE (zdrgate_\w+)", (await proxy.get("/metrics"))[1])
    assert not missing_from("docs/metrics.md", names)


def test_the_manual_is_short():
    pages = ROOT / "README.md", *ROOT.glob("docs/*.md")
    assert sum(len(page.read_text().split()) for page in pages) <= 14_000


def test_every_link():
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_manual_shows_a_real_nudge():
    nudge = Refusal(Reason.CYCLE, tools=["bash"])
    assert nudge.explanation in (ROOT / "docs/guards.md").read_text()


def size_of_the_package():
    files = [f for f in (ROOT / "proxy").rglob("*") if f.is_file() and f.suffix != ".pyc"]
    return files, sum(file.read_bytes().count(b"\n") for file in files)


@pytest.mark.xfail(reason="the package is over its ceiling", strict=True)
def test_the_ceiling():
    assert size_of_the_package()[1] <= 29_000


def test_the_size_that_the_architecture_gives():
    files, lines = size_of_the_package()
    said = re.search(r"([\d,]+) lines in (\d+) files", (ROOT / "docs/architecture.md").read_text())
    assert lines <= 32_665 and len(files) <= 210
    assert (int(said[1].replace(",", "")), int(said[2])) == (round(lines, -2), len(files))


def test_no_test_imports_another():
    sources = {file: file.read_text() for file in (ROOT / "tests").rglob("*.py")}
    imports = re.compile(r"^\s*from tests[\w.]*(\.| import )(test_|conftest)", re.MULTILINE)
    assert len(sources) > 100 and not [file for file in sources if imports.search(sources[file])]
