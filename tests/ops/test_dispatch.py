"""Arguments, the choice of backend, and what the package imports."""

import subprocess
import sys

import pytest
import torch

from mmdet_rs.common.errors import UserError
from mmdet_rs.ops import choose_backend, deform_conv2d, dispatch, mmcv_backend, torch_backend
from tests.ops.helpers import NAMES, draw


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(x=torch.zeros(16, 7, 6)), r"x has shape \(16, 7, 6\)"),
        (dict(x=torch.zeros(2, 16, 0, 6)), "x has shape"),
        (dict(x=torch.zeros(2, 16, 1, 1), padding=0), "smaller than the kernel"),
        (dict(x=torch.zeros(2, 16, 7, 6, dtype=torch.uint8)), "x is torch.uint8"),
        (dict(x=torch.zeros(2, 16, 7, 6, dtype=torch.float64)), "x is torch.float64 and weight torch.float32"),
        (dict(offset=torch.zeros(2, 18, 6, 7)), r"offset has shape .* needs \(2, 18, 7, 6\)"),
        (dict(offset=torch.zeros(1, 18, 7, 6)), "offset has shape"),
        (dict(mask=torch.zeros(2, 18, 7, 6)), "mask has shape"),
        (dict(mask=None), "mask is NoneType"),
        (dict(mask=torch.zeros(2, 9, 7, 6, device="meta")), "mask is on meta"),
        (dict(weight=torch.zeros(8, 15, 3, 3)), "weight has shape"),
        (dict(weight=torch.zeros(8, 144)), "weight has shape"),
        (dict(weight=torch.zeros(0, 16, 3, 3), bias=None), "weight has shape"),
        (dict(bias=torch.zeros(7)), "bias has shape"),
        (dict(stride=0), "stride is 0"),
        (dict(stride=1.5), "stride is 1.5"),
        (dict(padding="same"), "padding is 'same'"),
        (dict(dilation=(1, 1, 1)), "dilation is"),
        (dict(groups=3), "groups=3 does not divide 16"),
        (dict(deform_groups=0), "deform_groups=0"),
        (dict(backend="cuda"), "unknown backend 'cuda'; choose from auto, cpu, triton, mmcv, torch"),
    ],
)
def test_arguments_that_do_not_fit_get_one_line(change, message):
    tensors, options = draw()
    with pytest.raises(UserError, match=message) as caught:
        deform_conv2d(**{**dict(zip(NAMES[1:], tensors)), **options, **change})
    assert "\n" not in str(caught.value)


def test_a_backend_refuses_a_device_that_is_not_its_own():
    tensors, options = draw()
    tensors = [tensor.to("meta") for tensor in tensors]
    with pytest.raises(UserError, match="cpu backend was given tensors on meta"):
        deform_conv2d(*tensors, **options, backend="cpu")
    assert deform_conv2d(*tensors, **options).shape == (2, 8, 7, 6)


def test_a_missing_backend_says_so(monkeypatch):
    monkeypatch.setattr(mmcv_backend, "available", lambda device: False)
    tensors, options = draw()
    with pytest.raises(UserError, match="no mmcv compiled for cpu"):
        deform_conv2d(*tensors, **options, backend="mmcv")


@pytest.mark.parametrize(
    ("mmcv", "triton", "expected"),
    [(True, True, "triton"), (False, True, "triton"), (True, False, "mmcv"), (False, False, "torch")],
)
def test_on_a_gpu_auto_takes_a_triton_that_works_then_mmcv(monkeypatch, mmcv, triton, expected):
    monkeypatch.setattr(mmcv_backend, "available", lambda device: mmcv)
    monkeypatch.setattr(dispatch, "find_spec", lambda name: True)
    monkeypatch.setattr(dispatch, "_passes_trial", lambda backend, device: triton)
    assert dispatch._best_backend.__wrapped__("cuda") == expected


def test_auto_on_other_devices():
    assert (choose_backend("cpu"), choose_backend("mps")) == ("cpu", "torch")


def test_the_trial_passes_a_right_backend_and_fails_a_wrong_one(monkeypatch):
    with torch.inference_mode():
        assert dispatch._passes_trial("cpu", "cpu")
    backends = {"torch": torch_backend.convolve, "triton": lambda *arguments: torch_backend.convolve(*arguments) * 1.1}
    monkeypatch.setattr(dispatch, "_load", backends.get)
    with pytest.warns(UserWarning, match="values differ"):
        assert not dispatch._passes_trial("triton", "cpu")


def test_torch_compile_passes_over_the_kernels():
    tensors, options = draw()
    compiled = torch.compile(lambda *tensors: deform_conv2d(*tensors, **options) + 1, backend="aot_eager")
    assert torch.equal(compiled(*tensors), deform_conv2d(*tensors, **options) + 1)


def test_a_new_process_runs_the_cached_kernel_without_numba_or_openmmlab():
    tensors, options = draw()
    deform_conv2d(*tensors, **options)
    script = """
import sys, torch
from mmdet_rs.ops import deform_conv2d
ones = torch.ones(1, 1, 1, 1)
print(deform_conv2d(3 * ones, torch.zeros(1, 2, 1, 1), ones, 2 * ones, backend="cpu").item())
print(*{"numba", "mmcv", "mmengine", "mmdet", "rasterio", "shapely", "cv2"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["6.0"]
