"""The ``tile`` command."""

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from typer.testing import CliRunner

from mmdet_rs.apis.tile import tile
from mmdet_rs.cli.main import app
from mmdet_rs.common.errors import UserError
from mmdet_rs.formats import read_labels
from mmdet_rs.raster import FILL, Raster
from tests.formats.helpers import BOX, CAR, IMAGE, TURNED, UTM, lay_out, listing, outline, write_layer, write_scene

PIXELS = np.random.default_rng(0).integers(1, 256, (80, 100, 3), np.uint8)


@pytest.mark.parametrize("bands", [1, 3])
def test_png_tiles_hold_exactly_the_scenes_pixels(tmp_path, bands):
    Image.fromarray(PIXELS[..., :bands].squeeze()).save(tmp_path / "a.png")
    tiles = tile(tmp_path / "a.png", tmp_path / "out", 64, 16)
    places = [(0, 0), (36, 0), (0, 16), (36, 16)]
    assert [scene.name for scene in tiles.scenes] == [f"a__64__{x}___{y}.png" for x, y in places]
    for scene, (x, y) in zip(tiles.scenes, places):
        Image.open(scene.path).verify()
        assert np.array_equal(np.atleast_3d(Image.open(scene.path)), PIXELS[y : y + 64, x : x + 64, :bands])


@pytest.mark.parametrize("to", ["dota", "yolo", "coco", "csv"])
def test_r4_a_turned_box_over_the_edge_keeps_its_angle_and_loads(tmp_path, to):
    """The box spans x = 24 to 70, so about a quarter of it lies past the first tile's edge at 57."""
    lay_out(tmp_path / "in", {"a.png": IMAGE, "a.txt": " ".join(map(str, TURNED)) + " car 0"})
    tile(tmp_path / "in", tmp_path / "out", 57, 14, to=to)
    found = read_labels(tmp_path / "out")
    assert listing(found)["a__57__0___23.png"] == [("car", (np.array(TURNED) - [0, 23] * 4).tolist())]
    assert len(found.scenes) == 4 and not found.problems


def test_objects_cut_to_under_half_become_difficult_and_flags_stay(tmp_path):
    lines = CAR[:-2] + "1\n" + "46 0 56 0 56 9 46 9 small ship 0\n"
    tile(lay_out(tmp_path / "in", {"a.png": IMAGE, "a.txt": lines}), tmp_path / "out", 50, 0)
    texts = [(tmp_path / f"out/labelTxt/a__50__{x}___0.txt").read_text() for x in (0, 50)]
    assert texts == [CAR[:-2] + "1\n46 0 50 0 50 9 46 9 small-ship 1\n", "0 0 6 0 6 9 0 9 small-ship 0\n"]
    assert read_labels(tmp_path / "out").classes == ("car", "small ship")


@pytest.mark.parametrize(("dtype", "bands", "format"), [("uint16", 5, None), ("uint8", 4, None), ("uint8", 3, "png")])
def test_tiles_keep_bands_and_georeference(tmp_path, dtype, bands, format):
    pixels = np.dstack([PIXELS, PIXELS]).astype(dtype)[..., :bands]
    last = tile(write_scene(tmp_path / "a.tif", pixels), tmp_path / "out", 64, 16, image_format=format).scenes[-1]
    with rasterio.open(last.path) as file:
        assert (file.crs, tuple(file.bounds)) == (UTM, (500_018, 4_999_960, 500_050, 4_999_992))
        assert np.array_equal(file.read().transpose(1, 2, 0), pixels[16:, 36:]) and file.read_masks().all()
    assert Raster(last.path).crs == UTM


def test_t7_tiles_of_nothing_but_nodata_are_left_out(tmp_path):
    pixels = PIXELS.astype(np.float32)
    pixels[:, :60] = np.nan
    tiles = tile(write_scene(tmp_path / "a.tif", pixels), tmp_path / "out", 50, 0)
    assert [scene.name for scene in tiles.scenes] == ["a__50__50___0.tif", "a__50__50___30.tif"]
    assert Raster(tiles.scenes[0].path).read()[1].sum() == 40 * 50


@pytest.mark.parametrize("format", ["tif", "png"])
def test_r14_pixels_outside_the_area_of_interest_are_blank(tmp_path, format):
    write_layer(write_scene(tmp_path / "in" / "a.tif", PIXELS).with_name("cars.gpkg"), [outline(BOX)])
    write_layer(tmp_path / "in" / "aoi.gpkg", [shapely.box(0, 0, 45, 28)])
    (only,) = tile(tmp_path / "in", tmp_path / "out", 50, 0, image_format=format).scenes
    pixels, valid = Raster(only.path).read()
    assert np.array_equal(pixels[:28, :45], PIXELS[:28, :45])
    assert valid.sum() == 28 * 45 if format == "tif" else (pixels[28:] == FILL).all()


@pytest.mark.parametrize("by_tile", [False, True])
def test_the_papers_split_by_tile_and_ours_by_scene(tmp_path, by_tile):
    lay_out(tmp_path / "in", {f"{i}.{end}": item for i in range(10) for end, item in (("png", IMAGE), ("txt", CAR))})
    options = "--size 50 --overlap 0 --split 7:1:2" + " --by-tile --sample 30" * by_tile
    result = CliRunner().invoke(app, ["tile", str(tmp_path / "in"), str(tmp_path / "out"), *options.split()])
    assert result.exit_code == 0
    scenes = read_labels(tmp_path / "out").scenes
    sources = [[scene.name[0] for scene in scenes if scene.split == split] for split in ("train", "val", "test")]
    assert list(map(len, sources)) == ([21, 3, 6] if by_tile else [28, 4, 8])
    assert bool(set(sources[0]) & set(sources[2])) == by_tile


def test_a_failure_leaves_nothing_behind(tmp_path):
    lay_out(tmp_path / "in", {"a.png": IMAGE, "a.txt": CAR, "b.txt": CAR})
    (tmp_path / "in" / "b.png").write_bytes((tmp_path / "in" / "a.png").read_bytes()[:60])
    with pytest.raises(UserError, match=r"b.png: damaged"):
        tile(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 100, "overlap": 100}, "use 0 to 99"),
        ({"image_format": "jpg"}, "has 1 uint16 band"),
        ({"split": [1]}, "two or three shares"),
        ({"by_tile": True}, "add --split"),
    ],
)
def test_wrong_options_are_named(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        tile(write_scene(tmp_path / "a.tif", np.ones((9, 9, 1), np.uint16)), tmp_path / "out", **options)
