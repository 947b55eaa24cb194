"""The fused batch normalisation and activation, against torch's own modules in float64."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from mmdet_rs.models.layers.conv import Conv
from mmdet_rs.ops import batch_norm_act
from tests.ops.helpers import assert_agree

ACTIVATIONS = [None, nn.ReLU(), nn.LeakyReLU(0.1), nn.SiLU()]


def draw(shape, dtype=torch.float32, mean=0.5, **options):
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(shape[1], eps=0.001, **options)
    for tensor in norm.parameters():
        nn.init.normal_(tensor)
    return (torch.randn(shape) * 2 + mean).to(dtype).contiguous(memory_format=torch.channels_last), norm


def unfused(x, norm, activation):
    return (activation or nn.Identity())(norm(x))


def step(function, x, norm, activation, after=lambda out: out):
    """The output and the three gradients, and then the running statistics."""
    x, norm = x.detach().requires_grad_(), deepcopy(norm).to(torch.promote_types(x.dtype, torch.float32))
    out = after(function(x, norm, activation))
    above = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    grads = torch.autograd.grad(out, [x, *norm.parameters()], above.contiguous(memory_format=torch.channels_last))
    return [out.detach(), *grads], list(norm.buffers())


def is_fused(x, norm, activation):
    return type(batch_norm_act(x, deepcopy(norm), activation).grad_fn).__name__ == "_NormActBackward"


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
@pytest.mark.parametrize("shape", [(2, 32, 5, 7), (3, 21, 31, 37), (1, 1, 1, 3), (2, 40_000, 1, 2)], ids=str)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 3e-5), (torch.bfloat16, 5e-3)])
def test_values_gradients_and_statistics_are_torchs(activation, shape, dtype, tolerance):
    x, norm = draw(shape, dtype)
    assert is_fused(x, norm, activation)
    found, expected = step(batch_norm_act, x, norm, activation), step(unfused, x.double(), norm, activation)
    assert found[0][0].dtype == dtype and found[0][0].is_contiguous(memory_format=torch.channels_last)
    assert_agree(found[0], expected[0], tolerance)
    assert_agree(found[1], expected[1])


def test_a_mean_far_from_zero_costs_no_precision():
    x, norm = draw((4, 16, 64, 64), mean=1000.0)
    found, expected = step(batch_norm_act, x, norm, None), step(unfused, x.double(), norm, None)
    assert_agree(found[0], expected[0], 1e-4)
    assert_agree(found[1], expected[1])


@pytest.mark.parametrize(
    "after",
    [
        lambda out: torch.cat([out.detach()[:, :5], out], dim=1),
        lambda out: out.contiguous() * 2,
        lambda out: out.sum((2, 3), keepdim=True),
        lambda out: out.sum(1, keepdim=True),
        lambda out: out.mul_(2),
    ],
    ids=["slice", "channels-first", "same rows", "same channels", "changed in place"],
)
def test_the_gradient_may_come_in_any_layout(after):
    x, norm = draw((1, 19, 5, 7))
    found, expected = (step(function, x, norm, nn.SiLU(), after)[0] for function in (batch_norm_act, unfused))
    assert_agree(found, expected)


def test_any_number_of_threads_gives_the_same_bits(set_threads):
    x, norm = draw((4, 24, 50, 50))
    results = []
    for count in (1, 2, 5):
        set_threads(count)
        values, statistics = step(batch_norm_act, x, norm, nn.ReLU())
        results.append(values + statistics)
    assert all(torch.equal(a, b) for other in results[1:] for a, b in zip(results[0], other))


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_a_nan_is_passed_on_so_that_divergence_shows(activation):
    x, norm = draw((2, 3, 4, 4))
    x[1, 1, 2, 2] = torch.nan
    assert batch_norm_act(x, norm, activation).isnan().all(dim=0).flatten(1).all(dim=1).tolist() == [False, True, False]


def test_everything_else_is_left_to_the_modules():
    x, norm = draw((2, 8, 5, 7))
    watched, calls = deepcopy(norm), []
    watched.register_forward_hook(lambda *_: calls.append(1))
    for case in [
        (x.contiguous(), norm, nn.ReLU()),
        (x, norm, nn.GELU()),
        (x, deepcopy(norm).eval(), nn.ReLU()),
        (x, nn.GroupNorm(2, 8), nn.ReLU()),
        (x, nn.BatchNorm2d(8, momentum=None), None),
        (x, nn.BatchNorm2d(8, affine=False), None),
        (x, nn.BatchNorm2d(8, track_running_stats=False), None),
        (x.double(), norm, None),
        (x, watched, None),
    ]:
        found, expected = step(batch_norm_act, *case), step(unfused, *case)
        assert all(torch.equal(a, b) for a, b in zip(found[0] + found[1], expected[0] + expected[1]))
    assert len(calls) == 2
    with pytest.raises(ValueError, match="more than 1 value"):
        batch_norm_act(x[:1, :, :1, :1], norm)
    with pytest.raises(RuntimeError):
        batch_norm_act(x, nn.BatchNorm2d(4))


def test_a_conv_block_trains_through_it():
    block, (x, _) = Conv(8, 8, 3, act="ReLU"), draw((2, 8, 5, 7))
    out = block(x)
    assert type(out.grad_fn).__name__ == "_NormActBackward"
    assert_agree([out], [block.activate(block.norm(block.conv(x)))])
