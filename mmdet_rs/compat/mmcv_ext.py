"""Loaded as ``mmcv._ext`` where mmcv has no compiled operators.

It has the operators that ordinary detectors and mmrotate call, with the signatures of mmcv's C++ bindings.
They belong to ``geometry``, a layer above this one, so they are found by name when first called.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from torch import Tensor

STAND_IN = True


def _geometry(module: str) -> Any:
    return import_module(f"mmdet_rs.geometry.{module}")


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """With ``offset`` 1, a box includes its last row and column of pixels."""
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return _geometry("tensor_nms").nms(boxes, scores, iou_threshold)


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    ordered: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    """Compiled mmcv takes labels and then suppresses across them, so this does too: stacks must agree."""
    return _geometry("tensor_nms").nms(dets[:, :5], scores, iou_threshold)


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool) -> None:
    """Fill the flat tensor ``ious``."""
    a, b, mode = boxes1[:, :5].detach(), boxes2[:, :5].detach(), ("iou", "iof")[mode_flag]
    if aligned:
        pairs = _geometry("overlap").box_iou(a.cpu().double().numpy(), b.cpu().double().numpy(), True, mode)
        ious.copy_(ious.new_tensor(pairs))
    else:
        ious.copy_(_geometry("tensor_nms").pairwise_iou(a, b, mode).flatten())


def get_compiler_version() -> str:
    return "none (mmdet_rs stands in for mmcv's operators)"


def get_compiling_cuda_version() -> str:
    return "none"


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"mmcv's operator {name} needs compiled mmcv, and this is mmcv-lite; see docs/install.md")

    return missing
