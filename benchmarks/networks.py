"""The large networks: DCN-YOLO-L against itself on mmcv's operator, and our YOLOv7-L against mmyolo's.

Weights are untrained, so inference ends before suppression. Offsets are scaled to a standard deviation of 1.5 px.
The network on mmcv's operator keeps all else that makes ours fast (folding, channels-last, fused normalisation), and
is in fp32, as that operator must be on a CPU. Our default is bf16 where the processor has it, so an fp32 row follows;
against mmcv that one runs in the peer's environment, so that both sides have the same torch.

A training step is the time from one iteration of mmengine's ``Runner`` to the next, on NWPU VHR-10, with loading,
the optimiser and the weights' average. All of this is on the CPU.
"""

import os
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import cv2
import torch

from .harness import Row, Timing, in_peer, measure, report, uses_bf16
from .recipes import Data, Finished, mmyolo_config, nwpu, our_config, train_until_finished

DEFORMABLE, BASELINE = "dcn-yolo-l_paper_dota", "yolov7-l_dota"
SIZE = 640
STEPS = 3


def spread_offsets(model: Any, backend: str, inputs: torch.Tensor) -> None:
    """Give every deformable layer offsets of 1.5 px, and the normalisation layers the statistics of ``inputs``."""
    from mmdet_rs.models import FastDCNv2

    def rescale(conv: Any, _: Any, field: torch.Tensor) -> torch.Tensor:
        factor = 1.5 / field.std()
        conv.weight.mul_(factor)
        return field * factor

    layers = [module for module in model.modules() if isinstance(module, FastDCNv2)]
    momenta = {module: module.momentum for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)}
    hooks = [layer.conv_offset.register_forward_hook(rescale) for layer in layers]
    for layer in layers:
        torch.nn.init.normal_(layer.conv_offset.weight)
    for norm in momenta:
        norm.momentum = 1.0
    with torch.no_grad():
        model.train().extract_feat(inputs)
    for norm, momentum in momenta.items():
        norm.momentum = momentum
    for layer, hook in zip(layers, hooks):
        layer.backend = backend
        hook.remove()


def time_inference(data: Data, backend: str, fp32: bool) -> Timing:
    config = our_config(DEFORMABLE, data, SIZE)
    from mmdet.registry import MODELS

    from mmdet_rs.apis.detector.torch_network import TorchNetwork

    model = MODELS.build(config.model)
    image = cv2.resize(cv2.imread(str(min(data.images.iterdir()))), (SIZE, SIZE))[None]
    spread_offsets(model, backend, model.data_preprocessor.normalize(torch.from_numpy(image).permute(0, 3, 1, 2)))
    network = TorchNetwork(model, None, fp32)
    return measure(lambda: network.detect(image, 1.0), seconds=3)


def time_steps(config: Any, batch: int, backend: str | None = None) -> Timing:
    from mmengine.hooks import Hook
    from mmengine.runner import Runner

    class Clock(Hook):
        priority = "LOWEST"

        def before_train(self, runner: Runner) -> None:
            if backend:
                spread_offsets(runner.model, backend, torch.rand(batch, 3, 160, 160))

        def after_train_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
            ends.append(time.perf_counter())
            if len(ends) > STEPS:
                raise Finished

    ends: list[float] = []
    config.train_dataloader.update(batch_size=batch, num_workers=0, persistent_workers=False, pin_memory=False)
    train_until_finished(config, Clock())
    return Timing.of([end - start for start, end in pairwise(ends)])


def time_ours(data: Data, name: str, batch: int, fp32: bool, backend: str | None = None) -> Timing:
    config = our_config(name, data, SIZE)
    config.optim_wrapper.dtype = "float32" if fp32 else "auto"
    if backend:  # Random offsets give huge gradients. One step would spoil their spread, and NaN crashes mmcv.
        config.optim_wrapper.optimizer.lr = config.default_hooks.schedule.warmup_bias_lr = 0.0
    return time_steps(config, batch, backend)


def time_mmyolo(data: Data, batch: int) -> Timing:
    return time_steps(mmyolo_config(data), batch)


def on_cpu(peer: str | None, function: Any, *arguments: Any) -> Timing:
    with patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
        return in_peer(peer, function, *arguments)


def rows() -> Iterator[Row]:
    peer = "the same on mmcv's operator"
    with nwpu() as data:
        work, theirs = f"DCN-YOLO-L inference, {SIZE} px", on_cpu("compiled", time_inference, data, "mmcv", True)
        yield Row(work, on_cpu(None, time_inference, data, "auto", False), peer, theirs, 6)
        if uses_bf16():
            yield Row(f"{work}, fp32", on_cpu("compiled", time_inference, data, "auto", True), peer, theirs)

        work = f"DCN-YOLO-L training step, {SIZE} px, batch 1"
        theirs = on_cpu("compiled", time_ours, data, DEFORMABLE, 1, True, "mmcv")
        yield Row(work, on_cpu(None, time_ours, data, DEFORMABLE, 1, False, "auto"), peer, theirs, 5)
        if uses_bf16():
            yield Row(f"{work}, fp32", on_cpu("compiled", time_ours, data, DEFORMABLE, 1, True, "auto"), peer, theirs)

        work, theirs = f"YOLOv7-L training step, {SIZE} px, batch 2", on_cpu("mmyolo", time_mmyolo, data, 2)
        for fp32 in {False, uses_bf16()}:
            ours = on_cpu(None, time_ours, data, BASELINE, 2, fp32)
            yield Row(work + ", fp32" * fp32, ours, "mmyolo", theirs)


if __name__ == "__main__":
    report(rows())
