"""From band values to the network's 0–255."""

import numpy as np
import pytest

from mmdet_rs.common.errors import UserError
from mmdet_rs.raster import FILL, Raster, Scaling, fit_scaling
from tests.formats.helpers import write_scene

RAMP = np.linspace(1, 2047, 8000).astype(np.uint16).reshape(80, 100, 1)


def test_r1_eleven_bit_data_keeps_its_contrast():
    scaling = fit_scaling([Raster(RAMP)])
    assert (*scaling.low, *scaling.high) == pytest.approx((11, 2037), abs=2)
    assert scaling.apply(np.array([[[0], [1024], [2047]]], np.uint16)).ravel() == pytest.approx([0, 128, 255], abs=1)


@pytest.mark.parametrize(("collar", "nodata"), [(65535, 65535), (0, None)])
def test_t7_a_collar_is_left_out_of_the_fit(tmp_path, collar, nodata):
    path = write_scene(tmp_path / "a.tif", np.vstack([RAMP + 1000, np.full_like(RAMP, collar)]), nodata=nodata)
    scaling = fit_scaling([path])
    assert (*scaling.low, *scaling.high) == pytest.approx((1011, 3037), abs=2)


def test_invalid_pixels_become_grey_and_the_source_is_untouched():
    pixels = np.zeros((1, 2, 3), np.uint8)
    assert Scaling.plain().apply(pixels, np.array([[True, False]]))[0, :, 0].tolist() == [0, FILL]
    assert not pixels.any()


def test_r2_a_wrong_band_count_names_both():
    with pytest.raises(UserError, match="has 5 bands, but the model takes 3"):
        Scaling.plain(3).check(Raster(np.ones((4, 4, 5), np.uint8)))


def test_values_of_another_order_are_refused():
    scaling = fit_scaling([Raster(RAMP)])
    scaling.check(Raster(RAMP * 2))
    with pytest.raises(UserError, match="float32 values from"):
        scaling.check(Raster(RAMP.astype(np.float32) / 10_000))


def test_images_of_two_kinds_cannot_share_a_scaling():
    with pytest.raises(UserError, match="use images of one kind"):
        fit_scaling([Raster(RAMP), Raster(RAMP.astype(np.uint8))])
