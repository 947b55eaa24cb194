"""What a detector found in one image."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...formats import Collection, Objects, Scene, map_features
from ...geometry.boxes import fit_boxes
from ...raster import Raster, Scaling
from .output import check_not_input, output_format, picture_name, write_detections


@dataclass(frozen=True)
class Detections:
    """The objects in one image, by falling score, in that image's own pixels."""

    name: str
    objects: Objects = field(repr=False)
    classes: tuple[str, ...]
    oriented: bool
    raster: Raster = field(repr=False)
    scaling: Scaling = field(repr=False)

    def __len__(self) -> int:
        return len(self.objects)

    @property
    def corners(self) -> np.ndarray:
        """``(n, 4, 2)``, in order around each box."""
        return self.objects.corners

    @property
    def boxes(self) -> np.ndarray:
        """``(n, 4)`` as ``x1, y1, x2, y2``; from an oriented model, ``(n, 5)`` as ``cx, cy, w, h, radians``."""
        return fit_boxes(self.corners, self.oriented)

    @property
    def scores(self) -> np.ndarray:
        return self.objects.scores

    @property
    def labels(self) -> np.ndarray:
        """Indices into ``classes``."""
        return self.objects.labels

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(self.classes, np.bincount(self.labels, minlength=len(self.classes)).tolist()))

    @property
    def scene(self) -> Scene:
        return Scene(self.name, self.objects, self.raster.path, (self.raster.width, self.raster.height))

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """A GeoJSON feature collection in WGS 84, as ``geopandas.GeoDataFrame.from_features`` takes."""
        return map_features(self.scene, self.classes, self.raster).to_geojson()

    def plot(self, path: str | Path | None = None, max_side: int = 4096) -> np.ndarray:
        """The image with its boxes, as RGB, shrunk to ``max_side``. It is also saved, if given a path."""
        from ...visualization.drawing import draw_scene, save_picture

        if path is not None:
            check_not_input(Path(path), [self.raster.path])
        with self.raster:
            picture = draw_scene(self.raster, self.objects, self.classes, self.scaling, max_side)
        if path is not None:
            save_picture(picture, path)
        return picture

    def save(self, path: str | Path, format: str | None = None) -> None:
        """Write ``.gpkg``, ``.geojson``, ``.csv``, ``.json`` (COCO results), or a ``.png`` or ``.jpg`` picture."""
        path = Path(path)
        format = output_format(path, format)
        if format in ("picture", "pictures"):
            self.plot(path if format == "picture" else path / picture_name(self.name))
        else:
            check_not_input(path, [self.raster.path])
            write_detections(Collection(self.classes, [self.scene]), path, format)
