"""Scores against pycocotools, the DOTA kit's rules and worked examples."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from mmdet_rs.common.errors import UserError
from mmdet_rs.evaluation import evaluate, matching
from mmdet_rs.formats.records import Collection, Scene
from tests.evaluation.helpers import boxes, collection, lattice, pycocotools_curves

CLASSES = "car", "ship", "never labelled", "never found"


def random_case(seed, stated_areas):
    """Boxes on a coarse grid and scores of one digit, so that overlaps, scores and band edges all tie."""
    rng = np.random.default_rng(seed)
    labelled, found = [], []
    for number in rng.permutation(4).tolist():
        count, step = rng.integers(not labelled, 14), rng.choice([2, 8, 32])
        origins, sides = rng.integers(0, 5, (count, 2)), rng.integers(1, 6, (count, 2))
        rows, labels = np.hstack([origins, origins + sides]) * step, rng.choice([0, 0, 1, 3], count)
        areas = sides.prod(1) * step**2 * (rng.choice([1, 0.5], count) if stated_areas else 1)
        truth = boxes(rows, labels, crowd=rng.random(count) < 0.15, areas=areas)
        picks = rng.integers(count, size=rng.choice([0, 20, 250] if found else [20, 250])) if count else []
        guesses = rows[picks] + rng.choice([0, 0, 0, 1], (len(picks), 4)) * step
        names = np.where((rng.random(len(picks)) < 0.2) | (labels[picks] == 3), rng.integers(3), labels[picks])
        labelled.append(Scene(f"{number}.png", truth, id=number))
        found.append(Scene(f"{number}.png", boxes(guesses, names, rng.integers(1, 10, len(picks)) / 10)))
    return Collection(CLASSES, labelled), Collection(CLASSES, found)


def close_to(values, otherwise=None):
    return otherwise if np.isnan(values).all() else pytest.approx(np.nanmean(values), abs=1e-9)


@pytest.mark.parametrize(
    "protocol, options",
    [("coco", {}), ("tiny", {"cap": 10**6, "bands": [(2, 8), (8, 16), (16, 32), (32, 64), (64, 1e5)]})],
)
@settings(max_examples=30)
@given(seed=st.integers(0, 2**32 - 1))
def test_scores_equal_pycocotools_with_ties_crowds_and_empty_classes(protocol, options, seed):
    labels, detections = random_case(seed, stated_areas=protocol == "coco")
    precision, recall = pycocotools_curves(labels, detections, **options)
    scores = evaluate(labels, detections, protocol).to_dict()
    for key, values in {"AP": precision, "AP50": precision[0], "AP75": precision[5], "AR": recall}.items():
        assert scores[key] == close_to(values[..., 0], 0)
        assert [band[key] for band in scores["per_size"].values()] == list(map(close_to, values.T[1:]))
        for label, name in enumerate(CLASSES):
            assert scores["per_class"].get(name, {}).get(key) == close_to(values[..., label, 0])


@pytest.mark.parametrize("oriented", [False, True])
@settings(max_examples=15)
@given(seed=st.integers(0, 2**32 - 1))
def test_dota_equals_the_voc_procedure_written_out_with_shapely(oriented, seed):
    rng = np.random.default_rng(seed)
    truth = np.hstack([rng.uniform(0, 40, (12, 2)), rng.uniform(15, 30, (12, 2)), rng.uniform(-2, 2, (12, 1))])
    guesses = truth[rng.integers(12, size=30)] + rng.normal(size=(30, 5)) * [2, 2, 2, 2, 0.2]
    objects = boxes(truth, difficult=(rng.random(12) < 0.3) & (np.arange(12) > 0))
    found = boxes(guesses, 0, np.linspace(0.9, 0.1, 30))

    def outlines(corners):
        return shapely.polygons(corners) if oriented else shapely.box(*corners.min(1).T, *corners.max(1).T + 1)

    hits, taken, targets = [], set(), outlines(objects.corners)
    for outline in outlines(found.corners):
        overlaps = shapely.area(outline & targets) / shapely.area(outline | targets)
        best = overlaps.argmax() if overlaps.max() > 0.5 else None
        if best is None or not objects.difficult[best]:
            hits.append(best is not None and best not in taken)
            taken.add(best)
    precision, recall = np.cumsum(hits) / np.arange(1, len(hits) + 1), np.cumsum(hits) / (~objects.difficult).sum()
    expected = np.mean([precision[recall >= point].max(initial=0) for point in np.arange(0, 1.1, 0.1)])
    assert evaluate(collection(objects), collection(found), "dota", oriented).to_dict()["AP50"] == pytest.approx(
        expected
    )


def test_threads_and_chunks_change_nothing(monkeypatch):
    labels, detections = random_case(1, stated_areas=True)
    whole = evaluate(labels, detections, "coco").to_dict()
    monkeypatch.setattr(matching, "_CHUNK", 7)
    assert evaluate(labels, detections, "coco").to_dict() == whole


def test_ranked_hit_false_hit_gives_the_worked_values():
    a, b, c = lattice(3)
    scores = evaluate(collection(boxes([a, b])), collection(boxes([a, c, b], 0, [0.9, 0.4, 0.3])), all_points=True)
    summary = scores.to_dict()
    assert [summary[key] for key in ("AP50", "best_score", "precision", "recall", "F1")] == pytest.approx(
        [5 / 6, 0.3, 2 / 3, 1, 0.8]
    )
    assert summary["at_score_0.5"] == pytest.approx({"precision": 1, "recall": 0.5, "F1": 2 / 3})
    curves = scores.curves()["per_class"]["car"]
    assert curves["envelope"] == pytest.approx([1] * 51 + [2 / 3] * 50)
    assert curves["recall"] == [1] * 31 + [0.5] * 60 + [0] * 10


def test_the_best_threshold_never_parts_equal_scores():
    rows = lattice(8)
    summary = evaluate(collection(boxes(rows[:2])), collection(boxes(rows, 0, [0.9] + [0.2] * 7))).to_dict()
    assert (summary["best_score"], summary["F1"]) == pytest.approx((0.9, 2 / 3))


def test_e1_2000_perfect_boxes_score_one_and_a_reached_cap_is_reported():
    labels, detections = collection(boxes(lattice(2000))), collection(boxes(lattice(2000), 0, 0.9))
    for protocol in "tiny", "dota":
        summary = evaluate(labels, detections, protocol).to_dict()
        assert summary["AP"] == 1 and summary["notes"] == []
    capped = evaluate(labels, detections, "coco").to_dict()
    assert capped["AP"] == pytest.approx(6 / 101)
    assert capped["capped_detections"] == 1900 and "1,900" in capped["notes"][0]


def test_dota_lets_a_detection_claim_only_its_closest_object():
    labels = collection(boxes([[0, 0, 100, 100], [10, 0, 110, 100]]))
    detections = collection(boxes([[0, 0, 100, 100], [2, 0, 102, 100]], 0, [0.9, 0.8]))
    assert evaluate(labels, detections, "dota", all_points=True).to_dict()["AP50"] == 0.5
    assert evaluate(labels, detections, "coco").to_dict()["AP50"] == 1


@pytest.mark.parametrize("oriented, bottom, expected", [(True, 5, 0), (True, 5.1, 1), (False, 5, 1), (False, 4.5, 0)])
def test_dota_needs_more_than_half_and_task_2_counts_the_last_pixel(oriented, bottom, expected):
    labels, detections = collection(boxes([[0, 0, 10, 10]])), collection(boxes([[0, 0, 10, bottom]], 0, 0.9))
    assert evaluate(labels, detections, "dota", oriented).to_dict()["AP50"] == expected


@pytest.mark.parametrize("protocol, objects, recall", [("dota", 1, 1), ("tiny", 1, 1), ("coco", 3, 2 / 3)])
def test_difficult_objects_are_neither_missed_nor_false_except_in_coco(protocol, objects, recall):
    labels = collection(boxes(lattice(3), difficult=[True, False, True]))
    summary = evaluate(labels, collection(boxes(lattice(2), 0, [0.9, 0.8])), protocol).to_dict()
    assert (summary["objects"], summary["precision"], summary["recall"]) == (objects, 1, recall)


def test_e6_a_horizontal_model_on_oriented_labels_is_scored_on_horizontal_boxes_and_says_so():
    diamond = collection(boxes([[50, 50, 40 * 2**0.5, 10 * 2**0.5, np.pi / 4]]))
    upright = collection(boxes([[25, 25, 75, 75]], 0, 0.9))
    summary = evaluate(diamond, upright).to_dict()
    assert (summary["protocol"], summary["iou"], summary["unit"], summary["AP"]) == ("tiny", "horizontal", "scene", 1)
    assert all(word in summary["statement"] for word in ("tiny", "horizontal IoU", "per scene"))
    assert "Only the labels are oriented" in summary["notes"][0]
    assert evaluate(diamond, upright, oriented=True).to_dict()["AP"] == 0
    crossed = evaluate(diamond, collection(boxes([[50, 50, 40 * 2**0.5, 10 * 2**0.5, -np.pi / 4]], 0, 0.9))).to_dict()
    assert (crossed["iou"], crossed["AP"]) == ("oriented", 0)


def test_r6_false_alarms_in_an_empty_image_count_but_not_in_an_unlabelled_one():
    labels = collection(boxes(lattice(1)), boxes([]))
    detections = collection(boxes(lattice(1), 0, 0.5), boxes(lattice(1), 0, 0.9))
    assert evaluate(labels, detections).to_dict()["AP"] == 0.5
    labels.scenes[1] = replace(labels.scenes[1], labelled=False)
    summary = evaluate(labels, detections).to_dict()
    assert summary["AP"] == 1 and summary["images"] == 1 and "no labels: 1" in summary["notes"][0]


def test_r14_nothing_outside_the_labelled_region_is_scored():
    inside, missed_outside, false_outside = lattice(3)
    labels = collection(boxes([inside, missed_outside]), region=shapely.box(0, 0, 15, 15))
    summary = evaluate(labels, collection(boxes([false_outside, inside], 0, [0.9, 0.5]))).to_dict()
    assert (summary["AP"], summary["precision"], summary["objects"]) == (1, 1, 1)


def test_classes_are_paired_by_name():
    labels = collection(boxes(lattice(2), [0, 1]), classes=("car", "ship"))
    detections = collection(boxes(lattice(3), [2, 0, 1], 0.9), classes=("ship", "bus", "car"))
    summary = evaluate(labels, detections).to_dict()
    assert (summary["AP"], summary["precision"], summary["classes_without_objects"]) == (1, 2 / 3, ["bus"])


@pytest.mark.parametrize("protocol", ["tiny", "coco", "dota"])
def test_no_detections_or_no_objects_score_zero(protocol):
    some, none = collection(boxes(lattice(2), 0, 0.9)), collection(boxes([]))
    for labels, detections in (some, none), (none, some), (none, none), (collection(), collection()):
        summary = evaluate(labels, detections, protocol).to_dict()
        assert (summary["AP"], summary["F1"], summary["best_score"]) == (0, 0, 0.5)


def test_unknown_images_and_nan_are_errors():
    labels = collection(boxes(lattice(1)))
    with pytest.raises(UserError, match=r"'1\.png' is not in"):
        evaluate(labels, collection(boxes([]), boxes(lattice(1), 0, 0.9)))
    for found in boxes(lattice(1), 0, np.nan), boxes([[0, 0, np.nan, 9]], 0, 0.9):
        with pytest.raises(UserError, match=r"0\.png: .* not a finite number"):
            evaluate(labels, collection(found))
