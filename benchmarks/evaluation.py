"""Scoring 500,000 detections against 100,000 objects, beside the reference evaluators and the fastest on PyPI.

The data are seeded: 1,000 images of 1,024 px, each with 100 objects of 4 to 128 px in five of 15 classes. Three in five
detections are jittered copies of an object; the rest lie anywhere. Each side runs in a process of its own, and all
must give the same AP.

"Scoring" starts from each side's own loaded structures. "From files" also reads the same two COCO files. The COCO
evaluators get ``maxDets = [100]``, which spares them the two smaller caps that we do not compute. mmrotate's evaluator
gets a worker for each core; it starts them on every call, and that time is taken off.
"""

import contextlib
import io
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .harness import Row, Timing, in_peer, measure, report

IMAGES, OBJECTS, DETECTIONS, CLASSES = 1000, 100, 500, 15
# Name: the modules of COCO and COCOeval, the latter's name, the runs to time, and the speed-up aimed at.
COCO_PEERS = {
    "pycocotools": ("pycocotools.coco", "pycocotools.cocoeval", "COCOeval", 1, 10),
    "faster-coco-eval": ("faster_coco_eval", "faster_coco_eval", "COCOeval_faster", 1, None),
    "hotcoco": ("hotcoco", "hotcoco", "COCOeval", 5, None),
}


class Side(NamedTuple):
    """``(images, n, 5)`` oriented boxes, and ``(images, n)`` labels and scores."""

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray


class Result(NamedTuple):
    ap: float
    scoring: Timing
    from_files: Timing | None = None
    note: str = ""


def draw(images: int) -> tuple[Side, Side]:
    """The objects and the detections."""
    rng = np.random.default_rng(0)
    first_class = rng.integers(CLASSES, size=(images, 1))

    def anywhere(count: int) -> Side:
        shape = images, count
        sides = 2 ** rng.uniform(2, 7, (*shape, 1)) * 2 ** rng.uniform(-0.7, 0.7, (*shape, 2))
        boxes = np.dstack([rng.uniform(128, 896, (*shape, 2)), sides, rng.uniform(-1.5, 1.5, shape)])
        return Side(boxes, (first_class + rng.integers(5, size=shape)) % CLASSES, rng.random(shape) / 2)

    objects, found, copies = anywhere(OBJECTS), anywhere(DETECTIONS), DETECTIONS * 3 // 5
    picks = np.arange(images)[:, None], rng.integers(OBJECTS, size=(images, copies))
    boxes, error = objects.boxes[picks], rng.uniform(0, 0.2, (images, copies, 1))
    reach = np.dstack([boxes[..., 2:4], boxes[..., 2:4], np.ones((images, copies))])
    found.boxes[:, :copies] = boxes + reach * error * rng.normal(size=boxes.shape).clip(-3, 3)
    found.labels[:, :copies] = objects.labels[picks]
    found.scores[:, :copies] = 1 - 2.5 * error[..., 0] - found.scores[:, :copies]
    return objects, found


def write_coco(folder: Path) -> None:
    """The same boxes without their angles, as ``labels.json`` and ``results.json``."""

    def items(side: Side) -> Iterator[tuple[dict, float]]:
        boxes = np.dstack([side.boxes[..., :2] - side.boxes[..., 2:4] / 2, side.boxes[..., 2:4]]).round(3)
        for image, columns in enumerate(zip(boxes.tolist(), side.labels.tolist(), side.scores.round(5).tolist()), 1):
            for box, label, score in zip(*columns):
                yield {"image_id": image, "category_id": label + 1, "bbox": box}, score

    objects, found = draw(IMAGES)
    labels = {
        "info": {},
        "images": [{"id": i + 1, "file_name": f"{i + 1}.png", "width": 1024, "height": 1024} for i in range(IMAGES)],
        "categories": [{"id": i + 1, "name": f"class {i}"} for i in range(CLASSES)],
        "annotations": [
            item | {"id": i, "iscrowd": 0, "area": round(item["bbox"][2] * item["bbox"][3], 3)}
            for i, (item, _) in enumerate(items(objects), 1)
        ],
    }
    (folder / "labels.json").write_text(json.dumps(labels))
    (folder / "results.json").write_text(json.dumps([item | {"score": score} for item, score in items(found)]))


def peak_memory() -> str:
    # Not getrusage, whose peak is inherited from the parent process.
    kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return f"{int(kilobytes) / 2**20:.2f} GB"


def ours_coco(folder: Path) -> tuple:
    from mmdet_rs import evaluation, formats
    from mmdet_rs.apis.evaluate import evaluate

    files = folder / "results.json", folder / "labels.json"
    from_files = measure(lambda: evaluate(*files, protocol="coco").to_dict(), 3)
    labels = formats.read_labels(files[1], clean=False)
    found = formats.read_detections(files[0], labels)
    scoring = measure(lambda: evaluation.evaluate(labels, found, "coco").to_dict(), 5)
    return evaluation.evaluate(labels, found, "coco").to_dict()["AP"], scoring, from_files, peak_memory()


