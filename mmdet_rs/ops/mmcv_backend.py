"""Deformable convolution by mmcv's compiled operator."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec

from torch import Tensor

from ..common.errors import UserError
from .spec import Spec, exact_dtype


@cache
def available(device_type: str) -> bool:
    """Whether mmcv is installed with operators compiled for this kind of device."""
    if not (find_spec("mmcv") and find_spec("mmcv._ext")):
        return False
    extension = import_module("mmcv._ext")
    if getattr(extension, "STAND_IN", False):
        return False
    return device_type != "cuda" or extension.get_compiling_cuda_version() != "not available"


def convolve(x: Tensor, field: Tensor, weight: Tensor, bias: Tensor | None, spec: Spec) -> Tensor:
    if not available(x.device.type):
        raise UserError(f"deform_conv2d: no mmcv compiled for {x.device.type} is installed; use backend='auto'")
    from mmcv.ops import modulated_deform_conv2d

    # mmcv has no bf16 kernel, rounds positions to fp16 in its fp16 one, and misreads channels-last tensors.
    dtype = exact_dtype(x.dtype)
    tensors = [item.to(dtype).contiguous() for item in (x, *spec.split(field.to(dtype)), weight)]
    bias = None if bias is None else bias.to(dtype)
    out = modulated_deform_conv2d(
        *tensors, bias, spec.stride, spec.padding, spec.dilation, spec.groups, spec.deform_groups
    )
    return out.to(x.dtype)
