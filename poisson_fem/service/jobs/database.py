"""The store's SQLite file: its schema, its one owner, and writes that are whole or refused."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from poisson_fem.errors import InputError
from poisson_fem.service.http.refusals import StorageError

FILE = "store.sqlite"

_APPLICATION = int.from_bytes(b"pfem")
_RESERVE, _RESERVE_BYTES = "reserve", 2**20
# A job that is running is stored as queued, which is what it must be after a restart.
_SCHEMA = f"""
BEGIN;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, task TEXT NOT NULL, status TEXT NOT NULL,
    created REAL NOT NULL, started REAL, finished REAL, error TEXT, field TEXT, kind TEXT
);
CREATE TABLE requests (job TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE, body BLOB NOT NULL);
CREATE TABLE results (job TEXT PRIMARY KEY REFERENCES jobs (id) ON DELETE CASCADE, body BLOB NOT NULL);
CREATE TABLE uploads (id TEXT PRIMARY KEY, name TEXT NOT NULL, bytes INTEGER NOT NULL, created REAL NOT NULL);
CREATE TABLE uses (
    job TEXT REFERENCES jobs (id) ON DELETE CASCADE, upload TEXT REFERENCES uploads (id),
    PRIMARY KEY (job, upload)
);
CREATE INDEX uses_by_upload ON uses (upload);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = 1;
COMMIT;
"""
# Names each job by the formula and the table of its request, so that a list need not read the requests.
NAMING = """
UPDATE jobs SET (model, data) = (
    SELECT
        substr(coalesce(
            json_extract(text, '$.problem.regression'),
            json_extract(text, '$.problem.log_likelihood'),
            json_extract(text, '$.problem.loss')
        ), 1, 400),
        coalesce(
            (SELECT name FROM uploads WHERE id = json_extract(text, '$.problem.data.upload')),
            CASE json_type(text, '$.problem.data.content')
                WHEN 'text' THEN substr(json_extract(text, '$.problem.data.name'), 1, 200)
            END
        )
    FROM (SELECT CAST(body AS TEXT) AS text FROM requests WHERE job = jobs.id) WHERE json_valid(text)
)
"""
# Each takes a store to the version that is its key.
_MIGRATIONS = {
    2: "ALTER TABLE jobs ADD cause TEXT; ALTER TABLE jobs ADD remedies TEXT",
    3: "ALTER TABLE jobs ADD lead TEXT REFERENCES jobs (id); CREATE INDEX jobs_by_lead ON jobs (lead);"
    f"ALTER TABLE jobs ADD model TEXT; ALTER TABLE jobs ADD data TEXT; {NAMING}",
}
VERSION = max(_MIGRATIONS)


@contextmanager
def storing() -> Iterator[None]:
    """Turns a failure of the disk into a refusal."""
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise StorageError(
            f"The store cannot be written: {getattr(error, 'strerror', error)}. "
            "Delete jobs or uploads, or make room on the server's disk."
        ) from error


class Database:
    """`folders` are the store's own, inside `folder`. Only their owner can read them or the database."""

    def __init__(self, folder: Path, folders: list[Path]) -> None:
        self._folder = folder
        self._reading, self._writing = threading.Lock(), threading.RLock()
        with ExitStack() as stack:
            try:
                self._claim(stack, folders)
                self._writer = self._connect(stack)
                self._prepare()
                self._reader = self._connect(stack)
                for each in folders:
                    (folder / each).mkdir(0o700, exist_ok=True)
            except (OSError, sqlite3.Error) as error:
                raise self._refusal(str(getattr(error, "strerror", error))) from None
            self.close = stack.pop_all().close

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"Cannot use {self._folder} as the store: {cause}. Give another --store.", "store")

    def _claim(self, stack: ExitStack, folders: list[Path]) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = os.open(self._folder, os.O_RDONLY)
        stack.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise self._refusal("another server is using it") from None
        present = os.listdir(self._folder)
        if not present:
            self._folder.chmod(0o700)
        if FILE not in present:
            if taken := sorted({_RESERVE, *map(str, folders)}.intersection(present)):
                raise self._refusal(f"it is not a store, and already holds something named {taken[0]}")
            (self._folder / FILE).touch(0o600)

    def _connect(self, stack: ExitStack) -> sqlite3.Connection:
        connection = sqlite3.connect(self._folder / FILE, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        return stack.enter_context(closing(connection))

    def _prepare(self) -> None:
        application, version, tables = self._writer.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION:
            raise self._refusal(f"its {FILE} is another program's")
        if version > VERSION:
            raise self._refusal(
                f"it has schema version {version}, from a newer poisson-fem, and this one reads {VERSION}"
            )
        if not tables:
            self._writer.executescript("PRAGMA auto_vacuum = FULL;" + _SCHEMA)
        for later in range(max(version, 1) + 1, VERSION + 1):
            self._writer.executescript(f"BEGIN; {_MIGRATIONS[later]}; PRAGMA user_version = {later}; COMMIT;")
        self._writer.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
            "PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 4194304;"
        )

    def read(self, query: str, *values: Any) -> list[sqlite3.Row]:
        with self._reading:
            return self._reader.execute(query, values).fetchall()

    def write(self, change: Callable[[sqlite3.Connection], Any], *, urgent: bool = False) -> Any:
        """One transaction. An `urgent` one ends or deletes something, and may spend the reserve of space."""
        reserve = self._folder / _RESERVE
        with self._writing, storing():
            if not urgent and not (reserve.exists() and reserve.stat().st_size == _RESERVE_BYTES):
                reserve.touch(0o600)
                reserve.write_bytes(os.urandom(_RESERVE_BYTES))
            try:
                with self._writer:
                    return change(self._writer)
            except sqlite3.OperationalError:
                if not urgent:
                    raise
            reserve.unlink(missing_ok=True)
            self.shrink()
            with self._writer:
                return change(self._writer)

    def shrink(self) -> None:
        """Give back the room of what was deleted, and leave no copy of it in the log."""
        with self._writing, suppress(sqlite3.OperationalError):
            self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
