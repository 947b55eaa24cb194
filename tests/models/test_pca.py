import copy

import numpy as np
import pytest
import torch
import torch.distributed as distributed
from mmdet.registry import MODELS
from mmengine.logging import MessageHub

from mmdet_rs.models import DPModule
from mmdet_rs.models.layers.pca import RunningPCA


def as_map(rows):
    """(n, C) samples as the positions of one image."""
    return torch.as_tensor(np.asarray(rows), dtype=torch.float32).T[None, :, :, None]


def cloud(seed, count=2000, channels=6, shift=0.0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(count, channels)) @ rng.normal(size=(channels, channels)) + shift


def fit(pca, rows):
    pca.collect(as_map(rows))
    assert pca.refit()
    return pca


def pyramid(seed=0, channels=8, side=32):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(2, channels, side >> level, side >> level, generator=generator) + seed for level in range(2)]


def small(**options):
    return DPModule(8, num_levels=2, components=3, **options)


def refits(module):
    return [int(pca.refits) for pca in module.pca]


def test_points_on_a_line_give_its_direction():
    points = [(2, 1), (-2, -1), (4, 2), (-4, -2)]
    pca = fit(RunningPCA(2, 1), points * 128)
    sign = pca.basis[0, 0].sign()
    assert (pca.basis * sign).flatten().tolist() == pytest.approx([0.894427, 0.447214], abs=2e-6)
    projections = (pca(as_map(points)) * sign).flatten().tolist()
    assert projections == pytest.approx([2.236068, -2.236068, 4.472136, -4.472136], abs=1e-5)


def test_basis_is_orthonormal_and_spans_numpys_principal_subspace():
    rows = cloud(0, shift=5.0)
    pca = RunningPCA(6, 3)
    torch.testing.assert_close(pca.basis.T @ pca.basis, torch.eye(3))
    basis = fit(pca, rows).basis.numpy()
    top = np.linalg.svd(rows - rows.mean(0), full_matrices=False)[2][:3]
    np.testing.assert_allclose(basis.T @ basis, np.eye(3), atol=1e-6)
    np.testing.assert_allclose(basis @ basis.T, top.T @ top, atol=1e-4)


def test_a_refit_gives_the_statistics_of_a_four_to_one_mixture():
    first, second = cloud(0), cloud(1, shift=3.0)
    pca = fit(fit(RunningPCA(6, 3), first), second)
    mixture = np.concatenate([first] * 4 + [second])
    np.testing.assert_allclose(pca.mean, mixture.mean(0), atol=1e-5)
    np.testing.assert_allclose(pca.covariance, np.cov(mixture.T, bias=True), atol=1e-4)


def test_an_unchanged_subspace_leaves_the_basis_unchanged_though_components_swap():
    signs = np.array([[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]] * 128)
    pca = fit(RunningPCA(3, 2, momentum=1.0), signs * [3, 1, 0])
    before = pca.basis.clone()
    torch.testing.assert_close(fit(pca, signs * [1, 3, 0]).basis, before)


def test_components_beyond_the_rank_of_the_data_stay_where_they_were():
    rows = cloud(0, channels=2) @ np.random.default_rng(1).normal(size=(2, 8))
    pca = fit(RunningPCA(8, 4), rows[:1000])
    before = pca.basis.clone()
    assert (fit(pca, rows[1000:]).basis - before).abs().max() < 0.15


def test_too_few_samples_defer_and_non_finite_batches_are_dropped():
    rows = cloud(0, count=600)
    pca = RunningPCA(6, 2)
    pca.collect(as_map(rows[:511]))
    pca.collect(as_map(np.where(rows > 3, np.inf, rows)))
    assert not pca.refit()
    np.testing.assert_allclose(fit(pca, rows[511:]).mean, rows.mean(0), atol=1e-5)


def test_large_maps_are_sampled_evenly():
    pca = fit(RunningPCA(1, 1, samples=1001), np.arange(10_001)[:, None] / 1000)
    assert float(pca.covariance) == pytest.approx(np.var(np.arange(0, 10_001, 10) / 1000), rel=1e-4)


def test_statistics_stay_float32_under_autocast_and_in_a_half_model():
    rows = as_map(cloud(0, shift=4.0)).bfloat16()
    plain, half = RunningPCA(6, 3), RunningPCA(6, 3).bfloat16()
    plain.collect(rows.float())
    with torch.autocast("cpu", torch.bfloat16):
        half.collect(rows)
        assert plain.refit() and half.refit()
        assert half(rows).dtype == torch.bfloat16
    torch.testing.assert_close(half.state_dict(), plain.state_dict())


