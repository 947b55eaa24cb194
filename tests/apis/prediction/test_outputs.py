import csv
import json
import shutil
import subprocess

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image
from pycocotools.coco import COCO
from rasterio import Affine, warp

from mmdet_rs.apis.evaluate import evaluate
from mmdet_rs.apis.predict import predict
from mmdet_rs.common.errors import UserError
from tests.apis.prediction.scenes import (
    NORTH_UP,
    UTM,
    assert_boxes,
    lattice,
    paint,
    paint_polygons,
    perfect,
    write_picture,
    write_tiff,
)
from tests.helpers import dota_line
from tests.tiling.oracle import rectangle

# Affine 3 prefers @, which Affine 2 lacks.
pytestmark = pytest.mark.filterwarnings("ignore:Use `@` matmul")
MARKER = 100, 110, 140, 120
PIXELS = paint(300, 200, [MARKER])
OUTLINE = [(100, 110), (140, 110), (140, 120), (100, 120)]


def read_layer(path, **options):
    meta, _, geometries, columns = pyogrio.raw.read(path, **options)
    return meta["crs"], shapely.from_wkb(geometries), dict(zip(meta["fields"], columns))


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def scene(tmp_path):
    return write_tiff(tmp_path / "scene.tif", PIXELS)


@pytest.mark.parametrize(
    ("turn", "length", "width", "bearing"),
    [
        (Affine.identity(), 20, 5, 90),
        (Affine.rotation(30), 20, 5, 120),
        (Affine.scale(-1, -1), 20, 5, 90),
        (Affine.scale(1, -1), 20, 5, 90),
        (Affine.scale(0.5, 4), 20, 10, 0),
    ],
    ids=["north up", "rotated", "upside down", "mirrored", "non-square"],
)
def test_g1_a_marker_lands_at_its_place_with_its_size_and_bearing(tmp_path, turn, length, width, bearing):
    transform = NORTH_UP * turn
    predict(perfect(), write_tiff(tmp_path / "a.tif", PIXELS, transform=transform), tmp_path / "a.gpkg")
    _, (polygon,), columns = read_layer(tmp_path / "a.gpkg")
    assert polygon.hausdorff_distance(shapely.Polygon([transform * point for point in OUTLINE])) < 0.01
    assert (columns["class"][0], columns["source"][0]) == ("car", "a.tif")
    measured = [columns[name][0] for name in ("length_m", "width_m", "score")]
    np.testing.assert_allclose(measured, [length / 0.9996, width / 0.9996, 250 / 255], rtol=2e-4)  # UTM's scale
    assert abs((columns["bearing"][0] - bearing + 90) % 180 - 90) < 0.02


def test_g1_an_oriented_box_has_the_bearing_of_its_long_side(tmp_path):
    path = write_tiff(tmp_path / "a.tif", paint_polygons(300, 200, [rectangle(110, 100, 120, 20, -30)]))
    (feature,) = perfect(oriented=True).predict(path).__geo_interface__["features"]
    measured = [feature["properties"][name] for name in ("bearing", "length_m", "width_m")]
    np.testing.assert_allclose(measured, [60, 60, 10], atol=0.8)


def test_g2_geojson_is_in_lon_lat_and_a_geopackage_in_the_scenes_crs(tmp_path, scene):
    found = perfect().predict(scene)
    found.save(tmp_path / "a.geojson")
    found.save(tmp_path / "a.gpkg")
    assert read_layer(tmp_path / "a.gpkg")[0] == UTM
    degrees = warp.transform_geom(UTM, "EPSG:4326", shapely.Polygon([NORTH_UP * point for point in OUTLINE]))
    for collection in json.loads((tmp_path / "a.geojson").read_text()), found.__geo_interface__:
        (feature,) = collection["features"]
        assert shapely.geometry.shape(feature["geometry"]).hausdorff_distance(shapely.geometry.shape(degrees)) < 1e-8


