"""RSMetric, fed as mmengine's loops feed it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.evaluator import Evaluator
from mmengine.structures import InstanceData

from mmdet_rs.common.errors import UserError
from mmdet_rs.formats.records import Scene
from tests.evaluation.helpers import boxes


def instances(rows, score=None, wrap=lambda tensor: tensor):
    found = InstanceData(bboxes=wrap(torch.tensor(rows).float()), labels=torch.zeros(len(rows), dtype=torch.long))
    if score is not None:
        found.scores = torch.full((len(rows),), score)
    return found


def window_sample(scene, window, rows):
    metainfo = {"scene": replace(scene), "scene_index": 0, "window": window}
    return DetDataSample(metainfo=metainfo, pred_instances=instances(rows, 0.75))


def score(samples, size=None, **options):
    evaluator = Evaluator({"type": "mmdet.RSMetric", **options})
    evaluator.dataset_meta = {"classes": ("car",)}
    for sample in samples:
        evaluator.process([sample])
    return evaluator.evaluate(size or len(samples))


@pytest.mark.parametrize("oriented", [False, True])
def test_e2_windows_are_scored_as_one_scene_and_an_object_in_their_overlap_counts_once(oriented):
    def cars(*xs):
        return [[x, 50, 12, 6, 0.5] if oriented else [x - 6, 47, x + 6, 53] for x in xs]

    scene = Scene("port.tif", boxes(cars(20, 80, 120, 140)), size=(160, 100))
    left = window_sample(scene, (0, 0, 100, 100), cars(20, 80))
    right = window_sample(scene, (60, 0, 100, 100), cars(20, 60))
    metrics = score([left, right], all_points=True, classwise=True)
    assert [metrics[f"rs/{key}"] for key in ("AP", "AP50_car", "recall", "best_score")] == [0.75] * 4
    assert metrics["rs/precision"] == 1
    assert all(type(value) is float for value in metrics.values())
    assert score([left, right, left], all_points=True, classwise=True) == metrics


@pytest.mark.parametrize("protocol", ["coco", "dota"])
def test_other_data_sets_are_scored_on_their_instances_and_padding_is_dropped(protocol):
    car, ignored = [0, 0, 10, 10], [50, 50, 90, 90]
    found = DetDataSample(
        gt_instances=instances([car], wrap=HorizontalBoxes),
        ignored_instances=instances([ignored]),
        pred_instances=instances([ignored, ignored, car], 0.5),
    )
    missed = DetDataSample(gt_instances=instances([car]), pred_instances=instances(np.zeros((0, 4)), 0.5))
    metrics = score([found, missed, found], size=2, protocol=protocol)
    assert (metrics["rs/precision"], metrics["rs/recall"]) == (1, 0.5)


def test_a_pipeline_that_loads_no_labels_is_named():
    sample = DetDataSample(gt_instances=InstanceData(), pred_instances=instances([[0, 0, 9, 9]], 0.5))
    with pytest.raises(UserError, match="LoadAnnotations"):
        score([sample])
