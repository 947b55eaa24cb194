"""Writing a model as ONNX."""

import inspect
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..common.errors import UserError
from ..common.files import atomic
from ..engine.weights import load_weights
from ..geometry.tensors import to_le90
from ..models import fold
from .detector.onnx_network import FORMAT_VERSION, METADATA_KEY, OnnxNetwork, require
from .detector.torch_network import is_ours

OPSET = 17
TOLERANCE = 1e-3


class _Exported(nn.Module):
    """From uint8 NHWC images to every prior's box and class scores. No size is fixed when it is traced."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        head = self.model.bbox_head
        maps = head(self.model.extract_feat(self.model.data_preprocessor.normalize(images.permute(0, 3, 1, 2))))
        values, priors = [], []
        for level, anchors, stride in zip(maps, head.prior_generator.sizes.float(), head.strides):
            values.append(level.permute(0, 2, 3, 1).reshape(level.shape[0], -1, head.channels))
            y, x = ((torch.arange(count) + 0.5) * stride for count in level.shape[2:])
            columns = x[:, None], y[:, None, None], anchors[:, 0], anchors[:, 1], torch.tensor(float(stride))
            priors.append(torch.stack(torch.broadcast_tensors(*columns), 3).reshape(-1, 5))
        code = torch.cat(values, 1)
        return to_le90(head.coder.decode(code, torch.cat(priors))), head._scores(code)


def export(weights: str | Path, out: str | Path) -> Path:
    """Write standard-operator ONNX with a free batch size, height and width, and check it against PyTorch.

    The input ``images`` is uint8, ``(batch, height, width, bands)``, with sides that are multiples of 32. The outputs
    are ``boxes`` ``(batch, n, 4 or 5)`` and ``scores`` ``(batch, n, classes)``, before suppression. Classes, band
    scaling and the rest of the card are JSON in the metadata, under ``mmdet_rs``.
    """
    out = Path(out)
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise UserError(f"{out}: not the name of an ONNX file; give --out a file that ends in .onnx")
    if Path(weights).suffix.lower() == ".onnx":
        raise UserError(f"{weights}: is exported already; give a .pth file")
    require("onnx")
    require("onnxruntime")
    import onnx

    loaded = load_weights(weights)
    model: Any = loaded.build("cpu")
    card = loaded.card
    if card is None or not is_ours(model):
        raise UserError(f"{weights}: not a DCN-YOLO or MwdpNet trained here; export other detectors with MMDeploy")
    multiple = model.data_preprocessor.pad_size_divisor
    metadata = {"version": FORMAT_VERSION, "card": card.to_dict(), "multiple": multiple}
    metadata |= {key: model.bbox_head.test_cfg[key] for key in ("iou_threshold", "multi_label")}
    traced, bands = _Exported(fold(model)).eval(), len(card.scaling.low)
    with atomic(out) as scratch:
        _trace(traced, _noise(2, 2 * multiple, 3 * multiple, bands), scratch)
        graph = onnx.load(scratch)
        onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps(metadata)})
        onnx.save(graph, scratch)
        _verify(traced, _noise(3, 5 * multiple, 4 * multiple, bands), OnnxNetwork(scratch, "cpu"), weights)
    return out


def _noise(*shape: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).integers(0, 256, shape, np.uint8))


@torch.no_grad()
def _trace(model: nn.Module, example: Tensor, path: Path) -> None:
    # The tracing exporter is in every supported torch, and needs no further package.
    legacy: dict[str, Any] = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    axes = {"images": {0: "batch", 1: "height", 2: "width"}}
    axes |= {name: {0: "batch", 1: "priors"} for name in ("boxes", "scores")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About values fixed by tracing, which ``_verify`` tests for.
        torch.onnx.export(
            model,
            (example,),
            str(path),
            input_names=["images"],
            output_names=["boxes", "scores"],
            dynamic_axes=axes,
            opset_version=OPSET,
            **legacy,
        )


@torch.no_grad()
def _verify(model: nn.Module, images: Tensor, network: OnnxNetwork, weights: str | Path) -> None:
    """Compare on another batch size and shape than those traced."""
    problem = f"{weights}: its ONNX form differs from PyTorch at other image sizes; keep to the .pth file"
    try:
        boxes, scores = network.session.run(None, {"images": images.numpy()})
    except Exception as error:
        raise UserError(problem) from error
    wanted_boxes, wanted_scores = (values.numpy() for values in model(images))
    # Angles are left out: a box near the end of their range may take either end.
    close = boxes.shape == wanted_boxes.shape and np.allclose(boxes[..., :4], wanted_boxes[..., :4], TOLERANCE, 0.1)
    if not (close and np.allclose(scores, wanted_scores, atol=TOLERANCE)):
        raise UserError(problem)
