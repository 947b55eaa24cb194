"""mmdet's own tools and inference functions on our configs and runs."""

import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector

from mmdet_rs import Detector, config_path
from mmdet_rs.compat.tools import shipped_path
from tests.configs.mmdet_tools import one_image, tool, train
from tests.helpers import CLASSES, draw_dataset

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A run that has learnt its one image, from a config outside the checkout that inherits ours."""
    folder = tmp_path_factory.mktemp("outside")
    options = one_image(draw_dataset(folder / "data", 1, 128), 50) | {"train_cfg": {"max_epochs": 1}}
    train("mwdpnet/mwdpnet-n.py", folder, options, shrink=False)
    return folder / "run"


def picture(run):
    return str(run.parent / "data" / "images" / "0.png")


def assert_finds_the_labels(run, boxes, scores, labels):
    """The most confident boxes are the drawn objects, each with its class."""
    rows = [line.split() for line in (run.parent / "data" / "labelTxt" / "0.txt").read_text().splitlines()]
    centres = np.array([row[:8] for row in rows], float).reshape(-1, 4, 2).mean(1)
    best = np.argsort(scores)[::-1][:8]
    distances = np.abs(np.reshape(boxes, (len(scores), -1, 2)).mean(1)[best, None] - centres).max(2)
    assert (distances.min(1) < 3).all()
    assert [CLASSES[label] for label in np.array(labels)[best]] == [rows[row][8] for row in distances.argmin(1)]


@pytest.mark.parametrize("load", [str, cv2.imread], ids=["path", "array"])
def test_init_detector_and_inference_detector_take_a_run(run, load):
    model = init_detector(run / "config.py", str(run / "best.pth"), "random", "cpu")
    assert tuple(model.dataset_meta["classes"]) == CLASSES
    found = inference_detector(model, load(picture(run))).pred_instances.numpy()
    assert_finds_the_labels(run, found.bboxes, found.scores, found.labels)


@pytest.mark.parametrize("with_config", [True, False])
def test_det_inferencer_takes_a_run_or_its_weights_alone(run, tmp_path, with_config):
    model = str(run / "config.py") if with_config else None
    inferencer = DetInferencer(model, str(run / "best.pth"), "cpu", show_progress=False)
    found = inferencer(picture(run), out_dir=str(tmp_path))["predictions"][0]
    assert_finds_the_labels(run, found["bboxes"], found["scores"], found["labels"])
    assert (tmp_path / "vis" / "0.png").is_file()


def test_our_detector_takes_weights_from_mmdets_tool(run):
    found = Detector(run / "best.pth").predict(picture(run), score=0.01)
    assert_finds_the_labels(run, found.corners, found.scores, found.labels)


def test_the_test_tool_repeats_the_runs_own_score(run, tmp_path):
    runner = tool("test", run / "config.py", run / "best.pth", "--work-dir", tmp_path)
    during = torch.load(run / "last.pth", weights_only=True)["progress"]["history"][-1]["AP50"]
    assert runner.message_hub.get_scalar("test/rs/AP50").current() == pytest.approx(during) and during > 0.5


def test_the_train_tool_resumes_from_a_runs_config(run, tmp_path):
    options = "train_cfg.max_epochs=2", "train_dataloader.dataset.min_length=4"
    runner = tool(
        "train", run / "config.py", "--work-dir", tmp_path, "--resume", run / "last.pth", "--cfg-options", *options
    )
    assert (runner.epoch, runner.iter) == (2, 52)


def test_mmdets_train_script_works_unmodified_and_our_launcher_tests_its_weights(run, tmp_path):
    """New processes, in which nothing has imported this package beforehand."""
    config, data = config_path("dcn_yolo/dcn-yolo-n.py"), run.parent / "data"
    settings = f"data_root={data}", "split=None", "size=64"
    options = [f"{part}_dataloader.dataset.{setting}" for part in ("train", "val", "test") for setting in settings]
    flags = ["--work-dir", tmp_path, "--cfg-options", *options, "train_dataloader.dataset.min_length=0"]
    command = [sys.executable, shipped_path("mmdet", "tools/train.py"), config, *flags, "train_cfg.max_epochs=1"]
    subprocess.run(command, check=True, cwd=tmp_path)
    command = [sys.executable, ROOT / "tools" / "test.py", config, tmp_path / "best.pth", *flags]
    assert "rs/AP50" in subprocess.run(command, check=True, cwd=tmp_path, stdout=subprocess.PIPE, text=True).stdout
