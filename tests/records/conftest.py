from contextlib import closing

import pytest

from tests.support.postgres import postgres_server  # noqa: F401
from tests.support.product import LedgerStore, LedgerTable


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, base_config, env, tmp_path):
    """Every proxy and command of the test uses this one."""
    url = None
    if request.param == "postgres":
        url = request.getfixturevalue("postgres_server").new_database()
        base_config["ledger"], env["ZDRGATE_LEDGER__URL"] = {"url": url}, url
    return LedgerStore.of(LedgerTable(url=url), tmp_path / "state")


@pytest.fixture
def rows(store):
    def rows(sql="SELECT * FROM records"):
        with closing(store.connect(5)) as db:
            return db.named_rows(sql)

    return rows
