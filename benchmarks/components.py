"""Each component's forward and backward time, and what MwdpNet's three parts add to a training step.

Components have their published widths and get the maps of one 512 px image, channels-last, in training mode and in
the device's fastest precision. A step is all of ``train_step`` with the paper's SGD, on one such image with 20
objects. Network A and MwdpNet take turns, so that both meet the same load; the target of 0.8× allows 25% more time.
The PCA's refit comes once in 50 steps, so it has its own row.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .harness import Row, Timing, measure, report

SIDE = 512
SDARKNET, DELAN = [128, 256, 512, 1024], [256, 512, 1024, 1024]


def rows() -> Iterator[Row]:
    import torch

    from mmdet_rs.common.memory import keep_freed_memory
    from mmdet_rs.engine.precision import fast_dtype

    keep_freed_memory()  # as training does
    torch.manual_seed(0)
    fastest = fast_dtype(torch.device("cpu"))
    yield from _components(fastest)
    for dtype in dict.fromkeys([torch.float32, fastest]):
        yield _step(str(dtype).removeprefix("torch."))


def _components(dtype: Any) -> Iterator[Row]:
    import torch

    from mmdet_rs import models

    def image(channels: int, stride: int) -> torch.Tensor:
        return (
            torch.randn(1, SIDE // stride, SIDE // stride, channels, dtype=dtype).permute(0, 3, 1, 2).requires_grad_()
        )

    def pyramid(widths: list[int]) -> list[torch.Tensor]:
        return [image(channels, 4 << level) for level, channels in enumerate(widths)]

    def timed(name: str, module: torch.nn.Module, *inputs: object, dtype: Any = dtype) -> Iterator[Row]:
        forward = torch.autocast("cpu", dtype, enabled=dtype != torch.float32)(partial(module, *inputs))

        def both() -> None:
            result = forward()
            outputs = result if isinstance(result, tuple) else [result]
            torch.autograd.backward(outputs, [output.detach() for output in outputs])

        module.to(memory_format=torch.channels_last)
        for part, work in ("forward", forward), ("forward and backward", both):
            yield Row(f"{name}, {part}", measure(work, seconds=1), note=str(dtype).removeprefix("torch."))

    deformable, dp = models.FastDCNv2(128, 128, 3, padding=1), models.DPModule(256)
    torch.nn.init.normal_(deformable.conv_offset.bias, std=1.5)
    corner = torch.rand(10_000, 2) * SIDE
    boxes = torch.cat([corner, corner + 4 + 40 * torch.rand(10_000, 2)], 1)
    yield from timed("FastDCNv2, 128 channels at stride 8", deformable, image(128, 8))
    yield from timed("SimAM, 64 channels at stride 4", models.SimAM(), image(64, 4))
    yield from timed("CAGM, 256 channels at stride 4", models.CAGM(256), image(256, 4), image(128, 4))
    yield from timed("WeightedFusion", models.WeightedFusion(SDARKNET), pyramid(SDARKNET))
    yield from timed("DPModule, with its 3×3 convolutions", dp, pyramid([256] * 4))
    yield Row("DPModule, one refit of its four PCAs", measure(partial(_refit, dp, image(256, 16))))
    yield from timed("SDarknet53", models.SDarknet53(), image(3, 1).detach())
    yield from timed("DELANNet-L", models.DELANNet(), image(3, 1).detach())
    yield from timed("MwdpNeck", models.MwdpNeck(SDARKNET), pyramid(SDARKNET))
    yield from timed("SPAN", models.SPAN(DELAN), pyramid(DELAN))
    yield from timed("MwdpHead", models.MwdpHead(9, 256), pyramid([256] * 4))
    yield from timed("DCNYOLOHead", models.DCNYOLOHead(15, SDARKNET), pyramid(SDARKNET))
    yield from timed(
        "NGWDLoss, 10,000 boxes", models.NGWDLoss(), (boxes + 1).requires_grad_(), boxes, dtype=boxes.dtype
    )
    yield Row("NGWDSimilarity, 100 × 10,000 boxes", measure(partial(models.NGWDSimilarity(), boxes[:100], boxes)))


def _refit(module: Any, features: Any) -> None:
    for pca in module.pca:
        pca.collect(features)
        pca.refit()


def _step(dtype: str) -> Row:
    steps = [_trainer(name, dtype) for name in ("network-a", "paper")]
    runs = [[measure(step, repeats=1, warmup=turn == 0).median for step in steps] for turn in range(5)]
    plain, full = (Timing.of(seconds) for seconds in zip(*runs))
    note = f"{dtype}; fusion, DPModule and CAGM add {full.median / plain.median - 1:.0%}"
    return Row(f"MwdpNet-L, a training step at {SIDE} px", full, "our network A", plain, 0.8, note)


def _trainer(name: str, dtype: str) -> Callable[[], object]:
    import torch
    from mmdet.registry import MODELS
    from mmdet.structures import DetDataSample
    from mmengine import Config, init_default_scope
    from mmengine.optim import build_optim_wrapper
    from mmengine.structures import InstanceData

    from mmdet_rs import config_path

    init_default_scope("mmdet")
    torch.manual_seed(0)
    corner, pixels = torch.rand(20, 2) * (SIDE - 20), torch.randint(256, (3, SIDE, SIDE), dtype=torch.uint8)
    objects = InstanceData(bboxes=torch.cat([corner, corner + 20], 1), labels=torch.randint(9, (20,)))
    batch = {"inputs": [pixels], "data_samples": [DetDataSample(gt_instances=objects)]}
    config = Config.fromfile(config_path(f"mwdpnet/mwdpnet-l_{name}_vedai.py"))
    model = MODELS.build(config.model)
    optimizer = build_optim_wrapper(
        model, {**config.optim_wrapper, "type": "AutoPrecisionOptimWrapper", "dtype": dtype}
    )
    return partial(model.train_step, batch, optimizer)


if __name__ == "__main__":
    report(rows())
