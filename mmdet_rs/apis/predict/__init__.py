"""From many scenes to one output, on one process or many."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from ... import __version__
from ...common.console import progress_bar, say
from ...common.errors import UserError
from ...formats import Collection, Scene
from ...formats.maps import no_lon_lat
from ...formats.writing import FOLDER_FORMATS
from ...raster import find_images
from ...raster.ground import on_earth
from ..detector import Detector
from ..detector.output import PICTURE_ENDING, check_not_input, output_format, picture_name, write_detections
from ..detector.plan import Options, Plan, Planner
from ..detector.scan import Task, merge_scene, scan, scene_tasks
from .journal import Journal
from .team import Team

__all__ = ["Outcome", "predict"]


@dataclass(frozen=True)
class Outcome:
    """What was written, the least score kept, and a line about each image that could not be read."""

    detections: Collection
    score: float
    failures: dict[str, str]

    @property
    def counts(self) -> dict[str, int]:
        classes = self.detections.classes
        labels = np.concatenate([scene.objects.labels for scene in self.detections.scenes])
        return dict(zip(classes, np.bincount(labels, minlength=len(classes)).tolist()))


@dataclass
class _Share:
    """One process's results, by image name. ``rows`` holds its tables of scenes that it shared with others."""

    scenes: dict[str, Scene] = field(default_factory=dict)
    rows: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def predict(
    weights: str | Path | Detector,
    inputs: Sequence[str | Path] | str | Path,
    out: str | Path,
    *,
    format: str | None = None,
    aoi: Any = None,
    config: str | Path | None = None,
    device: str | None = None,
    fp32: bool = False,
    **options: Any,
) -> Outcome | None:
    """Find the objects in files, folders and patterns, and write them to ``out``.

    An image that cannot be read is left out, and named in the result. A job that was stopped, or that left images
    out, keeps its progress beside ``out``, and the same call resumes it. Under ``torchrun`` the processes share the
    rows of windows; the first writes the output, and the others return None.

    Args:
        format: ``gpkg``, ``geojson``, ``csv``, ``coco``, ``pictures``, or ``dota`` or ``dota-task2`` for submission
            files; by default told from ``out``.
        **options: Any of :class:`~mmdet_rs.apis.detector.Options`. The other arguments are those of ``Detector``.
    """
    out, chosen = Path(out), Options(**options)
    format = output_format(out, format)
    images = find_images([inputs] if isinstance(inputs, str | Path) else inputs)
    images = {name: path for name, path in images.items() if not name.endswith(PICTURE_ENDING)} or images
    if format == "picture" and len(images) > 1:
        raise UserError(f"{out}: one picture cannot show {len(images)} images; give --out a folder")
    check_not_input(out, [*images.values(), *(path for path in (weights, config, aoi) if isinstance(path, str | Path))])
    detector = weights if isinstance(weights, Detector) else Detector(weights, config, device, fp32)
    team, planner = Team(), Planner(detector.network, chosen, aoi)
    settings = __version__, detector.identity, replace(chosen, batch=None)
    folder = out / ".progress" if format in (*FOLDER_FORMATS, "pictures") else out.with_name(f".{out.name}.progress")
    with closing(Journal(folder, team.rank, settings)) as journal:
        job = _Job(detector, planner, images, team, journal, out, format)
        share = job.run()
    shares, outcome, finished = team.gather(share), None, False
    try:
        if team.leads:
            outcome = job.combine(shares)
            if outcome.detections.scenes and not format.startswith("picture"):
                write_detections(outcome.detections, out, format)
            finished = not (outcome.failures and outcome.detections.scenes)
    finally:
        if team.announce(finished):
            journal.remove()
    if outcome and not outcome.detections.scenes:
        reasons = [*outcome.failures.values()] or [f"{aoi}: the area misses every image; check its place and CRS"]
        for reason in reasons[:-1]:
            say(f"error: {reason}")
        raise UserError(reasons[-1])
    return outcome


@dataclass
class _Job:
    detector: Detector
    planner: Planner
    images: dict[str, Path]
    team: Team
    journal: Journal
    out: Path
    format: str

    def run(self) -> _Share:
        """Do this process's rows, and finish the scenes that lie wholly among them."""
        share = _Share()
        with closing(self._shown(scan(self.detector.network, self.planner, self._tasks()))) as stream:
            for name, tasks in groupby(stream, attrgetter("name")):
                self._collect(name, tasks, share)
        if self.journal.reused:
            say(f"Resumed: {self.journal.reused:,} rows of windows were done already.")
        return share

    def _shown(self, tasks: Iterable[Task]) -> Generator[Task, None, None]:
        """Count images in a progress bar; or the rows of a lone one, if it has several."""
        places = {name: place for place, name in enumerate(self.images)}
        with ExitStack() as stack:
            bar = None
            for task in tasks:
                rows, done = max(len(task.plan.rows), 1) if task.plan else 1, (task.row or 0) + 1
                steps = rows if len(places) == 1 else 1
                if bar is None and self.team.leads and len(places) * steps > 1:
                    bar = stack.enter_context(progress_bar())
                    bar.add_task("Predicting", total=len(places) * steps)
                if bar:
                    bar.update(bar.task_ids[0], completed=(places[task.name] + done / rows) * steps)
                yield task
            if bar:  # The last rows may have been other processes'.
                bar.update(bar.task_ids[0], completed=bar.tasks[0].total)

    def _tasks(self) -> Iterator[Task]:
        for place, (name, path) in enumerate(self.images.items()):
            tasks = scene_tasks(self.planner, name, path)
            plan = tasks[0].plan
            if plan and self.format == "geojson" and not on_earth(plan.raster.crs):
                tasks = [Task(name, error=no_lon_lat(plan.raster), tiles=0)]
            elif plan and plan.note and self.team.leads:
                say(f"{name}: {plan.note}")
            # Each process that has a row of a PNG or JPEG decodes all of it, so those are shared out whole.
            whole = plan and not plan.raster.windowed and len(self.images) >= self.team.size
            tasks = [task for task in tasks if task.error or self.team.owns(place + (0 if whole else task.row or 0))]
            self.journal.restore(tasks)
            yield from tasks

    def _collect(self, name: str, tasks: Iterable[Task], share: _Share) -> None:
        tables = {}
        for task in tasks:
            if task.error:
                share.failures[name] = str(task.error)
            elif task.row is not None:
                tables[task.row] = task.table
                self.journal.keep(task)
        if task.plan and name not in share.failures:
            if len(tables) == len(task.plan.rows):
                self._finish(task.plan, tables, share)
            else:
                share.rows[name] = tables

    def _finish(self, plan: Plan, tables: dict[int, np.ndarray], share: _Share) -> None:
        if not plan.rows:
            return
        found = merge_scene(self.planner, plan, tables)
        if self.format.startswith("picture"):
            found.plot(self.out if self.format == "picture" else self.out / picture_name(plan.name))
        share.scenes[plan.name] = found.scene

    def combine(self, shares: list[_Share]) -> Outcome:
        whole = _Share(rows=defaultdict(dict))
        for share in shares:
            whole.scenes |= share.scenes
            whole.failures |= share.failures
            for name, tables in share.rows.items():
                whole.rows[name] |= tables
        for name in whole.rows.keys() - whole.failures.keys():
            self._finish(self.planner.plan(name, self.images[name]), whole.rows[name], whole)
        scenes = [whole.scenes[name] for name in self.images if name in whole.scenes and name not in whole.failures]
        failures = {name: whole.failures[name] for name in self.images if name in whole.failures}
        return Outcome(Collection(self.planner.card.classes, scenes), self.planner.score, failures)
