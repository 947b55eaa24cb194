"""The ``convert`` command. Round trips are in ``tests/formats``."""

import json

import pytest
from typer.testing import CliRunner

from mmdet_rs.apis.convert import convert
from mmdet_rs.cli.main import app
from mmdet_rs.common.errors import UserError
from mmdet_rs.formats import read_labels
from mmdet_rs.raster import Raster
from tests.formats.helpers import CAR, HALF_METRE, IMAGE, coco, lay_out, outline, splits, write_layer, write_scene


def test_csv_has_the_detection_columns_and_says_what_it_loses(tmp_path):
    lay_out(tmp_path, {"in/a.png": IMAGE, "in/a.txt": CAR[:-2] + "1", "in/b.png": IMAGE, "in/b.txt": ""})
    result = CliRunner().invoke(app, ["convert", str(tmp_path / "in"), str(tmp_path / "a.csv"), "--to", "csv"])
    lines = ["image,label,score,x1,y1,x2,y2,x3,y3,x4,y4", "a.png,car,,10,20,40,20,40,30,10,30", "b.png,,,,,,,,,,"]
    assert (tmp_path / "a.csv").read_text().splitlines() == lines
    assert "csv has no difficult flag; objects written as ordinary ones: 1" in result.output


def test_yolo_lines_are_fractions_of_the_image(tmp_path):
    convert(lay_out(tmp_path / "in", {"a.png": IMAGE, "a.txt": CAR}), tmp_path / "out", "yolo")
    assert (tmp_path / "out" / "labels" / "a.txt").read_text() == "0 0.25 0.3125 0.3 0.125\n"


@pytest.mark.parametrize("to", ["dota", "yolo", "coco", "csv"])
def test_a_folder_keeps_splits_and_world_files_and_no_unlabelled_image_turns_empty(tmp_path, to):
    files = {f"{split}/a.png": IMAGE for split in ("train", "val", "test")} | {"train/unlabelled.png": IMAGE}
    files |= {"train/a.txt": CAR, "val/a.txt": CAR, "val/a.pgw": "0.5\n0\n0\n-0.5\n500000.25\n4999999.75\n"}
    convert(lay_out(tmp_path / "in", files), tmp_path / "out", to)
    found = read_labels(tmp_path / "out")
    assert list(splits(found).values()) == ["train", "val", "test"]
    assert [scene.labelled for scene in found.scenes] == [True, True, False]
    assert Raster(found.scenes[1].path).transform == HALF_METRE


def test_a_mosaic_still_finds_its_pieces(tmp_path):
    from rasterio.shutil import copy

    copy(write_scene(tmp_path / "in" / "piece.tif"), tmp_path / "in" / "all.vrt", driver="VRT")
    write_layer(tmp_path / "in" / "cars.gpkg", [outline([1, 1, 9, 1, 9, 9])])
    convert(tmp_path / "in", tmp_path / "out", "dota")
    (scene,) = read_labels(tmp_path / "out").scenes
    assert scene.name == "all.vrt" and (Raster(scene.path).read()[0] == 50).all()


def test_cocos_bbox_is_tight_around_an_outline(tmp_path):
    write_layer(write_scene(tmp_path / "in" / "a.tif").with_suffix(".gpkg"), [outline([10, 10, 50, 40, 20, 40])])
    convert(tmp_path / "in", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["annotations"][0]["bbox"] == [10, 10, 40, 30]


@pytest.mark.parametrize(
    ("out", "to", "message"),
    [
        ("in/a.json", "coco", "is part of the input"),
        ("in", "dota", "is not an empty folder"),
        ("out.csv", "coco", "its suffix stands for csv"),
        ("out", "kitti", "--to takes"),
        ("out", "geojson", "has no georeference"),
    ],
)
def test_a_refusal_changes_nothing(tmp_path, out, to, message):
    def everything():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    lay_out(tmp_path / "in", {"a.png": IMAGE, "a.json": coco()})
    before = everything()
    with pytest.raises(UserError, match=message):
        convert(tmp_path / "in", tmp_path / out, to)
    assert everything() == before
