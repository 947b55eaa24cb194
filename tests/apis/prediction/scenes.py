"""Scenes of painted boxes, and a perfect detector of them, so that every error is the pipeline's."""

import sys

import cv2
import numpy as np
import pytest
import rasterio
import shapely

from mmdet_rs import Detector
from mmdet_rs.apis.detector.network import Network
from mmdet_rs.cli.main import main
from mmdet_rs.engine.card import Card
from mmdet_rs.raster import Scaling

UTM = "EPSG:32631"
NORTH_UP = rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)


class Perfect(Network):
    """Finds each patch that is bright in a band; the band is its class. It keeps the shapes of its batches."""

    batch_pixels = 3 * 128**2

    def __init__(self, **card):
        usual = {"classes": ("car", "ship"), "size": 128, "resize": False, "oriented": False}
        self.card, self.batches = Card(**{**usual, "scaling": Scaling.plain(), **card}), []

    def __repr__(self):
        return repr(self.card)

    def detect(self, images, score):
        self.batches.append(images.shape)
        return [self._boxes(image, score) for image in images]

    def _boxes(self, image, score):
        rows = []
        for label in range(len(self.card.classes)):
            count, patches, stats, _ = cv2.connectedComponentsWithStats((image[..., label] > 150).view(np.uint8))
            for patch, (x, y, width, height, _) in zip(range(1, count), stats[1:]):
                box = [x, y, x + width, y + height]
                if self.card.oriented:
                    centre, sides, degrees = cv2.minAreaRect(cv2.findNonZero((patches == patch).view(np.uint8)))
                    box = [*np.add(centre, 0.5), *np.add(sides, 1), np.radians(degrees)]
                rows.append([*box, image[..., label][patches == patch].max() / 255, label])
        table = np.array(rows, np.float32).reshape(-1, 6 + self.card.oriented)
        table = table[table[:, -2] >= score]
        return table[:, :-2], table[:, -2], table[:, -1].astype(int)

    @property
    def windows(self):
        return sum(shape[0] for shape in self.batches)


def perfect(**card):
    return Detector(Perfect(**card))


def paint(width, height, boxes, labels=0, values=250):
    """Dark ground with ``x1, y1, x2, y2`` boxes on it."""
    pixels = np.full((height, width, 3), 50, np.uint8)
    for (x1, y1, x2, y2), label, value in zip(boxes, *(np.broadcast_to(v, len(boxes)) for v in (labels, values))):
        pixels[y1:y2, x1:x2, label] = value
    return pixels


def paint_polygons(width, height, polygons):
    pixels, (y, x) = paint(width, height, []), np.mgrid[:height, :width] + 0.5
    pixels[shapely.contains_xy(shapely.union_all(polygons), x, y), 0] = 250
    return pixels


def lattice(width, height, pitch=37, box=(18, 8)):
    """Boxes all over a scene. The pitch shares no factor with the windows' step, so they meet every seam."""
    places = [(x, y) for x in range(3, width - box[0], pitch) for y in range(5, height - box[1], pitch)]
    return np.array([(x, y, x + box[0], y + box[1]) for x, y in places])


def write_tiff(path, pixels, crs=UTM, transform=NORTH_UP, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, bands = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, bands, crs, transform, pixels.dtype, **profile) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def write_picture(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), pixels[..., [2, 1, 0, 3][: pixels.shape[2]]])
    return path


def assert_boxes(found, expected, tolerance=1e-6):
    """The same horizontal boxes, in any order."""
    found, expected = np.reshape(found, (-1, 4)), np.reshape(expected, (-1, 4))
    assert len(found) == len(expected)
    if len(found):
        assert np.abs(expected[:, None] - found).max(2).min(1).max() <= tolerance


def run(monkeypatch, *arguments):
    """The exit status of the program, run in this process."""
    monkeypatch.setattr(sys, "argv", ["mmdet-rs", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code
