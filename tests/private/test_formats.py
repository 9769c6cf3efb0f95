"""A private file's values, whatever its format and whatever prints them."""

import gzip
import os
import sqlite3
from contextlib import closing

import pytest

from tests.support import documents
from tests.support.private import MARKER, TELLTALE, Project, lay_out, picture, prose

SEED = int(os.environ.get("SEED", 0))
ENDINGS = ["csv", "txt", "json", "xlsx", "docx", "pdf", "db", "gz", "bz2", "xz", "zip"]


def printed(text, command="make report"):
    return "bash", {"command": command}, text


@pytest.mark.parametrize("ending", [*ENDINGS, *documents.ENCODINGS])
def test_each_format_through_each_script(tmp_path, ending, record_property):
    rows = documents.customers(f"{SEED}{ending}", documents.ENCODINGS.get(ending, "en_US"))
    documents.save(rows, tmp_path / f"project/clients/list.{ending}")
    project = Project(tmp_path, {".aiignore": "clients/"})
    shown, left = [], []
    for script in documents.SCRIPTS.values():
        for part in rows, rows[7:17], rows[30:33]:
            shown += documents.shown_in(text := script(part), part)
            left += documents.shown_in(MARKER.sub("", project.sent(printed(text))), part)
    record_property("left", f"{len(left)} of {len(shown)}")
    assert len(shown) > 600 and len(left) < len(shown) / 100, left


def test_a_short_line_and_a_common_word(tmp_path):
    terms = "Parties\nPenalty: 250,000 EUR\nThe supplier delivers in March.\n"
    project = Project(tmp_path, {".aiignore": "legal/", "legal/terms.md": terms})
    assert MARKER.fullmatch(project.sent(printed("Penalty: 250,000 EUR", "grep -rh Penalty .")))
    for harmless in "Parties", "No penalty applies in March.":
        assert project.sent(printed(harmless)) == harmless


def test_rows_that_a_database_has_only_in_its_journal(tmp_path):
    project = Project(tmp_path, {".aiignore": "p/", "p/a": "a"})
    with closing(sqlite3.connect(project.folder / "p/live.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        for seed in 1, 2:
            db.execute("INSERT INTO notes VALUES (?)", [prose(seed)])
            assert not TELLTALE.search(project.sent(prose(seed)))


@pytest.mark.parametrize(
    "command",
    ["tesseract p/scan.png -", "cd p && ocr *.png", "python -c 'ocr(\"p/scan.png\")'", "ocr p/"],
)
def test_a_call_that_names_a_file_whose_text_is_not_known(tmp_path, command):
    project = Project(tmp_path, {".aiignore": "p/", "p/scan.png": picture(1, (300, 400))})
    assert MARKER.findall(project.sent(printed(prose(1), command))) == ["p/scan.png"]
    assert project.sent(printed("9 p/scan.png", "du p/scan.png")) == "9 p/scan.png"


def test_a_file_that_unpacks_to_too_much(tmp_path):
    lay_out(tmp_path / "project", {"p/a.gz": gzip.compress(b"a" * 2**20) * 4000})
    project = Project(tmp_path, {".aiignore": "p/"})
    assert project.notes == ["private, but guarded by name only: p/a.gz (too large)"]
