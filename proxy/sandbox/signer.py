"""Git's signing program in the sandbox, as `python -c THIS SOCKET PROGRAM ARGUMENTS...`.

It asks `signing.py` for a signature by the user's key. Anything else is left to the real program.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path


def ask(address: str, key: str, payload: bytes) -> tuple[int, str, str] | None:
    with socket.socket(socket.AF_UNIX) as outside:
        outside.connect(address)
        outside.sendall(json.dumps([key, payload.decode("latin-1")]).encode() + b"\n")
        answer: tuple[int, str, str] | None = json.load(outside.makefile())
        return answer


def main(address: str, program: str, words: list[str]) -> int:
    is_ssh = words[:2] == ["-Y", "sign"]
    if is_ssh:
        key, payload = words[words.index("-f") + 1], Path(words[-1]).read_bytes()
        if ".git_signing_key_tmp" in key:  # where git puts a key that its config spells out
            key = Path(key).read_text()
    elif "-bsau" in words:
        key, payload = words[-1], sys.stdin.buffer.read()
    else:
        os.execv(program, [program, *words])
    if not (answer := ask(address, key, payload)):
        return subprocess.run([program, *words], input=payload).returncode
    code, signature, messages = answer
    sys.stderr.buffer.write(messages.encode("latin-1"))
    if is_ssh:
        Path(f"{words[-1]}.sig").write_bytes(signature.encode("latin-1"))
    else:
        sys.stdout.buffer.write(signature.encode("latin-1"))
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], sys.argv[3:]))
