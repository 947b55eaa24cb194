"""Exported models on onnxruntime. Nothing here imports torch or OpenMMLab."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ...common.errors import UserError
from ...engine.card import Card
from ...geometry.nms import nms
from .network import Boxes, Network

METADATA_KEY, FORMAT_VERSION = "mmdet_rs", 1


def require(package: str) -> None:
    if not find_spec(package):
        raise UserError(f"ONNX models need {package}; run: pip install {package}")


class OnnxNetwork(Network):
    """Runs a file written by ``export``, and suppresses its boxes as the model's head would."""

    def __init__(self, path: str | Path, device: str | None = None) -> None:
        require("onnxruntime")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The reader needs the cores too.
        if os.environ.get("OMP_NUM_THREADS", "").isdigit():  # As torch does, and as torchrun sets it.
            options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
        providers = _providers(device, onnxruntime.get_available_providers())
        try:
            self.session = onnxruntime.InferenceSession(str(path), options, providers)
        except Exception as error:  # Its errors share no narrower base class.
            raise UserError(f"{path}: damaged, or not an ONNX model; write it again with mmdet-rs export") from error
        stored = json.loads(self.session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}"))
        if stored.get("version") != FORMAT_VERSION:
            raise UserError(f"{path}: not written by this version's mmdet-rs export; export the .pth file again")
        self.card, self.multiple = Card.from_dict(stored["card"]), stored["multiple"]
        self.iou_threshold, self.multi_label = stored["iou_threshold"], stored["multi_label"]

    def detect(self, images: np.ndarray, score: float) -> list[Boxes]:
        boxes, scores = self.session.run(None, {"images": images})
        return [self._suppress(*image, score) for image in zip(boxes, scores)]

    def _suppress(self, boxes: np.ndarray, scores: np.ndarray, least: float) -> Boxes:
        rows, labels = np.divmod(np.flatnonzero(scores >= least), scores.shape[1])
        if not self.multi_label:
            best = scores[rows, labels] == scores[rows].max(1)
            rows, labels = rows[best], labels[best]
        kept = nms(boxes[rows], scores[rows, labels], self.iou_threshold, labels)
        return boxes[rows[kept]], scores[rows[kept], labels[kept]], labels[kept]


def _providers(device: str | None, available: list[str]) -> list:
    kind, _, index = (device or "").partition(":")
    if kind in ("", "cuda") and "CUDAExecutionProvider" in available:
        return [("CUDAExecutionProvider", {"device_id": index or os.environ.get("LOCAL_RANK", "0")})]
    if kind not in ("", "cpu"):
        raise UserError(f"--device {device} is not available to onnxruntime; try --device cpu, or onnxruntime-gpu")
    return ["CPUExecutionProvider"]
