"""Real networks: PyTorch against mmdet's own inference, ONNX against PyTorch, and the commands."""

import csv
import json
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import Config, DefaultScope
from PIL import Image

from mmdet_rs import Detector, config_path
from mmdet_rs.apis.export import export
from mmdet_rs.apis.heatmap import heatmap
from mmdet_rs.apis.predict import predict
from mmdet_rs.common.errors import UserError
from mmdet_rs.engine.card import Card
from mmdet_rs.engine.config_text import plain
from mmdet_rs.engine.weights import FORMAT, load_weights
from mmdet_rs.models import FastDCNv2
from mmdet_rs.raster import Scaling
from tests.apis.prediction.scenes import run, write_picture, write_tiff

PIXELS = np.random.default_rng(0).integers(0, 256, (25, 40, 3), np.uint8).repeat(4, 0).repeat(4, 1)
CARD = {"classes": ("car", "=ship"), "size": 96, "resize": False, "scaling": Scaling.plain()}
EXPORTED = [("dcn_yolo/dcn-yolo-n.py", False), ("dcn_yolo/dcn-yolo-n.py", True), ("mwdpnet/mwdpnet-n.py", True)]


def build(config):
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmdet"):
        return MODELS.build(config.model)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """Untrained weights whose every layer matters: offsets of a pixel or more, and scores spread widely."""

    @cache
    def make(name="dcn_yolo/dcn-yolo-n.py", oriented=False):
        config = Config.fromfile(config_path(name))
        config.model.bbox_head.update(num_classes=2, oriented=oriented)
        model, path = build(config), tmp_path_factory.mktemp("weights") / "best.pth"
        for module in model.modules():
            if isinstance(module, FastDCNv2):
                module.conv_offset.bias.data.normal_(0, 1.5)
                module.conv_offset.weight.data.normal_(0, 0.005)
            elif isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
                module.bias.data.fill_(1.0)  # Fewer dead units, so that rounding errors do not grow.
        last = dict(model.bbox_head.named_modules())
        for name in model.bbox_head.channel_names(oriented, "ab"):  # Boxes stay about as large as their anchors.
            last[name].weight.data *= 30 if name == "classes" else 0.3  # Near ties would let rounding steer NMS.
        with torch.no_grad():
            images = torch.from_numpy(np.stack([PIXELS[:96, x : x + 96] for x in range(0, 64, 16)])).permute(0, 3, 1, 2)
            model.bbox_head(model.extract_feat(model.data_preprocessor.normalize(images)))
        meta = {"format": FORMAT, "config": plain(config), "card": Card(**CARD, oriented=oriented).to_dict()}
        torch.save({"state_dict": model.state_dict(), "meta": {"mmdet_rs": meta}}, path)
        return path

    return make


@pytest.fixture(scope="module")
def exported(weights):
    pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    return cache(lambda *kind: export(weights(*kind), weights(*kind).with_suffix(".onnx")))


@pytest.fixture(scope="module")
def detector(weights):
    return Detector(weights(), device="cpu", fp32=True)


def threshold(detector):
    """A score in the widest gap among the best few dozen, so that rounding moves no box across it."""
    scores = detector.predict(PIXELS[:96, :96], 0).scores[10:40]
    return scores[np.diff(scores).argmin() :][:2].mean()


def assert_same(found, expected):
    assert len(found) == len(expected) > 0
    distances = np.abs(expected.corners.mean(1)[:, None] - found.corners.mean(1)).max(2)
    order = (distances + (expected.labels[:, None] != found.labels)).argmin(1)
    np.testing.assert_allclose(found.boxes[order, :4], expected.boxes[:, :4], atol=0.02)
    np.testing.assert_allclose(found.scores[order], expected.scores, rtol=1e-3, atol=3e-7)


def test_the_fused_network_gives_the_boxes_of_the_unfolded_model_in_mmdet(weights, detector):
    image = PIXELS[:90, :75]
    data = {"inputs": [torch.from_numpy(image[..., ::-1].copy()).permute(2, 0, 1)]}  # mmdet's images are BGR.
    data["data_samples"] = [DetDataSample(metainfo={"img_shape": (90, 75), "ori_shape": (90, 75)})]
    expected = load_weights(weights()).build().test_step(data)[0].pred_instances[:10]
    found = detector.predict(image, 0)
    for box, score in zip(expected.bboxes.detach().numpy(), expected.scores.tolist()):
        assert (np.abs(found.boxes - box).max(1) + np.abs(found.scores / score - 1)).min() < 0.01
    assert len(expected) == 10


