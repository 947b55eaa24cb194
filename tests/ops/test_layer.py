"""FastDCNv2: its weights, its place in other people's networks, and its export."""

import inspect
import io

import pytest
import torch
from mmcv.cnn import ConvModule
from mmdet.models import ResNet

from mmdet_rs.common.errors import UserError
from mmdet_rs.models import FastDCNv2
from tests.ops.helpers import assert_agree, by_definition

OPTIONS = [{}, dict(stride=2, padding=2, dilation=2, groups=2, deform_groups=4, bias=False)]


def trained(kind=FastDCNv2, **options):
    """A layer whose offsets are about a pixel long."""
    torch.manual_seed(0)
    layer = kind(8, 6, 3, **{"padding": 1, **options})
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.15)
    return layer


def test_a_new_layer_is_half_a_plain_convolution_and_can_learn_offsets():
    layer, x = FastDCNv2(8, 6, 3, padding=1), torch.randn(2, 8, 5, 7)
    out = layer(x)
    torch.testing.assert_close(out, torch.conv2d(x, layer.weight, None, 1, 1) / 2)
    out.square().sum().backward()
    assert layer.conv_offset.weight.grad.flatten(1).any(dim=1).all()


def test_it_predicts_offsets_then_mask_logits():
    layer, x = trained(), torch.randn(2, 8, 5, 7)
    field = layer.conv_offset(x)
    expected = by_definition(x, field[:, :18], field[:, 18:].sigmoid(), layer.weight, layer.bias, 1, 1, 1, 1, 1)
    assert_agree([layer(x)], [expected])


@pytest.mark.parametrize("options", OPTIONS)
def test_checkpoints_pass_to_and_from_mmcvs_layer(compiled_mmcv, options):
    theirs, x = trained(compiled_mmcv.ModulatedDeformConv2dPack, **options), torch.randn(2, 8, 9, 7)
    ours = FastDCNv2(8, 6, 3, **{"padding": 1, **options})
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    found, expected = (
        [out := net(x), *torch.autograd.grad(out.sum(), list(net.parameters()))] for net in (ours, theirs)
    )
    assert_agree(found, expected)


def test_n3_weights_trained_on_one_backend_give_the_same_on_another(backend):
    source, x = trained(backend=backend), torch.randn(2, 8, 9, 7)
    source(x).square().mean().backward()
    torch.optim.SGD(source.parameters(), lr=0.1).step()
    target = FastDCNv2(8, 6, 3, padding=1).to(memory_format=torch.channels_last)
    target.load_state_dict(source.state_dict())
    assert_agree([target(x)], [source(x)])


def test_it_serves_as_a_conv_cfg_and_as_resnets_dcn():
    block = ConvModule(8, 6, 3, padding=1, conv_cfg=dict(type="FastDCNv2"), norm_cfg=dict(type="BN"))
    assert block(torch.randn(2, 8, 5, 5)).shape == (2, 6, 5, 5)
    dcn = dict(type="FastDCNv2", deform_groups=2, fallback_on_stride=False)
    small = dict(base_channels=4, num_stages=2, strides=(1, 2), dilations=(1, 1), out_indices=[1])
    network = ResNet(50, dcn=dcn, stage_with_dcn=(False, True), **small)
    network.init_weights()
    layers = [module for module in network.modules() if isinstance(module, FastDCNv2)]
    assert len(layers) == 4 and not any(layer.conv_offset.weight.any() for layer in layers)
    assert network(torch.randn(1, 3, 32, 32))[0].shape == (1, 32, 4, 4)


def test_bad_settings_are_refused_when_the_layer_is_built():
    with pytest.raises(UserError, match="deform_groups=3 does not divide 8"):
        FastDCNv2(8, 6, 3, deform_groups=3)
    with pytest.raises(UserError, match="unknown backend 'gpu'"):
        FastDCNv2(8, 6, 3, backend="gpu")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("options", OPTIONS)
def test_it_exports_to_standard_onnx_with_free_sizes(options):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    layer, file, x = trained(**options).eval(), io.BytesIO(), torch.randn(3, 8, 11, 6)
    legacy = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    example = (torch.randn(1, 8, 5, 7),)
    torch.onnx.export(layer, example, file, input_names=["x"], dynamic_axes=axes, opset_version=17, **legacy)
    assert {node.domain for node in onnx.load_from_string(file.getvalue()).graph.node} == {""}
    (out,) = runtime.InferenceSession(file.getvalue()).run(None, {"x": x.numpy()})
    assert_agree([torch.from_numpy(out)], [layer(x)])


def test_torch_export_captures_it():
    if torch.__version__ < "2.4":
        pytest.skip("torch.export is a prototype here")
    layer, x = trained().eval(), torch.randn(2, 8, 5, 7)
    assert_agree([torch.export.export(layer, (torch.zeros_like(x),)).module()(x)], [layer(x)])
