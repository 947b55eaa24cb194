"""Rotated IoU and NMS on the CPU, beside mmcv's compiled operators.

Both sides take the same float32 tensors in one process of the Compiled stack, and their results are compared. Boxes are
10 to 60 px long and lie at any angle. *Scattered* boxes seldom touch. *Packed* ones are what a detector gives over a
harbour before NMS: ten jittered copies of each object, and the objects side by side. IoU is the dense matrix of all
boxes against the first 200.

mmcv's NMS needs minutes for 20,000 scattered boxes, so there it gets only the best-scoring 5,000. That is a part of the
work that it would do on all, so the speed-up shown is a lower bound.
"""

from collections.abc import Callable, Iterator

import numpy as np

from .harness import Row, Timing, in_peer, measure, report

COUNTS = 100, 2000, 20_000
THRESHOLD = 0.1  # mmrotate's own
_MOST_SCATTERED = 5000


def draw(count: int, packed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Boxes, and scores that do not tie."""
    rng = np.random.default_rng(0)
    objects, spacing = (count // 10, 20) if packed else (count, 150)
    lengths = rng.uniform(10, 60, objects)
    centres, widths = rng.uniform(0, spacing * objects**0.5, (objects, 2)), lengths / rng.uniform(1, 5, objects)
    boxes = np.column_stack([centres, lengths, widths, rng.uniform(-np.pi / 2, np.pi / 2, objects)])
    if packed:
        boxes = np.tile(boxes, (10, 1))
        boxes += rng.normal(size=boxes.shape) * 0.05 * np.column_stack([boxes[:, [2, 2, 2, 3]], np.ones(count)])
    return boxes.astype(np.float32), (rng.permutation(count) / count).astype(np.float32)


def compare(count: int, packed: bool) -> list[tuple[str, Timing, Timing, str]]:
    import torch
    from mmcv.ops import box_iou_rotated, nms_rotated

    from mmdet_rs.geometry.tensor_nms import nms, pairwise_iou

    boxes, scores = map(torch.from_numpy, draw(count, packed))
    last = {}

    def timed(side: str, work: Callable[..., object], *arguments: object) -> Timing:
        once = side == "theirs" and count == COUNTS[-1]  # Such a run takes many seconds.
        return measure(lambda: last.update({side: work(*arguments)}), 1 if once else 200, int(not once), seconds=0.5)

    times = timed("ours", pairwise_iou, boxes, boxes[:200]), timed("theirs", box_iou_rotated, boxes, boxes[:200])
    iou = "IoU", *times, f"largest difference {(last['ours'] - last['theirs']).abs().max():.0e}"

    given = (scores >= 1 - (count if packed else _MOST_SCATTERED) / count).nonzero()[:, 0]
    times = (
        timed("ours", nms, boxes, scores, THRESHOLD),
        timed("theirs", nms_rotated, boxes[given], scores[given], THRESHOLD),
    )
    ours, theirs = set(last["ours"].tolist()) & set(given.tolist()), set(given[last["theirs"][1]].tolist())
    note = f"{len(theirs):,} kept, {len(ours ^ theirs)} differ"
    return [iou, ("NMS", *times, note + f"; the peer got only {len(given):,} boxes" * (len(given) < count))]


def rows() -> Iterator[Row]:
    for count in COUNTS:
        for layout in "scattered", "packed":
            for name, ours, theirs, note in in_peer("compiled", compare, count, layout == "packed"):
                yield Row(f"Rotated {name}, {count:,} {layout} boxes", ours, "mmcv", theirs, 2, note)


if __name__ == "__main__":
    report(rows())
