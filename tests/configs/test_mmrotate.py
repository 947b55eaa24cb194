"""Our components in mmrotate's detectors, and its data set, metric and visualizer with our detectors."""

import multiprocessing.dummy

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmengine import Config

from mmdet_rs import config_path
from mmdet_rs.compat import rotated_boxes
from mmdet_rs.compat.stack import stack_name
from mmdet_rs.models import NGWDLoss
from tests.configs.mmdet_tools import assert_learns, modules, one_image, shipped, train
from tests.helpers import draw_dataset

pytestmark = pytest.mark.skipif(rotated_boxes() is None, reason="needs mmrotate")
STEPS = 4


@pytest.mark.skipif(stack_name() != "OneDL", reason="mmrotate's registries import only on the OneDL stack")
@pytest.mark.parametrize("name", shipped("mmrotate"))
def test_each_mmrotate_config_trains_on_dotadataset(tmp_path, monkeypatch, name):
    # DOTAMetric would start four processes, which take longer to import mmrotate than the whole test takes.
    monkeypatch.setattr("mmrotate.evaluation.functional.mean_ap.get_context", lambda method: multiprocessing.dummy)
    draw_dataset(tmp_path, 1, 128, oriented=True, classes=("plane", "ship"))
    config, ours = Config.fromfile(config_path(name)), "ngwd" not in name
    options = {"train_cfg": {"max_epochs": STEPS, "val_interval": STEPS}, "randomness": {"seed": 0}}
    for key in "train_dataloader", "val_dataloader":
        steps = [step.to_dict() for step in config[key].dataset.pipeline if step.type != "mmdet.RandomFlip"]
        steps = [step | {"scale": (128, 128)} if "scale" in step else step for step in steps]
        data = {"data_root": str(tmp_path), "ann_file": "labelTxt", "data_prefix": {"img_path": "images"}}
        options[key] = {"num_workers": 0, "persistent_workers": False, "dataset": data | {"pipeline": steps}}
    if not ours:
        options |= {"param_scheduler": [], "default_hooks": {"checkpoint": {"interval": STEPS}}}
    runner = train(name, tmp_path, options, shrink=not ours)
    assert type(runner.train_dataloader.dataset).__name__ == "DOTADataset"
    assert_learns(runner, STEPS)
    assert len(modules(runner.model, NGWDLoss)) == 1
    assert "val/dota/mAP" in runner.message_hub.log_scalars


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("oriented")
    options = one_image(draw_dataset(folder / "data", 1, 128, oriented=True), 1) | {"train_cfg": {"max_epochs": 1}}
    options["train_dataloader"]["dataset"]["oriented"] = True
    train("mwdpnet/mwdpnet-n.py", folder, options, shrink=False)
    return folder / "run"


def test_det_inferencer_lists_and_draws_oriented_boxes(run, tmp_path):
    inferencer = DetInferencer(weights=str(run / "best.pth"), device="cpu", show_progress=False)
    inferencer.model.bbox_head.test_cfg.update(score_thr=0, max_per_img=3)
    with pytest.warns(match="max_per_img"):
        result = inferencer(np.zeros((128, 128, 3), np.uint8), pred_score_thr=0, return_vis=True)
    assert np.shape(result["predictions"][0]["bboxes"]) == (3, 5) and result["visualization"][0].any()


def test_oriented_predictions_are_rotated_boxes_that_mmrotate_draws(run):
    from mmrotate.visualization import RotLocalVisualizer

    model = init_detector(run / "config.py", str(run / "best.pth"), "random", "cpu")
    head = model.bbox_head
    with torch.no_grad():  # Every cell now gives a box turned by 30°, which is 48 by 8 pixels at the finest level.
        head.boxes.weight.zero_(), head.scales.fill_(1), head.classes.bias.fill_(3)
        turn = np.radians(30)
        code = [0, 0, 2 * np.log(3), 2 * np.log(0.5), *(f(n * turn) for n in (2, 4) for f in (np.cos, np.sin))]
        head.boxes.bias.copy_(torch.tensor(code))
    image = np.zeros((128, 128, 3), np.uint8)
    sample = inference_detector(model, image)
    boxes = sample.pred_instances.bboxes
    assert isinstance(boxes, rotated_boxes())
    central = (boxes.centers - 64).norm(dim=1).masked_fill(boxes.widths > 49, torch.inf).argmin().item()
    sample.pred_instances = sample.pred_instances[central]
    x, y, *rest = boxes.tensor[central].tolist()
    assert rest == pytest.approx([48, 8, turn], abs=1e-3)

    visualizer = RotLocalVisualizer(text_color=(0, 0, 0))
    visualizer.dataset_meta = {"classes": ("", ""), "palette": [(255, 255, 255)] * 2}
    visualizer.add_datasample("drawn", image, sample, draw_gt=False)
    bright = cv2.dilate(visualizer.get_image().max(2), np.ones((3, 3), np.uint8)) > 30  # to within a pixel
    for degrees, drawn in (30, True), (-30, False):
        corners = cv2.boxPoints(((x, y), (48, 8), degrees)).round().astype(int)
        assert bright[corners[:, 1], corners[:, 0]].all() == drawn
