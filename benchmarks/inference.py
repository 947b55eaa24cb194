"""``dcn-yolo-n`` beside Ultralytics' nano models, on the CPU: time an image, and a cold start.

Both sides have trained weights (see ``harbour.py``), keep boxes that score 0.25, and use all cores. They go from JPEG
files of the network's own size to boxes after suppression. The peer's time is that of the faster of its models, at
the best of batches 1, 4 and 16. We default to bf16 where the processor has it and the peer does not, so our fp32 time
is given too. A cold start is a new process that writes the boxes of one 320 px image; the files that it imports are
in the operating system's cache, and Numba's kernels are in their own.
"""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from .harbour import OURS, PEER_MODELS, SCORE, harbour, use_all_cores, weights
from .harness import Row, Timing, in_peer, measure, peer_python, report, uses_bf16

IMAGES = 32
Times = dict[str, tuple[Timing, int]]  # For each way of running: the time an image, and the boxes found in all.


def time_ours(path: Path, files: list[str], size: int) -> Times:
    from mmdet_rs import Detector

    def together(detector: Detector) -> int:
        return sum(map(len, detector.predict_many(files, SCORE, size=size)))

    fast, exact = (Detector(path, device="cpu", fp32=fp32) for fp32 in (False, True))
    return {
        "together": _time(partial(together, fast)),
        **({"fp32": _time(partial(together, exact))} if uses_bf16() else {}),
        "singly": _time(lambda: sum(len(fast.predict(file, SCORE, size=size)) for file in files)),
    }


def time_peer(path: Path, files: list[str], size: int) -> Times:
    from ultralytics import YOLO

    model, options = YOLO(path), {"imgsz": size, "conf": SCORE, "device": "cpu", "verbose": False}
    model.predict(files[0], **options)
    use_all_cores()

    def run(batch: int) -> int:
        batches = (files[start : start + batch] for start in range(0, len(files), batch))
        return sum(len(result) for some in batches for result in model.predict(some, batch=batch, **options))

    return {f"batch {batch}": _time(partial(run, batch)) for batch in (1, 4, 16)}


def _time(work) -> tuple[Timing, int]:
    found = work()
    return measure(work, warmup=0, seconds=2) / IMAGES, found


def _write_images(folder: Path, size: int) -> list[str]:
    from PIL import Image

    pixels, files = harbour()[0], [str(folder / f"{size}-{index}.jpg") for index in range(IMAGES)]
    for index, file in enumerate(files):
        x, y = index * (pixels.shape[1] - size) // IMAGES, index % 3 * (len(pixels) - size) // 2
        Image.fromarray(pixels[y : y + size, x : x + size]).save(file, quality=92)
    return files


def _throughput(files: list[str], size: int) -> Iterator[Row]:
    ours = in_peer(None, time_ours, weights(OURS), files, size)
    theirs = {
        f"{model}, {way}": result
        for model in PEER_MODELS
        for way, result in in_peer("ultralytics", time_peer, weights(model), files, size).items()
    }
    for way, work, target in ("together", "", 2), ("fp32", ", fp32", None), ("singly", ", one call each", None):
        if way not in ours:
            continue
        rivals = [name for name in theirs if way != "singly" or name.endswith("batch 1")]
        peer = min(rivals, key=lambda name: theirs[name][0].median)
        note = f"{1 / ours[way][0].median:.0f} images a second; {ours[way][1]:,} boxes, the peer {theirs[peer][1]:,}"
        yield Row(f"Predict an image, {size} px{work}", ours[way][0], peer, theirs[peer][0], target, note)


def _cold_start(image: str, folder: Path) -> Iterator[Row]:
    def time(*command: object) -> Timing:
        return measure(lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True, cwd=folder), 3)

    ours, yolo = Path(sys.executable).with_name("mmdet-rs"), peer_python("ultralytics").with_name("yolo")
    settings = f"source={image}", "imgsz=320", "device=cpu", "save=False", "save_txt=True", f"project={folder}"
    theirs = time(yolo, "predict", f"model={weights(PEER_MODELS[0])}", *settings)
    exported = folder / "model.onnx"
    subprocess.run([ours, "export", weights(OURS), "--out", exported], check=True, capture_output=True)
    for path in weights(OURS), exported:
        timing = time(ours, "predict", path, image, "--size", 320, "--device", "cpu", "--out", "boxes.csv")
        yield Row(f"Cold start, one image, `{path.suffix}`", timing, "`yolo predict`", theirs, 1)


def rows() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        files = {size: _write_images(folder, size) for size in (320, 640)}
        for size in files:
            yield from _throughput(files[size], size)
        yield from _cold_start(files[320][0], folder)


if __name__ == "__main__":
    report(rows())
