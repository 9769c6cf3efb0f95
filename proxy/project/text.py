"""A file's text, whatever its format, under limits on size and time. A table's rows are lines."""

import bz2
import gzip
import lzma
import re
import sqlite3
import tarfile
import time
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

from proxy.files import readings_of

MAX_BYTES = 64 * 2**20  # of a file, and of what it unpacks to
_SECONDS, _DEEPEST = 20, 3
_ZIP = b"PK\3\4"
_PACKED: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}
_SPREADSHEET = re.compile(rb"xl/workbook|opendocument\.spreadsheet|W\0o\0r\0k\0b\0o\0o\0k\0")
_DOCUMENTS_TEXT = re.compile(
    r"word/(document|header|foot|endnotes|comments)\w*\.xml|ppt/\w*[sS]lides/\w+\.xml|content\.xml"
)
_AFTER_TAG = {"p": "\n", "h": "\n", "br": "\n", "line-break": "\n", "tab": "\t", "s": " "}


class UnknownText(Exception):
    """Its text says why, in a few words."""


def text_of(path: str) -> str:
    """Raises UnknownText."""
    deadline, parts, size = time.monotonic() + _SECONDS, [], 0
    try:
        with open(path, "rb") as file:
            is_a_database = file.read(16) == b"SQLite format 3\0"
            file.seek(0)
            for part in _of_a_database(path) if is_a_database else _parts(file, _DEEPEST):
                parts.append(part)
                if (size := size + len(part)) > MAX_BYTES or time.monotonic() > deadline:
                    raise UnknownText("too large")
    except OSError as error:
        raise UnknownText(str(error.strerror or "damaged").lower()) from None
    except UnknownText:
        raise
    except Exception:  # each library has errors of its own
        raise UnknownText("damaged or locked") from None
    return "\n".join(parts)


def _parts(file: IO[bytes], depth: int) -> Iterator[str]:
    if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES or depth < 0:
        raise UnknownText("too large")
    if content.startswith((_ZIP, b"\xd0\xcf\x11\xe0")):
        yield from _of_a_package(content, depth)
    elif (members := _members_of(content)) is not None:
        for member in members:
            yield from _parts(member, depth - 1)
    elif content.startswith(b"%PDF-"):
        yield from _of_a_pdf(content)
    else:
        yield from readings_of(content) or _unknown("binary")


def _members_of(content: bytes) -> Iterable[IO[bytes]] | None:
    """None if it is neither an archive nor compressed."""
    if packer := next((_PACKED[start] for start in _PACKED if content.startswith(start)), None):
        return [packer.open(BytesIO(content))]
    if content.startswith(_ZIP):
        archive = zipfile.ZipFile(BytesIO(content))
        return map(archive.open, archive.namelist())
    if content[257:262] == b"ustar":
        tar = tarfile.TarFile(fileobj=BytesIO(content))
        return filter(None, map(tar.extractfile, filter(tarfile.TarInfo.isfile, tar)))
    return None


def unpacked(file: IO[bytes], depth: int = _DEEPEST) -> Iterator[bytes]:
    """Its first bytes, text or not, and then those of all that is packed in it, even if damaged."""
    read = BytesIO()
    with suppress(Exception):  # each library has errors of its own
        while read.tell() < MAX_BYTES and read.write(file.read(2**16)):
            pass
    yield (content := read.getvalue())
    with suppress(Exception):
        for member in (_members_of(content) or ()) if depth else ():
            yield from unpacked(member, depth - 1)


def _unknown(why: str) -> list[str]:
    raise UnknownText(why)


def _of_a_package(content: bytes, depth: int) -> Iterator[str]:
    """Office's formats, and any other zip file."""
    archive = zipfile.ZipFile(BytesIO(content)) if content.startswith(b"PK") else None
    if archive and sum(each.file_size for each in archive.infolist()) > 4 * MAX_BYTES:
        raise UnknownText("too large")
    names = archive.namelist() if archive else []
    is_a_document = "[Content_Types].xml" in names or "content.xml" in names
    if (is_a_document or not archive) and _SPREADSHEET.search(content):
        from python_calamine import CalamineWorkbook

        book = CalamineWorkbook.from_filelike(BytesIO(content))
        for name in book.sheet_names:
            yield from _as_lines(book.get_sheet_by_name(name, load_merged_cells=False).to_python())
    elif archive and is_a_document:
        for name in list(filter(_DOCUMENTS_TEXT.fullmatch, names)) or _unknown("binary"):
            yield "".join(_of_markup(ElementTree.fromstring(archive.read(name))))
    else:
        for name in names or _unknown("binary"):
            yield from _parts(archive.open(name), depth - 1) if archive else ()


def _of_markup(element: ElementTree.Element) -> Iterator[str]:
    yield element.text or ""
    for inner in element:
        yield from _of_markup(inner)
        yield _AFTER_TAG.get(inner.tag.rpartition("}")[2], "") + (inner.tail or "")


def _of_a_pdf(content: bytes) -> Iterator[str]:
    from pypdf import PdfReader

    has_text = False
    for page in PdfReader(BytesIO(content)).pages:
        yield (text := page.extract_text())
        has_text |= bool(text.strip())
    yield from () if has_text else _unknown("scanned")


def _of_a_database(path: str) -> Iterator[str]:
    # To open one that has no journal in the usual way would make files beside it.
    has_a_journal = Path(f"{path}-wal").exists()
    uri = f"{Path(path).as_uri()}?{'mode=ro' if has_a_journal else 'immutable=1'}"
    with closing(sqlite3.connect(uri, uri=True)) as db:
        db.text_factory = lambda raw: raw.decode(errors="replace")
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        for (name,) in db.execute(tables).fetchall():
            yield from _as_lines(db.execute('SELECT * FROM "{}"'.format(name.replace('"', '""'))))


def _as_lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    for row in rows:
        cells = (str(cell).removesuffix(".0") for cell in row if not isinstance(cell, bytes | None))
        yield "\t".join(cells)
