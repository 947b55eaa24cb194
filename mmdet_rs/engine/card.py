"""What a trained model needs to know about its input. It travels in weights files and ONNX metadata."""

from dataclasses import asdict, dataclass
from typing import Any

from ..raster import Scaling


@dataclass(frozen=True)
class Card:
    """How a model was trained, so that prediction can repeat it.

    Attributes:
        classes: Class names, by label.
        size: The side of the network's input, in pixels.
        resize: Whether whole images are fitted to ``size``; otherwise they are read in windows.
        oriented: Whether boxes have an angle.
        scaling: Maps each band to the 0–255 that the network takes.
        bands: The bands chosen for training, counted from 1; None for all.
        resolution: Metres a pixel in the training scenes; None without georeference, or with ``resize``.
        score: The threshold with the best validation F1; None if never validated.
        largest: The longest side of any training object, in pixels of the network's input.
    """

    classes: tuple[str, ...]
    size: int
    resize: bool
    oriented: bool
    scaling: Scaling
    bands: tuple[int, ...] | None = None
    resolution: float | None = None
    score: float | None = None
    largest: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold."""
        return asdict(self)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Card":
        scaling = Scaling(tuple(values["scaling"]["low"]), tuple(values["scaling"]["high"]))
        bands = tuple(values["bands"]) if values.get("bands") else None
        return cls(**{**values, "classes": tuple(values["classes"]), "scaling": scaling, "bands": bands})
