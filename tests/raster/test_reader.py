"""Reading pixels."""

import pickle

import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps
from rasterio import Affine
from rasterio.enums import ColorInterp

from mmdet_rs.common.errors import UserError
from mmdet_rs.geometry.windows import Window
from mmdet_rs.raster import Raster, find_images, image_size
from tests.formats.helpers import HALF_METRE, IMAGE, UTM, lay_out, write_scene

RGB = np.random.default_rng(0).integers(1, 255, (80, 100, 3), np.uint8)
ALPHA = np.where(np.arange(100) < 30, 0, 255).astype(np.uint8) * np.ones((80, 1), np.uint8)


def tag_alpha(path):
    with rasterio.open(path, "r+") as file:
        file.colorinterp = [ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.alpha]
    return path


@pytest.mark.parametrize("kind", ["png", "tif", "array"])
def test_r10_alpha_is_a_mask_wherever_the_pixels_come_from(tmp_path, kind):
    source = np.dstack([RGB, ALPHA])
    if kind == "png":
        Image.fromarray(source).save(source := tmp_path / "a.png")
    elif kind == "tif":
        source = tag_alpha(write_scene(tmp_path / "a.tif", source))
    pixels, valid = Raster(source).read()
    assert np.array_equal(pixels, RGB) and np.array_equal(valid, ALPHA > 0)


def test_r10_near_infrared_is_kept_though_tagged_as_alpha(tmp_path):
    four = np.dstack([RGB, RGB[::-1, :, 0]])
    for source in four, tag_alpha(write_scene(tmp_path / "a.tif", four)):
        pixels, valid = Raster(source).read()
        assert np.array_equal(pixels, four) and valid is None


@pytest.mark.parametrize("orientation", range(1, 9))
def test_r11_pictures_are_upright_as_viewers_show_them(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(tmp_path / "a.png", exif=exif)
    shown = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    assert np.array_equal(Raster(tmp_path / "a.png").read()[0], shown)
    assert image_size(tmp_path / "a.png") == shown.size


@pytest.mark.parametrize(("mode", "shown"), [("L", "L"), ("1", "L"), ("P", "RGB"), ("LA", "L")])
def test_every_kind_of_png(tmp_path, mode, shown):
    Image.fromarray(RGB).convert(mode).save(tmp_path / "a.png")
    assert np.array_equal(
        Raster(tmp_path / "a.png").read()[0], np.atleast_3d(Image.open(tmp_path / "a.png").convert(shown))
    )


def test_a_16_bit_png_keeps_its_depth(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), RGB[..., ::-1].astype(np.uint16) * 200)
    assert np.array_equal(Raster(tmp_path / "a.png").read()[0], RGB.astype(np.uint16) * 200)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.tif", {"driver": "COG"}), ("a.vrt", {"driver": "VRT"}), ("a.jp2", {"reversible": True, "quality": 100})],
)
def test_windows_and_bands_of_each_gdal_format(tmp_path, name, options):
    from rasterio.shutil import copy

    pixels = np.dstack([RGB, RGB[..., :2]]).astype(np.uint16) * 8
    copy(write_scene(tmp_path / "source.tif", pixels), tmp_path / name, **{"driver": "JP2OpenJPEG", **options})
    with Raster(tmp_path / name, bands=[5, 1]) as raster:
        assert np.array_equal(raster.read(Window(7, 9, 30, 20))[0], pixels[9:29, 7:37, [4, 0]])
        assert (raster.crs, raster.resolution) == (UTM, pytest.approx(0.5, rel=1e-3))
        assert np.array_equal(pickle.loads(pickle.dumps(raster)).read()[0], raster.read()[0])
    with pytest.raises(UserError, match="has no band 6; choose --bands from 1 to 5"):
        Raster(tmp_path / name, bands=[6])


@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 255), ("int16", -9999), ("float32", np.nan)])
def test_a_pixel_is_invalid_only_if_every_band_is_nodata(tmp_path, dtype, nodata):
    pixels = RGB.astype(dtype)
    pixels[:, :30], pixels[5, 50, 1] = nodata, nodata
    raster = Raster(write_scene(tmp_path / "a.tif", pixels, nodata=nodata))
    assert np.array_equal(raster.read()[1], ALPHA > 0)


def test_shrinking_does_not_mix_nodata_into_valid_pixels(tmp_path):
    pixels = np.full((8, 8, 1), 100, np.int16)
    pixels[:, :3] = -9999
    small, valid = Raster(write_scene(tmp_path / "a.tif", pixels, nodata=-9999)).read(size=(4, 4))
    assert valid[0].tolist() == [False, True, True, True] and (small[valid] == 100).all()


def test_complex_radar_is_read_as_its_amplitude(tmp_path):
    raster = Raster(write_scene(tmp_path / "a.tif", np.full((4, 4, 1), 3 + 4j, np.complex64)))
    assert raster.complex and (raster.read()[0] == 5).all()


def test_a_world_file_places_a_picture(tmp_path):
    """It gives the centre of the first pixel."""
    files = {
        "a.png": IMAGE,
        "a.pgw": "0.5\n0\n0\n-0.5\n500000.25\n4999999.75\n",
        "a.prj": rasterio.CRS.from_string(UTM).wkt,
    }
    raster = Raster(lay_out(tmp_path, files) / "a.png")
    assert (raster.transform, raster.crs) == (HALF_METRE, UTM)


def test_resolution_is_in_metres_for_a_scene_in_degrees(tmp_path):
    path = write_scene(tmp_path / "a.tif", crs="EPSG:4326", transform=Affine(1e-5, 0, 0, 0, -1e-5, 0))
    assert Raster(path).resolution == pytest.approx((1.113195 * 1.105743) ** 0.5, rel=1e-4)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_file_cut_short_is_named(tmp_path, name):
    Image.fromarray(RGB).save(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:5000])
    with pytest.raises(UserError, match=f"{name}: damaged or cut short"):
        Raster(tmp_path / name).read()


def test_t8_images_get_names_that_tell_them_apart(tmp_path):
    lay_out(tmp_path, dict.fromkeys(["x/a.png", "y/a.png", "y/b.JPG", "y/.hidden.png"], IMAGE))
    (tmp_path / "x" / "loop").symlink_to(tmp_path)
    assert list(find_images([tmp_path, tmp_path / "y" / "*.png"])) == ["x/a.png", "y/a.png", "b.JPG"]
