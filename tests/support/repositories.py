"""The text files of a git repository, bare or not, at its HEAD."""

import subprocess
from contextlib import suppress

LARGEST = 2**19


def text_files(repository):
    listed = subprocess.run(
        ["git", "-C", repository, "ls-tree", "-rz", "HEAD"], capture_output=True, check=True
    ).stdout
    entries = [entry.partition(b"\t") for entry in listed.split(b"\0") if entry.startswith(b"100")]
    command = ["git", "-C", repository, "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as git:
        for facts, _, path in entries:
            git.stdin.write(facts.split()[2] + b"\n")
            git.stdin.flush()
            if (size := git.stdout.readline().split()[-1]).isdigit():
                data = git.stdout.read(int(size) + 1)[:-1]
                with suppress(UnicodeDecodeError):
                    if 0 < len(data) <= LARGEST and b"\0" not in data:
                        yield path.decode(), data.decode()
