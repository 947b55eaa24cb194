"""Kinds of error and the bootstrap interval, on cases small enough to work by hand."""

import numpy as np
import pytest

from mmdet_rs.evaluation import evaluate
from mmdet_rs.evaluation.diagnosis import Diagnosis
from mmdet_rs.evaluation.interval import bootstrap
from tests.evaluation.helpers import boxes, collection, lattice

A, B, C, ELSEWHERE, FURTHER, FURTHEST = lattice(6)
CLASSES = "car", "ship"


def diagnose(objects, found):
    return Diagnosis(
        evaluate(collection(objects, classes=CLASSES), collection(found, classes=CLASSES), all_points=True)
    )


@pytest.mark.parametrize(
    "kind, found, gain",
    [
        # Hit, error, hit on two of three cars: AP is 1/3 + 2/9.
        ("false_alarm", boxes([A, ELSEWHERE, B], 0, [0.9, 0.8, 0.7]), 2 / 3 - 5 / 9),
        ("duplicate", boxes([A, A, B], 0, [0.9, 0.8, 0.7]), 2 / 3 - 5 / 9),
        ("loose", boxes([A, np.add(C, [0, 0, 0, -7]), B], 0, [0.9, 0.8, 0.7]), 1 - 5 / 9),
        ("wrong_class", boxes([A, C, B], [0, 1, 0], [0.9, 0.8, 0.7]), 1 - 2 / 3),
        ("miss", boxes([A, B], 0, [0.9, 0.7]), 1 - 2 / 3),
        # F1 is best before the three false boxes; the last car is found at a precision of 1/2.
        ("low_score", boxes([A, B, ELSEWHERE, FURTHER, FURTHEST, C], 0, [0.9, 0.8, 0.4, 0.3, 0.2, 0.1]), 1 / 6),
    ],
)
def test_each_kind_of_error_is_counted_once_and_gains_the_worked_amount(kind, found, gain):
    errors = diagnose(boxes([A, B, C]), found).to_dict()
    expected = {kind: 1} | ({"miss": 1} if kind in ("false_alarm", "duplicate") else {})
    assert {name: error["count"] for name, error in errors.items() if error["count"]} == expected
    assert errors[kind]["AP50_gain"] == pytest.approx(gain)


def test_the_confusion_has_one_entry_for_each_object_and_each_spare_detection():
    objects = boxes([A, B, C, FURTHER], [0, 0, 1, 1], difficult=[False, False, False, True])
    found = boxes([B, ELSEWHERE, FURTHER, A], [1, 1, 1, 0], [0.9, 0.8, 0.7, 0.6])
    assert sorted(diagnose(objects, found).confusion().tolist()) == [[-1, 1], [0, 0], [0, 1], [1, -1]]


def test_the_interval_is_the_binomials_when_each_image_is_found_or_missed():
    labels = collection(*[boxes([A])] * 100)
    found = collection(*[boxes([A], 0, 0.9)] * 50)
    interval = bootstrap(evaluate(labels, found, all_points=True))
    assert interval.units == "images"
    np.testing.assert_allclose([interval.AP50, interval.AP], [(0.4, 0.6)] * 2, atol=0.025)


def test_a_lone_scene_is_resampled_in_parts_and_a_lone_object_not_at_all():
    rows = lattice(400)
    interval = bootstrap(evaluate(collection(boxes(rows)), collection(boxes(rows[:200], 0, 0.9)), all_points=True))
    assert interval.units == "parts of images"
    np.testing.assert_allclose(interval.AP50, (0.25, 0.75), atol=0.07)  # Eight of sixteen parts are found.
    assert bootstrap(evaluate(collection(boxes([A])), collection(boxes([A], 0, 0.9)))) is None
