import numpy as np
import pytest

from mmdet_rs.geometry.anchors import Fit, default_anchors, fit_anchors, kmeans, refine, seeding_odds

SIZES = np.array([(10, 10), (10, 20), (20, 20), (40, 40)], float)
STRIDES = [4, 8, 16, 32]


def test_seeding_and_refining_give_the_worked_values():
    assert seeding_odds(SIZES, SIZES[:1]) == pytest.approx([0, 0.147806, 0.332564, 0.519630], abs=1e-6)
    centres = refine(SIZES, SIZES[[0, 3]])
    np.testing.assert_allclose(centres, [(13.3333, 16.6667), (40, 40)], atol=1e-4)
    assert Fit.of(SIZES, centres).mean_iou == pytest.approx(0.664432, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_two_plain_groups_are_found_from_any_seed(seed):
    sizes = np.array([(10, 10), (12, 12), (40, 40), (44, 44)], float)
    np.testing.assert_allclose(kmeans(sizes, 2, seed), [(11, 11), (42, 42)])
    assert Fit.of(sizes, kmeans(sizes, 2, seed)).mean_iou == pytest.approx(0.871228, abs=1e-6)


def test_fewer_sizes_than_clusters_are_refused():
    with pytest.raises(ValueError, match="there are 4"):
        kmeans(np.tile(SIZES, (9, 1)), 5)


def test_n9_tiny_objects_leave_coarse_levels_with_anchors_that_suit_them():
    sizes = np.random.default_rng(0).uniform(3, 9, (300, 2))
    before, after = fit_anchors(sizes, default_anchors(STRIDES, 3), STRIDES)
    assert after.mean_iou > before.mean_iou + 0.2
    assert (np.sqrt(after.anchors.prod(2)).min(1)[1:] >= STRIDES[1:]).all()


def test_n9_defaults_stay_when_the_fit_is_no_better():
    defaults = default_anchors(STRIDES, 1)
    sizes = np.repeat(defaults.reshape(-1, 2), 20, 0)
    sizes[::20] *= 1.2  # These pull each mean off the size of nearly all boxes.
    np.testing.assert_array_equal(fit_anchors(sizes, defaults, STRIDES)[1].anchors, defaults)
