import itertools

import numpy as np
import pytest
import shapely

from mmdet_rs.formats.records import Objects
from mmdet_rs.geometry.windows import Window
from mmdet_rs.tiling.grid import grid
from mmdet_rs.tiling.merge import merge_windows
from tests.tiling.oracle import assert_one_box_each, corners_of, iou_table, look, outline, rectangle

both_kinds = pytest.mark.parametrize("oriented", [False, True], ids=["horizontal", "oriented"])
# Windows start at 0, 96, 192, 288 and 292, so the last three overlap each other.
SCENE = (420, 420)
WINDOWS = grid(*SCENE, 128, 32)


def merged(truth, oriented, **options):
    return merge_windows(look(truth, WINDOWS, oriented, **options), SCENE, oriented)


def scattered(random, side, pitch, lengths):
    """Objects at any angle, one in each cell of a lattice."""
    return [
        rectangle(x, y, length, length * random.uniform(0.25, 0.6), random.uniform(0, 180))
        for x, y in itertools.product(np.arange(pitch, side - pitch, pitch), repeat=2)
        for length in [random.uniform(*lengths)]
    ]


@both_kinds
@pytest.mark.parametrize("least", [0, 0.5], ids=["every sliver seen", "cut objects missed"])
@pytest.mark.parametrize("shape", [(4, 3, 0), (18, 8, 0), (26, 9, 35)])
def test_t2_an_object_slid_over_every_seam_and_corner_gives_one_box(oriented, least, shape):
    # The lattice's pitch and the windows' step share no factor, so a few shifts of it meet the seams everywhere.
    for shift in np.arange(0, 37, 1.25):
        places = np.arange(20, 360, 37) + shift
        truth = [rectangle(x, y, *shape) for x, y in itertools.product(places, places + 3)]
        assert_one_box_each(merged(truth, oriented, least=least), truth, oriented, 0.999)


@both_kinds
@pytest.mark.parametrize("least", [0, 0.5])
def test_t2_two_touching_cars_stay_two(oriented, least):
    for x in np.arange(70, 140, 1.5):
        truth = [rectangle(x, x, 18, 8), rectangle(x + 18, x, 18, 8), rectangle(x, x + 8, 18, 8)]
        assert_one_box_each(merged(truth, oriented, least=least), truth, oriented)


@both_kinds
@pytest.mark.parametrize("labels", [(0, 0), (0, 1)])
def test_t3_a_boat_inside_a_ships_box_is_kept(oriented, labels):
    for x in range(70, 330, 7):
        truth = [rectangle(x, 120, 110, 36, 10), rectangle(x + 12, 122, 16, 7, 10)]
        assert_one_box_each(merged(truth, oriented, labels=labels, scores=(0.9, 0.6)), truth, oriented)


@both_kinds
@pytest.mark.parametrize("shape", [(60, 20, 0), (90, 14, 30), (150, 40, 100), (300, 30, 45), (260, 200, 0)])
def test_t3_an_object_wider_than_the_overlap_gives_one_whole_box(oriented, shape):
    for x, y in itertools.product(range(140, 280, 23), range(140, 280, 29)):
        truth = [rectangle(x, y, *shape)]
        assert_one_box_each(merged(truth, oriented), truth, oriented)


@both_kinds
@pytest.mark.parametrize("length", [30, 100])
def test_t4_crossed_thin_boxes_and_ships_moored_at_45_degrees_all_survive(oriented, length):
    for x, y in itertools.product(range(60, 220, 29), range(60, 220, 47)):
        crossed = [rectangle(x, y, length, 4, 45), rectangle(x, y, length, 4, -40)]
        moored = [rectangle(x + step, y + step, length, length / 8, -45) for step in np.arange(10) * length / 11]
        if length > 32:  # No window holds a ship. Our horizontal heads learn the clipped box of a cut object.
            crossed, moored = outline(crossed, oriented), outline(moored, oriented)
        assert_one_box_each(merged(crossed, oriented), crossed, oriented)
        for scores in (0.9, np.linspace(0.4, 0.95, 10)):
            assert_one_box_each(merged(moored, oriented, scores=scores), moored, oriented)


