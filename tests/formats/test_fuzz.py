"""Each parser, on good files that have been damaged at random: a sound result or a one-line error."""

import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdet_rs.common.errors import UserError
from mmdet_rs.formats import Collection, Objects, Scene, read_detections, read_labels
from mmdet_rs.raster import Raster
from tests.formats.helpers import BOX, IMAGE, lay_out, write_scene
from tests.formats.test_safety import vrt
from tests.formats.test_tools import ONE_CAR

RING = [[500_005, 4_999_990], [500_020, 4_999_990], [500_020, 4_999_985], [500_009, 4_999_980], [500_005, 4_999_985]]
GEOJSON = {
    "type": "FeatureCollection",
    "crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32631"}},
    "features": [
        {
            "type": "Feature",
            "properties": {"class": "car", "score": 0.5, "difficult": 0},
            "geometry": {"type": "Polygon", "coordinates": [[*RING, RING[0]]]},
        }
    ],
}
LABELS = {name: files for name, (files, _) in ONE_CAR.items()} | {
    "nwpu": {"a.txt": "(10,20),(40,30),3\n(1,2),(4,5),1\n"},
    "vedai": {"annotation1024.txt": "00000001 47.0 39.0 0.64 30 70 64 24 20 50 58 28 23 1 0\n" * 2},
    "geojson": {"a.geojson": GEOJSON},
}
DETECTIONS = {
    "a.csv": "image,label,score,x1,y1,x2,y2,x3,y3,x4,y4\na.tif,car,0.5,10,20,40,20,40,30,10,30\n",
    "a.json": [{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 1, "segmentation": [BOX]}],
    "a.geojson": GEOJSON,
    "Task1_car.txt": "a 0.5 10 20 40 20 40 30 10 30\n" * 2,
}
WORDS = [
    "",
    " ",
    "\n",
    ",",
    '"',
    "-1",
    "0",
    "1e9",
    "1e999",
    "nan",
    "9" * 30,
    "²",
    "٣",
    "x",
    "#",
    "\0",
    "<a/>",
    "[",
    "&",
    "*a",
]
VALUES = [
    None,
    True,
    "",
    "x",
    -1,
    1e300,
    float("nan"),
    10**400,
    [],
    [[]],
    [1],
    [None, None],
    {},
    {"a": 1},
    "\ud800",
    "\0.png",
]
CHANGES = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 999)), min_size=1, max_size=3)


def damage(content, changes):
    """Put another word in a text, or another value in JSON."""
    for place, choice in changes:
        if isinstance(content, str):
            parts = re.split(r"([^\w.-])", content)
            parts[place % len(parts)] = WORDS[choice % len(WORDS)]
            content = "".join(parts)
        elif slots := list(_slots(content := json.loads(json.dumps(content)))):
            parent, key = slots[place % len(slots)]
            parent[key] = VALUES[choice % len(VALUES)]
            if choice % 5 == 0:
                del parent[key]
    return content


def _slots(item):
    for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        yield item, key
        yield from _slots(item[key])


def check(read):
    try:
        found = read()
    except UserError as error:
        assert "\n" not in str(error)
        return
    for scene in found.scenes:
        assert np.isfinite(scene.objects.corners).all()
        assert all(found.classes[label] for label in scene.objects.labels)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return write_scene(tmp_path_factory.mktemp("scene") / "a.tif")


@pytest.mark.parametrize("name", LABELS)
@settings(max_examples=20)
@given(changes=CHANGES, which=st.integers(0, 9), oriented=st.sampled_from([None, True, False]))
def test_damaged_labels(tmp_path_factory, scene, name, changes, which, oriented):
    folder, files = tmp_path_factory.getbasetemp() / "fuzz", LABELS[name]
    shutil.rmtree(folder, ignore_errors=True)
    file = list(files)[which % len(files)]
    image = {"a.tif": scene.read_bytes()} if name == "geojson" else {"a.png": IMAGE}
    lay_out(folder, image | files | {file: damage(files[file], changes)})
    check(lambda: read_labels(folder, oriented=oriented))


@pytest.mark.parametrize("name", DETECTIONS)
@given(changes=CHANGES)
def test_damaged_detections(scene, name, changes):
    labels = Collection(("car",), [Scene("a.tif", Objects.of(BOX), scene, (100, 80))])
    check(lambda: read_detections(lay_out(scene.parent, {name: damage(DETECTIONS[name], changes)}) / name, labels))


@pytest.mark.parametrize("name", ["b.png", "b.jpg", "b.webp", "b.bmp", "b.tif", "b.vrt"])
@given(changes=CHANGES)
def test_damaged_images(scene, name, changes):
    path = lay_out(scene.parent, {name: damage(vrt("a.tif"), changes) if name == "b.vrt" else IMAGE}) / name
    data = bytearray(path.read_bytes())
    for place, value in changes if name != "b.vrt" else ():
        data[place % min(len(data), 200)] = value % 256
    path.write_bytes(data)
    try:
        with Raster(path) as raster:
            assert raster.read((0, 0, 1, 1))[0].shape == (1, 1, raster.count)
    except UserError as error:
        assert "\n" not in str(error)
