"""The runs of docs/accuracy.md: ``python -m benchmarks.accuracy [PATTERN…]``, such as ``'ablation/*'``.

Runs are kept under ``runs/accuracy``. A stopped script goes on where it was, and several may share the work. Every
run is scored alike: its last weights, on the validation split, by ``mmdet-rs eval``'s default protocol. Time is the
processor time of training; set ``OMP_NUM_THREADS=1`` to make it that of one core. Both sides train on a GPU if there
is one. Such a run is not timed, nor is a resumed one.
"""

import argparse
import json
import resource
import statistics
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .harness import DATA, ROOT, in_peer
from .yolo_peer import peer_predict, peer_train, write_yolo

FOLDER = ROOT / "runs" / "accuracy"
TINY = {"nwpu": 160, "ssdd": 128}  # The median object is then 9.9 and 6.4 px.
EPOCHS = {"nwpu": 60, "ssdd": 30}
PRETRAINED = {"backbone": "mobilenetv4_conv_small"}


@dataclass(frozen=True)
class Run:
    model: str
    data: str = "nwpu"
    size: int = 320
    epochs: int = 60
    options: dict[str, Any] = field(default_factory=dict)


WITHOUT = {
    "dcn-yolo-n": {
        "stride-4": {
            "backbone.out_indices": (1, 2, 3),
            "neck.in_channels": [64, 128, 192],
            "neck.thin_finest": False,
            "bbox_head.prior_generator.strides": [8, 16, 32],
            **dict.fromkeys(("neck.widths", "neck.out_channels", "bbox_head.in_channels"), (64, 96, 128)),
        },
        "dcnv2": {"backbone.deformable_stages": ()},
        "simam": {"neck.simam": False},
        "ngwd": {"bbox_head.objective.loss_bbox.ciou_weight": 1.0, "bbox_head.objective.assigner.ngwd_weight": 0},
        "kmeans": {"bbox_head.prior_generator.fit": False},
    },
    "mwdpnet-n": {"fusion": {"neck.fusion": False}, "dpmodule": {"neck.dp": False}, "cagm": {"neck.cagm": False}},
}


def all_runs() -> dict[str, Run]:
    runs = {}
    for data, epochs in EPOCHS.items():
        kind = "-obb" * (data == "ssdd")
        for model in *WITHOUT, f"yolo11n{kind}":
            runs[f"{data}/{model}"] = Run(model, data, 320, epochs)
        runs[f"{data}/pretrained"] = Run("dcn-yolo-n", data, 320, epochs, PRETRAINED)
        for model in "dcn-yolo-n", f"yolo11n{kind}", f"yolo26n-p2{kind}":
            runs[f"tiny/{data}/{model}"] = Run(model, data, TINY[data], epochs)
    runs |= {f"long/{model}": Run(model, epochs=240) for model in ("dcn-yolo-n", "yolo11n")}
    schedules = {"ablation": (TINY["nwpu"], 20), "ablation-320": (320, 60)}
    for (model, parts), (folder, schedule) in product(WITHOUT.items(), schedules.items()):
        base = Run(model, "nwpu", *schedule)
        runs |= {f"{folder}/{model}/seed-{seed}": replace(base, options={"seed": seed}) for seed in range(3)}
        runs[f"{folder}/{model}/with-pretrained"] = replace(base, options=PRETRAINED)
        for part, changes in parts.items():
            changes = {f"model.{key}": value for key, value in changes.items()}
            runs[f"{folder}/{model}/without-{part}"] = replace(base, options={"cfg_options": changes})
    return runs


def train_ours(run: dict, out: Path) -> None:
    from mmdet_rs.apis.train import train

    data, settings = DATA / run["data"], {key: run[key] for key in ("size", "epochs")} | run["options"]
    oriented = run["data"] == "ssdd"
    train(
        run["model"], data / "train", val=data / "val", out=out, resize=True, oriented=oriented, resume=True, **settings
    )


def _seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _perform(run: Run, out: Path) -> dict[str, float]:
    import numpy as np
    import torch

    from mmdet_rs.apis.evaluate import evaluate
    from mmdet_rs.evaluation import scores
    from mmdet_rs.formats import Objects, read_labels
    from mmdet_rs.geometry.boxes import to_corners

    val, resumed, start = read_labels(DATA / run.data / "val"), any(out.rglob("last.pt*")), _seconds()
    if not run.model.startswith("yolo"):
        in_peer(None, train_ours, vars(run), out)
        seconds, result = _seconds() - start, evaluate(out / "last.pth", val)
    else:
        with TemporaryDirectory() as folder:
            data = write_yolo(read_labels(DATA / run.data / "train"), val, Path(folder))
            in_peer("ultralytics", peer_train, run.model, data, out, imgsz=run.size, epochs=run.epochs, device=None)
        seconds, files, scenes = _seconds() - start, [scene.path for scene in val.scenes], []
        found = in_peer("ultralytics", peer_predict, out / "weights" / "last.pt", files, run.size)
        for scene, (outlines, labels, confidences) in zip(val.scenes, found):
            corners = to_corners(np.array(outlines)) if np.ndim(outlines) == 2 else outlines
            scenes.append(replace(scene, objects=Objects.of(corners, labels, confidences)))
        result = scores.evaluate(val, replace(val, scenes=scenes))
    timed = not (resumed or torch.cuda.is_available())
    return {key: result.to_dict()[key] for key in ("AP", "AP50")} | ({"seconds": seconds} if timed else {})


def _table(results: dict[str, dict]) -> None:
    print("| Run | AP | AP50 | Minutes | Against three seeds |\n|---|---|---|---|---|")
    for name, result in results.items():
        seeds = [other["AP"] * 100 for key, other in results.items() if key.startswith(f"{Path(name).parent}/seed")]
        change = ""
        if "/with" in name and len(seeds) > 1:
            change = (
                f"{result['AP'] * 100 - statistics.mean(seeds):+.1f} AP; they deviate by {statistics.stdev(seeds):.1f}"
            )
        minutes = f"{result['seconds'] / 60:.1f}" if "seconds" in result else ""
        print(f"| {name} | {result['AP'] * 100:.1f} | {result['AP50'] * 100:.1f} | {minutes} | {change} |")


def main() -> None:
    import filelock

    from mmdet_rs.common.files import write_text

    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="which runs, in this order; all by default")
    parser.add_argument("--table", action="store_true", help="only show the runs that are finished")
    arguments, runs = parser.parse_args(), all_runs()
    names = list(dict.fromkeys(name for pattern in arguments.patterns for name in runs if fnmatch(name, pattern)))
    if not names:
        parser.error(f"no such run; choose from {', '.join(runs)}")
    files = {name: FOLDER / name / "result.json" for name in names}
    for name, file in () if arguments.table else files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        with suppress(filelock.Timeout), filelock.FileLock(file.with_suffix(".lock"), timeout=0):
            if not file.exists():
                write_text(file, json.dumps(_perform(runs[name], file.parent)))
    _table({name: json.loads(file.read_text()) for name, file in files.items() if file.exists()})


if __name__ == "__main__":
    main()
