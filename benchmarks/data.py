"""Loading labels, cutting tiles, and sampling from a huge scene.

Labels are random turned boxes of 15 classes, written by ``convert`` and read in a fresh process, whose peak resident
memory is given. Each label file has a tiny image, which the reader must find and measure.

Tiles are 1024 px with an overlap of 200, cut from the DOTA scenes in ``../shared/data``, each mirrored to twice its
width and height to reach DOTA's usual size. Imports are not timed. mmrotate's splitter gets a process for each core
and does not pad; Ultralytics' has one process and writes only JPEG. JPEG is at quality 95 throughout.

Sampling runs the default training pipeline in one process on a striped 20,000 px GeoTIFF with 100,000 objects.
"""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from .harness import DATA, Row, Timing, in_peer, measure, report

CLASSES = tuple(f"class{i}" for i in range(15))
SIDE = 1024
SCENE = 20_000


def peak_gb() -> float:
    """This process's peak. ``getrusage`` would count that of its parent."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9


def random_objects(count: int, side: int, rng: np.random.Generator):
    from mmdet_rs.formats import Objects
    from mmdet_rs.geometry.boxes import to_corners

    boxes = rng.uniform((40, 40, 15, 5, -1.5), (side - 40, side - 40, 50, 15, 1.5), (count, 5))
    return Objects.of(to_corners(boxes).round(1), rng.integers(len(CLASSES), size=count))


def write_labels(folder: Path, format: str, images: int, each: int) -> None:
    from PIL import Image

    from mmdet_rs.formats import Collection, Scene, datasets

    rng, pictures = np.random.default_rng(0), folder / "images"
    pictures.mkdir(parents=True)
    Image.new("1", (SIDE, SIDE)).save(pictures / "0.png")
    for i in range(1, images):
        os.link(pictures / "0.png", pictures / f"{i}.png")
    scenes = [Scene(f"{i}.png", random_objects(each, SIDE, rng), size=(SIDE, SIDE)) for i in range(images)]
    if format != "voc":
        datasets.write_labels(Collection(CLASSES, scenes), folder, format)
        return
    box = "<object><name>car</name><difficult>0</difficult><bndbox><xmin>{}</xmin><ymin>{}</ymin>"
    box += "<xmax>{}</xmax><ymax>{}</ymax></bndbox></object>\n"
    for i, scene in enumerate(scenes):
        bounds = np.hstack([scene.objects.corners.min(1), scene.objects.corners.max(1)]).tolist()
        (pictures / f"{i}.xml").write_text(f"<annotation>{''.join(box.format(*b) for b in bounds)}</annotation>")


def load(folder: Path, expected: int) -> tuple[Timing, float]:
    from mmdet_rs.formats import read_labels

    def work() -> None:
        assert sum(len(scene.objects) for scene in read_labels(folder).scenes) == expected

    return measure(work, repeats=3 if expected < 10**6 else 1, warmup=0), peak_gb()


def loading_rows(folder: Path) -> Iterator[Row]:
    cases = [(format, 20_000, 10) for format in ("dota", "yolo", "voc")]
    for format, images, each in [*cases, ("dota", 20_000, 50), ("coco", 2000, 500), ("csv", 2000, 500)]:
        write_labels(folder / "labels", format, images, each)
        timing, peak = in_peer(None, load, folder / "labels", images * each)
        shutil.rmtree(folder / "labels")
        files = f"{images:,} {format} files" if images > 2000 else f"one {format} file"
        goals = ["5 s"] * (images > 2000) + ["1 GB"] * (each > 10)
        note = f"peak {peak:.2f} GB; aim: under {' and '.join(goals)}"
        yield Row(f"Load {images * each:,} boxes from {files}", timing, note=note)


def write_scenes(folder: Path) -> None:
    """The same images with labels for each splitter: DOTA text in ``dota``, and YOLO's in ``yolo``."""
    import cv2

    from mmdet_rs.apis.convert import convert
    from mmdet_rs.formats import Collection, Objects, Scene, datasets, read_labels

    source, scenes = read_labels(DATA / "dota" / "scenes"), []
    (folder / "dota" / "images").mkdir(parents=True)
    for scene in source.scenes:
        pixels = cv2.imread(str(scene.path))
        pixels = np.hstack([pixels, pixels[:, ::-1]])
        picture = cv2.imencode(".png", np.vstack([pixels, pixels[::-1]]), [cv2.IMWRITE_PNG_COMPRESSION, 6])[1]
        corners, ends = scene.objects.corners, 2 * np.array(scene.size)
        mirrored = [np.where(axes, ends - corners, corners) for axes in np.ndindex(2, 2)]
        objects = Objects.concatenate([scene.objects.with_corners(part) for part in mirrored])
        for copy in range(4):
            scenes.append(Scene(f"{copy}{scene.name}", objects))
            picture.tofile(folder / "dota" / "images" / scenes[-1].name)
    datasets.write_labels(Collection(source.classes, scenes), folder / "dota", "dota")
    convert(folder / "dota", folder / "flat", "yolo")
    for part in "images", "labels":
        (folder / "yolo" / part / "val").mkdir(parents=True)
        (folder / "flat" / part).rename(folder / "yolo" / part / "train")


