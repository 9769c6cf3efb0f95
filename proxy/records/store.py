"""Where the ledger is."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from pydantic import SecretStr

from proxy.config import LedgerTable
from proxy.reasons import UserError
from proxy.records.database import Database
from proxy.records.sqlite import FILE_NAME, Sqlite


@dataclass(frozen=True)
class LedgerStore:
    file: Path
    url: SecretStr | None = None

    @staticmethod
    def of(config: LedgerTable, state_dir: Path) -> "LedgerStore":
        if config.url and not find_spec("psycopg"):
            raise UserError("ledger.url needs a driver; install zdrgate with its `postgres` extra")
        return LedgerStore(state_dir / FILE_NAME, config.url)

    def __str__(self) -> str:
        return "in PostgreSQL" if self.url else str(self.file)

    @property
    def exists(self) -> bool:
        return bool(self.url or (self.file.exists() and self.file.stat().st_size))

    @property
    def fix(self) -> str:
        if self.url:
            return "Check that the database is up, and ledger.url"
        return "Free some disk space, or move the damaged file away"

    def connect(self, wait_seconds: float) -> Database:
        if not self.url:
            return Sqlite(self.file, wait_seconds)
        from proxy.records.postgres import Postgres

        return Postgres(self.url.get_secret_value(), wait_seconds)
