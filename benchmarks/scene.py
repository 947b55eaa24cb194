"""From a dense GeoTIFF to its merged boxes, beside SAHI with Ultralytics' nano models, on the CPU.

Both sides have trained weights (see ``harbour.py``), keep boxes that score 0.25, and use all cores and the same
windows: 640 px, overlapping by 128. SAHI's extra pass over the whole image is off, and its time is that of its faster
model. Its time outside the network is the total less the model's ``forward``. Ours overlaps with the network, so it
is measured by a run in which recorded outputs stand in for the network. For both it includes reading, normalising,
suppression and merging. The last row times the merger alone.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from .harbour import OURS, PEER_MODELS, SCORE, use_all_cores, weights, write_scene
from .harness import Row, Timing, in_peer, measure, report, uses_bf16

SIDE, SIZE, OVERLAP, REPEATS = 4224, 640, 128, 3


def time_ours(path: Path, scene: Path) -> dict:
    from mmdet_rs import Detector

    def run(detector: Detector) -> int:
        return len(detector.predict(scene, SCORE, size=SIZE, overlap=OVERLAP))

    fast, exact = (Detector(path, device="cpu", fp32=fp32) for fp32 in (False, True))
    times = {"all": measure(lambda: run(fast), REPEATS)}
    if uses_bf16():
        times["fp32"] = measure(lambda: run(exact), REPEATS)
    model, recorded = fast.network.model, {}
    features, head = model.extract_feat, model.bbox_head.forward

    def replay(images):
        key = images[:, :, ::64, ::64].float().numpy().tobytes()
        return recorded.get(key) or recorded.setdefault(key, head(features(images)))

    model.extract_feat, model.bbox_head.forward = replay, lambda maps: maps
    return {**times, "outside": measure(lambda: run(fast), REPEATS), "found": run(fast)}


def time_sahi(path: Path, scene: Path) -> dict:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    settings = {"model_path": str(path), "confidence_threshold": SCORE, "device": "cpu", "image_size": SIZE}
    model = AutoDetectionModel.from_pretrained("ultralytics", **settings)
    windows = {"slice_height": SIZE, "slice_width": SIZE, "perform_standard_pred": False, "verbose": 0}
    windows |= dict.fromkeys(("overlap_height_ratio", "overlap_width_ratio"), OVERLAP / SIZE)
    get_sliced_prediction(str(scene), model, **windows)
    use_all_cores()
    marks: list[float] = []
    network = model.model.predictor.model
    network.register_forward_pre_hook(lambda *_: marks.append(-time.perf_counter()))
    network.register_forward_hook(lambda *_: marks.append(time.perf_counter()))
    totals, outside = [], []
    for _ in range(REPEATS):
        marks.clear()
        start = time.perf_counter()
        found = get_sliced_prediction(str(scene), model, **windows).object_prediction_list
        totals.append(time.perf_counter() - start)
        assert marks, "the network's calls were not seen"
        outside.append(totals[-1] - sum(marks))
    return {"all": Timing.of(totals), "outside": Timing.of(outside), "found": len(found)}


def _merging() -> Row:
    import numpy as np

    from mmdet_rs.formats import Objects
    from mmdet_rs.geometry.boxes import to_corners
    from mmdet_rs.tiling.grid import grid
    from mmdet_rs.tiling.merge import merge_windows

    x, y = np.mgrid[20:5200:20, 20:5200:20].reshape(2, -1)
    corners = to_corners(np.column_stack(np.broadcast_arrays(x, y, 14, 6, x + y)))
    parts = []
    for window in grid(5220, 5220, SIZE, OVERLAP):
        x1, y1, x2, y2 = window.bounds
        parts.append((window, Objects.of(corners[(x1 < x) & (x < x2) & (y1 < y) & (y < y2)] - (x1, y1), 0, 0.9)))
    timing = measure(lambda: merge_windows(parts, (5220, 5220), oriented=True), REPEATS)
    return Row(f"Merge {sum(len(found) for _, found in parts):,} oriented boxes across seams", timing)


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        scene = Path(folder, "scene.tif")
        objects = write_scene(scene, SIDE, SIDE, tiled=True, compress="deflate", predictor=2)
        ours = in_peer(None, time_ours, weights(OURS), scene)
        peers = {model: in_peer("ultralytics", time_sahi, weights(model), scene) for model in PEER_MODELS}
    work = f"Scene to detections, {SIDE:,} px a side"
    cases = ("", "all", "all", 2), (", fp32", "fp32", "all", None), (", outside the network", "outside", "outside", 5)
    for ending, our_part, their_part, target in cases:
        if our_part not in ours:
            continue
        model = min(peers, key=lambda model: peers[model][their_part].median)
        note = f"{objects:,} objects; {ours['found']:,} boxes, the peer {peers[model]['found']:,}"
        yield Row(work + ending, ours[our_part], f"SAHI, {model}", peers[model][their_part], target, note)
    yield _merging()


if __name__ == "__main__":
    report(rows())
