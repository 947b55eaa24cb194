"""Round trips through every writer, and map output."""

import csv
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyogrio
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import Affine

from mmdet_rs.apis.convert import convert
from mmdet_rs.common.errors import UserError
from mmdet_rs.formats import Collection, Objects, Scene, map_features, read_detections, read_labels, write
from mmdet_rs.formats.datasets import DATASET_FORMATS
from mmdet_rs.geometry.boxes import to_corners
from mmdet_rs.raster import Raster
from tests.formats.helpers import BOX, IMAGE, SIZE, TURNED, UTM, lay_out, outline, write_layer, write_scene

AWKWARD = [
    "=1+1",
    "'=x",
    "<b>",
    "small vehicle",
    "a,b;c",
    'say "hi"',
    "007",
    "no",
    "港口",
    "#1",
    "a/b",
    "(x)",
    "tier 2",
]
CLASSES = st.lists(st.sampled_from(AWKWARD), min_size=1, max_size=3, unique=True)
NAMES = st.lists(
    st.sampled_from(["a", "v1.2 final", "=2", "é,x", "12", "b.png", "#b c"]), min_size=1, max_size=3, unique=True
)


@st.composite
def collections(draw, scored=False):
    """Scenes that all have objects, with awkward names."""
    classes, turned = draw(CLASSES), draw(st.booleans())
    rng, scenes = np.random.default_rng(draw(st.integers(0, 999))), []
    for name in draw(NAMES):
        count = rng.integers(1, 5)
        boxes = rng.uniform((20, 20, 1, 1, -2 * turned), (80, 60, 30, 20, 2 * turned), (count, 5))
        more = {"scores": rng.random(count)} if scored else {"difficult": rng.random(count) < 0.5}
        objects = Objects.of(to_corners(boxes), rng.integers(len(classes), size=count), **more)
        scenes.append(Scene(f"{name}.tif", objects, size=SIZE))
    return Collection(tuple(classes), scenes)


def with_images(collection, folder):
    return replace(collection, scenes=[replace(s, path=write_scene(folder / s.name)) for s in collection.scenes])


def assert_same(found, expected, *columns):
    """The same objects, in whatever order and from whichever corner."""
    by_name = {scene.name: scene.objects for scene in found.scenes}
    assert by_name.keys() == {scene.name for scene in expected.scenes}
    for scene in expected.scenes:
        a, b = (o[o.corners[..., 0].sum(1).argsort()] for o in (by_name[scene.name], scene.objects))
        assert [found.classes[i] for i in a.labels] == [expected.classes[i] for i in b.labels]
        assert shapely.hausdorff_distance(shapely.polygons(a.corners), shapely.polygons(b.corners)).max() < 1e-3
        for column in columns:
            assert getattr(a, column) == pytest.approx(getattr(b, column))


@pytest.mark.parametrize("format", DATASET_FORMATS)
@settings(max_examples=10)
@given(labels=collections())
def test_labels_survive_every_format(tmp_path_factory, format, labels):
    folder = tmp_path_factory.mktemp("trip")
    write(with_images(labels, folder / "in"), folder / "in" / "labels.json")
    convert(folder / "in", folder / "out", format)
    found = read_labels(folder / "out")
    assert_same(found, labels, *["difficult"] * (format not in ("csv", "yolo")))
    assert all(scene.path for scene in found.scenes) and not found.problems


@pytest.mark.parametrize("name", ["found.csv", "found.json", "found.geojson", "found.gpkg", "submission"])
@settings(max_examples=10)
@given(found=collections(scored=True))
def test_detections_survive_every_format(tmp_path_factory, name, found):
    folder = tmp_path_factory.mktemp("trip")
    found = with_images(found, folder)
    write(found, folder / name, None if "." in name else name)
    assert_same(read_detections(folder / name, found), found, "scores")


def one_car(path=None, corners=TURNED, name="car"):
    return Collection((name,), [Scene(path.name if path else "a.png", Objects.of(corners, scores=0.5), path)])


def read_layer(path, layer=None):
    meta, _, shapes, values = pyogrio.raw.read(path, layer=layer)
    return meta["crs"], shapely.from_wkb(shapes), dict(zip(meta["fields"], values))


@pytest.mark.parametrize(
    ("transform", "first", "third"),
    [
        (Affine(0.5, 0, 500_000, 0, -0.5, 5e6), (500_005, 4_999_990), (500_020, 4_999_985)),
        (Affine(0, 2, 500_000, 2, 0, 5e6), (500_040, 5_000_020), (500_060, 5_000_080)),
        (Affine(-1, 0, 500_000, 0, -3, 5e6), (499_990, 4_999_940), (499_960, 4_999_910)),
        (Affine(0.8, 0.6, 500_000, 0.6, -0.8, 5e6), (500_020, 4_999_990), (500_050, 5_000_000)),
    ],
)
def test_g1_g2_a_geopackage_is_in_the_scenes_crs_whatever_its_transform(tmp_path, transform, first, third):
    write(one_car(write_scene(tmp_path / "a.tif", transform=transform), BOX), tmp_path / "out.gpkg")
    crs, shapes, _ = read_layer(tmp_path / "out.gpkg")
    assert crs == UTM
    assert shapely.get_coordinates(shapes)[[0, 2]] == pytest.approx(np.array([first, third]), abs=1e-6)


