import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mmdet_rs.common.errors import UserError
from mmdet_rs.tiling.grid import default_overlap, grid


@given(st.integers(1, 1500), st.integers(1, 1500), st.integers(64, 600), st.integers(0, 40))
@example(600, 600, 512, 100)
@example(100, 3000, 512, 100)
def test_t6_every_pixel_is_covered_and_no_window_leaves_the_image(width, height, size, overlap):
    windows = grid(width, height, size, overlap)
    covered = np.zeros((height, width), bool)
    for window in windows:
        x1, y1, x2, y2 = window.bounds
        assert 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height
        assert (window.width, window.height) == (min(size, width), min(size, height))
        covered[y1:y2, x1:x2] = True
    assert covered.all()
    assert windows == sorted(set(windows), key=lambda window: (window.y, window.x))


def test_the_last_window_moves_inward():
    assert [window.x for window in grid(1000, 50, 400, 100)] == [0, 300, 600]
    assert [window.x for window in grid(1010, 50, 400, 100)] == [0, 300, 600, 610]


def test_an_overlap_as_wide_as_the_window_is_refused():
    with pytest.raises(UserError, match="overlap of 512"):
        grid(1000, 1000, 512, 512)


@pytest.mark.parametrize(("largest", "expected"), [(None, 128), (10, 80), (100, 125), (900, 160)])
def test_default_overlap_follows_the_largest_object_within_limits(largest, expected):
    assert default_overlap(640, largest) == expected
