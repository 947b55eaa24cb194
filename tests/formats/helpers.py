"""Small data sets, laid out file by file."""

import json
from collections import Counter

import numpy as np
import pyogrio
import rasterio
import shapely
from PIL import Image
from rasterio import Affine

from tests.helpers import write_image

SIZE = 100, 80
BOX = [10, 20, 40, 20, 40, 30, 10, 30]
# 50 by 10, along a 3-4-5 triangle's long side; its centre is (47, 39).
TURNED = [30, 20, 70, 50, 64, 58, 24, 28]
CAR = "10 20 40 20 40 30 10 30 car 0\n"
UTM = "EPSG:32631"
HALF_METRE = Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)
IMAGE = object()


def lay_out(folder, files):
    """Write ``{name: content}``: ``IMAGE`` for a blank image, text, bytes, or anything else as JSON."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is IMAGE:
            Image.new("RGB", SIZE).save(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent=1)).encode())
    return folder


def listing(collection, digits=3):
    """``{image: [(class, eight coordinates)]}``."""
    return {
        scene.name: [
            (collection.classes[label], corners.round(digits).ravel().tolist())
            for label, corners in zip(scene.objects.labels, scene.objects.corners)
        ]
        for scene in collection.scenes
    }


def splits(collection):
    return {scene.name: scene.split for scene in collection.scenes}


def problems(collection):
    counts = Counter()
    for problem in collection.problems:
        counts[problem.kind] += problem.count
    return dict(counts)


def voc(*objects, size=SIZE):
    """A VOC file with a car for each piece of XML."""
    items = "".join(f"<object>\n<name>car</name>{inner}</object>\n" for inner in objects)
    return f"<annotation>\n<size>{tags(width=size[0], height=size[1])}</size>\n{items}</annotation>\n"


def tags(parent=None, **values):
    inner = "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())
    return f"<{parent}>{inner}</{parent}>" if parent else inner


BNDBOX = tags("bndbox", xmin=10, ymin=20, xmax=40, ymax=30)


def coco(image="a.png", categories=({"id": 1, "name": "car"},), **annotation):
    return {
        "images": [{"id": 7, "file_name": image, "width": SIZE[0], "height": SIZE[1]}],
        "categories": list(categories),
        "annotations": [{"id": 1, "image_id": 7, "category_id": 1, "bbox": [10, 20, 30, 10], **annotation}],
    }


def write_scene(path, pixels=None, crs=UTM, transform=HALF_METRE, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((*SIZE[::-1], 3), 50, np.uint8) if pixels is None else pixels
    write_image(path, pixels, crs=crs, transform=transform, **profile)
    return path


def outline(coordinates):
    return shapely.Polygon(np.reshape(coordinates, (-1, 2)))


def write_layer(path, shapes, crs=UTM, transform=HALF_METRE, layer=None, **columns):
    """Write shapes, given in the pixels of a UTM scene, in any CRS; all through GDAL."""
    from rasterio.warp import transform as warp

    def place(points):
        return np.column_stack(warp(UTM, crs, *rasterio.transform.xy(transform, *points.T[::-1], offset="ul")))

    path.parent.mkdir(parents=True, exist_ok=True)
    geometries = shapely.to_wkb(shapely.transform(np.array(shapes, object), place))
    values = [np.array(column, object if isinstance(column[0], str) else None) for column in columns.values()]
    pyogrio.raw.write(str(path), geometries, values, list(columns), layer=layer, geometry_type="Unknown", crs=crs)
    return path
