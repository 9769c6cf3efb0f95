"""A real PostgreSQL on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.network import free_port

PASSWORD = "ledger-pass"


def programs():
    found = shutil.which("pg_ctl") or max(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None
    )
    return found and Path(found).parent


class Postgres:
    def __init__(self):
        self._folder, self._port, self._made = Path(tempfile.mkdtemp()), free_port(), 0
        # It refuses to run as root, even the root of a user namespace.
        self._as_a_user = ["unshare", "--map-user=1000"] if os.geteuid() == 0 else []
        self._run("initdb", "--username=ledger", "--auth=trust", "--no-sync")
        self.start()

    def _run(self, program, *words):
        command = [*self._as_a_user, programs() / program, "-D", self._folder / "data", *words]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self._folder)

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k ''"
        self._run("pg_ctl", "start", "-l", self._folder / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        self._made += 1
        server = f"postgresql://ledger:{PASSWORD}@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE test{self._made}")
        return f"{server}/test{self._made}"
