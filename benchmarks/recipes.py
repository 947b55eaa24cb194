"""Our configs and mmyolo's, pointed at one copy of NWPU VHR-10's training set in COCO's format."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from .harness import DATA


class Data(NamedTuple):
    labels: Path
    images: Path
    classes: tuple[str, ...]


@contextmanager
def nwpu() -> Iterator[Data]:
    from mmdet_rs.apis.convert import convert

    with TemporaryDirectory() as folder:
        root = Path(folder) / "nwpu"
        classes = convert(DATA / "nwpu" / "train", root, "coco").classes
        yield Data(next(root.rglob("*.json")), next(root.rglob("*.jpg")).parent, tuple(classes))


def coco_dataset(data: Data) -> dict[str, Any]:
    """The options that point mmdet's ``CocoDataset``, or mmyolo's, at the data."""
    files = {"data_root": "", "ann_file": str(data.labels), "data_prefix": {"img": str(data.images)}}
    return {**files, "metainfo": {"classes": data.classes}}


def our_config(name: str, data: Data, size: int) -> Any:
    """One of ``configs/dcn_yolo``, with whole images fitted to ``size``."""
    from mmengine import Config, init_default_scope

    from mmdet_rs import config_path

    config = Config.fromfile(config_path(f"dcn_yolo/{name}.py"))
    init_default_scope("mmdet")
    config.train_dataloader.dataset.update(data_root=str(data.labels), split=None, size=size, resize=True)
    config.model.bbox_head.num_classes = len(data.classes)
    return config


def mmyolo_config(data: Data) -> Any:
    """mmyolo's YOLOv7-L at 640 px, as it is shipped."""
    import mmcv
    from mmengine import Config, init_default_scope

    mmcv.__version__ = "2.0.1"  # mmyolo refuses 2.1.0 by its number alone
    import mmyolo

    folder = Path(mmyolo.__file__).parent / ".mim" / "configs" / "yolov7"
    config = Config.fromfile(folder / "yolov7_l_syncbn_fast_8x16b-300e_coco.py")
    init_default_scope("mmyolo")
    config.train_dataloader.dataset.update(coco_dataset(data))
    config.model.bbox_head.head_module.num_classes = len(data.classes)
    return config


class Finished(BaseException):
    """Raised by a hook that has timed enough."""


def train_until_finished(config: Any, clock: Any) -> None:
    """Run a config's training, without validation, until the hook ``clock`` ends it."""
    from mmengine.registry import RUNNERS

    config.update({f"{part}_{key}": None for part in ("val", "test") for key in ("dataloader", "evaluator", "cfg")})
    with TemporaryDirectory() as folder, suppress(Finished):
        config.update(work_dir=folder, log_level="ERROR", randomness={"seed": 0})
        runner = RUNNERS.get(config.get("runner_type", "Runner")).from_cfg(config)
        runner.register_hook(clock)
        runner.train()
