import threading
import tracemalloc

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

from mmdet_rs.apis.detector import reading
from mmdet_rs.common.errors import UserError
from mmdet_rs.raster import Raster, Scaling
from tests.apis.prediction.scenes import (
    assert_boxes,
    lattice,
    paint,
    paint_polygons,
    perfect,
    write_picture,
    write_tiff,
)
from tests.tiling.oracle import assert_one_box_each, rectangle

TILED, STRIPED = {"tiled": True, "blockxsize": 64, "blockysize": 64}, {"blockysize": 1}
BOXES = lattice(420, 330)
PIXELS = paint(420, 330, BOXES)


@pytest.mark.parametrize("layout", [TILED, STRIPED], ids=["tiled", "striped"])
@pytest.mark.parametrize("batch", [1, 3, None])
def test_t2_every_object_of_a_file_gives_one_exact_box(tmp_path, layout, batch):
    labels = np.arange(len(BOXES)) % 2
    found = perfect().predict(write_tiff(tmp_path / "a.tif", paint(420, 330, BOXES, labels), **layout), batch=batch)
    for label in 0, 1:
        assert_boxes(found.boxes[found.labels == label], BOXES[labels == label])
    assert found.counts == {"car": (labels == 0).sum(), "ship": labels.sum()}


def test_t3_an_object_that_no_window_holds_is_whole():
    assert_boxes(perfect().predict(paint(420, 330, [(40, 90, 390, 150)])).boxes, [(40, 90, 390, 150)])


@pytest.mark.parametrize("options", [{}, {"flip": True}, {"scales": (1, 1.25)}])
def test_t4_ships_moored_at_45_degrees_across_seams_all_survive(options):
    ships = [rectangle(60 + 16 * step, 60 + 16 * step, 70, 16, -45) for step in range(10)]
    found = perfect(oriented=True).predict(paint_polygons(300, 300, ships), **options)
    assert_one_box_each(found.objects, ships, oriented=True, least=0.85)
    np.testing.assert_allclose(found.boxes[:, 4], -np.pi / 4, atol=0.03)


@pytest.mark.parametrize("size", [(600, 600), (100, 3000), (20, 20)])
def test_t6_objects_in_the_corners_are_found(size):
    boxes = [(x, y, x + 6, y + 4) for x in (0, size[0] - 6) for y in (0, size[1] - 4)]
    assert_boxes(perfect(size=512).predict(paint(*size, boxes)).boxes, boxes)