@both_kinds
def test_t5_a_hundred_thousand_boxes_merge_to_the_truth(oriented):
    random = np.random.default_rng(0)
    places = np.stack(np.meshgrid(*[np.arange(20, 5200, 20.0)] * 2), -1).reshape(-1, 1, 2)
    places += random.uniform(-3, 3, places.shape)
    truth = places + corners_of([rectangle(0, 0, 12, 5, 30 * oriented)])
    low, high, parts = truth.min(1), truth.max(1), []
    for window in grid(5220, 5220, 512, 128):
        inside = ((low >= window.bounds[:2]) & (high <= window.bounds[2:])).all(1)
        parts.append((window, Objects.of(truth[inside] - window[:2], 0, np.flatnonzero(inside) / len(truth))))
    assert sum(len(found) for _, found in parts) > 100_000
    np.testing.assert_allclose(merge_windows(parts, (5220, 5220), oriented).corners[::-1], truth, atol=1e-9)


@both_kinds
def test_t5_whole_boxes_merge_as_brute_force_suppression_does(oriented):
    random = np.random.default_rng(1)
    parts = look(scattered(random, 420, 27, (12, 20)), WINDOWS, oriented, least=0.999)
    parts = [(w, Objects.of(o.corners, 0, random.uniform(0.6, 0.9, len(o)))) for w, o in parts]
    every = Objects.concatenate([found.with_corners(found.corners + window[:2]) for window, found in parts])
    every = every[np.argsort(-every.scores)]
    same = iou_table(every, shapely.polygons(every.corners), oriented) > 0.5
    expected = every[~np.tril(same, -1).any(1)]
    found = merge_windows(parts, SCENE, oriented)
    np.testing.assert_array_equal(found.scores, expected.scores)
    np.testing.assert_allclose(found.corners.mean(1), expected.corners.mean(1), atol=0.3)


@both_kinds
@pytest.mark.parametrize("scene", [(600, 600), (100, 3000)])
def test_t6_objects_in_the_corners_are_found(oriented, scene):
    truth = [rectangle(x, y, 12, 8) for x in (6, scene[0] - 6) for y in (4, scene[1] - 4)]
    found = merge_windows(look(truth, grid(*scene, 512, 100), oriented), scene, oriented)
    assert_one_box_each(found, truth, oriented)


def as_a_network_would(parts, random, clutter):
    """Jitter every box, more so at a seam, where some also take the wrong class; add faint copies around each."""
    for window, seen in parts:
        cut = ((seen.corners < 0.01) | (seen.corners > 127.99)).any((1, 2))
        copies = []
        for faint in [False] + [True] * clutter:
            centres = seen.corners.mean(1, keepdims=True)
            spread = np.where(cut, 2, 1)[:, None, None] * (6 if faint else 1)
            size = np.exp(random.normal(0, 0.03, (len(seen), 1, 1)) * spread)
            corners = centres + (seen.corners - centres) * size + random.normal(0, 0.3, centres.shape) * spread
            scores = random.uniform(*((0.001, 0.05) if faint else (0.5, 0.95)), len(seen))
            copies.append(Objects.of(corners, cut & (random.random(len(seen)) < 0.2), scores))
        yield window, Objects.concatenate(copies)


@both_kinds
@pytest.mark.parametrize("clutter", [0, 5], ids=["confident boxes only", "down to score 0.001"])
def test_noisy_missing_and_misnamed_fragments_leave_one_confident_box_each(oriented, clutter):
    random, scene = np.random.default_rng(2), (900, 900)
    truth = scattered(random, 900, 35, (16, 28))
    parts = list(as_a_network_would(look(truth, grid(*scene, 128, 32), oriented, least=0.25), random, clutter))
    found = merge_windows(parts, scene, oriented)
    confident = found[found.scores >= 0.5]
    assert len(truth) <= len(confident) <= 1.01 * len(truth)
    assert (iou_table(confident, truth, oriented).max(1) > 0.5).mean() >= 0.99


def test_boxes_from_one_window_pass_through_in_scene_pixels():
    corners = corners_of([rectangle(20, 20, 10, 10), rectangle(21, 20, 10, 10)])
    parts = [(Window(96, 0, 128, 128), Objects.of(corners, 0, [0.4, 0.8])), (WINDOWS[0], Objects.of())]
    np.testing.assert_array_equal(merge_windows(parts, SCENE, False).corners, np.add(corners[::-1], (96, 0)))


@both_kinds
def test_no_windows_no_boxes_and_boxes_without_area_are_no_trouble(oriented):
    assert len(merge_windows([], SCENE, oriented)) == 0
    assert len(merged([], oriented)) == 0
    points = [(window, Objects.of(np.full((1, 4, 2), 127.0), 0, 0.5)) for window in WINDOWS[:2]]
    assert len(merge_windows(points, SCENE, oriented)) == 2
