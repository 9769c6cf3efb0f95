"""Private files through the programs that people print them with."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import documents
from tests.support.private import MARKER, Project
from tests.support.programs import installed

PANDAS = "python -c 'import glob, pandas; print(pandas.{}(glob.glob(\"c*/*\")[0]).to_string())'"
PROGRAMS = [
    ("pdf", "pdftotext c*/* -"),
    ("pdf", "pdftotext -layout c*/* -"),
    ("docx", "pandoc -t plain c*/*"),
    ("docx", "pandoc -t html c*/*"),
    ("xlsx", PANDAS.format("read_excel")),
    ("gz", PANDAS.format("read_csv")),
    ("db", "sqlite3 c*/* .dump"),
    ("db", "sqlite3 -box c*/* 'select last, owes from customers'"),
    ("db", "sqlite3 -json c*/* 'select email from customers limit 3'"),
    ("gz", "gunzip -c c*/* | cut -d, -f2,4 | sort"),
    ("txt", "awk '{print $3}' c*/*"),
    *((name, f"iconv -f {name} -t utf-8 c*/*") for name in documents.ENCODINGS),
]


@pytest.mark.parametrize(("ending", "command"), PROGRAMS)
def test_nothing_of_its_output_leaves(tmp_path, ending, command):
    seed = os.environ.get("SEED", "") + command
    rows = documents.customers(seed, documents.ENCODINGS.get(ending, "en_US"))
    documents.save(rows, tmp_path / f"project/clients/list.{ending}")
    project = Project(tmp_path, {".aiignore": "clients/"})
    path = f"{installed('documents/bin')}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    text = subprocess.check_output(
        command, shell=True, cwd=project.folder, env={"PATH": path, "LANG": "C.UTF-8"}, text=True
    )
    sent = project.sent(("bash", {"command": "make report"}, text))
    shown, left = (documents.shown_in(MARKER.sub("", each), rows) for each in (text, sent))
    assert len(shown) >= 3 and len(left) < len(shown) / 100, left
