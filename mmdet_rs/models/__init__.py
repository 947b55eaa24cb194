"""Registered network components."""

from .backbones.sdarknet import SDarknet53
from .layers.cagm import CAGM
from .layers.deform import FastDCNv2
from .layers.dp_module import DPModule
from .layers.fusion import WeightedFusion
from .necks.mwdp import MwdpNeck

__all__ = [
    "CAGM",
    "DPModule",
    "FastDCNv2",
    "MwdpNeck",
    "SDarknet53",
    "WeightedFusion",
]
