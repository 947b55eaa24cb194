"""The finished rows of a job, kept on disk until its output is written, so that a stopped job can resume."""

import hashlib
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from ...raster.opening import driver_of, vrt_sources
from ..detector.network import stamp
from ..detector.scan import COLUMNS, Task

_COMMIT_SECONDS = 0.5


class Journal:
    """Each process writes a database of its own and reads them all, so the number of processes may change.

    A row is found again only with the same ``settings``, the same windows and an unchanged image file.
    """

    def __init__(self, folder: Path, rank: int, settings: object) -> None:
        self.folder = folder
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

    def restore(self, tasks: list[Task]) -> None:
        """Give each of one scene's tasks its result from an earlier run, if there is one."""
        if not (tasks and (plan := tasks[0].plan) and plan.rows and plan.raster.path):
            return
        scene = ascii((self._settings, _stamps(plan.raster.path)))
        for task in tasks:
            key = hashlib.sha256(f"{scene}{plan.rows[task.row or 0]}".encode()).digest()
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


def _stamps(path: Path) -> list:
    """The state of an image file, and of those that a VRT is made of."""
    sources = vrt_sources(path) if driver_of(path) == "VRT" else []
    return [stamp(path), *map(_stamps, dict.fromkeys(sources))]
