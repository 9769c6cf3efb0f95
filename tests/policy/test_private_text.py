"""What is withheld of a request, and what is left alone."""

import base64
import csv
import io
import json
import textwrap

import pytest

from tests.support import formats, views
from tests.support.masked import text_of
from tests.support.private import LICENCE, MARKER, TELLTALE, Project, lay_out, prose, table
from tests.support.product import dialects

CONTRACT, CUSTOMERS = prose(1), table(2)
CODE = (
    LICENCE
    + "import decimal\n\n\ndef zqprice(zqbase):\n    if zqbase:\n        return zqbase * 17\n"
)
CHINESE = "甲方应当在每个季度结束之前支付全部费用。\n乙方不得向任何第三方透露折扣比例。\n"
PUBLIC = LICENCE + "import decimal\n\n\ndef total(items):\n    return sum(each for each in items)\n"
PICTURE = b"\x89PNG\r\n\x1a\n\0" + bytes(range(256))
FILES = {
    ".aiignore": "private/\n",
    "private/contract.md": CONTRACT,
    "private/customers.csv": CUSTOMERS,
    "private/pricing.py": CODE,
    "private/合同.txt": CHINESE,
    "private/short list.txt": "zqalpha\nzqbravo\n",
    "private/scan.png": PICTURE,
    "src/total.py": PUBLIC,
}
ROWS = list(csv.DictReader(io.StringIO(CUSTOMERS)))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("private"), FILES)


def printed(text):
    return "bash", {"command": "make report"}, text


@pytest.mark.parametrize("view", views.EVERY_VIEW)
@pytest.mark.parametrize("name", ["contract.md", "customers.csv", "pricing.py", "合同.txt"])
def test_a_copy_in_each_view(project, view, name):
    sent = project.sent(view("copy.txt", FILES[f"private/{name}"]))
    assert MARKER.findall(sent) == [f"private/{name}"]
    assert not TELLTALE.search(sent) and not set(sent) & set(CHINESE[:10])


@pytest.mark.parametrize("view", views.EVERY_VIEW)
def test_a_file_that_shares_lines_with_one(project, view):
    assert project.sent(step := view("src/total.py", PUBLIC)) == text_of(step)


@pytest.mark.parametrize(
    "show",
    [
        repr,
        json.dumps,
        lambda row: json.dumps(row, indent=2),
        lambda row: repr(list(row.values())),
        lambda row: " | ".join(row.values()).upper(),
        lambda row: "2026-01-02 10:00:00 INFO row: " + "\t".join(row.values()) + " (saved)",
        lambda row: "Customer({})".format(", ".join(f"{k}={v!r}" for k, v in row.items())),
        lambda row: "\n".join(f"{key}: {value}" for key, value in row.items()),
        lambda row: json.dumps(row, sort_keys=True),
        lambda row: "<{email}> is {name}, who gets {discount}%".format(**row),
        lambda row: "\x1b[32m" + "\x1b[0m,\x1b[1m".join(row.values()),
    ],
)
def test_rows_as_a_script_prints_them(project, show):
    for rows in ROWS, ROWS[2:3]:
        sent = project.sent(printed("Loading\n" + "\n".join(map(show, rows)) + "\nAll well"))
        assert not TELLTALE.search(sent)
        assert sent.startswith("Loading\n") and sent.endswith("\nAll well")


@pytest.mark.parametrize(
    ("form", "passage"),
    [
        ('Traceback:\n  File "a.py", line 7\n    §\nValueError: no', CONTRACT.split("\n")[3]),
        ("What does § mean for us, in plain words?", CONTRACT.split("\n")[2][:-1]),
        ("What does § mean for us, in plain words?", " ".join(CONTRACT.split()[4:15])),
        ("Wrapped anew:\n§\nThanks.", textwrap.fill(CONTRACT, 30)),
        ('{"count": 2, "text": "§\\n", "more": true}', json.dumps(CHINESE.strip())[1:-1]),
    ],
)
def test_only_the_passage_is_taken(project, form, passage):
    assert MARKER.sub("§", project.sent(form.replace("§", passage))) == form


def test_the_values_of_json_and_a_table_in_a_windows_code_page(tmp_path):
    german = "Jürgen Zqößmann;Mühlenstraße 14;Lüdenscheid;zahlt spät\n"
    files = {"private/a.json": json.dumps(ROWS, indent=2), "private/b.csv": german.encode("cp1252")}
    project = Project(tmp_path, files | {".aiignore": "private/"})
    assert not TELLTALE.search(project.sent(printed(str([list(row.values()) for row in ROWS]))))
    assert MARKER.sub("§", project.sent(printed(german))) == "§\n"


def test_one_marker_for_each_file(project):
    sent = project.sent(printed(CONTRACT + CUSTOMERS + "between\n" + CONTRACT))
    names = ["private/contract.md", "private/customers.csv", "private/contract.md"]
    assert (MARKER.findall(sent), MARKER.sub("§", sent)) == (names, "§\n§\nbetween\n§\n")


