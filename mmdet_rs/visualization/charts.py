"""The geometry of small charts. ``templates/parts.html`` draws them as SVG, which takes the page's fonts and theme."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.ticker import MaxNLocator

_MARGINS = 42, 10, 14, 38  # left, top, right, bottom


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[float]

    @classmethod
    def covering(cls, title: str, values: Sequence[float], integer: bool = False) -> "Axis":
        """Round ticks from zero, or below, to past the largest finite value."""
        finite = [value for value in values if np.isfinite(value)]
        locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=integer)
        return cls(title, [float(tick) for tick in locator.tick_values(min([0, *finite]), max(finite, default=0) or 1)])

    @classmethod
    def fraction(cls, title: str, ticks: int = 6) -> "Axis":
        return cls(title, np.linspace(0, 1, ticks).tolist())

    def place(self, values: Sequence[float] | np.ndarray, start: float, end: float) -> np.ndarray:
        return np.interp(np.array(values), (self.ticks[0], self.ticks[-1]), (start, end)).round(1)


@dataclass
class Chart:
    """Axes and what is drawn on them, in the units of an SVG ``viewBox``."""

    title: str
    x: Axis
    y: Axis
    width: int = 400
    height: int = 260
    lines: list[dict] = field(default_factory=list)
    dots: list[dict] = field(default_factory=list)

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom of the plotted area."""
        left, top, right, bottom = _MARGINS
        return left, top, self.width - right, self.height - bottom

    def place(self, x: Sequence[float], y: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        left, top, right, bottom = self.frame
        return self.x.place(x, left, right), self.y.place(y, bottom, top)

    def line(self, x: Sequence[float], y: Sequence[float], name: str = "", style: str = "") -> "Chart":
        """Add a line through the finite points. ``style`` is ``area``, ``guide`` or neither."""
        points = [point for point in zip(*self.place(x, np.where(np.isfinite(y), y, np.nan).tolist())) if point[1] >= 0]
        if points:
            text = " ".join(f"{u:g},{v:g}" for u, v in points)
            self.lines.append({"name": name, "style": style, "points": text, "last": points[-1]})
        return self

    def scatter(self, x: Sequence[float], y: Sequence[float], notes: Sequence[str]) -> "Chart":
        """Add points, each with a note that shows on hovering."""
        self.dots += [{"x": u, "y": v, "note": note} for u, v, note in zip(*self.place(x, y), notes)]
        return self
