"""mmengine's TensorBoard backend, switched on by config alone."""

import json

import pytest

from mmdet_rs.apis.train import train
from tests.helpers import QUICK, draw_dataset


def test_losses_and_scores_reach_tensorboard(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    options = {**QUICK, "visualizer.vis_backends": [{"type": "TensorboardVisBackend"}]}
    run = train(
        "dcn-yolo-n", draw_dataset(tmp_path / "data", count=5), out=tmp_path / "run", epochs=1, cfg_options=options
    )
    (file,) = run.rglob("events.out.tfevents.*")
    logged = events.EventAccumulator(str(file)).Reload()
    (epoch,) = json.loads((run / "metrics.json").read_text())["history"]
    assert logged.Scalars("loss")[-1].value == pytest.approx(epoch["loss"], rel=1e-4)
    assert logged.Scalars("rs/AP50")[-1].value == pytest.approx(epoch["AP50"], rel=1e-4)
