import json
import sys

import numpy as np
import pytest
import torch
from mmengine.config import Config

from mmdet_rs import Detector, config_path
from mmdet_rs.apis.compose import Options, compose
from mmdet_rs.apis.train import train
from mmdet_rs.cli.main import main
from mmdet_rs.common.errors import UserError
from mmdet_rs.engine.transfer import adapt_stem
from mmdet_rs.engine.weights import load_weights, read_checkpoint
from mmdet_rs.models.backbones.timm_adapter import TimmBackbone
from tests.helpers import NARROW, QUICK, draw_dataset

SMALL = {**QUICK, **NARROW["dcn-yolo-n"]}


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that has ``data``, and returns its exit status, output and messages."""
    monkeypatch.chdir(tmp_path)
    draw_dataset("data")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["mmdet-rs", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_the_command_fills_a_run_folder_and_the_next_gets_its_own(cli, tmp_path):
    line = (
        "train dcn-yolo-n --data data --epochs 1 --cfg-options train_dataloader.dataset.min_length=0 model.neck.depth=1"
    )
    assert cli(line)[:2] == cli(line)[:2] == (0, "")
    for folder in tmp_path / "runs" / "dcn-yolo-n", tmp_path / "runs" / "dcn-yolo-n-2":
        assert {"config.py", "best.pth", "last.pth", "metrics.json", "report.html"} <= {
            p.name for p in folder.iterdir()
        }
        config = Config.fromfile(folder / "config.py")
        assert (config.model.neck.depth, config.model.bbox_head.num_classes, config.card.size) == (1, 2, 64)
        assert json.loads((folder / "metrics.json").read_text())["protocol"] == "tiny"


@pytest.mark.parametrize(
    ("arguments", "spoil", "message"),
    [
        ("yolo9 --data data", None, "yolo9: is no model"),
        ("dcn-yolo-n --data nowhere", None, "nowhere: no such file"),
        ("dcn-yolo-n --data data", "images/3.png", "3.png"),
        ("dcn-yolo-n --data data", "labelTxt/3.txt", "3.txt:2"),
        ("dcn-yolo-n --data data --oriented", None, "all its boxes are horizontal"),
        ("dcn-yolo-n --data data --bands 1,7", None, "7"),
        ("dcn-yolo-n --data data --epochs 0", None, "--epochs 0"),
        ("dcn-yolo-n --data data --cfg-options model.neck.dept=1", None, "dept"),
        ("dcn-yolo-n --data data --weights data/images/0.png", None, "0.png: is cut short or is not a weights file"),
        ("dcn-yolo-n --data data --backbone resnet1", None, "resnet1: is not one of timm's"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(cli, tmp_path, arguments, spoil, message):
    if spoil:
        (tmp_path / "data" / spoil).write_text("1 1 9 1 9 9 1 9 car 0\n1 1 9 1 9 nine 1 9 car 0\n")
    status, output, errors = cli(f"train {arguments}")
    assert (status, output, errors.count("\n")) == (1, "", 1) and message in errors


def test_r12_an_unknown_validation_class_is_named_before_training(tmp_path):
    val = draw_dataset(tmp_path / "val", classes=["car", "shipp"])
    with pytest.raises(UserError, match="shipp"):
        train("dcn-yolo-n", draw_dataset(tmp_path / "data"), val=val, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_r2_five_bands_train_and_predict_and_a_wrong_count_names_both(tmp_path):
    run = train(
        "dcn-yolo-n", draw_dataset(tmp_path / "data", bands=5), out=tmp_path / "run", epochs=1, cfg_options=SMALL
    )
    detector = Detector(run / "best.pth")
    assert len(detector.predict(tmp_path / "data" / "images" / "0.tif", score=0).objects)
    with pytest.raises(UserError, match=r"3.*5|5.*3"):
        detector.predict(np.zeros((64, 64, 3), np.uint8))


def test_r3_weights_carry_over_to_other_bands_classes_and_box_kinds(tiny_run, tmp_path, capsys):
    start = tiny_run() / "best.pth"
    data = draw_dataset(tmp_path / "data", oriented=True, bands=4, classes=["Ship", "tank", "zebra"])
    frozen = {**QUICK, "optim_wrapper.optimizer.lr": 0}
    run = train("dcn-yolo-n", data, out=tmp_path / "run", oriented=True, weights=start, epochs=1, cfg_options=frozen)
    assert "adapted the stem from 3 to 4 bands; adapted the head, which keeps 1 of its 3" in capsys.readouterr().err
    old, new = load_weights(start), load_weights(run / "best.pth")
    assert torch.equal(*(weights.state_dict["neck.pool.join.conv.weight"] for weights in (old, new)))
    ship_rows = 4 + old.card.classes.index("ship"), 8 + new.card.classes.index("Ship")
    assert torch.equal(*(w.state_dict["bbox_head.convs.0.weight"][row] for w, row in zip((old, new), ship_rows)))


@pytest.mark.parametrize("bands", [1, 2, 8])
def test_an_adapted_stem_responds_as_before_to_a_grey_image(bands):
    weight, grey = torch.randn(4, 3, 3, 3), torch.randn(1, 1, 5, 5)
    adapted = torch.conv2d(grey.repeat(1, bands, 1, 1), adapt_stem(weight, bands))
    torch.testing.assert_close(adapted, torch.conv2d(grey.repeat(1, 3, 1, 1), weight), atol=1e-4, rtol=0)


def test_a_timm_backbone_starts_from_its_file_with_its_own_normalisation(tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    source = timm.create_model("mobilenetv4_conv_small")
    torch.save(source.state_dict(), tmp_path / "timm.pth")
    options = {
        "backbone": "mobilenetv4_conv_small",
        "epochs": 1,
        "cfg_options": {**QUICK, "optim_wrapper.optimizer.lr": 0},
    }
    data = draw_dataset(tmp_path / "data", bands=1)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"could not be downloaded.*--backbone-file"):
        train("dcn-yolo-n", data, out=tmp_path / "run", **options)
    run = train("dcn-yolo-n", data, out=tmp_path / "run", backbone_file=tmp_path / "timm.pth", **options)
    (tmp_path / "timm.pth").unlink()
    model = load_weights(run / "best.pth").build()
    torch.testing.assert_close(model.backbone.network.conv_stem.weight, source.conv_stem.weight.sum(1, keepdim=True))
    assert model.data_preprocessor.mean.item() == pytest.approx(255 * (0.485 + 0.456 + 0.406) / 3)


@pytest.mark.parametrize("name", ["mobilenetv4_conv_small", "resnet18"])
def test_a_backbone_file_loads_whole_and_quietly_or_is_refused(tmp_path, caplog, name):
    timm = pytest.importorskip("timm")
    state = timm.create_model(name).state_dict()
    torch.save(state, tmp_path / "right.pth")
    torch.save(dict(list(state.items())[:20]), tmp_path / "part.pth")
    torch.save(timm.create_model("convnext_atto").state_dict(), tmp_path / "other.pth")
    TimmBackbone(name, file=str(tmp_path / "right.pth"), in_channels=4)
    assert not caplog.text
    for file in "other.pth", "part.pth":
        with pytest.raises(UserError, match=f"{file}: does not hold weights of {name}"):
            TimmBackbone(name, file=str(tmp_path / file))


def test_a_stock_mmdet_config_trains_on_our_data_with_its_schedule_stretched(tmp_path):
    stock, data = config_path("mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"), draw_dataset(tmp_path / "data")
    assert compose(stock, Options(data, epochs=24)).param_scheduler[1].milestones == [16, 22]
    small = {"model.backbone.init_cfg": None, "model.bbox_head.stacked_convs": 1}
    run = train(stock, data, out=tmp_path / "run", size=64, epochs=1, batch=4, cfg_options=small)
    assert Detector(run / "best.pth").card.classes == ("car", "ship")


def test_the_paper_config_has_a_finite_falling_loss_on_dota_tiles(shared_data, tmp_path):
    options = {
        "train_dataloader.dataset.min_length": 8,
        "default_hooks.schedule.warmup_iters": 4,
        "val_dataloader": None,
    }
    options |= {"val_cfg": None, "val_evaluator": None, "default_hooks.schedule.nominal_batch": 2}
    paper, tiles = config_path("dcn_yolo/dcn-yolo-l_paper_dota.py"), shared_data / "labels" / "yolo_obb"
    run = train(paper, tiles, out=tmp_path / "run", size=128, epochs=3, batch=2, cfg_options=options)
    losses = [epoch["loss"] for epoch in read_checkpoint(run / "last.pth")["progress"]["history"]]
    assert 0 < losses[-1] < losses[0]


def test_anchors_and_models_print_their_tables(cli, monkeypatch):
    status, output, _ = cli("anchors data --per-level 1")
    before, after = map(float, output.splitlines()[6].split()[-2:])
    assert status == 0 and "32 objects" in output and before < after <= 1
    monkeypatch.setattr("mmdet_rs.apis.catalogue.MODELS", {"dcn-yolo-n": "dcn_yolo"})
    assert cli("models")[1].splitlines()[1].startswith("dcn-yolo-n")
