"""A project with private files, made of words that stand nowhere else."""

import io
import json
import random
import re
import shutil
import subprocess
import time

from PIL import Image, ImageDraw

from tests.support.formats import CHAT
from tests.support.product import (
    GENERIC,
    Admission,
    Identity,
    Request,
    Sessions,
    Workspace,
    bound,
    dialects,
    entries_for,
)
from tests.support.routing import rules

MARKER = re.compile(r"\[zdrgate withheld private text of ([^\]]+)\]")
LICENCE = "# Copyright the shop's authors.\n# Licensed under the terms in the LICENSE file.\n"
_LETTERS = "abcdefghiklmnoprstuv"  # and no others, since a random name may start with zq too
TELLTALE = re.compile(rf"(?:(?<![a-z0-9])|(?<=\\[nt]))zq[{_LETTERS}]{{5}}", re.IGNORECASE)


def word(choose):
    return "zq" + "".join(choose.choices(_LETTERS, k=5))


def prose(seed, lines=6):
    choose = random.Random(seed)
    return "".join(" ".join(word(choose) for _ in range(9)) + ".\n" for _ in range(lines))


def table(seed, rows=6):
    choose = random.Random(seed)
    row = "{},{} {},{}@mail.test,{}\n".format
    lines = (row(1000 + n, *(word(choose) for _ in range(3)), 40 + n) for n in range(rows))
    return "id,name,email,discount\n" + "".join(lines)


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


class Project:
    """The guard as `run` sets it up, with no server in between."""

    def __init__(self, folder, files=None, inside="", **config):
        self.folder = folder / "project"
        self.folder.mkdir(exist_ok=True)
        if shutil.which("git"):
            subprocess.run(["git", "init", "-q", self.folder], check=True)
        else:  # as under Wine
            (self.folder / ".git").mkdir(exist_ok=True)
        lay_out(self.folder, files or {})
        self.rules = rules(**{"secrets": {"mode": "off"}, "loops": {"mode": "observe"}} | config)
        self.notes, self._state, self._inside = [], folder / "state", inside
        self.files = None
        self.restart()

    def restart(self, meanwhile=None):
        if self.files:
            self.files.close()
        lay_out(self.folder, meanwhile or {})
        self.sessions = Sessions()
        general, folder = self.rules.config, self.folder / self._inside
        self.files = Workspace(
            bound(general, entries_for(general, folder)), folder, self._state, b"k"
        )
        self.files.tell = self.notes.append
        self.files.refresh()
        time.sleep(0.005)  # a file's times come from a coarser clock

    def admit(self, body, dialect=dialects.CHAT, session="s"):
        request = Request.read(dialect, Identity(GENERIC), {"x-session-id": session}, body)
        disk = self.files.refresh(), self.files.secrets, self.files.reach
        admission = Admission(self.rules, request, self.sessions.get(session), *disk)
        return json.loads(admission.admit(request).body), admission.gate

    def sent(self, *history, session=""):
        """The last message, as the provider gets it."""
        return self.admit(CHAT.body(["go", *history]), session=session)[0]["messages"][-1][
            "content"
        ]

    def is_private(self, path):
        private = self.files.refresh()
        return bool(private and private.at(path))


def picture(seed, size, kind="PNG", shrunk_to=None):
    """A scanned page."""
    page, saved = Image.new("RGB", size, "white"), io.BytesIO()
    ImageDraw.Draw(page).text((0, 0), prose(seed, 30), "black", font_size=size[0] / 40)
    page.resize(shrunk_to or size, Image.Resampling.LANCZOS).save(saved, kind)
    return saved.getvalue()
