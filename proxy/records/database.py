"""A connection to the ledger, whichever store has it. Everything here blocks."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from proxy.conversation import Json
from proxy.reasons import Reason


class LedgerError(Exception):
    """Its text names the cause, and never a password."""

    def __init__(self, cause: str, reason: Reason = Reason.LEDGER_FAILED) -> None:
        super().__init__(cause)
        self.reason = reason  # for which a request that needs the ledger is refused


class Database(ABC):
    """SQL is written with `?` for its parameters. Every failure is a LedgerError."""

    _begin: str  # takes the one lock that all writers share

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    @abstractmethod
    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    def named_rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Json]: ...

    @abstractmethod
    def close(self) -> None: ...

    def is_current(self) -> bool:
        """Whether what is open is still the ledger."""
        return True

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.execute(sql, parameters)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            self.execute(self._begin)
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(LedgerError):
                self.execute("ROLLBACK")
            raise
