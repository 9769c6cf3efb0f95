import os
from contextlib import closing

import pytest

from proxy.config import Ledger
from proxy.records.store import Store
from tests.support import postgres


@pytest.fixture(scope="session")
def postgres_server():
    if not postgres.programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL")
    with closing(postgres.Postgres()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, base_config, env, tmp_path):
    """Every proxy and command of the test uses this one."""
    url = None
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_server").new_database()
        base_config["ledger"], env["ZDRGATE_LEDGER__URL"] = {"url": url}, url
    return Store.of(Ledger(url=url), tmp_path / "state")


@pytest.fixture
def rows(store):
    def rows(sql="SELECT * FROM requests"):
        with closing(store.connect(5)) as db:
            return db.named_rows(sql)

    return rows