@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="needs GDAL's ogrinfo")
@pytest.mark.parametrize(("suffix", "code"), [(".gpkg", 32631), (".geojson", 4326)])
def test_g2_ogrinfo_reads_each_layer_with_its_crs(tmp_path, scene, suffix, code):
    predict(perfect(), scene, tmp_path / f"a{suffix}")
    info = subprocess.run(
        ["ogrinfo", "-ro", "-al", tmp_path / f"a{suffix}"], capture_output=True, text=True, check=True
    )
    assert f'ID["EPSG",{code}]]\n' in info.stdout
    assert "Feature Count: 1\n" in info.stdout and "class (String) = car" in info.stdout
    assert not info.stderr


def test_g3_pixels_are_never_passed_off_as_lon_lat(tmp_path, capsys):
    picture, detector = write_picture(tmp_path / "a.png", PIXELS), perfect()
    with pytest.raises(UserError, match=r"a\.png: has no georeference"):
        predict(detector, picture, tmp_path / "a.geojson")
    assert not detector.network.batches and [path.name for path in tmp_path.iterdir()] == ["a.png"]
    with pytest.raises(UserError, match="has no georeference"):
        shapely.geometry.shape(detector.predict(PIXELS).__geo_interface__)
    predict(detector, picture, tmp_path / "a.gpkg")
    crs, (polygon,), _ = read_layer(tmp_path / "a.gpkg")
    assert "4326" not in str(crs) and polygon.bounds == MARKER
    assert "is in pixels" in capsys.readouterr().err


def test_g3_no_detections_give_valid_empty_files(tmp_path):
    scene = write_tiff(tmp_path / "a.tif", paint(300, 200, []))
    for suffix in "gpkg", "geojson", "csv", "json":
        assert predict(perfect(), scene, tmp_path / f"a.{suffix}").counts == {"car": 0, "ship": 0}
    crs, polygons, _ = read_layer(tmp_path / "a.gpkg")
    assert crs == UTM and not len(polygons) and not len(read_layer(tmp_path / "a.geojson")[1])
    assert json.loads((tmp_path / "a.json").read_text()) == []
    assert (tmp_path / "a.csv").read_text("utf-8-sig").split() == ["image,label,score,x1,y1,x2,y2,x3,y3,x4,y4"]


def test_g4_names_stay_text(tmp_path):
    scene, detector = write_tiff(tmp_path / '=2+2,"é".tif', PIXELS), perfect(classes=("=1+1", "<b>"))
    predict(detector, scene, tmp_path / "a.csv")
    (row,) = read_csv(tmp_path / "a.csv")
    assert (row["image"], row["label"]) == ('\'=2+2,"é".tif', "'=1+1")
    predict(detector, scene, tmp_path / "a.gpkg")
    assert read_layer(tmp_path / "a.gpkg")[2]["class"].tolist() == ["=1+1"]


def test_t8_every_scene_keeps_its_own_name_and_place(tmp_path):
    names = "field.tif", "a__1__0___0.tif", "a__1__824___0.tif", "east/same.tif", "west/same.tif", "field.png"
    for x, name in enumerate(names):
        write = write_tiff if name.endswith("tif") else write_picture
        write(tmp_path / "in" / name, paint(60, 60, [(x, 5, x + 9, 12)]))
    predict(perfect(), [tmp_path / "in" / "*" / "*.tif", tmp_path / "in"], tmp_path / "a.csv")
    rows = read_csv(tmp_path / "a.csv")
    assert sorted((float(row["x1"]), row["image"]) for row in rows) == list(enumerate(names))
    for _ in range(2):  # The second run must not take the first one's pictures for input.
        predict(perfect(), tmp_path / "in", tmp_path / "in" / "drawn")
    drawn = [path for path in (tmp_path / "in" / "drawn").rglob("*") if path.is_file()]
    assert sorted(path.relative_to(tmp_path / "in" / "drawn").as_posix() for path in drawn) == sorted(
        f"{name}.detections.jpg" for name in names
    )


