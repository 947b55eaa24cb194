"""Rectangles of whole pixels."""

from typing import NamedTuple


class Window(NamedTuple):
    """Columns ``x`` to ``x + width`` and rows ``y`` to ``y + height``, ends excluded."""

    x: int
    y: int
    width: int
    height: int

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        """``(x1, y1, x2, y2)``."""
        return self.x, self.y, self.x + self.width, self.y + self.height
