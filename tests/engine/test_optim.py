import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from mmdet_rs.engine.hooks import ScheduleHook, WeightAverageHook
from mmdet_rs.engine.optim import AutoPrecisionOptimWrapper, GroupedOptimWrapperConstructor, MuonAdamW, orthogonalize


def runner_for(model, **optimizer):
    wrapper = {"type": "AutoPrecisionOptimWrapper", "optimizer": {"type": "SGD", "lr": 0.01, **optimizer}}
    wrapper = GroupedOptimWrapperConstructor(wrapper)(model)
    return SimpleNamespace(
        model=model, optim_wrapper=wrapper, iter=0, max_iters=1000, world_size=1, train_dataloader=[0]
    )


@pytest.mark.parametrize("shape", [(16, 100), (100, 16)])
def test_orthogonalize_is_near_the_polar_factor(shape):
    matrices = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    u, _, v = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalize(matrices) - u @ v, 2).max() < 0.25


def test_parameters_outside_muon_follow_torchs_adamw():
    torch.manual_seed(0)
    ours, theirs = (nn.Parameter(torch.ones(5)) for _ in range(2))
    optimizers = MuonAdamW([ours], 0.1), torch.optim.AdamW([theirs], 0.1, (0.9, 0.99), weight_decay=0.05)
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn(5)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_only_convolution_weights_decay():
    runner = runner_for(nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)), weight_decay=0.5)
    decays = {
        weight.dim(): group["weight_decay"]
        for group in runner.optim_wrapper.optimizer.param_groups
        for weight in group["params"]
    }
    assert decays == {4: 0.5, 1: 0}


def test_yolov7s_warm_up_and_cosine():
    runner = runner_for(nn.Conv2d(2, 2, 1), momentum=0.937)
    hook = ScheduleHook("cosine", 0.1, warmup_iters=100, warmup_bias_lr=0.1, warmup_momentum=0.8, nominal_batch=64)
    weights, biases = runner.optim_wrapper.optimizer.param_groups

    def state_at(step):
        runner.iter = step
        hook.before_train_iter(runner, 0, {"inputs": [0] * 8})
        return weights["lr"], biases["lr"], weights["momentum"], runner.optim_wrapper._accumulative_counts

    rate = 0.001 + 0.009 * (1 + math.cos(math.pi * 0.039)) / 2
    assert state_at(39) == pytest.approx((0.4 * rate, 0.06 + 0.4 * rate, 0.8548, 4))
    assert state_at(500) == pytest.approx((0.0055, 0.0055, 0.937, 8))
    assert state_at(1000)[0] == pytest.approx(0.001)


def test_accumulated_gradients_are_summed():
    weight = nn.Parameter(torch.zeros(1))
    wrapper = AutoPrecisionOptimWrapper(torch.optim.SGD([weight], 1))
    wrapper.sum_over(2, ranks=1)
    for gradient, expected in (3, 0), (4, -7):
        wrapper.update_params((weight * gradient).sum())
        assert weight.item() == expected


def test_the_average_follows_yolov7s_ramp_and_is_swapped_in_for_validation():
    model = nn.Conv2d(1, 1, 1)
    runner, hook = runner_for(model), WeightAverageHook(decay=0.9, ramp=1)
    nn.init.zeros_(model.weight)
    hook.before_train(runner)
    nn.init.ones_(model.weight)
    hook.after_train_iter(runner, 0)
    hook.before_val_epoch(runner)
    assert model.weight.item() == pytest.approx(1 - 0.9 * (1 - math.exp(-1)))
    hook.after_val_epoch(runner)
    assert model.weight.item() == 1


@pytest.mark.skipif(torch.__version__ < "2.3", reason="torch scales losses on a CPU from 2.3 on")
def test_n7_the_loss_scale_is_restored():
    weight = nn.Parameter(torch.zeros(1))
    first, second = (AutoPrecisionOptimWrapper(torch.optim.SGD([weight], 1), "float16") for _ in range(2))
    first.update_params((weight * math.inf).sum())
    second.load_state_dict(first.state_dict())
    assert (weight.item(), second.scaler.get_scale()) == (0, 65536 / 2)
