"""The tiled 3×3 convolution, against torch's own in float64. The kernels run on any processor, so all test them."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from mmdet_rs.apis.detector.fused import FusedConv, can_fuse
from mmdet_rs.ops import plain_conv, winograd
from tests.ops.helpers import assert_agree


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(winograd, "is_faster", lambda: True)
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def draw(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def layer(channels=16, outputs=16, **options):
    return nn.Conv2d(channels, outputs, **{"kernel_size": 3, "padding": 1, "bias": False, **options})


def is_tiled(out):
    return type(out.grad_fn).__name__ == "ConvolutionBackward"


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("images", "channels", "outputs", "height", "width"),
    [(1, 16, 16, 8, 8), (3, 32, 48, 21, 30), (2, 17, 27, 13, 7), (2, 40, 16, 1, 67), (1, 24, 33, 65, 2)],
)
def test_values_and_gradients_are_torchs(threads, images, channels, outputs, height, width):
    torch.set_num_threads(threads)
    conv = layer(channels, outputs)
    # Both are slices of wider maps, as a split and the gradient of a concatenation are.
    x = draw(images, channels + 5, height, width)[:, 2:-3].requires_grad_()
    above = draw(images, outputs + 3, height, width)[:, 3:]
    out, exact = plain_conv(x, conv), torch.conv2d(x.double(), conv.weight.double(), padding=1)
    assert is_tiled(out)
    found, expected = ([y, *torch.autograd.grad(y, (x, conv.weight), above.to(y))] for y in (out, exact))
    assert_agree(found, expected)


def test_a_frozen_weight_and_a_broadcast_gradient_work():
    conv, x = layer().requires_grad_(False), draw(2, 16, 9, 9).requires_grad_()
    assert_agree(*(torch.autograd.grad(y.sum(), x) for y in (plain_conv(x, conv), conv(x))))


@pytest.mark.parametrize(
    "options", [{"stride": 2}, {"padding": 0}, {"groups": 2}, {"bias": True}, {"padding_mode": "reflect"}], ids=str
)
def test_other_layers_are_called_as_they_are(options):
    conv, x = layer(**options), draw(1, 16, 9, 9)
    assert torch.equal(plain_conv(x, conv), conv(x))


def test_hooks_autocast_and_wrong_channels_reach_the_layer():
    conv, x, seen = layer(), draw(1, 16, 9, 9), []
    with torch.autocast("cpu", torch.bfloat16):
        assert plain_conv(x, conv).dtype == torch.bfloat16
    with pytest.raises(RuntimeError, match="16 channels"):
        plain_conv(draw(1, 32, 9, 9), conv)
    conv.register_forward_hook(lambda *_: seen.append(1))
    plain_conv(x, conv)
    assert seen == [1]


@pytest.mark.skipif(not can_fuse(), reason="this torch has no fused oneDNN operators")
@pytest.mark.parametrize(
    ("activation", "module"),
    [
        (("none", []), nn.Identity()),
        (("relu", []), nn.ReLU()),
        (("leaky_relu", [0.1]), nn.LeakyReLU(0.1)),
        (("swish", []), nn.SiLU()),
    ],
    ids=str,
)
def test_prediction_adds_the_bias_and_the_activation(activation, module):
    conv, x = layer(32, 27, bias=True), draw(2, 32, 10, 11)
    fused = FusedConv(deepcopy(conv), activation, torch.float32, 1)
    assert fused.by_tiles
    with torch.inference_mode():
        assert_agree([fused(x)], [module(conv.double()(x.double()))])
