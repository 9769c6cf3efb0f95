"""Repositories made by the real git."""

import os
import shutil
import subprocess

import pytest

_WHO = {"NAME": "Test", "EMAIL": "test@example.com"}
_ENV = {f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in _WHO.items()}


def git(folder, *words):
    if not shutil.which("git"):
        pytest.skip("needs git")
    env = _ENV | {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = [
        "git",
        "-c",
        "safe.directory=*",
        "-c",
        "protocol.file.allow=always",
        *map(str, words),
    ]
    return subprocess.run(
        command, cwd=folder, env=env, check=True, capture_output=True, text=True
    ).stdout


def repository(folder, *options):
    """With one commit."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q", *options)
    git(folder, "commit", "-q", "--allow-empty", "-m", "first")
    return folder