def test_coco_results_load_in_pycocotools_and_dota_gets_a_file_a_class(tmp_path):
    scene, truth = write_tiff(tmp_path / "17.tif", PIXELS), COCO()
    truth.dataset = {"info": {}, "images": [{"id": 17}], "categories": [{"id": 1}, {"id": 2}]}
    truth.createIndex()
    predict(perfect(), scene, tmp_path / "a.json")
    (result,) = truth.loadRes(str(tmp_path / "a.json")).anns.values()
    assert (result["bbox"], result["category_id"]) == ([100, 110, 40, 10], 1)
    for format, task, box in ("dota", 1, np.ravel(OUTLINE)), ("dota-task2", 2, MARKER):
        predict(perfect(), scene, tmp_path / format, format=format)
        name, *values = (tmp_path / format / f"Task{task}_car.txt").read_text().split()
        assert name == "17" and np.allclose(np.array(values, float), [250 / 255, *box])
        assert sorted(path.name for path in (tmp_path / format).iterdir())[1:] == [f"Task{task}_ship.txt"]


def test_a_picture_shows_the_box_where_it_is(tmp_path, scene):
    predict(perfect(), scene, tmp_path / "a.png")
    changed = (np.array(Image.open(tmp_path / "a.png")) != PIXELS).any(2)
    assert changed[119:121, 100:140].any(0).all() and not changed[113:117, 104:136].any() and not changed[124:].any()


def test_an_area_of_interest_in_lon_lat_is_put_on_the_scene(tmp_path):
    boxes = lattice(300, 200)
    scene, area = write_tiff(tmp_path / "a.tif", paint(300, 200, boxes)), tmp_path / "area.geojson"
    area.write_text(json.dumps(warp.transform_geom(UTM, "EPSG:4326", shapely.box(499_000, 3_999_000, 500_036, 4e6))))
    assert_boxes(perfect().predict(scene, aoi=area).boxes, boxes[boxes[:, 0] < 72])
    elsewhere = write_tiff(tmp_path / "b.tif", PIXELS, transform=Affine.translation(9000, 0) * NORTH_UP)
    assert len(predict(perfect(), [scene, elsewhere], tmp_path / "a.csv", aoi=area).detections.scenes) == 1
    with pytest.raises(UserError, match=r"area\.geojson: the area misses every image"):
        predict(perfect(), elsewhere, tmp_path / "b.csv", aoi=area)
    with pytest.raises(UserError, match=r"none\.shp: no such file"):
        predict(perfect(), scene, tmp_path / "b.csv", aoi=tmp_path / "none.shp")


def test_other_layers_of_a_geopackage_survive(tmp_path, scene):
    out, point = tmp_path / "a.gpkg", shapely.to_wkb([shapely.Point(1, 2)])
    pyogrio.raw.write(str(out), point, [], [], layer="wells", geometry_type="Point", crs=UTM)
    for _ in range(2):
        predict(perfect(), scene, out)
    counts = {name: len(read_layer(out, layer=name)[1]) for name, _ in pyogrio.list_layers(out)}
    assert counts == {"wells": 1, "detections": 1}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.shp", "cannot write .shp"),
        ("a.png", "is also an input"),
        ("notes", "is a file"),
        ("notes.gpkg", "notes.gpkg"),
    ],
)
def test_an_unfit_output_is_refused_before_any_work(tmp_path, name, message):
    picture, detector = write_picture(tmp_path / "a.png", PIXELS), perfect()
    for other in "notes", "notes.gpkg":
        (tmp_path / other).write_text("my notes")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(UserError, match=message):
        predict(detector, picture, tmp_path / name)
    assert not detector.network.batches and before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_e2_scene_labels_and_tiled_prediction_count_each_object_once(tmp_path):
    boxes = lattice(420, 330)
    write_picture(tmp_path / "images" / "a.png", paint(420, 330, boxes))
    (tmp_path / "labelTxt").mkdir()
    lines = (dota_line(box[[0, 1, 2, 1, 2, 3, 0, 3]], "car") for box in boxes)
    (tmp_path / "labelTxt" / "a.txt").write_text("".join(lines))
    scores = evaluate(perfect(), tmp_path).to_dict()
    assert (scores["AP"], scores["precision"], scores["recall"]) == pytest.approx((1, 1, 1))
