"""The service's persistent state, in one SQLite file: which model serves each task, and the rows kept for review."""

import json
import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..common.errors import UserError
from ..common.lock import DirectoryLock

FORMAT_VERSION = 1
MAX_WAITING = 100_000  # unreviewed rows, for each source

# A row is "discovered" once a reviewer has named its cluster. Only such a row may bring a new label.
RowSource = Literal["feedback", "sample", "deferred", "discovered"]

_TABLES = """
CREATE TABLE IF NOT EXISTS releases (
    number INTEGER PRIMARY KEY AUTOINCREMENT, task TEXT, model TEXT, backbone TEXT, version TEXT, by_command INTEGER,
    withdrawn INTEGER DEFAULT 0
);
CREATE TABLE IF NOT EXISTS rows (
    id TEXT PRIMARY KEY, task TEXT, source TEXT, version TEXT, text TEXT, pair TEXT, prediction TEXT, target TEXT,
    stored REAL, approved INTEGER, reviewed REAL
);
CREATE INDEX IF NOT EXISTS rows_by_state ON rows (source, approved);
"""


class Release(NamedTuple):
    task: str
    model: str
    backbone: str | None
    version: str
    by_command: bool = False  # named on the command line


class Row(NamedTuple):
    task: str
    source: RowSource
    version: str
    text: str
    pair: str | None
    prediction: dict[str, Any]
    target: Any  # the correct answer; for an unreviewed sample, the model's own
    id: str = ""


