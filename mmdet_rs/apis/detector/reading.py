"""Reading rows of windows, so that no part of a file is decoded over and over."""

from collections.abc import Iterator

import numpy as np

from ...geometry.windows import Window
from ...raster import Raster
from ...raster.pixels import resample
from .plan import Row

Pixels = tuple[np.ndarray, np.ndarray | None]
# The most of a striped file to hold at once. A row of windows that needs more is read in a few parts.
BAND_BYTES = 2**28


def zoomed(window: Window, zoom: float) -> tuple[int, int]:
    """The ``(width, height)`` of a window as the network sees it."""
    return max(round(window.width * zoom), 1), max(round(window.height * zoom), 1)


class RowReader:
    """Reads a raster's windows. A file stored in full-width strips is read a band of rows at a time, and once."""

    def __init__(self, raster: Raster) -> None:
        self.raster = raster
        self._striped = raster.windowed and raster.path is not None and raster.block_shape[1] >= raster.width
        self._held: tuple[Window, Pixels] | None = None

    def read(self, row: Row) -> Iterator[tuple[Window, Pixels]]:
        """Each window with its pixels and mask, at the row's zoom."""
        for run in self._runs(row.windows):
            if len(run) == 1:
                yield run[0], self.raster.read(run[0], zoomed(run[0], row.zoom))
                continue
            left = run[0].x
            pixels, valid = self._band(run[0]._replace(width=run[-1].bounds[2] - left))
            for window in run:
                columns, size = slice(window.x - left, window.bounds[2] - left), zoomed(window, row.zoom)
                part = pixels[:, columns].copy()  # A view would keep the band alive while it waits for a batch.
                mask = None if valid is None or valid[:, columns].all() else valid[:, columns].copy()
                yield window, (part, mask) if size == window[2:] else resample(part, mask, size)

    def _runs(self, windows: list[Window]) -> Iterator[list[Window]]:
        column_bytes = windows[0].height * self.raster.count * self.raster.dtype.itemsize
        widest = BAND_BYTES // column_bytes if self._striped else 0
        run = windows[:1]
        for window in windows[1:]:
            if window.bounds[2] - run[0].x > widest:
                yield run
                run = []
            run.append(window)
        yield run

    def _band(self, band: Window) -> Pixels:
        """Read a band, taking the rows that it shares with the last one from that."""
        last, (pixels, valid) = self._held or (Window(0, 0, 0, 0), (np.empty(0), None))
        shared = last.bounds[3] - band.y
        if (last.x, last.width) == (band.x, band.width) and last.y < band.y and 0 < shared < band.height:
            fresh, fresh_valid = self.raster.read(band._replace(y=band.y + shared, height=band.height - shared))
            if valid is not None or fresh_valid is not None:
                above = np.ones((shared, band.width), bool) if valid is None else valid[-shared:]
                valid = np.vstack([above, np.ones(fresh.shape[:2], bool) if fresh_valid is None else fresh_valid])
            pixels = np.vstack([pixels[-shared:], fresh])
        else:
            pixels, valid = self.raster.read(band)
        self._held = band, (pixels, valid)
        return pixels, valid
