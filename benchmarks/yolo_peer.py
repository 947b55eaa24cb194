"""Training and running Ultralytics' models on our data. The functions named ``peer_*`` run in its environment."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from .harbour import use_all_cores


def write_yolo(train: Any, val: Any, folder: Path) -> Path:
    """Write two collections as one YOLO data set, and return its YAML."""
    from mmdet_rs.formats import yolo
    from mmdet_rs.raster import Raster

    scenes = []
    for split, labels in ("train", train), ("val", val):
        (folder / "images" / split).mkdir(parents=True)
        for scene in labels.scenes:
            (folder / "images" / split / scene.path.name).symlink_to(scene.path.resolve())
            with Raster(scene.path) as raster:
                scenes.append(replace(scene, name=scene.path.name, split=split, size=(raster.width, raster.height)))
    yolo.write(replace(train, scenes=scenes), folder)
    return folder / "data.yaml"


def peer_train(model: str, data: Path, out: Path, **options: Any) -> list[float]:
    """Train from scratch on all cores, with images cached and no validation; return each epoch's seconds."""
    from ultralytics import YOLO

    last, marks = out / "weights" / "last.pt", []
    network = YOLO(last if last.exists() else _architecture(model, out))
    network.add_callback("on_train_start", lambda _: use_all_cores())
    for event in "on_train_epoch_start", "on_train_epoch_end":
        network.add_callback(event, lambda _: marks.append(time.perf_counter()))
    settings = {"device": "cpu", "cache": "ram", "val": False, "plots": False, "exist_ok": True, **options}
    network.train(data=data, project=out.parent.resolve(), name=out.name, resume=last.exists(), **settings)
    return [end - start for start, end in zip(marks[::2], marks[1::2])]


def _architecture(model: str, folder: Path) -> str:
    """The peer ships no oriented stride-4 model, so that one is its stride-4 model with its oriented head."""
    if model != "yolo26n-p2-obb":
        return f"{model}.yaml"
    import yaml
    from ultralytics.nn.tasks import yaml_model_load

    layers, oriented = yaml_model_load("yolo26n-p2.yaml"), yaml_model_load("yolo26n-obb.yaml")
    layers["head"][-1][2:] = oriented["head"][-1][2:]
    (folder / f"{model}.yaml").write_text(yaml.safe_dump(layers))
    return str(folder / f"{model}.yaml")


def peer_predict(weights: Path, files: list[Path], size: int) -> list[tuple[list, list, list]]:
    """Each image's boxes (as ``xyxy`` or four corners), labels and scores, down to a score of 0.001."""
    from ultralytics import YOLO

    model, found = YOLO(weights), []
    for file in files:
        (result,) = model.predict(file, imgsz=size, conf=0.001, device="cpu", verbose=False)
        boxes = result.boxes if result.obb is None else result.obb
        outlines = boxes.xyxy if result.obb is None else boxes.xyxyxyxy
        found.append((outlines.tolist(), boxes.cls.tolist(), boxes.conf.tolist()))
    return found