@pytest.mark.parametrize(
    "form",
    [
        "src/a.py:1:x\nprivate/short list.txt:1:§\nsrc/b.py:2:y",
        "./private/short list.txt:§",
        "private/old.md-3-§\nsrc/a.py:4:x",
        "\x1b[35m\x1b[Kprivate/old.md\x1b[m\x1b[K\x1b[36m:\x1b[m§\nsrc/a.py:4:x",
        "HEAD~2:private/old.md:3:§",
        "Found 2 matches\nprivate/old.md:\n  Line 3: §\n\nsrc/a.py:\n  Line 1: x",
        "private/old.md\n3:§\n\nsrc/a.py\n1:x",
        "==> private/old.md <==\n§\n==> src/a.py <==\nx",
        "--- a/private/old.md\n+++ /dev/null\n§\ncommit 1a2b\n\n    Subject\n--- a/b.py\n+x",
    ],
)
def test_what_a_tool_says_is_a_private_files(project, form):
    said = "@@ -1,2 +0,0 @@ zqtitle\n[-zqother-]\n-zqalpha" if "/dev/null" in form else "zqalpha"
    assert MARKER.sub("§", project.sent(printed(form.replace("§", said)))) == form


@pytest.mark.parametrize(
    "call",
    [
        ("read", {"filePath": "private/old.md"}),
        ("bash", {"command": "git show HEAD~1:private/old.md"}),
        ("bash", {"command": "cd private && head -1 ../private/old.md"}),
    ],
)
def test_the_result_of_a_call_that_another_route_allowed(project, call):
    assert MARKER.sub("§", project.sent((*call, "zqalpha"))) == "§"


@pytest.mark.parametrize(
    "step",
    [
        "private/contract.md: please leave that one alone",
        printed("private/contract.md\nprivate/customers.csv"),
        f"Write to {ROWS[0]['name']} today, and tell {ROWS[0]['name']} of the price",
        printed(f"The discount of {ROWS[0]['name'].split()[0]} is high"),
        ("bash", {"command": "cat private/customers.csv | wc -l"}, "7"),
        ("read", {"filePath": "private/none.md"}, "File not found: private/none.md"),
    ],
)
def test_what_is_no_files_text(project, step):
    assert project.sent(step) == text_of(step)


DATA = base64.b64encode(PICTURE).decode()
URL = f"data:image/png;base64,{DATA}"
ATTACHMENTS = [
    (formats.CHAT, {"type": "image_url", "image_url": {"url": URL}}),
    (formats.CHAT, {"type": "file", "file": {"filename": "a.pdf", "file_data": URL}}),
    (formats.CHAT, {"type": "file", "file": {"filename": "private/scan.png", "file_data": "AA=="}}),
    (formats.CHAT, {"type": "input_video", "input_video": {"data": DATA, "format": "mp4"}}),
    (formats.RESPONSES, {"type": "input_video", "video_url": URL}),
    (formats.RESPONSES, {"type": "input_image", "image_url": URL}),
    (formats.RESPONSES, {"type": "input_file", "file_data": DATA}),
    (formats.MESSAGES, {"type": "image", "source": {"type": "base64", "data": DATA}}),
    (formats.MESSAGES, {"type": "document", "source": {"type": "base64", "data": DATA}}),
]


@pytest.mark.parametrize(("form", "part"), ATTACHMENTS)
def test_an_attachment(project, form, part):
    [dialect] = [each for each in dialects.DIALECTS if each.path == form.path]
    other = json.dumps(part).replace(DATA, "AAAA").replace("private/", "")
    parts = [json.loads(json.dumps(part)) | {"cache_control": {"type": "x"}}, json.loads(other)]
    body = form.body([parts, ("files_fetch", {}, json.loads(json.dumps(parts)))])
    sent, _ = project.admit(body, dialect, session="")
    kind = "input_text" if form is formats.RESPONSES else "text"
    marker = {"type": kind, "text": "[zdrgate withheld private text of private/scan.png]"}
    expected = json.dumps([marker | {"cache_control": {"type": "x"}}, json.loads(other)])
    assert json.dumps(sent).count(expected) == 2


def test_a_picture_inside_a_document(project):
    image = {"type": "image", "source": {"type": "base64", "data": DATA}}
    document = {"type": "document", "source": {"type": "content", "content": [image]}}
    sent = json.dumps(project.admit(formats.MESSAGES.body([[document]]), dialects.MESSAGES, "")[0])
    assert DATA not in sent and MARKER.findall(sent) == ["private/scan.png"]


@pytest.mark.parametrize("form", formats.FORMATS)
def test_every_text_of_each_format(project, form):
    [dialect] = [each for each in dialects.DIALECTS if each.path == form.path]
    history = [CONTRACT, ("write", {"filePath": "a", "content": CONTRACT}, CUSTOMERS)]
    sent, _ = project.admit(form.body(history, system=CONTRACT), dialect, session="")
    assert len(MARKER.findall(json.dumps(sent))) == 4 and not TELLTALE.search(json.dumps(sent))


def test_text_that_got_into_another_file_during_the_run(tmp_path):
    project = Project(tmp_path, FILES | {"docs/quoted.md": CONTRACT})
    lay_out(project.folder, {"src/copy.csv": CUSTOMERS, "src/total.py": PUBLIC + CUSTOMERS})
    project.files.reload(project.rules.config)
    assert not TELLTALE.search(project.sent(CONTRACT) + project.sent(CUSTOMERS))


@pytest.mark.posix
def test_a_build_that_git_ignores_shares_nothing(tmp_path):
    project = Project(tmp_path, FILES | {".gitignore": "out/", "out/bundle.txt": CONTRACT})
    assert not TELLTALE.search(project.sent(CONTRACT))


def test_a_text_of_many_pieces(tmp_path):
    long = prose(5, 3000)
    project = Project(
        tmp_path,
        FILES | {"private/long.md": long, "private/one": prose(6, 3000).replace("\n", " ")},
    )
    for text in long, views.read("copy", long), prose(6, 3000).replace("\n", " "):
        sent = project.sent(text)
        assert not TELLTALE.search(sent) and len(MARKER.findall(sent)) == 1