@pytest.mark.parametrize("layout", [TILED, STRIPED], ids=["tiled", "striped"])
def test_t1_memory_does_not_grow_with_the_scene(tmp_path, layout, monkeypatch):
    monkeypatch.setattr(reading, "BAND_BYTES", 2**19)
    peaks = []
    for side in 512, 1024, 3072:  # The first run loads what is loaded only once.
        boxes = [(5, 5, 20, 12), (side - 20, side - 9, side, side)]
        path, detector = write_tiff(tmp_path / "a.tif", paint(side, side, boxes), **layout), perfect(size=256)
        tracemalloc.start()
        found = detector.predict(path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert_boxes(found.boxes, boxes)
    assert peaks[2] < min(2 * peaks[1], 3072**2 * 3 / 3)


def test_t1_a_striped_file_is_read_once(tmp_path, monkeypatch):
    times, read = np.zeros((330, 420), int), Raster.read

    def counting(raster, window, size=None):
        x1, y1, x2, y2 = window.bounds
        times[y1:y2, x1:x2] += 1
        return read(raster, window, size)

    monkeypatch.setattr(Raster, "read", counting)
    perfect().predict(write_tiff(tmp_path / "a.tif", PIXELS, **STRIPED))
    assert (times == 1).all()


@pytest.mark.parametrize("layout", [TILED, STRIPED], ids=["tiled", "striped"])
def test_t7_a_nodata_collar_is_skipped_and_gives_no_boxes(tmp_path, layout):
    pixels, detector = paint(640, 640, [(20, 30, 38, 38), (70, 60, 80, 80)]), perfect()
    pixels[90:], pixels[:, 90:] = 255, 255  # It would be the brightest object of all.
    found = detector.predict(write_tiff(tmp_path / "a.tif", pixels, nodata=255, **layout))
    assert_boxes(found.boxes, [(20, 30, 38, 38), (70, 60, 80, 80)])
    assert detector.network.windows == 1


def test_t7_boxes_that_a_network_puts_on_nodata_or_padding_are_dropped(tmp_path):
    pixels, detector = paint(100, 100, []), perfect()
    pixels[:, 50:] = 0
    boxes = np.array([(10, 10, 20, 20), (60, 10, 70, 20), (10, 105, 20, 115), (10, 95, 20, 105)], np.float32)
    detector.network.detect = lambda *_: [(boxes, np.ones(4), np.zeros(4, int))]
    found = detector.predict(write_tiff(tmp_path / "a.tif", pixels, nodata=0))
    assert_boxes(found.boxes, [(10, 10, 20, 20), (10, 95, 20, 100)])


@pytest.mark.parametrize("layout", [TILED, STRIPED], ids=["tiled", "striped"])
def test_t9_a_finer_scene_is_resampled_and_boxes_are_in_its_own_pixels(tmp_path, layout, capsys):
    boxes, detector = 4 * lattice(250, 200), perfect(resolution=0.1)
    fine = rasterio.Affine(0.025, 0, 500_000, 0, -0.025, 4_000_000)
    path = write_tiff(tmp_path / "a.tif", paint(1000, 800, boxes), transform=fine, **layout)
    assert_boxes(detector.predict(path).boxes, boxes, tolerance=2.5)
    assert "resampled from 0.025 m a pixel to the 0.1 m" in capsys.readouterr().err
    assert detector.network.windows == 3 * 2  # As for 250 × 200 pixels.
    assert_boxes(detector.predict(path, resample=False).boxes, boxes)


def test_t9_a_scene_far_too_coarse_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"a\.tif: its 0\.5 m pixels .* --no-resample"):
        perfect(resolution=0.05).predict(write_tiff(tmp_path / "a.tif", PIXELS))


def test_resizing_is_repeated_and_can_be_turned_off():
    detector, box = perfect(resize=True), (40, 80, 120, 100)
    assert_boxes(detector.predict(paint(512, 200, [box])).boxes, [box])
    assert detector.network.batches == [(1, 64, 128, 3)]
    assert_boxes(detector.predict(paint(512, 200, [(1, 1, 3, 3)]), resize=False).boxes, [(1, 1, 3, 3)])


def test_r10_png_tiff_and_array_with_or_without_alpha_give_the_same_boxes(tmp_path):
    rgba = np.dstack([PIXELS, np.full((330, 420), 255, np.uint8)])
    for pixels in PIXELS, rgba:
        for source in pixels, write_picture(tmp_path / "a.png", pixels), write_tiff(tmp_path / "a.tif", pixels):
            found = perfect().predict(source)
            assert_boxes(found.boxes, BOXES)
            assert not found.labels.any()
    rgba[:, 210:, 3] = 0
    assert_boxes(perfect().predict(write_tiff(tmp_path / "a.tif", rgba)).boxes, BOXES[BOXES[:, 0] < 210])


def test_r11_boxes_are_in_the_upright_picture(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(paint(96, 64, [(16, 8, 48, 24)]))).save(tmp_path / "a.jpg", exif=exif, subsampling=0)
    assert_boxes(perfect().predict(tmp_path / "a.jpg").boxes, [(16, 8, 48, 24)])


def test_r1_r2_the_bands_and_scaling_of_training_are_repeated(tmp_path):
    detector = perfect(bands=(5, 4, 1), scaling=Scaling((0,) * 3, (2047,) * 3))
    pixels = np.zeros((330, 420, 5), np.uint16)
    pixels[..., [4, 3, 0]] = PIXELS.astype(np.uint16) * 8
    for source in write_tiff(tmp_path / "a.tif", pixels), pixels[..., [4, 3, 0]]:
        found = detector.predict(source)
        assert_boxes(found.boxes, BOXES)
        np.testing.assert_allclose(found.scores, 2000 / 2047, atol=1 / 255)
    with pytest.raises(UserError, match=r"a\.tif: has 5 bands, but the model takes 3"):
        perfect().predict(tmp_path / "a.tif")