def test_g2_geojson_is_in_lon_lat(tmp_path):
    """UTM zone 31's origin is on the equator at 3° east, where a degree is 111,319 m by 110,574 m, times 0.9996."""
    write(
        one_car(write_scene(tmp_path / "a.tif", transform=Affine(1, 0, 500_000, 0, -1, 0)), BOX), tmp_path / "a.geojson"
    )
    shape = shapely.geometry.shape(json.loads((tmp_path / "a.geojson").read_text())["features"][0]["geometry"])
    across, down = 111_319.5 * 0.9996, 110_574.3 * 0.9996
    assert shape.bounds == pytest.approx((3 + 10 / across, -30 / down, 3 + 40 / across, -20 / down), abs=1e-8)
    assert shape.exterior.is_ccw


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [(UTM, Affine(0.5, 0, 500_000, 0, -0.5, 5e6), 0.5), ("EPSG:3857", Affine(2, 0, 0, 0, -2, 8_399_738), 1)],
)
def test_sizes_are_metres_on_the_ground(tmp_path, crs, transform, metres):
    """At 60° north, a Web Mercator metre is half a true one."""
    path = write_scene(tmp_path / "a.tif", crs=crs, transform=transform)
    columns = map_features(one_car(path).scenes[0], ["car"], Raster(path)).columns
    assert [columns["length_m"][0], columns["width_m"][0]] == pytest.approx([50 * metres, 10 * metres], rel=0.004)
    assert columns["bearing"][0] == pytest.approx(90 + 36.87, abs=0.1)


def test_g3_pixels_are_never_passed_off_as_lon_lat(tmp_path):
    found = one_car(lay_out(tmp_path, {"a.png": IMAGE}) / "a.png")
    with pytest.raises(UserError, match=r"a.png: has no georeference"):
        write(found, tmp_path / "out.geojson")
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]
    assert "in pixels" in write(found, tmp_path / "out.gpkg")[0]
    assert "Image pixels" in read_layer(tmp_path / "out.gpkg")[0]


@pytest.mark.parametrize("name", ["out.csv", "out.json", "out.geojson", "out.gpkg"])
def test_g3_no_detections_give_a_valid_empty_file(tmp_path, name):
    nothing = one_car(write_scene(tmp_path / "a.tif"), ())
    write(nothing, tmp_path / name)
    assert len(read_detections(tmp_path / name, nothing).scenes[0].objects) == 0
    assert (
        json.loads((tmp_path / name).read_text())
        if name == "out.json"
        else list(read_layer(tmp_path / name)[2].get("score", []))
    ) == []


def test_g4_names_stay_text_in_a_spreadsheet(tmp_path):
    write(replace(one_car(name="=1+1"), scenes=[Scene("@x.png", one_car().scenes[0].objects)]), tmp_path / "out.csv")
    header, row = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert ",".join(header) == "image,label,score,x1,y1,x2,y2,x3,y3,x4,y4"
    assert row == ["'@x.png", "'=1+1", "0.5", *map(str, TURNED)]


def test_a_geopackage_keeps_other_layers_and_replaces_only_ours(tmp_path):
    out = write_layer(tmp_path / "project.gpkg", [outline(BOX)], layer="detections", note=["mine"])
    for name in "car", "ship":
        write(one_car(write_scene(tmp_path / "a.tif"), name=name), out)
    assert read_layer(out, "detections")[2]["note"].tolist() == ["mine"]
    assert read_layer(out, "detections_2")[2]["class"].tolist() == ["ship"]
    with closing(sqlite3.connect(out)) as database:
        assert database.execute("SELECT count(*) FROM gpkg_contents").fetchone() == (2,)


@given(found=collections(scored=True))
@settings(max_examples=5)
def test_coco_results_with_fields_of_their_own_read_the_same(tmp_path_factory, found):
    file = tmp_path_factory.mktemp("trip") / "found.json"
    write(found, file)
    file.write_text(json.dumps([{"id": 1, **item} for item in json.loads(file.read_text())]))
    assert_same(read_detections(file, found), found, "scores")


def test_pycocotools_reads_our_labels_and_results(tmp_path):
    from pycocotools.coco import COCO

    write(one_car(), tmp_path / "labels.json", scored=False)
    write(one_car(), tmp_path / "found.json")
    labels = COCO(tmp_path / "labels.json")
    assert [(a["bbox"], a["area"]) for a in labels.anns.values()] == [([24, 20, 46, 38], 500)]
    assert [a["score"] for a in labels.loadRes(str(tmp_path / "found.json")).anns.values()] == [0.5]


HEADER = "image,label,score,x1,y1,x2,y2\na.png,car,1,1,2,3,4\n"
RESULT = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 1}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", HEADER + "b.png,car,1,1,2,3,4", "a.csv:3: unknown image 'b.png'"),
        ("a.csv", HEADER + "a.png,cars,1,1,2,3,4", "a.csv:3: unknown class 'cars'"),
        ("a.csv", HEADER + "a.png,car,nan,1,2,3,4", "a.csv:3: 'nan' is not a usable number"),
        ("a.json", [RESULT, RESULT | {"image_id": 2}], "a.json:14: annotation 2: unknown image_id 2"),
        ("a.json", [RESULT, RESULT | {"file_name": "b.png"}], "a.json:14: unknown image 'b.png'"),
        ("a.json", [RESULT | {"score": float("nan")}], "a.json:3: annotation 1: a coordinate or score"),
        ("Task2_car.txt", "a 1 1 2 3 4\nb 1 1 2 3 4", "Task2_car.txt:2: unknown image 'b'"),
        ("Task2_car.txt", "a 1 1 2 3 4\n\na inf 1 2 3 4", "Task2_car.txt:3: 'inf' is not a usable number"),
    ],
)
def test_a_wrong_detection_is_an_error_that_names_its_line(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read_detections(lay_out(tmp_path, {name: content}) / name, one_car())