@pytest.mark.parametrize("kind", EXPORTED)
def test_x1_standard_operators_on_stock_onnxruntime_match_pytorch(weights, exported, kind):
    import onnx
    import onnxruntime

    graph = onnx.load(exported(*kind))
    onnx.checker.check_model(graph)
    assert {node.domain for node in graph.graph.node} == {""} and not graph.functions
    card = json.loads({entry.key: entry.value for entry in graph.metadata_props}["mmdet_rs"])["card"]
    assert (card["classes"], card["scaling"]["high"]) == (["car", "=ship"], [255] * 3)
    model, session = load_weights(weights(*kind)).build(), onnxruntime.InferenceSession(str(exported(*kind)))
    for images in PIXELS[None, :96], np.stack([PIXELS[:64, x : x + 64] for x in (0, 30, 60)]):
        boxes, scores = session.run(None, {"images": images})
        with torch.no_grad():
            inputs = model.data_preprocessor.normalize(torch.from_numpy(images).permute(0, 3, 1, 2))
            true_boxes, true_scores = model.bbox_head.decode(model.bbox_head(model.extract_feat(inputs)))
        np.testing.assert_allclose(scores, true_scores, rtol=1e-3, atol=3e-7)  # onnxruntime's sigmoid steps by 6e-8.
        np.testing.assert_allclose(boxes[..., :4], true_boxes[..., :4], rtol=1e-3, atol=0.01)
        long = boxes[..., 2] > 1.05 * boxes[..., 3]  # A square has no one angle.
        np.testing.assert_allclose(np.sin(boxes[..., 4:] - true_boxes[..., 4:].numpy())[long], 0, atol=0.01)


@pytest.mark.parametrize("kind", EXPORTED)
def test_x2_a_scene_gives_the_same_boxes_through_pth_and_onnx_at_any_batch(weights, exported, kind):
    detectors = Detector(weights(*kind), device="cpu", fp32=True), Detector(exported(*kind), device="cpu")
    score = threshold(detectors[0])
    expected = detectors[0].predict(PIXELS, score)
    for detector in detectors:
        for batch in 1, 3:
            assert_same(detector.predict(PIXELS, score, batch=batch), expected)


def test_n3_weights_saved_from_a_gpu_and_another_backend_give_the_same_boxes(weights, detector, tmp_path, monkeypatch):
    checkpoint = torch.load(weights(), weights_only=True)
    checkpoint["state_dict"] = {f"module.{name}": value for name, value in checkpoint["state_dict"].items()}
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
        torch.save(checkpoint, tmp_path / "gpu.pth")
    assert b"cuda:3" in (tmp_path / "gpu.pth").read_bytes()
    other, score = Detector(tmp_path / "gpu.pth", device="cpu", fp32=True), threshold(detector)
    layers = [module for module in other.network.model.modules() if isinstance(module, FastDCNv2)]
    assert layers
    for layer in layers:
        layer.backend = "torch"
    assert_same(other.predict(PIXELS, score), detector.predict(PIXELS, score))


def test_the_default_precision_is_close_and_threads_change_nothing(weights, detector):
    fast, before = Detector(weights().parent, device="cpu"), torch.get_num_threads()
    results, images = [], {"a": PIXELS[:96, :96], "b": PIXELS[:64, :64]}  # Two batches, so workers run them.
    for threads in 1, 2:
        torch.set_num_threads(threads)
        results.append(next(fast.predict_many(images, 0)))
        assert torch.get_num_threads() == threads
    torch.set_num_threads(before)
    np.testing.assert_allclose(results[0].corners, results[1].corners, atol=1e-3)
    np.testing.assert_allclose(results[0].scores[:5], detector.predict(images["a"], 0).scores[:5], rtol=0.1)


RETINANET = """
model = dict(
    type="RetinaNet",
    data_preprocessor=dict(
        type="DetDataPreprocessor", mean=[120, 110, 100], std=[60] * 3, bgr_to_rgb=True, pad_size_divisor=32
    ),
    backbone=dict(type="CSPDarknet", deepen_factor=0.33, widen_factor=0.125, init_cfg=None),
    neck=dict(type="FPN", in_channels=[32, 64, 128], out_channels=16, num_outs=3),
    bbox_head=dict(
        type="RetinaHead", num_classes=2, in_channels=16, feat_channels=16, stacked_convs=1,
        anchor_generator=dict(type="AnchorGenerator", scales=[2], ratios=[1], strides=[8, 16, 32]),
    ),
    test_cfg=dict(score_thr=0.05, nms=dict(type="nms", iou_threshold=0.5), max_per_img=10, min_bbox_size=0),
)
pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(160, 96), keep_ratio=True),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")),
]
test_dataloader = dict(dataset=dict(type="CocoDataset", pipeline=pipeline))
"""


def test_any_mmdet_detector_works_with_its_config(tmp_path):
    config, path = tmp_path / "retinanet.py", tmp_path / "epoch_1.pth"
    config.write_text(RETINANET)
    model = build(Config.fromfile(config))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.data *= 0.3
    model.extract_feat(torch.from_numpy(PIXELS[:96] / 60 - 2).float().permute(2, 0, 1)[None])
    torch.save({"state_dict": model.state_dict(), "meta": {"dataset_meta": {"classes": ("pool", "roof")}}}, path)
    with pytest.raises(UserError, match=r"epoch_1\.pth: .*--config"):
        Detector(path)
    picture, detector = write_picture(tmp_path / "a.png", PIXELS[:60, :80]), Detector(path, config, "cpu")
    expected = inference_detector(init_detector(str(config), str(path), palette="random", device="cpu"), str(picture))
    found = detector.predict(picture, 0.05)
    assert found.classes == ("pool", "roof") and len(found) > len(expected.pred_instances) == 10
    np.testing.assert_allclose(found.boxes[:10], expected.pred_instances.bboxes.clamp(0).numpy(), atol=1e-3)
    np.testing.assert_array_equal(found.labels[:10], expected.pred_instances.labels)
    shapes = set()
    detector.network.model.backbone.register_forward_pre_hook(lambda _, inputs: shapes.add(inputs[0].shape[2:]))
    detector.predict(np.tile(PIXELS, (1, 2, 1)))  # Too large for the pipeline, so it is cut into windows, not shrunk.
    assert shapes == {(96, 96)}
    assert heatmap(detector, picture, level=2).shape == (60, 80, 3)


