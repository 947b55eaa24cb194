"""Modulated deformable convolution (DCNv2), and faster plain layers for a CPU. Nothing of OpenMMLab is imported."""

from .dispatch import BACKENDS, choose_backend, deform_conv2d, deform_conv2d_packed
from .norm import batch_norm_act
from .winograd import plain_conv

__all__ = ["BACKENDS", "batch_norm_act", "choose_backend", "deform_conv2d", "deform_conv2d_packed", "plain_conv"]
