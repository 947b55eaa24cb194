"""Modulated deformable convolution (DCNv2), and a fused batch normalisation. Nothing of OpenMMLab is imported."""

from .dispatch import BACKENDS, choose_backend, deform_conv2d, deform_conv2d_packed
from .norm import batch_norm_act

__all__ = ["BACKENDS", "batch_norm_act", "choose_backend", "deform_conv2d", "deform_conv2d_packed"]
