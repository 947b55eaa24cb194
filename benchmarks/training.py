"""Training ``dcn-yolo-n`` beside Ultralytics' nano models, on the CPU: the time an image, loading included.

Each side trains on the same NWPU VHR-10 images, fitted to the size and cached in memory, with its default batch,
mosaic and optimiser, on all cores. The first epoch is a warm-up, and validation and saving are left out. The peer
runs without its warm-up, in which it would step more often. We default to bf16 where the processor has it and the
peer does not, so our fp32 time is given too.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from .harbour import PEER_MODELS
from .harness import DATA, Row, Timing, in_peer, report, uses_bf16
from .yolo_peer import peer_train, write_yolo

IMAGES, EPOCHS = {320: 128, 640: 32}, 4


def our_epochs(model: str, data: Path, out: Path, dtype: str = "auto", **options: object) -> list[float]:
    from mmengine.hooks import Hook

    from mmdet_rs.apis.compose import Options, compose
    from mmdet_rs.engine.progress import QuietRunner

    class Stopwatch(Hook):
        def before_train_epoch(self, runner: object) -> None:
            seconds.append(-time.perf_counter())

        def after_train_epoch(self, runner: object) -> None:
            seconds[-1] += time.perf_counter()

    seconds: list[float] = []
    changes = {"train_dataloader.dataset.min_length": 0, "optim_wrapper.dtype": dtype}
    changes |= dict.fromkeys(("val_dataloader", "val_cfg", "val_evaluator"))
    config = compose(model, Options(data, resize=True, epochs=EPOCHS, cfg_options=changes, **options))
    config.work_dir = str(out)
    runner = QuietRunner.from_cfg(config)
    runner.register_hook(Stopwatch())
    runner.train()
    return seconds


def _first_images(name: str, count: int, folder: Path) -> Path:
    from mmdet_rs.formats import read_labels

    labels = read_labels(DATA / name / "train")
    spread = labels.scenes[:: len(labels.scenes) // count][:count]
    return write_yolo(replace(labels, scenes=spread), replace(labels, scenes=labels.scenes[1:2]), folder)


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        runs = (Path(name, f"run{index}") for index in range(99))

        def ours(data: Path, count: int, model: str = "dcn-yolo-n", **options: object) -> Timing:
            return Timing.of(in_peer(None, our_epochs, model, data, next(runs), **options)[1:]) / count

        for size, count in IMAGES.items():
            data = _first_images("nwpu", count, Path(name, str(size)))
            steady = {"imgsz": size, "epochs": EPOCHS, "close_mosaic": 0, "warmup_epochs": 0}
            theirs = {
                model: Timing.of(in_peer("ultralytics", peer_train, model, data, next(runs), **steady)[1:]) / count
                for model in PEER_MODELS
            }
            peer = min(theirs, key=lambda model: theirs[model].median)
            for dtype, work, target in [("auto", "", 2), *[("float32", ", fp32", None)] * uses_bf16()]:
                timing = ours(data, count, size=size, dtype=dtype)
                note = f"{1 / timing.median:.0f} images a second"
                yield Row(f"Train on an image, {size} px{work}", timing, peer, theirs[peer], target, note)
        data = _first_images("ssdd", IMAGES[320], Path(name, "ssdd"))
        for model in "dcn-yolo-n", "mwdpnet-n":
            turned, level = (ours(data, IMAGES[320], model, size=320, oriented=kind) for kind in (True, False))
            note = f"costs {turned.median / level.median:.2f}× as much; at most 1.2× is the aim"
            yield Row(f"Train `{model}` on an image, oriented", turned, "Ours, horizontal", level, None, note)


if __name__ == "__main__":
    report(rows())
