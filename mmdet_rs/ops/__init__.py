"""Modulated deformable convolution (DCNv2). This package needs only torch."""

from .dispatch import BACKENDS, choose_backend, deform_conv2d, deform_conv2d_packed

__all__ = ["BACKENDS", "choose_backend", "deform_conv2d", "deform_conv2d_packed"]