def test_it_fits_with_no_hook_in_the_first_pass_and_then_every_interval():
    module, counts = small(interval=3), []
    for step in range(7):
        module(pyramid(step))
        counts.append(refits(module))
    assert counts == [[n, n] for n in (1, 1, 1, 2, 2, 2, 3)]
    before = copy.deepcopy(module.state_dict())
    for step in range(4):
        module.eval()(pyramid(step))
    torch.testing.assert_close(module.state_dict(), before)


@pytest.mark.parametrize("set_to_none", [True, False])
def test_accumulated_gradients_share_one_basis(set_to_none):
    module, counts = small(interval=2), []
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01)
    for step in range(9):
        module(pyramid(step))[0].sum().backward()
        counts.append(refits(module)[0])
        if step % 4 == 3:
            optimizer.step()
            optimizer.zero_grad(set_to_none)
    assert counts == [1, 1, 1, 1, 2, 2, 2, 2, 3]


def test_a_refit_between_forward_and_backward_leaves_the_gradient_alone():
    pca, x = fit(RunningPCA(6, 3), cloud(0)), as_map(cloud(1, count=1)).requires_grad_()
    expected, output = pca.basis.sum(1), pca(x)
    fit(pca, cloud(2))
    output.sum().backward()
    torch.testing.assert_close(x.grad.flatten(), expected)


def test_the_last_quarter_of_a_run_is_frozen_unless_nothing_was_fitted():
    hub = MessageHub.get_instance("pca-freeze")
    hub.update_info_dict({"loop_stage": "train", "max_iters": 8})
    module, counts = small(interval=1), []
    for step in range(8):
        hub.update_info("iter", step)
        module(pyramid(step))
        counts.append(refits(module)[0])
    late = small()
    late(pyramid())
    hub.pop_info("loop_stage")
    module(pyramid())
    assert (counts, refits(late), refits(module)) == ([1, 2, 3, 4, 5, 6, 6, 6], [1, 1], [7, 7])


@pytest.mark.parametrize("update_buffers", [False, True])
@pytest.mark.parametrize("kind", ["ExponentialMovingAverage", "ExpMomentumEMA"])
def test_mmengines_averages_copy_the_pca(kind, update_buffers):
    module = small(interval=1)
    average = MODELS.get(kind)(module, momentum=0.1, update_buffers=update_buffers)
    for step in range(3):
        module(pyramid(step))
        average.update_parameters(module)
    torch.testing.assert_close(average.module.pca.state_dict(), module.pca.state_dict(), rtol=0, atol=0)
    assert torch.equal(average.module.outputs[0].bn.running_mean, module.outputs[0].bn.running_mean) != update_buffers


def test_a_checkpoint_and_folding_keep_the_output():
    module, loaded = small(), small().eval()
    module(pyramid(3))
    loaded.load_state_dict(module.state_dict())
    expected = module.eval()(pyramid(1))
    torch.testing.assert_close(loaded(pyramid(1)), expected)
    loaded.fold()
    assert all(type(pca) is torch.nn.Conv2d for pca in loaded.pca)
    torch.testing.assert_close(loaded(pyramid(1)), expected)


def train_rank(rank, folder):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(DPModule(6, num_levels=1, components=2, interval=2))
    for step in range(4):
        model([as_map(cloud(2 * step + rank, count=300))])[0].sum().backward()
        model.zero_grad()
    torch.save(model.module.pca[0].state_dict(), folder / f"{rank}.pth")


def test_ranks_pool_their_samples_and_agree(tmp_path):
    """The second rank must be a new process, since a forked one cannot run backward passes once this one has."""
    peer = torch.multiprocessing.get_context("spawn").Process(target=train_rank, args=(1, tmp_path))
    threads = torch.get_num_threads()
    peer.start()
    try:
        train_rank(0, tmp_path)
        peer.join()
    finally:
        distributed.destroy_process_group()
        torch.set_num_threads(threads)
    first, second = (torch.load(tmp_path / f"{rank}.pth") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    clouds = [cloud(seed, count=300) for seed in range(6)]
    mixture = np.concatenate(clouds[:2] * 8 + clouds[2:])  # The windows weigh 0.8 and 0.2.
    np.testing.assert_allclose(first["covariance"], np.cov(mixture.T, bias=True), atol=1e-4)