class Store:
    """Each call is one transaction, which is on disk when the call returns."""

    def __init__(self, folder: Path, create: bool = False) -> None:
        self.path = folder / "state.sqlite"
        self._lock: DirectoryLock | None = None
        if not self.path.exists():
            if not create:
                raise UserError(f"{folder} holds no state of `bertforge serve`. Name the server's with --state.")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)  # private, because it will hold users' texts
        with self._transaction() as db:
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
                raise UserError(f"{self.path} has format {version}. Upgrade bertforge.")
            if not version:
                db.executescript(f"{_TABLES} PRAGMA user_version = {FORMAT_VERSION};")

    @contextmanager
    def lock_for_server(self) -> Iterator[None]:
        """Keep a second server out, which would replace the first one's models with its own."""
        with closing(DirectoryLock(self.path.parent, "give this server its own --state")) as self._lock:
            self._lock.acquire()
            yield

    def serving(self, task: str | None) -> Release:
        """Return the current release of a task. `task` may be None if there is only one."""
        history = self.history()
        if (task is None and len(history) != 1) or (task is not None and task not in history):
            raise UserError(f"{self.path.parent} has the tasks {list(history)}. Name one with --task.")
        return history[task or next(iter(history))][-1]

    def history(self, with_withdrawn: bool = False) -> dict[str, list[Release]]:
        """Return each task's releases, oldest first. The last one that is not withdrawn is the current one."""
        found: dict[str, list[Release]] = {}
        query = "SELECT task, model, backbone, version, by_command FROM releases WHERE withdrawn <= ? ORDER BY number"
        with self._transaction() as db:
            for values in db.execute(query, [with_withdrawn]):
                found.setdefault(values[0], []).append(Release(*values))
        return found

    def release(self, new: Release, instead_of: Release | None = None) -> None:
        with self._transaction(writing=True) as db:
            if instead_of:
                self._require_serving(db, instead_of)
            db.execute("INSERT INTO releases (task, model, backbone, version, by_command) VALUES (?,?,?,?,?)", new)

    def relocate(self, moved: Release) -> None:
        with self._transaction(writing=True) as db:
            db.execute("UPDATE releases SET model = ?2, backbone = ?3 WHERE task = ?1 AND version = ?4", moved[:4])

    def withdraw(self, serving: Release) -> None:
        with self._transaction(writing=True) as db:
            db.execute("UPDATE releases SET withdrawn = 1 WHERE number = ?", [self._require_serving(db, serving)])

    def forget(self, task: str) -> None:
        """Delete a task's releases, but keep its corrections and samples."""
        with self._transaction(writing=True) as db:
            db.execute("DELETE FROM releases WHERE task = ?", [task])

    def add(self, rows: Sequence[Row]) -> list[str]:
        """Store the rows and return their ids, or return [] if too many rows of their source are waiting for review.

        Most deferred rows are never reviewed, and only recent ones matter, so the oldest of those make room instead.
        """
        ids = [f"r{secrets.token_hex(6)}" for _ in rows]  # the letter keeps a spreadsheet from reading a number
        with self._transaction(writing=True) as db:
            waiting, source = "FROM rows WHERE source = ? AND approved IS NULL", rows[0].source
            if (
                excess := db.execute(f"SELECT count(*) {waiting}", [source]).fetchone()[0] + len(rows) - MAX_WAITING
            ) > 0:
                if source != "deferred":
                    return []
                oldest = f"SELECT rowid {waiting} ORDER BY rowid LIMIT ?"
                db.execute(f"DELETE FROM rows WHERE rowid IN ({oldest})", (source, excess))
            for name, row in zip(ids, rows, strict=True):
                values = (name, *row[:5], json.dumps(row.prediction), json.dumps(row.target), time.time())
                db.execute("INSERT INTO rows VALUES (?,?,?,?,?,?,?,?,?,NULL,NULL)", values)
        return ids

    def waiting(self, task: str, count: int) -> list[Row]:
        """Return unreviewed rows, corrections first. Ids are random, so sorting by id shuffles them."""
        return self._rows("task = ? AND approved IS NULL ORDER BY source = 'deferred', source, id LIMIT ?", task, count)

    def deferred(self, task: str) -> list[Row]:
        return self._rows("task = ? AND approved IS NULL AND source = 'deferred' ORDER BY id", task)

    def discover(self, approved: Sequence[Row], rejected: Sequence[Row]) -> None:
        """Record the review of clusters. A row that was reviewed on its own stays as it is."""
        with self._transaction(writing=True) as db:
            for is_approved, row in (*((True, row) for row in approved), *((False, row) for row in rejected)):
                values = (
                    row.id,
                    *row[:5],
                    json.dumps(row.prediction),
                    json.dumps(row.target),
                    time.time(),
                    is_approved,
                )
                db.execute("DELETE FROM rows WHERE id = ? AND (approved IS NULL OR source = 'discovered')", [row.id])
                db.execute("INSERT OR IGNORE INTO rows VALUES (?,?,?,?,?,?,?,?,?,?,?9)", values)

    def approved(self, task: str, since: float = 0) -> list[Row]:
        return self._rows("task = ? AND approved AND reviewed >= ? ORDER BY stored", task, since)

    def rejected(self, task: str, since: float) -> list[Row]:
        return self._rows("task = ? AND NOT approved AND reviewed >= ?", task, since)

    def row(self, name: str) -> Row | None:
        return next(iter(self._rows("id = ?", name)), None)

    def review(self, approved: Mapping[str, Any], rejected: Sequence[str]) -> None:
        """Record a review. `approved` maps row ids to their correct answers."""
        with self._transaction(writing=True) as db:
            for name, target in approved.items():
                values = (json.dumps(target), time.time(), name)
                db.execute("UPDATE rows SET approved = 1, target = ?, reviewed = ? WHERE id = ?", values)
            for name in rejected:
                db.execute("UPDATE rows SET approved = 0, reviewed = ? WHERE id = ?", (time.time(), name))

    def _rows(self, condition: str, *values: object) -> list[Row]:
        query = f"SELECT task, source, version, text, pair, prediction, target, id FROM rows WHERE {condition}"
        with self._transaction() as db:
            rows = list(map(Row._make, db.execute(query, values)))
        return [row._replace(prediction=json.loads(str(row.prediction)), target=json.loads(row.target)) for row in rows]

    def _require_serving(self, db: sqlite3.Connection, release: Release) -> int:
        query = "SELECT number, version FROM releases WHERE task = ? AND NOT withdrawn ORDER BY number DESC LIMIT 1"
        number, version = db.execute(query, [release.task]).fetchone() or (0, None)
        if version != release.version:
            raise UserError(f"The model of the task {release.task} has changed in the meantime. Try again.")
        return int(number)

    @contextmanager
    def _transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        if writing and self._lock:
            self._lock.require_held()
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as db, db:
                if writing:
                    db.execute("PRAGMA synchronous = EXTRA")
                    db.execute("BEGIN IMMEDIATE")
                yield db
        except sqlite3.Error as error:
            raise OSError(f"Cannot use {self.path}: {error}") from error