def test_a_vrt_mosaic_is_one_scene(tmp_path):
    write_tiff(tmp_path / "0.tif", PIXELS[:, :200])
    write_tiff(tmp_path / "200.tif", PIXELS[:, 200:])
    source = (
        '<SimpleSource><SourceFilename relativeToVRT="1">{0}.tif</SourceFilename><SourceBand>{2}</SourceBand>'
        '<SrcRect xOff="0" yOff="0" xSize="{1}" ySize="330"/><DstRect xOff="{0}" yOff="0" xSize="{1}" ySize="330"/>'
        "</SimpleSource>"
    )
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{b}">{source.format(0, 200, b)}'
        f"{source.format(200, 220, b)}</VRTRasterBand>"
        for b in (1, 2, 3)
    )
    (tmp_path / "all.vrt").write_text(f'<VRTDataset rasterXSize="420" rasterYSize="330">{bands}</VRTDataset>')
    assert_boxes(perfect().predict(tmp_path / "all.vrt").boxes, BOXES)


def test_the_threshold_comes_from_the_weights_unless_given():
    pixels = paint(300, 100, [(10, 10, 20, 20), (100, 10, 130, 20)], values=(170, 230))
    np.testing.assert_allclose(perfect().predict(pixels).scores, np.array([230, 170]) / 255, rtol=1e-6)
    assert len(perfect(score=0.8).predict(pixels)) == 1
    assert len(perfect(score=0.8).predict(pixels, 0)) == 2


def test_flipped_and_zoomed_views_agree_on_one_box_each():
    detector = perfect()
    found = detector.predict(PIXELS[:200, :100], flip=True, scales=(1, 2))
    assert_boxes(found.boxes, BOXES[(BOXES[:, 2] <= 100) & (BOXES[:, 3] <= 200)], tolerance=0.3)
    np.testing.assert_allclose(found.scores, 250 / 255, rtol=1e-6)
    assert detector.network.windows == 4 * (2 + 2 * 4)


def test_an_area_of_interest_limits_windows_and_boxes():
    detector = perfect()
    found = detector.predict(PIXELS, aoi=shapely.box(0, 0, 70, 70))
    assert_boxes(found.boxes, BOXES[(BOXES[:, :2] < 70).all(1)])
    assert detector.network.windows == 1
    assert len(detector.predict(PIXELS, aoi=shapely.box(900, 900, 990, 990))) == 0


def test_images_of_mixed_sizes_share_batches_and_keep_their_order():
    sizes, detector = np.random.default_rng(0).choice([30, 60, 200], (40, 2), p=(0.5, 0.4, 0.1)), perfect()
    images = {str(i): paint(*size, [(i % 20, 3, i % 20 + 5, 9)]) for i, size in enumerate(sizes)}
    results = list(detector.predict_many(images))
    assert [found.name for found in results] == list(images)
    for i, found in enumerate(results):
        assert_boxes(found.boxes, [(i % 20, 3, i % 20 + 5, 9)])
    assert len(detector.network.batches) < 20


def test_a_failing_network_or_a_dropped_stream_leaves_no_thread():
    before, detector = threading.active_count(), perfect()
    stream = detector.predict_many({str(i): PIXELS for i in range(9)})
    next(stream)
    del stream
    assert threading.active_count() == before
    detector.network.detect = lambda *_: 1 / 0
    with pytest.raises(ZeroDivisionError):
        detector.predict(PIXELS)
    assert threading.active_count() == before


@pytest.mark.parametrize(
    "options", [{"score": 25}, {"score": np.nan}, {"size": 8}, {"overlap": 128}, {"scales": (0,)}, {"batch": 0}]
)
def test_an_option_out_of_range_is_named(options):
    with pytest.raises(UserError, match=f"--{next(iter(options))} .* out of range"):
        perfect().predict(PIXELS, **options)
