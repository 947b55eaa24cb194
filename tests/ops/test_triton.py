"""The Triton kernels: run on a GPU if there is one, and else in Triton's interpreter; and compiled for two GPUs."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from types import SimpleNamespace

import pytest
import torch

from mmdet_rs.common.errors import UserError
from tests.ops import helpers
from tests.ops.helpers import assert_agree, by_definition, channels_last, differentiate, draw, packed, with_backend

triton = pytest.importorskip("triton", minversion="3.6")
TRITON = with_backend("triton")
# The interpreter is slow over each tap, so it gets every option with few of them.
CASES = {
    "skewed": dict(kernel=2, stride=(2, 1), padding=(0, 2), dilation=(1, 2), channels=5, out=3, size=(5, 4)),
    "grouped": dict(kernel=(2, 1), groups=3, deform_groups=2, channels=12, out=9, stride=2),
    **(helpers.CASES if torch.cuda.is_available() else {}),
}


def differentiate_with(function, tensors, options, **constants):
    """``differentiate``, with other values for some of the backend's constants."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in constants.items():
            patch.setattr(f"mmdet_rs.ops.triton.function.{name}", value)
        return differentiate(function, [t.cuda() if torch.cuda.is_available() else t for t in tensors], options)


@pytest.fixture(scope="module")
def run():
    """``differentiate``, where the kernels can run. The interpreter is chosen on import, so it gets its own process."""
    if torch.cuda.is_available():
        yield differentiate_with
        return
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_INTERPRET", "1")
            pool.submit(int).result()
        yield lambda *arguments, **constants: pool.submit(differentiate_with, *arguments, **constants).result()


@pytest.mark.parametrize("case", CASES)
def test_options_follow_the_definition(run, case):
    tensors, options = draw(**CASES[case])
    expected = differentiate(by_definition, [t.double() for t in tensors], options)
    assert_agree(run(TRITON, tensors, options), expected)


@pytest.mark.parametrize(
    "case", [dict(channels=40, out=70, size=(3, 3)), dict(channels=3, out=2, size=(14, 14))], ids=["deep", "wide"]
)
def test_a_packed_channels_last_layer_without_bias_spans_several_tiles(run, case):
    tensors, options = draw(kernel=(1, 2), padding=0, stride=1, batch=3, **case)
    expected = differentiate(with_backend("torch"), [t.double() for t in tensors[:4]], options)
    assert_agree(run(packed("triton"), channels_last(tensors[:4]), options), expected, 1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 3e-3), (torch.bfloat16, 2e-2)])
def test_n2_half_precision_samples_at_exact_positions_on_a_wide_map(run, dtype, tolerance):
    if dtype == torch.bfloat16 and not torch.cuda.is_available():
        pytest.skip("the interpreter has no bfloat16 product")
    tensors, options = draw(batch=1, channels=4, size=(2, 256), kernel=1, padding=0, dtype=dtype)
    expected = differentiate(with_backend("torch"), [t.double() for t in tensors], options)
    assert_agree(run(TRITON, tensors, options), expected, tolerance)


def test_a_large_batch_is_summed_in_parts_and_in_long_runs_of_rows(run):
    tensors, options = draw(batch=3, channels=4, size=(9, 9), kernel=1, padding=0, stride=1, dtype=torch.float16)
    expected = differentiate(with_backend("torch"), [t.double() for t in tensors], options)
    assert_agree(run(TRITON, tensors, options, SUMS_BYTES=8 * tensors[0][0].numel(), PROGRAMS=2), expected, 3e-3)


def test_a_wild_offset_samples_zero(run):
    (x, offset, *others), options = draw(batch=1, kernel=1, padding=0)
    wild, far = offset.clone(), offset.clone()
    wild[0, :, 0, :4], far[0, :, 0, :4] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30]), 100.0
    expected = differentiate(with_backend("torch"), [x, far, *others], options)
    assert_agree(run(TRITON, [x, wild, *others], options), expected)


def test_cpu_tensors_are_refused():
    tensors, options = draw()
    with pytest.raises(UserError, match="triton backend was given tensors on cpu"):
        TRITON(*tensors, **options)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests compile them")
@pytest.mark.parametrize(("capability", "dtype"), [(80, torch.float16), (90, torch.bfloat16)], ids=["sm_80", "sm_90"])
def test_kernels_compile_to_tensor_core_code(monkeypatch, capability, dtype):
    """Each launch of a real layer is compiled, with the arguments it would have, for a GPU that is not there."""
    from triton.backends.compiler import GPUTarget

    from mmdet_rs.ops.triton import kernels

    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    binaries = []

    class Compiling:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, grid):
            return lambda *arguments, **options: binaries.append(self.kernel.warmup(*arguments, grid=grid, **options))

    for name in ("forward", "input_gradients", "weight_gradient"):
        monkeypatch.setattr(kernels, name, Compiling(getattr(kernels, name)))
    tensors, options = draw(channels=128, out=128, dtype=dtype)
    differentiate(packed("triton"), channels_last(tensors), options)
    assert len(binaries) == 3
    for binary in binaries:
        assert binary.asm["cubin"] and f".target sm_{capability}" in binary.asm["ptx"]
        assert "mma." in binary.asm["ptx"] or "wgmma." in binary.asm["ptx"]
        assert binary.metadata.shared <= 99 << 10  # what the smallest GPU of these generations gives a block