def theirs_coco(name: str, folder: Path) -> tuple:
    data, evaluator, kind, repeats, _ = COCO_PEERS[name]
    coco, evaluate = import_module(data).COCO, getattr(import_module(evaluator), kind)
    scoring, from_files = [], []
    for _ in range(repeats):
        with contextlib.redirect_stdout(io.StringIO()):
            start = time.perf_counter()
            labels = coco(str(folder / "labels.json"))
            found = labels.loadRes(str(folder / "results.json"))
            loaded = time.perf_counter()
            run = evaluate(labels, found, "bbox")
            run.params.maxDets = [100]
            run.evaluate()
            run.accumulate()
            end = time.perf_counter()
        scoring.append(end - loaded)
        from_files.append(end - start)
        ap = float(np.asarray(run.eval["precision"])[..., 0, -1].mean())
        del labels, found, run
    return ap, Timing.of(scoring), Timing.of(from_files), peak_memory()


def ours_oriented(images: int, protocol: str, repeats: int) -> tuple:
    from mmdet_rs.evaluation import evaluate
    from mmdet_rs.formats import Collection, Objects, Scene
    from mmdet_rs.geometry.boxes import to_corners

    def collection(side: Side) -> Collection:
        parts = (Objects.of(to_corners(boxes), labels, scores) for boxes, labels, scores in zip(*side))
        return Collection(tuple(map(str, range(CLASSES))), [Scene(str(i), part) for i, part in enumerate(parts)])

    evaluate(*map(collection, draw(1)), protocol).to_dict()
    labels, found, results = *map(collection, draw(images)), []
    scoring = measure(lambda: results.append(evaluate(labels, found, protocol).to_dict()), repeats, warmup=0)
    return results[0]["AP"], scoring, None, peak_memory()


def theirs_oriented() -> tuple:
    # Its package imports only on the OneDL stack, but this module needs no more than mmcv's compiled operator.
    sys.path.insert(0, str(Path(find_spec("mmrotate").origin).parent / "evaluation" / "functional"))
    from mean_ap import eval_rbbox_map

    def run(images: int) -> tuple[float, float]:
        objects, found = draw(images)
        none = {"bboxes_ignore": np.zeros((0, 5), np.float32), "labels_ignore": np.zeros(0, np.int64)}
        labels = [{"bboxes": boxes.astype(np.float32), "labels": own, **none} for boxes, own, _ in zip(*objects)]
        results = [
            [np.column_stack([boxes, scores])[own == label].astype(np.float32) for label in range(CLASSES)]
            for boxes, own, scores in zip(*found)
        ]
        start = time.perf_counter()
        ap, _ = eval_rbbox_map(results, labels, logger="silent", nproc=len(os.sched_getaffinity(0)))
        return float(ap), time.perf_counter() - start

    (ap, seconds), (_, start_up) = run(IMAGES), run(1)
    return ap, Timing.of([seconds - start_up]), None, f"the peer also takes {start_up:.1f} s to start its workers"


def agree(ours: Result, theirs: Result, tolerance: float) -> str:
    if abs(ours.ap - theirs.ap) > tolerance:
        raise AssertionError(f"AP is {ours.ap}, but the peer's is {theirs.ap}")
    return f"AP differs by {abs(ours.ap - theirs.ap):.0e}"


def rows() -> Iterator[Row]:
    work = f"{IMAGES * DETECTIONS:,} detections"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_peer(None, write_coco, folder)
        ours = Result(*in_peer(None, ours_coco, folder))
        for peer, (*_, target) in COCO_PEERS.items():
            theirs = Result(*in_peer("evaluators", theirs_coco, peer, folder))
            yield Row(f"Scoring {work}, coco", ours.scoring, peer, theirs.scoring, target, agree(ours, theirs, 1e-6))
            memory = f"peak memory {ours.note} against {theirs.note}"
            yield Row("The same, from files", ours.from_files, peer, theirs.from_files, target, memory)

    ours, theirs = (
        Result(*in_peer(None, ours_oriented, IMAGES, "dota", 5)),
        Result(*in_peer("compiled", theirs_oriented)),
    )
    note = f"{agree(ours, theirs, 1e-4)}; peak memory {ours.note}; {theirs.note}"
    yield Row(f"Scoring {work}, oriented, dota", ours.scoring, "mmrotate", theirs.scoring, 10, note)
    for images, repeats in (IMAGES, 5), (10 * IMAGES, 1):
        ours = Result(*in_peer(None, ours_oriented, images, "tiny", repeats))
        yield Row(
            f"Scoring {images * DETECTIONS:,} detections, oriented, tiny", ours.scoring, note=f"peak memory {ours.note}"
        )


if __name__ == "__main__":
    report(rows())
