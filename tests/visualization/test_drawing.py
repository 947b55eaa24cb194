"""Boxes over imagery."""

import numpy as np
import pytest

from mmdet_rs.common.errors import UserError
from mmdet_rs.raster import Raster
from mmdet_rs.visualization.drawing import class_colour, draw_scene, save_picture
from tests.evaluation.helpers import boxes


@pytest.mark.parametrize("zoom", [1, 4])
def test_an_outline_lies_on_its_box_in_its_class_colour_however_the_scene_is_shrunk(zoom):
    raster = Raster(np.zeros((200 * zoom, 300 * zoom), np.uint8))
    objects = boxes(np.array([[100.5, 120.5, 180.5, 160.5]]) * zoom, 1)
    picture = draw_scene(raster, objects, ("car", "ship\n<b>"), max_side=300)
    assert picture.shape == (200, 300, 3)
    rows, columns = np.nonzero(picture[50:].max(2) > 150)  # The legend lies above.
    assert (columns.min(), rows.min() + 50, columns.max(), rows.max() + 50) == (100, 120, 180, 160)
    assert picture[120, 140] == pytest.approx(class_colour(1), abs=30)


def test_a_name_that_is_no_pictures_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"\.png"):
        save_picture(np.zeros((4, 4, 3), np.uint8), tmp_path / "map.pdf")
    assert not any(tmp_path.iterdir())
