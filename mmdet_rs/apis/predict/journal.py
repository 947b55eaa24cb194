"""The finished rows of a job, kept on disk until its output is written, so that a stopped job can resume."""

import hashlib
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from ..detector.network import stamp
from ..detector.scan import COLUMNS, Task

_COMMIT_SECONDS = 0.5


class Journal:
    """Each process writes a database of its own and reads them all, so the number of processes may change.

    A row is found again only with the same ``settings``, the same windows and an unchanged image file.
    """

    def __init__(self, out: Path, rank: int, settings: object) -> None:
        out = out.resolve()
        self.folder = out.parent / f".{out.name}.progress"
        self.folder.mkdir(parents=True, exist_ok=True)
        self._settings = repr(settings)
        self._earlier: dict[bytes, bytes] = {}
        self._keys: dict[tuple[str, int | None], bytes] = {}
        self.reused = 0
        own = self.folder / f"{rank}.sqlite"
        for path in self.folder.glob("*.sqlite"):
            try:
                with closing(sqlite3.connect(path, timeout=60)) as database:
                    self._earlier.update(database.execute("SELECT key, boxes FROM rows"))
            except sqlite3.DatabaseError:  # Damaged, or only just begun: its rows are done again.
                if path == own:
                    path.unlink()
        self._database = sqlite3.connect(own, timeout=60)
        self._database.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, boxes BLOB)")
        self._unsaved: list[tuple[bytes, bytes]] = []
        self._saved_at = time.monotonic()

    def restore(self, task: Task) -> None:
        """Give a task its result from an earlier run, if there is one."""
        if task.plan and task.row is not None:
            described = self._settings, stamp(task.plan.raster.path), task.plan.rows[task.row]
            key = hashlib.sha256(ascii(described).encode()).digest()
            if key in self._earlier:
                task.tables, task.tiles = [np.frombuffer(self._earlier.pop(key)).reshape(-1, COLUMNS)], 1
                self.reused += 1
            else:
                self._keys[task.name, task.row] = key

    def keep(self, task: Task) -> None:
        """Record the result of a task that :meth:`restore` knew nothing of."""
        if key := self._keys.pop((task.name, task.row), None):
            self._unsaved.append((key, task.table.tobytes()))
        if time.monotonic() - self._saved_at > _COMMIT_SECONDS:
            self._save()

    def _save(self) -> None:
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", self._unsaved)
        self._unsaved, self._saved_at = [], time.monotonic()

    def close(self) -> None:
        self._save()
        self._database.close()

    def remove(self) -> None:
        for path in self.folder.glob("*.sqlite*"):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # Another process may be at it too.
            self.folder.rmdir()
