"""One connection to a ledger: all that differs between SQLite and PostgreSQL is here.

peewee connects and unifies the errors. Statements are plain SQL that both databases accept,
because building them anew for every batch would cost more than running them.
"""

import itertools
import os
import re
import threading
import time
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

from agenttrace.ledger import schema
from agenttrace.ledger.location import LedgerError, is_postgres, printable, without_password

Row: TypeAlias = tuple[Any, ...]
# Only "create" makes a missing ledger. To the others it looks like an empty one.
Mode: TypeAlias = Literal["create", "edit", "read"]

RECORDS = "records"  # the lock that writers of everything but shared budgets take
_LOCK_SPACE = 0x61677472


class Database:
    """Connects on first use, and again after a failure. One thread uses it at a time."""

    def __init__(self, location: str, mode: Mode, patience: float = 10) -> None:
        self.location = location
        self.postgres = is_postgres(location)
        self.missing = False
        self.connections = 0  # how many it has made
        self.skew = 0.0  # how far the server's clock is ahead of ours
        self._mode = mode
        self._patience = patience  # seconds to wait for a lock or a server
        self._db: Any = None
        self._mutex = threading.RLock()
        with _forking:
            _databases.add(self)

    def now(self) -> float:
        """The ledger's time, which hosts with different clocks agree on."""
        return time.time() + self.skew

    def transaction(self, *locks: str) -> AbstractContextManager[None]:
        """Write, alone among those who name one of the same locks. On SQLite, alone."""
        return self._session(locks)

    def snapshot(self) -> AbstractContextManager[None]:
        """Read one consistent state, without holding writers up."""
        return self._session(None)

    def rows(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        return list(self.stream(sql, params))

    def stream(self, sql: str, params: Sequence[Any] = ()) -> Iterable[Row]:
        cursor = self._db.execute_sql(_numbered(sql) if self.postgres else sql, params)
        return cursor if cursor.description else ()

    def among(self, sql: str, values: Iterable[Any], params: Sequence[Any] = ()) -> list[Row]:
        """Run a statement that ends its parameters with `IN (...)`, for any number of values."""
        found = []
        for chunk in chunks(list(values), 512):
            size = 1 << (len(chunk) - 1).bit_length()  # few sizes, so that statements are reused
            padded = [*params, *chunk, *[chunk[0]] * (size - len(chunk))]
            found += self.rows(sql.replace("(...)", _marks(size)), padded)
        return found

    def insert(self, table: str, rows: Sequence[Sequence[Any]], conflict: str = "") -> None:
        """Many rows a statement: `executemany` would queue for the GIL once a row, and a busy
        agent would make it hold the ledger's lock for seconds."""
        done = 0
        for size in (64, 16, 4, 1):
            while len(rows) - done >= size:
                sql = _insert(table, len(rows[0]), size, conflict)
                self.rows(sql, list(itertools.chain.from_iterable(rows[done : done + size])))
                done += size

    def close(self) -> None:
        if self._mutex.acquire(timeout=self._patience):
            db, self._db = self._db, None
            with suppress(Exception):  # it may be broken already
                db.close()
            self._mutex.release()

    @contextmanager
    def _session(self, locks: Sequence[str] | None) -> Iterator[None]:
        if not self._mutex.acquire(timeout=2 * self._patience):
            raise self.error("it does not answer")
        try:
            if self._db is None:
                self._connect()
            self._begin(locks)
            yield
            self.rows("COMMIT")
        except BaseException as error:
            if not self.postgres:  # closing is not enough while a traceback holds a cursor
                with suppress(Exception):
                    self.rows("ROLLBACK")
            self.close()
            if _is_outage(error):
                raise self.error(str(error)) from None
            raise
        finally:
            self._mutex.release()

    def _begin(self, locks: Sequence[str] | None) -> None:
        if not self.postgres:
            self.rows("BEGIN" if locks is None else "BEGIN IMMEDIATE")
        elif locks is None:
            self.rows("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off")
        else:
            # Locks are taken first and in order, so none can deadlock. A process that freezes
            # while it holds one is disconnected.
            keys = sorted({zlib.crc32(lock.encode()) >> 1 for lock in locks})
            self._db.execute_sql(
                "BEGIN ISOLATION LEVEL READ COMMITTED;"
                f"SET LOCAL lock_timeout = {int(self._patience * 1000)};"
                "SET LOCAL idle_in_transaction_session_timeout = 10000;"
                + "".join(f"SELECT pg_advisory_xact_lock({_LOCK_SPACE}, {key});" for key in keys)
            )

    def _connect(self) -> None:
        with _forking:  # a child would inherit a half-imported module
            import peewee

        self.postgres = is_postgres(self.location)
        self._db = self._open_postgres(peewee) if self.postgres else self._open_sqlite(peewee)
        version = self._version() if self._db else 0
        self.missing = not version and self._mode != "create"
        if self.missing:
            self.close()
            self._db, self.postgres = peewee.SqliteDatabase(":memory:", thread_safe=False), False
        elif self.postgres:
            self.skew = self.rows(f"SELECT {schema.POSTGRES['now']}")[0][0] - time.time()
        elif self._mode != "read":
            if not version:
                os.chmod(self.location, 0o600)
            self._use_wal(peewee)
        if version < len(schema.MIGRATIONS):
            self._migrate()
        self.connections += 1

    def _open_postgres(self, peewee: Any) -> Any:
        try:
            import psycopg
        except ImportError:
            raise self.error("its driver is missing; install the [postgres] extra") from None
        return peewee.PostgresqlDatabase(
            "postgresql://" + self.location.partition("://")[2],
            thread_safe=False,
            prefer_psycopg3=True,
            cursor_factory=psycopg.RawCursor,
            prepare_threshold=None,  # for connection poolers
            encoding="utf8",
            connect_timeout=int(self._patience),
            keepalives_idle=10,
            tcp_user_timeout=10_000,
        )

    def _open_sqlite(self, peewee: Any) -> Any:
        path = Path(self.location).absolute()
        if self._mode == "create":
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Closing a file drops the process's locks on it, so no thread may connect meanwhile.
            with _forking, suppress(FileExistsError):
                path.resolve().touch(mode=0o600, exist_ok=False)
        elif not path.exists():
            return None
        if not path.is_file() or path.stat().st_size == 1:  # SQLite takes one byte for none
            raise self.error("it is not a database file")
        writable = os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
        if not writable and self._mode != "read":
            raise self.error("it is read-only")
        # SQLite cannot read a closed WAL database without making files beside it.
        at_rest = not writable and not os.path.exists(f"{path}-wal")
        cache = 2_000 if self._mode == "read" else 16_000  # KiB; a reader seldom rereads a page
        return peewee.SqliteDatabase(
            f"{path.as_uri()}?{'immutable=1' if at_rest else 'mode=rw'}",
            uri=True,
            timeout=self._patience,
            thread_safe=False,
            check_same_thread=False,
            pragmas={"synchronous": "normal", "cache_size": -cache, "journal_size_limit": 1 << 24},
        )

    def _use_wal(self, peewee: Any) -> None:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                self.rows("PRAGMA journal_mode = wal")
                return
            except peewee.OperationalError as error:  # SQLite does not wait for this lock
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _version(self) -> int:
        tables = self._db.get_tables() if not self.postgres else self._postgres_tables()
        if "agenttrace_migrations" not in tables:
            if tables and not self.postgres:
                raise self.error("it is another program's database")
            return 0
        version: int = self.rows("SELECT MAX(version) FROM agenttrace_migrations")[0][0]
        if version > len(schema.MIGRATIONS):
            raise self.error("a newer release of agenttrace wrote it; upgrade agenttrace")
        return version

    def _postgres_tables(self) -> list[str]:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = ANY(current_schemas(false))"
        return [name for (name,) in self.rows(sql)]

    def _migrate(self) -> None:
        self._begin([RECORDS])
        done = self._version()  # another process may have got there first
        if not done:
            self.rows(
                "CREATE TABLE agenttrace_migrations"
                " (version INTEGER PRIMARY KEY, applied_at DOUBLE PRECISION NOT NULL)"
            )
        for version in range(done + 1, len(schema.MIGRATIONS) + 1):
            for statement in schema.statements(version, self.postgres):
                self.rows(statement)
            self.insert("agenttrace_migrations", [(version, self.now())])
        self.rows("COMMIT")

    def error(self, cause: str) -> LedgerError:
        cause = without_password(cause.strip().partition("\n")[0], self.location)
        return LedgerError(f"cannot use the ledger at {printable(self.location)}: {cause}")


@contextmanager
def reading(location: str) -> Iterator[Database]:
    db = Database(location, "read")
    try:
        with db.snapshot():
            yield db
    finally:
        db.close()


def chunks(items: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _is_outage(error: BaseException) -> bool:
    """Whether the database is at fault, and not the values given to it."""
    if type(error).__name__ in ("DataError", "IntegrityError"):
        return False
    driver = type(error).__module__.partition(".")[0] in ("peewee", "psycopg", "sqlite3")
    return isinstance(error, OSError) or (driver and "binding parameter" not in str(error))


def _marks(count: int) -> str:
    return f"({'?,' * (count - 1)}?)"


@lru_cache(256)
def _insert(table: str, columns: int, rows: int, conflict: str) -> str:
    return f"INSERT INTO {table} VALUES {','.join([_marks(columns)] * rows)} {conflict}"


@lru_cache(256)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


# A child that inherits an open SQLite file believes that it holds its parent's locks, and what
# it writes can be lost. So files are closed before a fork, and opened again when next needed.
# An inherited PostgreSQL connection is harmless: the driver leaves it alone.
_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()
_forking = threading.RLock()
_paused = threading.local()


def _before_fork() -> None:
    with _forking:
        files = sorted((db for db in _databases if not is_postgres(db.location)), key=id)
    _paused.locks = []
    for db in files:
        if db._mutex.acquire(timeout=2 * db._patience):
            _paused.locks.append(db._mutex)
            db.close()
    _forking.acquire()


def _after_fork() -> None:
    for lock in (_forking, *_paused.locks):
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
