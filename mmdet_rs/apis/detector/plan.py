"""Deciding which windows of a scene to read, and at what zoom."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...common.errors import UserError
from ...formats import area_in_pixels, read_areas
from ...geometry.windows import Window
from ...raster import Raster
from ...tiling.grid import default_overlap
from ...tiling.views import input_zoom, zoomed_grid
from .network import Network

DEFAULT_SCORE = 0.25
MIN_SIZE, MAX_SIZE = 32, 8192
MAX_ZOOM = 8
# Fitting a whole image shrinks it; past this, small objects are likely lost.
_SEVERE_SHRINKING = 8


@dataclass(frozen=True)
class Options:
    """How to predict. Whatever is None follows the weights.

    Attributes:
        score: The least score to keep. By default, the threshold with the best F1 in validation, or else 0.25.
        size: The side of the network's input, in pixels.
        overlap: Pixels of that input which neighbouring windows share.
        resize: Fit each whole image to ``size``, instead of reading it in windows.
        resample: Bring a georeferenced scene to the ground resolution of training.
        scales: Look at the scene at each of these zooms, and combine the results.
        flip: Also look at each window mirrored in x, in y and in both.
        bands: The bands to read, counted from 1.
        batch: Windows that run together. It does not change the result.
    """

    score: float | None = None
    size: int | None = None
    overlap: int | None = None
    resize: bool | None = None
    resample: bool = True
    scales: Sequence[float] = (1.0,)
    flip: bool = False
    bands: Sequence[int] | None = None
    batch: int | None = None

    def __post_init__(self) -> None:
        if self.score is not None and not 0 <= self.score <= 1:
            raise UserError(f"--score {self.score} is out of range; give a fraction from 0 to 1")
        if self.size is not None and not MIN_SIZE <= self.size <= MAX_SIZE:
            raise UserError(f"--size {self.size} is out of range; give {MIN_SIZE} to {MAX_SIZE} pixels")
        if not self.scales or not all(1 / MAX_ZOOM <= scale <= MAX_ZOOM for scale in self.scales):
            raise UserError(f"--scales {list(self.scales)} is out of range; give zooms from 1/{MAX_ZOOM} to {MAX_ZOOM}")
        if self.batch is not None and self.batch < 1:
            raise UserError(f"--batch {self.batch} is out of range; give 1 or more")


class Row(NamedTuple):
    """A row of windows, in the scene's own pixels: the unit that processes share out and a resumed job skips."""

    scale: int  # Counts along ``Options.scales``.
    zoom: float  # Pixels of the network's input to one of the scene.
    windows: list[Window]


@dataclass(frozen=True)
class Plan:
    """The work that one scene needs. ``region`` is a shapely geometry in pixels; ``note`` is for the user."""

    name: str
    raster: Raster
    region: Any
    rows: list[Row]
    note: str | None


class Planner:
    """Settles the options against a network's card, and plans scenes."""

    def __init__(self, network: Network, options: Options, aoi: Any = None) -> None:
        self.options, self._aoi = options, read_areas([str(aoi)]) if isinstance(aoi, str | Path) else aoi
        self.card = card = network.card
        self.score = next(score for score in (options.score, card.score, DEFAULT_SCORE) if score is not None)
        self.size = options.size or card.size
        self.resize = card.resize if options.resize is None else options.resize
        self.overlap = default_overlap(self.size, card.largest) if options.overlap is None else options.overlap
        self.flips = range(4 if options.flip else 1)
        self.whole_up_to = 0 if options.size else network.whole_up_to
        if not 0 < self.overlap <= self.size * 3 // 4:
            raise UserError(f"--overlap {self.overlap} is out of range; give 1 to {self.size * 3 // 4} pixels")

    def open(self, source: Any) -> Raster:
        """Open a path or an array on the right bands, and refuse it if the network cannot take it."""
        bands = self.options.bands or self.card.bands
        if bands and not self.options.bands and (whole := Raster(source)).count == len(bands) < max(bands):
            raster = whole  # It holds only as many bands as training chose, so they have been picked out already.
        else:
            raster = Raster(source, bands)
        with raster:
            self.card.scaling.check(raster)
        return raster

    def plan(self, name: str, source: Any) -> Plan:
        raster = self.open(source)
        region, (zoom, note) = self._region(name, raster), self.zoom(raster)
        rows = []
        for index, scale in enumerate(self.options.scales):
            windows = self._windows(raster, zoom * scale, region)
            rows += [Row(index, zoom * scale, list(row)) for _, row in itertools.groupby(windows, lambda w: w.y)]
        return Plan(name, raster, region, rows, note)

    def zoom(self, raster: Raster) -> tuple[float, str | None]:
        """Pixels of the network's input to one of the scene, and what the user should know about that."""
        trained = self.card.resolution if self.options.resample else None
        zoom = input_zoom(raster, self.size, self.resize, trained)
        if self.resize:
            note = f"shrunk {1 / zoom:.0f} times to fit {self.size} px, as in training; --no-resize keeps its detail"
            return zoom, note if zoom * _SEVERE_SHRINKING < 1 else None
        if zoom == 1:
            return zoom, None
        if zoom > MAX_ZOOM:
            raise UserError(
                f"{raster}: its {raster.resolution:.3g} m pixels are over {MAX_ZOOM} times as coarse as the "
                f"{trained:.3g} m of training; use finer imagery, or --no-resample if its georeference is wrong"
            )
        return zoom, f"resampled from {raster.resolution:.3g} m a pixel to the {trained:.3g} m of training"

    def _region(self, name: str, raster: Raster) -> Any:
        if isinstance(self._aoi, Mapping):
            return self._aoi.get(name)
        return area_in_pixels(self._aoi, raster) if isinstance(self._aoi, list) else self._aoi

    def _windows(self, raster: Raster, zoom: float, region: Any) -> list[Window]:
        longest = max(raster.width, raster.height)
        if self.resize or longest * zoom <= self.whole_up_to:
            return zoomed_grid(raster.width, raster.height, longest, 0, 1, region)
        return zoomed_grid(raster.width, raster.height, self.size, self.overlap, zoom, region)
