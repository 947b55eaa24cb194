"""What every backend computes: the output and all five gradients."""

import math

import pytest
import torch

from mmdet_rs.ops import deform_conv2d
from tests.ops.helpers import CASES, assert_agree, channels_last, defined, differentiate, draw, packed, with_backend


@pytest.mark.parametrize("case", CASES)
def test_every_option_follows_the_definition(backend, case):
    tensors, options, expected = defined(case)
    assert_agree(differentiate(with_backend(backend), tensors, options), expected)
    assert_agree(differentiate(packed(backend), channels_last(tensors), options), expected, 1e-4)


@pytest.mark.parametrize("case", CASES)
def test_bfloat16_follows_the_definition(backend, case):
    tensors, options, expected = defined(case, torch.bfloat16)
    found = differentiate(with_backend(backend), channels_last(tensors), options)
    assert {tensor.dtype for tensor in found} == {torch.bfloat16}
    assert_agree(found, expected, 2e-2)


@pytest.mark.parametrize("case", CASES)
def test_values_are_mmcvs(compiled_mmcv, case):
    tensors, options = draw(**CASES[case])

    def theirs(*tensors, **options):
        return compiled_mmcv.modulated_deform_conv2d(*tensors, *options.values())

    assert_agree(differentiate(deform_conv2d, tensors, options), differentiate(theirs, tensors, options))


@pytest.mark.parametrize("case", sorted(set(CASES) - {"no-offsets"}))  # its slope at -1 px is not zero, as mmcv's is
def test_values_are_torchvisions(compiled_mmcv, case):
    """The stacks that have compiled mmcv also have a torchvision with its operators."""
    vision = pytest.importorskip("torchvision.ops")
    tensors, options = draw(**CASES[case])

    def theirs(x, offset, mask, weight, bias, stride, padding, dilation, **_):
        return vision.deform_conv2d(x, offset, weight, bias, stride, padding, dilation, mask)

    assert_agree(differentiate(deform_conv2d, tensors, options), differentiate(theirs, tensors, options))


def test_gradients_match_finite_differences(backend):
    case = dict(batch=1, channels=4, out=2, size=(4, 3), kernel=2, stride=(2, 1), groups=2, deform_groups=2)
    tensors, options = draw(dtype=torch.float64, **case)
    leaves = [tensor.requires_grad_() for tensor in tensors]
    assert torch.autograd.gradcheck(lambda *tensors: deform_conv2d(*tensors, **options, backend=backend), leaves)


def test_a_sample_blends_four_pixels_with_y_before_x(backend):
    x = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])
    offset = torch.tensor([0.5, 0.25]).reshape(1, 2, 1, 1).expand(1, 2, 2, 2)
    out = deform_conv2d(x, offset, torch.full((1, 1, 2, 2), 0.5), torch.full((1, 1, 1, 1), 2.0), backend=backend)
    # The first is 0.5·(0.75·1 + 0.25·2) + 0.5·(0.75·3 + 0.25·4); the others lose the pixels beyond the edge.
    assert out.flatten().tolist() == [2.25, 2.25, 1.625, 1.5]


def test_without_offsets_it_is_the_plain_convolution(backend):
    (x, offset, mask, weight, _), options = draw(spread=0, stride=2, dilation=2, groups=2, size=(11, 8))
    out = deform_conv2d(x, offset, torch.ones_like(mask), weight, None, **options, backend=backend)
    torch.testing.assert_close(out, torch.conv2d(x, weight, None, 2, 1, 2, 2))


@pytest.mark.parametrize("batch", [1, 3, 33])
@pytest.mark.parametrize("layout", [list, channels_last])
def test_n1_a_batch_equals_its_images_one_by_one(backend, batch, layout):
    tensors, options = draw(batch=batch, channels=6, size=(5, 4))
    *maps, weight, bias = layout(tensors)

    def one_by_one(x, offset, mask, *parameters, **options):
        images = zip(x.split(1), offset.split(1), mask.split(1))
        return torch.cat([deform_conv2d(*image, *parameters, **options, backend=backend) for image in images])

    found = differentiate(with_backend(backend), [*maps, weight, bias], options)
    assert_agree(found, differentiate(one_by_one, tensors, options))
    assert found[0].is_contiguous() == (layout is list)


def test_n1_an_empty_batch_gives_an_empty_output_and_zero_gradients(backend):
    tensors, options = draw(batch=0, groups=2)
    out, *grads = differentiate(with_backend(backend), tensors, options)
    assert out.shape == (0, 8, 7, 6)
    assert [grad.shape for grad in grads] == [tensor.shape for tensor in tensors]
    assert not grads[3].any() and not grads[4].any()


def test_slices_and_broadcasts_are_read_by_their_strides(backend):
    tensors, options, expected = defined("usual")
    spaced = [torch.stack([tensor, tensor + 1], dim=-1)[..., 0] for tensor in tensors]
    assert_agree(differentiate(with_backend(backend), spaced, options), expected)
    x = tensors[0].clone().requires_grad_()
    out = deform_conv2d(x, *tensors[1:], **options, backend=backend)
    (broadcast,) = torch.autograd.grad(out.sum(), x, retain_graph=True)
    torch.testing.assert_close(broadcast, torch.autograd.grad(out, x, torch.ones_like(out))[0])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 3e-3), (torch.bfloat16, 2e-2)])
def test_n2_half_precision_samples_at_exact_positions_on_a_wide_map(backend, dtype, tolerance):
    """At column 255, bfloat16 has a step of 1 px and float16 one of 1/8 px."""
    if dtype == torch.float16 and backend == "torch" and torch.__version__ < "2.2":
        pytest.skip("this torch has no float16 product on the CPU")
    tensors, options = draw(batch=1, channels=8, size=(3, 256), dtype=dtype)
    expected = differentiate(with_backend("torch"), [tensor.double() for tensor in tensors], options)
    assert_agree(differentiate(with_backend(backend), tensors, options), expected, tolerance)


def test_autocast_lowers_the_product_and_keeps_gradients_in_their_leaves_types(backend):
    tensors, options, expected = defined("usual")
    with torch.autocast("cpu", torch.bfloat16):
        found = differentiate(with_backend(backend), tensors, options)
    assert [tensor.dtype for tensor in found] == [torch.bfloat16, *[torch.float32] * 5]
    assert_agree(found, expected, 2e-2)


@pytest.mark.parametrize("backend", ["cpu", "torch"])
@pytest.mark.parametrize("wild", [math.nan, math.inf, -math.inf, 1e30, -3e9])
def test_a_wild_offset_samples_zero(backend, wild):
    tensors, options = draw()
    chosen = torch.rand(tensors[1].shape, generator=torch.Generator().manual_seed(0)) < 0.2
    found, expected = (
        differentiate(with_backend(backend), [tensors[0], tensors[1].masked_fill(chosen, value), *tensors[2:]], options)
        for value in (wild, 100.0)
    )
    assert_agree(found, expected)


@pytest.mark.parametrize("wanted", range(5))
def test_any_one_gradient_can_be_asked_for_alone(backend, wanted):
    tensors, options, expected = defined("usual")

    def function(leaf, **options):
        return deform_conv2d(*tensors[:wanted], leaf, *tensors[wanted + 1 :], **options, backend=backend)

    assert_agree(differentiate(function, [tensors[wanted]], options), [expected[0], expected[1 + wanted]])
