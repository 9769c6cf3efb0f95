"""python -m tests.bench.private_losses CLONE COMMAND...: what healthy work loses to the lists.

The clone keeps its own lists. The guard starts, and then each command runs, with no network, as do
`git log -p` and a search, both over the files that no list names. A line is lost if it is changed,
unless a listed file has the same words. `PRIVATE=PATTERN` lists more, and adds 2,000 customers.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import documents
from tests.support.network import isolate
from tests.support.private import Project

RESULT_LINES = 500


def words_of(line):
    return " ".join(re.findall(r"[^\W_]+", line.lower()))


def output_of(command, folder):
    done = subprocess.run(f"({command}) 2>&1", shell=True, cwd=folder, stdout=subprocess.PIPE)
    return done.stdout.decode(errors="replace").split("\n")


def main(clone, commands):
    scratch, more = Path(tempfile.mkdtemp()), os.environ.get("PRIVATE", "").split()
    (scratch / "project").symlink_to(clone)
    if more:
        documents.save(documents.customers(0, count=2000), scratch / "clients/list.csv")
    project = Project(scratch, privacy={"private_files": more and [*more, f"{scratch}/clients/"]})
    ever = set(output_of("git -c core.quotePath=false log --name-only --format=", clone)) - {""}
    listed = set(filter(project.is_private, ever))
    texts = (Path(path).read_text(errors="replace") for path in project.files.scan.private)
    private = {words_of(line) for text in texts for line in text.split("\n")}
    (scratch / "paths").write_text("\n".join(["--", ".", *(f":!{path}" for path in listed)]))
    paths = f"xargs -d '\\n' -a {scratch}/paths"
    views = {
        "git log -p": f"{paths} git log -p | head -100000",
        "grep -rn e": f"{paths} git grep -nI e",
    }
    for shown, command in (dict(zip(commands, commands, strict=True)) | views).items():
        lines, lost = output_of(command, clone)[:100_000], []
        for start in range(0, len(lines), RESULT_LINES):
            part = lines[start : start + RESULT_LINES]
            sent = set(project.sent(("bash", {"command": shown}, "\n".join(part))).split("\n"))
            lost += [e for e in part if e not in sent and words_of(e) not in private]
        print(f"{len(lost):5} of {len(lines):7,} lines lost in {shown}")
        print("".join(f"      {line[:130]}\n" for line in lost[:: len(lost) // 8 + 1]), end="")


if __name__ == "__main__":
    if not isolate():
        raise SystemExit("the benchmark needs a Linux network namespace")
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
