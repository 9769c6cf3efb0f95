"""A real PostgreSQL on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.support.network import free_port

PASSWORD = "ledger-pass"


def programs():
    found = shutil.which("pg_ctl") or max(
        Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None
    )
    return found and Path(found).parent


def pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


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

    @contextmanager
    def paused(self):
        server = psutil.Process(int((self._folder / "data/postmaster.pid").read_text().split()[0]))
        server.suspend()
        for process in (children := server.children()):
            process.suspend()
        try:
            yield
        finally:
            for process in (server, *children):
                process.resume()

    @contextmanager
    def behind_pgbouncer(self, url):
        """In transaction mode, with fewer connections than clients. Gives the new URL."""
        port = free_port()
        (self._folder / "users").write_text(f'"ledger" "{PASSWORD}"')
        (config := self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = {self._folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        command = [*self._as_a_user, pgbouncer(), config]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            assert any("process up" in line for line in process.stderr)
            try:
                yield url.replace(f":{self._port}/", f":{port}/")
            finally:
                process.kill()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self, options="", setting=None):
        self._made += 1
        server = f"postgresql://ledger:{PASSWORD}@127.0.0.1:{self._port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as db:
            db.execute(f"CREATE DATABASE test{self._made} {options}")
            if setting:
                db.execute(f"ALTER DATABASE test{self._made} SET {setting}")
        return f"{server}/test{self._made}"


@pytest.fixture(scope="session")
def postgres_server():
    if not programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL")
    with closing(Postgres()) as server:
        yield server
