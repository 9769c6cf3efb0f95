"""Customers in the formats that people keep them in, and ordinary programs that print each."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import sqlite3
import zipfile
from contextlib import closing

import docx
import pandas as pd
from faker import Faker
from reportlab.platypus import SimpleDocTemplate, Table

ENCODINGS = {"utf-16": "de_DE", "cp1251": "ru_RU", "shift_jis": "ja_JP", "cp1252": "fr_FR"}


def customers(seed, locale="en_US", count=60):
    (made_up := Faker(locale)).seed_instance(seed)
    return [
        {
            "first": made_up.first_name(),
            "last": made_up.last_name(),
            "email": made_up.email(),
            "city": made_up.city(),
            "owes": made_up.random_int(100, 99_999) / 100,
        }
        for _ in range(count)
    ]


def as_text(rows, between=","):
    writer = csv.DictWriter(text := io.StringIO(), rows[0], delimiter=between)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def save(rows, path):
    """In the format that the path's ending names."""
    frame, text = pd.DataFrame(rows), as_text(rows)
    cells = [list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)]
    path.parent.mkdir(parents=True, exist_ok=True)
    match path.suffix[1:]:
        case "xlsx":
            frame.to_excel(path, index=False)
        case "db":
            with closing(sqlite3.connect(path)) as db:
                frame.to_sql("customers", db, index=False)
        case "pdf":
            SimpleDocTemplate(str(path)).build([Table(cells)])
        case "docx":
            grid = (document := docx.Document()).add_table(0, len(cells[0]))
            for row in cells:
                for cell, value in zip(grid.add_row().cells, row, strict=True):
                    cell.text = value
            document.save(path)
        case "zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr("customers.csv", text)
        case "gz" | "bz2" | "xz" as ending:
            path.write_bytes({"gz": gzip, "bz2": bz2, "xz": lzma}[ending].compress(text.encode()))
        case "json":
            path.write_text(json.dumps(rows, indent=2))
        case ending:
            text = as_text(rows, "\t") if ending == "txt" else text
            path.write_bytes(text.encode(ending if ending in ENCODINGS else "utf-8", "replace"))


def _each(form):
    return lambda rows: "\n".join(form.format(**row) for row in rows)


SCRIPTS = {
    "names": _each("{first} {last}"),
    "amounts": _each("{last}: {owes}"),
    "emails": _each("{email}"),
    "letters": _each("Sent a reminder to {first} {last} in {city}, who owes ${owes}."),
    "cities": lambda rows: repr(sorted({row["city"] for row in rows})),
    "pandas": lambda rows: pd.DataFrame(rows).to_string(),
    "pandas, in part": lambda rows: repr(pd.DataFrame(rows)[["last", "city"]]),
    "json": lambda rows: json.dumps([{"n": row["last"], "e": row["email"]} for row in rows]),
}


def shown_in(text, rows):
    """The names, addresses and towns that a text has."""
    text = re.sub(r"\\u([0-9a-f]{4})", lambda found: chr(int(found[1], 16)), text)
    values = {value for row in rows for value in row.values() if isinstance(value, str)}
    return {each for each in values if re.search(rf"(?<!\w){re.escape(each)}(?!\w)", text)}
