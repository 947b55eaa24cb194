"""Detection in images of any size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from ...common.console import say
from ...engine.card import Card
from ...raster import find_images
from .network import Network, open_network, stamp
from .plan import Options, Planner
from .result import Detections
from .scan import Task, merge_scene, scan, scene_tasks

__all__ = ["Detections", "Detector", "Options", "Source"]

Source = str | Path | np.ndarray


class Detector:
    """A trained model, ready for images of any size.

    Args:
        weights: A ``.pth`` or ``.onnx`` file, or a run folder.
        config: The config of a checkpoint that this package did not train; any mmdet detector works.
        device: Such as ``cpu`` or ``cuda:1``; by default a GPU if there is one.
        fp32: Keep full precision where the processor offers a faster one.
    """

    def __init__(
        self,
        weights: str | Path | Network,
        config: str | Path | None = None,
        device: str | None = None,
        fp32: bool = False,
    ) -> None:
        if isinstance(weights, Network):
            self.network, self.identity = weights, repr(weights)
        else:
            weights = Path(weights, "best.pth") if Path(weights).is_dir() else weights
            self.identity = repr((stamp(weights), stamp(config), fp32))  # A resumed job must have the same.
            self.network = open_network(weights, config, device, fp32)

    @property
    def card(self) -> Card:
        """How the model was trained: its classes, input size, band scaling and more."""
        return self.network.card

    def predict(self, source: Source, score: float | None = None, *, aoi: Any = None, **options: Any) -> Detections:
        """Find the objects in one image.

        Args:
            source: A path, or an HW or HWC array with its bands in file order (RGB, not OpenCV's BGR).
            score: The least score to keep; by default the one with the best F1 in validation.
            aoi: Look only here: a vector file, or a shapely geometry in pixels.
            **options: Any of :class:`Options`.
        """
        name = "array" if isinstance(source, np.ndarray) else Path(source).name
        (found,) = self.predict_many({name: source}, score, aoi=aoi, **options)
        return found

    def predict_many(
        self,
        sources: Mapping[str, Source] | Sequence[str | Path] | str | Path,
        score: float | None = None,
        *,
        aoi: Any = None,
        **options: Any,
    ) -> Iterator[Detections]:
        """Like :meth:`predict` for each image in turn, but faster, since small images share batches.

        Args:
            sources: Files, folders and patterns; or paths and arrays by name.
            aoi: As for :meth:`predict`, or a mapping from names to regions in pixels.
        """
        if not isinstance(sources, Mapping):
            sources = find_images([sources] if isinstance(sources, str | Path) else sources)
        planner = Planner(self.network, Options(score, **options), aoi)
        tasks = (task for name, source in sources.items() for task in scene_tasks(planner, name, source))
        return (_collect(planner, rows) for _, rows in groupby(scan(self.network, planner, tasks), attrgetter("name")))


def _collect(planner: Planner, tasks: Iterable[Task]) -> Detections:
    tables = {}
    for task in tasks:
        if task.error:
            raise task.error
        tables[task.row or 0] = task.table
    assert task.plan
    if task.plan.note:
        say(f"{task.name}: {task.plan.note}")
    return merge_scene(planner, task.plan, tables)
