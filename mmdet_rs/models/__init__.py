"""Registered components."""

from importlib import import_module
from typing import Any

from .backbones.delan import DELANNet
from .backbones.sdarknet import SDarknet53
from .backbones.timm_adapter import TimmBackbone
from .dense_heads.dcn_yolo_head import DCNYOLOHead
from .dense_heads.mwdp_head import MwdpHead
from .detectors.preprocessor import RSDataPreprocessor
from .detectors.rs_detector import RSDetector, fold
from .layers.cagm import CAGM
from .layers.deform import FastDCNv2
from .layers.dp_module import DPModule
from .layers.fusion import WeightedFusion
from .layers.simam import SimAM
from .losses.ngwd import NGWDLoss, NGWDSimilarity
from .losses.objectives import AlignedObjective, ATSSObjective, YOLOv7Objective
from .necks.mwdp import MwdpNeck
from .necks.span import SPAN
from .task_modules.anchor_generator import KMeansAnchorGenerator

__all__ = [
    "CAGM",
    "SPAN",
    "ATSSObjective",
    "AlignedObjective",
    "DCNYOLOHead",
    "DELANNet",
    "DPModule",
    "FastDCNv2",
    "KMeansAnchorGenerator",
    "MwdpHead",
    "MwdpNeck",
    "NGWDLoss",
    "NGWDSimilarity",
    "RSDataPreprocessor",
    "RSDetector",
    "SDarknet53",
    "SimAM",
    "TimmBackbone",
    "WeightedFusion",
    "YOLOv7Objective",
    "fold",
]

# These two live in sibling layers, which this one does not depend on.
_ELSEWHERE = {"RSDataset": "mmdet_rs.datasets", "RSMetric": "mmdet_rs.evaluation.metric"}


def __getattr__(name: str) -> Any:
    if name in _ELSEWHERE:
        return getattr(import_module(_ELSEWHERE[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
