"""Painting shapes with soft edges, shadows and texture."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ...geometry.boxes import to_corners

Colour = Sequence[float] | np.ndarray
_FINE = 4  # Samples a pixel, each way.
_SUN = np.array([0.8, 0.6])  # The direction in which shadows fall.


class Frame(NamedTuple):
    """A place and a heading on the canvas: pixels, and radians clockwise from the x axis."""

    x: float
    y: float
    angle: float = 0.0

    def points(self, local: Sequence[Sequence[float]] | np.ndarray) -> np.ndarray:
        """Canvas positions of points given along and across the heading."""
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        return np.asarray(local) @ np.array([[cos, sin], [-sin, cos]]) + (self.x, self.y)

    def at(self, along: float, across: float, turn: float = 0.0) -> "Frame":
        x, y = self.points([(along, across)])[0]
        return Frame(x, y, self.angle + turn)

    def box(self, length: float, width: float) -> np.ndarray:
        """The corners of a rectangle centred here."""
        return to_corners(np.array([[self.x, self.y, length, width, self.angle]]))[0]

    def mirrored(self, half: Sequence[tuple[float, float]], length: float, width: float) -> np.ndarray:
        """A symmetric outline, from one side of it given in shares of ``length`` and ``width``."""
        side = np.array(half) * (length, width)
        return self.points(np.vstack([side, side[::-1] * (1, -1)]))

    def lit(self) -> float:
        """From -1 to 1: how squarely a slope that falls across the heading faces the sun."""
        return float(np.sin(self.angle) * _SUN[0] - np.cos(self.angle) * _SUN[1])


class Canvas:
    """An RGB picture in floats from 0 to 255."""

    def __init__(self, width: int, height: int, random: np.random.Generator) -> None:
        self.random = random
        self.pixels = np.zeros((height, width, 3), np.float32)
        self.grain = self.noise(1.5) * 0.5 + self.noise(5) * 0.35 + self.noise(28) * 0.6

    def noise(self, across: float, down: float | None = None) -> np.ndarray:
        """``(height, width, 1)`` smooth noise of about unit spread, in blotches of the given size."""
        height, width = self.pixels.shape[:2]
        coarse = self.random.standard_normal((int(height / (down or across)) + 2, int(width / across) + 2), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)[..., None]

    def fill(self, outline: np.ndarray, colour: Colour, opacity: float = 1.0, rough: float = 0.0) -> None:
        """Paint a polygon. ``colour`` may be a whole picture; ``rough`` is the strength of the grain."""
        height, width = self.pixels.shape[:2]
        x1, y1 = np.maximum(np.floor(outline.min(0)), 0).astype(int)
        x2, y2 = np.minimum(np.ceil(outline.max(0)), (width, height)).astype(int)
        if x1 >= x2 or y1 >= y2:
            return
        mask = np.zeros(((y2 - y1) * _FINE, (x2 - x1) * _FINE), np.uint8)
        cv2.fillPoly(mask, [np.round((outline - (x1, y1)) * _FINE - 0.5).astype(np.int32)], (255,))
        cover = cv2.resize(mask, (x2 - x1, y2 - y1), interpolation=cv2.INTER_AREA) * np.float32(opacity / 255)
        paint = np.asarray(colour, np.float32)
        if paint.ndim == 3:
            paint = paint[y1:y2, x1:x2]
        if rough:
            paint = paint * (1 + rough * self.grain[y1:y2, x1:x2])
        patch = self.pixels[y1:y2, x1:x2]
        patch += (paint - patch) * cover[..., None]

    def shadow(self, outline: np.ndarray, length: float, opacity: float = 0.55) -> None:
        """Paint the shadow of a convex solid that stands on ``outline``."""
        swept = np.vstack([outline, outline + _SUN * length]).astype(np.float32)
        self.fill(cv2.convexHull(swept)[:, 0], (10, 18, 30), opacity)

    def photograph(self) -> np.ndarray:
        """The picture as a camera would give it, with blur, haze and sensor noise, in uint8."""
        seen = cv2.GaussianBlur(self.pixels, (0, 0), 0.55) * 0.92 + np.array([13, 14, 16], np.float32)
        return np.clip(seen + self.noise(1) * 2, 0, 255).astype(np.uint8)
