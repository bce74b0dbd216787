"""Jobs and uploads that outlive the server.

A file reaches the disk before the row that promises it, and leaves after that row. So a crash can leave only
files with no row, and those are swept away at the next start.
"""

import json
import os
import shutil
import sqlite3
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, Any

from poisson_fem.drafts import drafted, publish
from poisson_fem.errors import Error, InputError
from poisson_fem.service.http.refusals import NotFoundError, SizeError, StateError, refusal_document
from poisson_fem.service.jobs.database import NAMING, Database, storing
from poisson_fem.service.jobs.workers import SCRATCH
from poisson_fem.service.names import CHECKPOINT, ID, JOBS, UPLOADS, file_name, new_id
from poisson_fem.service.settings import UPLOAD_SECONDS

_SMALLEST = 4096  # bytes that an upload is charged, however small
_HAS_WORD = "AND instr(lower(printf('%s %s %s %s', model, data, task, id)), lower(?)) "
_UNUSED = "id NOT IN (SELECT upload FROM uses)"


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self._database = Database(self.folder, [JOBS, UPLOADS, Path(SCRATCH)])
        self.close = self._database.close
        for path in (self.folder / SCRATCH).iterdir():
            _remove(path)
        for place in JOBS, UPLOADS:
            known = {row["id"] for row in self._database.read(f"SELECT id FROM {place}")}
            for path in (self.folder / place).iterdir():
                if ID.fullmatch(path.name) and path.name not in known:
                    _remove(path)

    def add_job(self, task: str, body: bytes, uploads: dict[str, str], lead: str | None = None) -> str:
        """With a `lead`, it is a companion of that job."""
        job = new_id()

        def add(database: sqlite3.Connection) -> None:
            try:
                database.execute(
                    "INSERT INTO jobs (id, task, status, created, lead) VALUES (?, ?, 'queued', ?, ?)",
                    (job, task, time.time(), lead),
                )
            except sqlite3.IntegrityError:
                raise NotFoundError("The job has just been deleted. Submit it again.", "id") from None
            database.execute("INSERT INTO requests VALUES (?, ?)", (job, body))
            database.execute(f"{NAMING} WHERE id = ?", (job,))
            for upload, field in uploads.items():
                try:
                    database.execute("INSERT INTO uses VALUES (?, ?)", (job, upload))
                except sqlite3.IntegrityError:
                    raise InputError(f"The upload {upload} has been deleted. Send it again.", field) from None

        self._database.write(add)
        return job

    def _one(self, query: str, what: str, key: str) -> sqlite3.Row:
        for row in self._database.read(query, key):
            return row
        raise NotFoundError(f"There is no such {what}. Check the id: it may have been deleted.", "id")

    def job(self, job: str) -> dict[str, Any]:
        return dict(self._one("SELECT * FROM jobs WHERE id = ?", "job", job))

    def jobs(self, limit: int, before: str | None, search: str = "") -> list[dict[str, Any]]:
        """Those that have each word of `search` in their model, table's name, task or id."""
        last = self.job(before)["number"] if before else 2**62
        words = search.split()
        query = f"SELECT * FROM jobs WHERE number < ? {_HAS_WORD * len(words)} ORDER BY number DESC LIMIT ?"
        return [dict(row) for row in self._database.read(query, last, *words, limit)]

    def lead(self, job: str) -> str:
        """The first job of its group, which may be itself."""
        return self.job(job)["lead"] or job

    def group(self, job: str) -> list[dict[str, Any]]:
        """Its lead, and then that job's companions in order."""
        lead = self.lead(job)
        query = "SELECT * FROM jobs WHERE id = ? OR lead = ? ORDER BY number"
        return [dict(row) for row in self._database.read(query, lead, lead)]

    def unfinished(self) -> list[str]:
        return [
            job
            for (job,) in self._database.read("SELECT id FROM jobs WHERE status = 'queued' ORDER BY number")
        ]

    def request(self, job: str) -> bytes:
        return self._one("SELECT CAST(body AS BLOB) FROM requests WHERE job = ?", "job", job)[0]

    def result(self, job: str) -> bytes:
        if (status := self.job(job)["status"]) != "done":
            state = "has not finished. Wait for it" if status == "queued" else f"is {status}. Submit it again"
            raise StateError(f"The job {state}.", "id")
        return self._one("SELECT CAST(body AS BLOB) FROM results WHERE job = ?", "job", job)[0]

    def uploads_of(self, job: str) -> list[Path]:
        """Their files, relative to the store."""
        rows = self._database.read("SELECT id, name FROM uploads JOIN uses ON id = upload WHERE job = ?", job)
        return [UPLOADS / upload / name for upload, name in rows]

    def end(self, job: str, status: str, started: float | None, outcome: bytes | Error | None) -> bool:
        """Record a result, a refusal or nothing, unless the job has already ended or gone. Says whether."""
        failure = refusal_document(outcome) if isinstance(outcome, Error) else {}
        refusal = [failure.get(key) for key in ("error", "field", "kind", "cause")]

        def end(database: sqlite3.Connection) -> bool:
            changed = database.execute(
                "UPDATE jobs SET status = ?, started = ?, finished = ?, error = ?, field = ?, kind = ?, "
                "cause = ?, remedies = ? WHERE id = ? AND status = 'queued'",
                (status, started, time.time(), *refusal, json.dumps(failure.get("remedies")), job),
            )
            if changed.rowcount and isinstance(outcome, bytes):
                database.execute("INSERT INTO results VALUES (?, ?)", (job, outcome))
            return changed.rowcount > 0

        return self._database.write(end, urgent=status != "done")

    def tidy(self, job: str) -> None:
        """Remove the files that a job which has ended, or has gone, no longer needs."""
        rows = self._database.read("SELECT status FROM jobs WHERE id = ?", job)
        status = rows[0]["status"] if rows else "gone"
        if status != "queued":
            _remove(self.folder / JOBS / job / (CHECKPOINT if status == "done" else ""))

    def keep(self, job: str, name: str, content: bytes) -> None:
        with storing(), self.draft() as draft:
            draft.write(content)
            self._place(draft, JOBS / job / name)

    def delete_job(self, job: str) -> list[str]:
        """With its companions. Returns the ids of all that went."""

        def delete(database: sqlite3.Connection) -> list[str]:
            which = "FROM jobs WHERE id = ? OR lead = ?"
            gone = [each for (each,) in database.execute(f"SELECT id {which}", (job, job))]
            database.execute(f"DELETE {which}", (job, job))
            return gone

        self.job(job)
        for each in (gone := self._database.write(delete, urgent=True)):
            self.tidy(each)
        self._database.shrink()
        return gone

    def draft(self) -> AbstractContextManager[IO[bytes]]:
        """A file that vanishes when it is closed, unless it was placed."""
        return drafted(self.folder / SCRATCH)

    def _place(self, draft: IO[bytes], place: Path) -> None:
        target = self.folder / place
        target.parent.mkdir(0o700, exist_ok=True)
        publish(draft, target)
        for folder in target.parents[:2]:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def add_upload(self, draft: IO[bytes], name: str, room: int) -> dict[str, Any]:
        """`room` is for all uploads together."""
        upload = {"id": new_id(), "name": file_name(name), "bytes": draft.tell()}

        def add(database: sqlite3.Connection) -> None:
            database.execute("INSERT INTO uploads VALUES (?, ?, ?, ?)", (*upload.values(), time.time()))
            if database.execute("SELECT sum(max(bytes, ?)) FROM uploads", (_SMALLEST,)).fetchone()[0] > room:
                raise SizeError(
                    f"The uploads would pass their total limit of {room / 1e6:g} MB. "
                    "Delete some, or start the server with a larger --all-uploads-limit.",
                    "file",
                )

        self.expire_uploads()
        try:
            with storing():
                self._place(draft, UPLOADS / f"{upload['id']}/{upload['name']}")
            self._database.write(add)
        except Error:
            _remove(self.folder / UPLOADS / str(upload["id"]))
            raise
        return upload

    def upload(self, upload: str) -> dict[str, Any]:
        return dict(self._one("SELECT id, name, bytes FROM uploads WHERE id = ?", "upload", upload))

    def uploads(self) -> list[dict[str, Any]]:
        return list(
            map(dict, self._database.read("SELECT id, name, bytes FROM uploads ORDER BY created DESC"))
        )

    def delete_upload(self, upload: str) -> None:
        self.upload(upload)
        query = f"DELETE FROM uploads WHERE id = ? AND {_UNUSED}"
        if not self._database.write(
            lambda database: database.execute(query, (upload,)).rowcount, urgent=True
        ):
            raise StateError("A job uses this upload. Delete the job first.", "id")
        _remove(self.folder / UPLOADS / upload)

    def expire_uploads(self) -> None:
        query = f"SELECT id FROM uploads WHERE created < ? AND {_UNUSED}"
        for (upload,) in self._database.read(query, time.time() - UPLOAD_SECONDS):
            with suppress(Error):
                self.delete_upload(upload)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
