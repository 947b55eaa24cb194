"""The CPU backend's chunks, threads and machine code."""

import ctypes
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from mmdet_rs.ops import deform_conv2d_packed
from mmdet_rs.ops.cpu import compiler, function, machine_code, threads
from tests.ops.helpers import CASES, assert_agree, by_definition, defined, differentiate, draw, with_backend

CPU = with_backend("cpu")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("capability", ["DEFAULT", "AVX2", "AVX512"])
def test_each_processors_forward_path_is_right_on_any_other(monkeypatch, case, capability):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    tensors, options, expected = defined(case)
    assert_agree([CPU(*tensors, **options)], expected[:1])


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("rows", [100, 900])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.bfloat16, 2e-2)])
def test_any_cut_into_chunks_and_threads_gives_the_same(monkeypatch, set_threads, count, rows, dtype, tolerance):
    """There are three images of 437 positions, so a chunk is part of one, or two and then one."""
    tensors, options, expected = defined("many-positions", dtype)
    monkeypatch.setattr(function, "THREAD_BYTES", 0)
    monkeypatch.setattr(function, "LEAST_ROWS", rows)
    set_threads(count)
    assert_agree(differentiate(CPU, tensors, options), expected, tolerance)


def test_python_threads_stand_in_where_torch_has_no_openmp(monkeypatch, set_threads):
    tensors, options, expected = defined("many-positions")
    monkeypatch.setattr(threads, "_openmp", lambda: None)
    set_threads(3)
    assert_agree(differentiate(CPU, tensors, options), expected)


@pytest.mark.skipif(not threads._openmp(), reason="needs OpenMP")
def test_shrinking_teams_are_turned_off_since_onednn_would_hang():
    tensors, options = draw()
    threads._openmp().omp_set_dynamic(1)
    CPU(*tensors, **options)
    assert not threads._openmp().omp_get_dynamic()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_runs_on_several_threads_are_equal_bit_for_bit(set_threads, dtype):
    tensors, options = draw(batch=1, size=(40, 40), spread=10.0, dtype=dtype)
    set_threads(3)
    first, *others = (differentiate(CPU, tensors, options) for _ in range(4))
    assert all(torch.equal(a, b) for other in others for a, b in zip(first, other))


def test_callers_on_several_threads_do_not_disturb_each_other():
    cases = [defined(case) for case in CASES]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda case: differentiate(CPU, *case[:2]), cases))
    for found, (_, _, expected) in zip(results, cases):
        assert_agree(found, expected)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_it_runs_in_loader_workers_forked_after_threaded_use(set_threads):
    tensors, options, expected = defined("many-positions")
    set_threads(2)
    differentiate(CPU, tensors, options)
    loader = torch.utils.data.DataLoader(
        range(2),
        collate_fn=lambda _: CPU(*tensors, **options),
        num_workers=1,
        timeout=60,
        multiprocessing_context="fork",
    )
    for out in loader:
        assert_agree([out], expected[:1])
    assert_agree(differentiate(CPU, tensors, options), expected)


def test_the_kernels_own_sigmoid_is_right_far_into_both_tails():
    logits = torch.cat([torch.linspace(-40, 40, 801), torch.tensor([-torch.inf, -1e30, 1e30, torch.inf, torch.nan])])
    field = torch.stack([torch.zeros_like(logits), torch.zeros_like(logits), logits])[None, :, None]
    out = deform_conv2d_packed(torch.ones(1, 1, 1, len(logits)), field, torch.ones(1, 1, 1, 1), backend="cpu")
    torch.testing.assert_close(out.flatten(), logits.sigmoid(), rtol=0, atol=2e-6, equal_nan=True)


def test_a_nan_pixel_spoils_only_the_outputs_that_sample_it():
    (x, *others), options = draw(batch=1, size=(12, 12), spread=1.0)
    spoilt = x.clone()
    spoilt[..., 5, 5] = torch.nan
    reach = by_definition(spoilt.isnan(), *others[:2], others[2].abs(), 0 * others[3], **options) > 0
    assert torch.equal(CPU(spoilt, *others, **options).isnan(), reach)


class TestMachineCode:
    """A function that returns 7 stands in for a kernel, which takes seconds to compile."""

    @pytest.fixture
    def compiled(self, monkeypatch, tmp_path):
        calls = []
        text = "define i32 @kernel() { ret i32 7 }"
        monkeypatch.setattr(compiler, "translate", lambda *arguments: calls.append(arguments) or text)
        monkeypatch.setattr(machine_code, "_HERE", tmp_path / "package")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
        (tmp_path / "package").mkdir()
        return calls

    def run(self):
        assert ctypes.CFUNCTYPE(ctypes.c_int)(machine_code.address.__wrapped__("a.b", tuple, ()))() == 7

    def test_it_is_compiled_once_for_each_source_and_processor(self, compiled, monkeypatch, tmp_path):
        self.run()
        self.run()
        assert len(compiled) == 1
        (tmp_path / "package" / "lanes.py").write_text("# edited")
        self.run()
        monkeypatch.setattr(machine_code, "_processor", lambda: {"cpu": "", "features": ""})
        self.run()
        assert len(compiled) == 3

    def test_a_damaged_file_is_replaced(self, compiled, tmp_path):
        self.run()
        (path,) = tmp_path.rglob("*.bin")
        path.write_bytes(path.read_bytes()[:-40])
        self.run()
        self.run()
        assert len(compiled) == 2

    def test_it_falls_back_on_the_users_cache_and_then_on_none(self, compiled, monkeypatch, tmp_path):
        (tmp_path / "package" / "__pycache__").touch()  # a file in the way stops root too
        self.run()
        self.run()
        assert [path.relative_to(tmp_path).parent for path in tmp_path.rglob("*.bin")] == [Path("home/mmdet_rs")]
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "package" / "__pycache__"))
        self.run()
        assert len(compiled) == 2
