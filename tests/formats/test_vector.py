"""Labels from a GIS."""

import json

import numpy as np
import pytest
import shapely
from rasterio import Affine

from mmdet_rs.common.errors import UserError
from mmdet_rs.formats import read_labels
from tests.formats.helpers import (
    BOX,
    TURNED,
    listing,
    outline,
    problems,
    write_layer,
    write_scene,
)


@pytest.fixture
def folder(tmp_path):
    return write_scene(tmp_path / "scene.tif").parent


def bounds(scene):
    return np.hstack([scene.objects.corners.min(1), scene.objects.corners.max(1)]).round(1).tolist()


@pytest.mark.parametrize("crs", ["EPSG:32631", "EPSG:4326", "EPSG:3857", "EPSG:3035"])
@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
def test_r7_any_crs_gives_the_same_pixels(folder, crs, suffix):
    write_layer(folder / f"cars.{suffix}", [outline(TURNED)], crs, Class_Name=["café"], DIFFICULT=[1])
    labels = read_labels(folder)
    assert sorted(labels.scenes[0].objects.corners[0].round(1).tolist()) == sorted(np.reshape(TURNED, (4, 2)).tolist())
    assert labels.classes == ("café",) and labels.scenes[0].objects.difficult.all()


def test_r7_labels_that_miss_the_raster_are_an_error(folder):
    write_layer(folder / "cars.gpkg", [shapely.box(5000, 0, 5010, 10)])
    with pytest.raises(UserError, match=r"cars.gpkg: no polygon lies on any raster"):
        read_labels(folder)


def test_points_are_refused_as_such(folder):
    write_layer(folder / "cars.gpkg", [shapely.Point(5, 5)])
    with pytest.raises(UserError, match="holds no polygons"):
        read_labels(folder)


def test_geojson_that_names_no_crs_but_is_in_the_rasters(folder):
    file = write_layer(folder / "cars.geojson", [outline(BOX)])
    file.write_text(json.dumps({key: value for key, value in json.loads(file.read_text()).items() if key != "crs"}))
    labels = read_labels(folder)
    assert (listing(labels), problems(labels)) == ({"scene.tif": [("object", BOX)]}, {"no CRS": 1})


@pytest.mark.parametrize("suffix", ["geojson", "gpkg"])
def test_r13_holes_parts_and_crossings(folder, suffix):
    holed = shapely.box(0, 0, 20, 20).difference(shapely.box(5, 5, 10, 10))
    parts = shapely.MultiPolygon([shapely.box(30, 0, 40, 10), shapely.box(50, 0, 60, 10)])
    crossed = outline([0, 30, 20, 50, 20, 30, 10, 45, 0, 50])
    write_layer(folder / f"a.{suffix}", [holed, parts, crossed, None, shapely.Point(1, 1), shapely.box(900, 0, 909, 9)])
    labels = read_labels(folder, oriented=False)
    assert bounds(labels.scenes[0]) == [[0, 0, 20, 20], [30, 0, 40, 10], [50, 0, 60, 10], [0, 30, 20, 50]]
    assert problems(labels) == {"not a polygon": 2, "outside the image": 1}


@pytest.mark.parametrize("place", ["option", "file", "layer"])
def test_r14_an_area_of_interest_limits_what_is_labelled(folder, place):
    write_scene(folder / "elsewhere.tif", transform=Affine(0.5, 0, 500_500, 0, -0.5, 5_000_000))
    write_layer(folder / "cars.gpkg", [outline(BOX), shapely.box(48, 0, 58, 9), shapely.box(70, 0, 80, 9)])
    file = folder / {"option": "surveyed.geojson", "file": "aoi.shp", "layer": "cars.gpkg"}[place]
    write_layer(file, [shapely.box(-20, -20, 50, 200)], "EPSG:4326", layer="AOI" if place == "layer" else None)
    labels = read_labels(folder, aoi=file if place == "option" else None)
    scenes = {scene.name: scene for scene in labels.scenes}
    assert scenes["scene.tif"].region.bounds == pytest.approx((0, 0, 50, 80), abs=0.1)
    assert scenes["scene.tif"].objects.difficult.tolist() == [False, True]
    assert not scenes["elsewhere.tif"].labelled
    assert problems(labels) == {"outside the area of interest": 1}


def test_the_class_column_is_chosen_where_it_is_not_obvious(folder):
    write_layer(folder / "a.gpkg", [outline(BOX)], label=["x"], category=["y"], code=[7])
    with pytest.raises(UserError, match="may be in label or category; choose with --class-column"):
        read_labels(folder)
    with pytest.raises(UserError, match="has no column 'kind'; its columns are label, category, code"):
        read_labels(folder, class_column="kind")
    assert read_labels(folder, class_column="CODE").classes == ("7",)


def test_layers_without_a_class_column_are_a_class_each(folder):
    write_layer(folder / "cars.shp", [outline(BOX)])
    write_layer(folder / "ships.shp", [outline(TURNED)])
    assert read_labels(folder).classes == ("cars", "ships")


def test_a_layer_and_its_export_are_a_tie(folder):
    write_layer(folder / "cars.shp", [outline(BOX)])
    write_layer(folder / "cars.geojson", [outline(BOX)], "EPSG:4326")
    with pytest.raises(UserError, match="may hold the same labels"):
        read_labels(folder)
    assert len(read_labels(folder, format="shp").scenes[0].objects) == 1


def test_one_layer_labels_many_rasters(folder):
    write_scene(folder / "tiles" / "east.tif", transform=Affine(0.5, 0, 500_050, 0, -0.5, 5_000_000))
    write_layer(folder / "cars.gpkg", [outline(BOX), shapely.box(98, 0, 108, 10)])
    west, east = read_labels(folder).scenes
    assert (bounds(west), west.objects.difficult.tolist()) == ([[10, 20, 40, 30], [98, 0, 108, 10]], [False, True])
    assert (bounds(east), east.objects.difficult.tolist()) == ([[-2, 0, 8, 10]], [False])


def test_scenes_of_one_place_on_two_dates_keep_their_own_labels(tmp_path):
    for date, box in ("may", BOX), ("june", TURNED):
        write_scene(tmp_path / date / "scene.tif")
        write_layer(tmp_path / date / "cars.gpkg", [outline(box)])
    assert listing(read_labels(tmp_path)) == {
        "june/scene.tif": [("object", TURNED)],
        "may/scene.tif": [("object", BOX)],
    }