def timed_into(out: Path, work: Callable[[], object]) -> tuple[Timing, int]:
    """The time of some runs that each fill ``out`` afresh, and how many images one wrote."""
    seconds = []
    for _ in range(4):
        shutil.rmtree(out, ignore_errors=True)
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return Timing.of(seconds[1:]), sum(path.suffix in (".png", ".jpg") for path in out.rglob("*"))


def our_tiles(folder: Path, suffix: str) -> tuple[Timing, int]:
    from mmdet_rs.apis.tile import tile

    return timed_into(folder / "out", lambda: tile(folder / "dota", folder / "out", SIDE, 200, image_format=suffix))


def mmrotate_tiles(folder: Path, suffix: str) -> tuple[Timing, int]:
    sys.path.insert(0, str(Path(find_spec("mmrotate").origin).parent / ".mim/tools/data/dota/split"))
    import img_split

    sys.argv[1:] = f"--nproc {len(os.sched_getaffinity(0))} --sizes {SIDE} --gaps 200 --no-padding".split()
    sys.argv += ["--save-ext", f".{suffix}", "--save-dir", str(folder / "out")]
    sys.argv += ["--img-dirs", str(folder / "dota" / "images"), "--ann-dirs", str(folder / "dota" / "labelTxt")]
    return timed_into(folder / "out", img_split.main)


def ultralytics_tiles(folder: Path, suffix: str) -> tuple[Timing, int]:
    from ultralytics.data.split_dota import split_trainval

    return timed_into(folder / "out", lambda: split_trainval(str(folder / "yolo"), str(folder / "out"), SIDE, 200))


def tiling_rows(folder: Path) -> Iterator[Row]:
    if not (DATA / "dota" / "scenes").is_dir():
        yield Row("Cut DOTA scenes into tiles", None, note="needs ../shared/data")
        return
    write_scenes(folder)
    peers = {"mmrotate": (None, mmrotate_tiles), "Ultralytics": ("ultralytics", ultralytics_tiles)}
    for suffix, names in ("png", ["mmrotate"]), ("jpg", list(peers)):
        ours, count = in_peer(None, our_tiles, folder, suffix)
        for name in names:
            theirs, their_count = in_peer(*peers[name], folder, suffix)
            work = f"Cut 16 PNG scenes into {count} {suffix} tiles"
            yield Row(work, ours, name, theirs, 2, f"the peer wrote {their_count}")


def write_scene(folder: Path) -> None:
    import rasterio

    from mmdet_rs.formats import Collection, Scene, datasets

    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    strip = rng.integers(0, 256, (3, 500, SCENE), np.uint8)
    place = {"crs": "EPSG:32631", "transform": rasterio.Affine(0.3, 0, 500_000, 0, -0.3, 5_000_000)}
    with rasterio.open(folder / "images" / "scene.tif", "w", "GTiff", SCENE, SCENE, 3, dtype="uint8", **place) as file:
        for top in range(0, SCENE, 500):
            file.write(strip, window=((top, top + 500), (0, SCENE)))
    scene = Scene("scene.tif", random_objects(100_000, SCENE, rng))
    datasets.write_labels(Collection(CLASSES, [scene]), folder, "dota")


def sample(folder: Path) -> tuple[Timing, float]:
    from mmengine.config import Config
    from mmengine.registry import init_default_scope

    import mmdet_rs

    config = Config.fromfile(mmdet_rs.config_path("dcn_yolo/dcn-yolo-n.py"))
    from mmdet.registry import DATASETS

    init_default_scope("mmdet")
    dataset = DATASETS.build({**config.train_dataloader.dataset, "data_root": folder, "oriented": True})
    return measure(lambda: dataset[np.random.randint(len(dataset))], repeats=200), peak_gb()


def sampling_rows(folder: Path) -> Iterator[Row]:
    write_scene(folder)
    timing, peak = in_peer(None, sample, folder)
    yield Row("One training sample from a 20,000 px scene", timing, note=f"peak {peak:.2f} GB; aim: under 2 GB")


def rows() -> Iterator[Row]:
    for part in loading_rows, tiling_rows, sampling_rows:
        with tempfile.TemporaryDirectory() as folder:
            yield from part(Path(folder))


if __name__ == "__main__":
    report(rows())