@pytest.mark.parametrize("name", ["dcn_yolo/dcn-yolo-n.py", "mwdpnet/mwdpnet-n.py"])
def test_a_heat_map_is_the_levels_mean_activation_from_blue_to_red(weights, name):
    from matplotlib import colormaps

    path, image = weights(name, name.startswith("mwdp")), PIXELS[:64, :96]
    model, detector = load_weights(path).build(), Detector(path, device="cpu", fp32=True)
    with torch.no_grad():
        maps = model.extract_feat(model.data_preprocessor.normalize(torch.from_numpy(image).permute(2, 0, 1)[None]))
    for level, values in enumerate(maps):
        heat = np.array(Image.fromarray(values[0].abs().mean(0).numpy()).resize((96, 64), Image.Resampling.BILINEAR))
        colours = colormaps["jet"]((heat - heat.min()) / np.ptp(heat))[..., :3] * 255
        difference = heatmap(detector, image, level=level) - (colours + image) / 2
        assert np.abs(difference).mean() < 8  # The two libraries' colour scales differ a little.
    with pytest.raises(UserError, match=f"--level {len(maps)} is out of range"):
        heatmap(detector, image, level=len(maps))


def test_a_scenes_heat_map_is_shrunk_to_fit_and_leaves_nodata_alone(detector, tmp_path):
    pixels = np.tile(PIXELS, (2, 2, 1))
    pixels[:, 160:] = 0
    picture = heatmap(detector, write_tiff(tmp_path / "a.tif", pixels, nodata=0), max_side=160)
    assert picture.shape == (100, 160, 3) and np.ptp(picture[:, 81:]) == 0 and np.ptp(picture[:, :79]) > 200


def test_predict_ends_with_counts_and_fails_if_an_image_is_unreadable(weights, tmp_path, monkeypatch, capsys):
    write_tiff(tmp_path / "in" / "a.tif", PIXELS)
    arguments = "predict", weights(), tmp_path / "in", "--out", tmp_path / "a.csv", "--score", 0.001, "--bands", "3,2,1"
    assert run(monkeypatch, *arguments) == 0
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        labels = [row["label"] for row in csv.DictReader(file)]
    table = dict(line.split() for line in capsys.readouterr().out.replace(",", "").splitlines())
    assert (int(table["car"]), int(table["all"])) == (labels.count("car"), len(labels)) and labels
    (tmp_path / "in" / "b.tif").write_bytes(b"")
    assert run(monkeypatch, *arguments) == 1
    assert f"error: {tmp_path / 'in' / 'b.tif'}: " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict none.pth a.png --out a.csv", "none.pth: no such file"),
        ("predict a.png a.png --out a.csv", "a.png: is cut short or is not a weights file"),
        ("predict cut.onnx a.png --out a.csv", "ONNX model"),
        ("predict W none.tif --out a.csv", "none.tif: no such file"),
        ("predict W a.png --out a.csv --scales big", "--scales big: "),
        ("predict W a.png --out a.csv --device gpu7", "--device gpu7 is not available"),
        ("predict W a.png --out a.csv --bands 1,2,9", "a.png: has no band 9"),
        ("export W --out a.png", "a.png: not the name of an ONNX file"),
        ("heatmap W a.png --out a.png", "a.png: is also an input"),
        ("heatmap W a.png --out a.csv", "a.csv: not the name of a picture"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(weights, tmp_path, monkeypatch, capsys, line, message):
    monkeypatch.chdir(tmp_path)
    write_picture(tmp_path / "a.png", PIXELS)
    (tmp_path / "cut.onnx").write_bytes(b"\x08\x08\x12")
    assert run(monkeypatch, *(weights() if word == "W" else word for word in line.split())) == 1
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said and sorted(path.name for path in tmp_path.iterdir()) == ["a.png", "cut.onnx"]


def test_an_exported_model_predicts_without_torch(exported, tmp_path):
    program = (
        "import sys, mmdet_rs; mmdet_rs.Detector(sys.argv[1]).predict(sys.argv[2]); assert 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", program, exported(*EXPORTED[0]), write_picture(tmp_path / "a.png", PIXELS)], check=True
    )
    with pytest.raises(UserError, match=r"give the \.pth file"):
        heatmap(exported(*EXPORTED[0]), PIXELS)
    assert predict(exported(*EXPORTED[0]), tmp_path / "a.png", tmp_path / "a.csv", score=0).counts["car"]
