"""The operator's entry points, and the choice of backend."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor

from ..common.errors import UserError
from . import mmcv_backend, torch_backend
from .spec import Spec, check, layout_of, pair

BACKENDS = ("cpu", "triton", "mmcv", "torch")
Backend = Callable[[Tensor, Tensor, Tensor, Tensor | None, Spec], Tensor]
_is_compiling = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling  # torch before 2.3


def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    deform_groups: int = 1,
    backend: str = "auto",
) -> Tensor:
    """Modulated deformable convolution, with the arguments of mmcv's ``modulated_deform_conv2d``.

    Samples outside the input are zero, as are those at a NaN or infinite offset.

    Args:
        x: ``(N, C, H, W)``, in any memory layout.
        offset: ``(N, 2·G·K, H_out, W_out)`` in pixels: a (y, x) pair for each of G deform groups and K taps.
        mask: ``(N, G·K, H_out, W_out)``, the factor on each sample.
        weight: ``(C_out, C / groups, kernel height, kernel width)``.
        bias: ``(C_out,)``.
        backend: ``auto``, or one of ``BACKENDS``. Tracing and export always use ``torch``.

    Returns:
        ``(N, C_out, H_out, W_out)``, channels-last if ``x`` is. Under autocast it has autocast's type.
    """
    spec = _spec(weight, stride, padding, dilation, groups, deform_groups, logits=False)
    return _run(x, {"offset": (offset, 2), "mask": (mask, 1)}, weight, bias, spec, backend)


def deform_conv2d_packed(
    x: Tensor,
    field: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    deform_groups: int = 1,
    backend: str = "auto",
) -> Tensor:
    """``deform_conv2d`` on the raw output of a layer's offset convolution, which saves splitting it.

    ``field`` is ``(N, 3·G·K, H_out, W_out)``: the offsets, then the masks before their sigmoid.
    """
    spec = _spec(weight, stride, padding, dilation, groups, deform_groups, logits=True)
    return _run(x, {"field": (field, 3)}, weight, bias, spec, backend)


def is_captured(x: Tensor) -> bool:
    """Whether operators are being recorded as a graph, which has no place for our kernels."""
    return _is_compiling() or torch.jit.is_tracing() or type(x).__name__ in ("FakeTensor", "FunctionalTensor")


def is_watched(module: torch.nn.Module | None) -> bool:
    """Whether a module has hooks, which run only if it is called."""
    return module is not None and bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def check_backend(backend: str) -> None:
    if backend != "auto" and backend not in BACKENDS:
        raise UserError(f"deform_conv2d: unknown backend {backend!r}; choose from auto, {', '.join(BACKENDS)}")


def choose_backend(device: torch.device | str) -> str:
    """The backend that ``auto`` stands for on a device."""
    return _best_backend(torch.device(device).type)


@cache
def _best_backend(device_type: str) -> str:
    if device_type == "cpu" and find_spec("numba"):
        return "cpu"
    if device_type == "cuda":
        if find_spec("triton") and _passes_trial("triton", "cuda"):
            return "triton"
        if mmcv_backend.available("cuda"):
            return "mmcv"
    return "torch"


def _passes_trial(backend: str, device: str) -> bool:
    """Whether a backend runs here and agrees with ``torch``. Triton needs a C compiler and a recent GPU."""
    spec = Spec((3, 3), (1, 1), (1, 1), (1, 1), groups=1, deform_groups=1, logits=True)
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 32, 9, 11), (2, 27, 9, 11), (32, 32, 3, 3)
    try:
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast(device, enabled=False):
            leaves = [torch.randn(shape, generator=generator, device="cpu").to(device) for shape in shapes]
            x, field, weight = (leaf.requires_grad_() for leaf in leaves)
            outs = (_load(name)(x, field, weight, None, spec) for name in (backend, "torch"))
            found, expected = ([out, *torch.autograd.grad(out.square().sum(), leaves)] for out in outs)
            if any(not (a - b).norm() <= 0.01 * b.norm() for a, b in zip(found, expected)):
                raise ArithmeticError("its values differ from the reference")
    except Exception as error:
        warnings.warn(f"deform_conv2d: using a slower backend, as {backend} fails here: {error}", stacklevel=2)
        return False
    return True


@cache
def _load(backend: str) -> Backend:
    if backend in ("torch", "mmcv"):
        return torch_backend.convolve if backend == "torch" else mmcv_backend.convolve
    needs = "numba" if backend == "cpu" else "triton"
    if not find_spec(needs):
        raise UserError(f"deform_conv2d: the {backend} backend needs {needs}; run: pip install {needs}")
    return import_module(f"{__package__}.{backend}.function").convolve


def _spec(
    weight: Tensor,
    stride: int | Sequence[int],
    padding: int | Sequence[int],
    dilation: int | Sequence[int],
    groups: int,
    deform_groups: int,
    logits: bool,
) -> Spec:
    if weight.dim() != 4 or (not torch.jit.is_tracing() and 0 in weight.shape):
        raise UserError(f"deform_conv2d: weight has shape {tuple(weight.shape)}; give (out, in, height, width)")
    kernel = int(weight.shape[2]), int(weight.shape[3])
    pairs = pair(stride, "stride"), pair(padding, "padding", least=0), pair(dilation, "dilation")
    return Spec(kernel, *pairs, groups, deform_groups, logits)


def autocast_dtype(device_type: str) -> torch.dtype | None:
    if device_type not in ("cpu", "cuda"):
        return None
    if hasattr(torch, "get_autocast_dtype"):
        return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None
    if device_type == "cpu":  # torch before 2.4
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


def _run(
    x: Tensor, maps: dict[str, tuple[Tensor, int]], weight: Tensor, bias: Tensor | None, spec: Spec, backend: str
) -> Tensor:
    check_backend(backend)
    if _is_compiling() and backend != "torch":  # the kernels work on addresses, which torch.compile cannot follow
        return torch.compiler.disable(_run)(x, maps, weight, bias, spec, backend)
    low = autocast_dtype(x.device.type)
    if low is not None and x.dtype != torch.float64:
        x, weight = x.to(low), weight.to(low)
    tracing = is_captured(x)
    if not tracing:
        check(x, weight, bias, spec, maps)
    if tracing or x.shape[0] == 0:
        backend = "torch"
    elif backend == "auto":
        backend = choose_backend(x.device)
    with nullcontext() if low is None else torch.autocast(x.device.type, enabled=False):
        parts = [tensor for tensor, _ in maps.values()]
        field = parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
        out = _load(backend)(x, field, weight, None if bias is None else bias.to(x.dtype), spec)
    return out if tracing else out.contiguous(memory_format=layout_of(x))
