"""Training: compose a config, run it, and score the result."""

import itertools
import os
from pathlib import Path
from typing import Any

from mmdet.registry import DATASETS
from mmengine.config import Config

from ..common.console import say
from ..common.errors import UserError
from ..datasets.selection import reading_once
from ..engine.progress import QuietRunner
from ..engine.runner import check_unused
from ..engine.weights import read_checkpoint
from .catalogue import config_file
from .compose import Options, compose, continued


def train(
    model: str | Path, data: str | Path, *, out: str | Path | None = None, resume: bool = False, **options: Any
) -> Path:
    """Train a named model, or any mmdet config, and return its run folder.

    Args:
        out: The run folder; by default a new one under ``runs``.
        resume: Continue the run in that folder from its last saved epoch.
        options: The fields of :class:`Options`.
    """
    config_file(model)
    chosen = Options(data, **{key: value for key, value in options.items() if value is not None})
    distributed = "LOCAL_RANK" in os.environ
    folder = Path(out) if out else _default_folder(Path(model).stem.lower(), latest=resume, numbered=not distributed)
    if not resume:
        check_unused(folder)
    with reading_once():
        started = resume and (folder / "last.pth").exists()
        config = continued(folder, model, chosen) if started else compose(model, chosen)
        config.update(work_dir=str(folder), resume=resume, launcher="pytorch" if distributed else "none")
        runner = _build(config, model)
        runner.train()
        if runner.rank == 0:
            _finish(runner.cfg, folder)
    return folder


def _default_folder(name: str, latest: bool, numbered: bool) -> Path:
    """The first free one of ``runs/NAME``, ``runs/NAME-2``…, or the last taken. Ranks cannot agree on a free one."""
    folders = (Path("runs", name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    taken = next(folders)
    for folder in folders if numbered else ():
        if not any(taken.glob("*.pth")) or (latest and not folder.exists()):
            break
        taken = folder
    return taken


def _build(config: Config, model: str | Path) -> QuietRunner:
    try:
        return QuietRunner.from_cfg(config)
    except UserError:
        raise
    except (TypeError, ValueError, LookupError, AssertionError) as error:
        raise UserError(
            f"{model}: cannot be built: {str(error).splitlines()[0]}; check it and --cfg-options"
        ) from error


def _finish(config: Config, folder: Path) -> None:
    """Write ``metrics.json`` and ``report.html`` for the best weights."""
    from .evaluate import evaluate

    if config.get("val_dataloader"):
        labels = DATASETS.build({**config.val_dataloader.dataset, "pipeline": []}).labels
        history = read_checkpoint(folder / "last.pth")["progress"]["history"]
        protocol = config.val_evaluator.get("protocol", "tiny")
        result = evaluate(folder / "best.pth", labels, protocol=protocol, out=folder, history=history)
        if result:
            scores = result.to_dict()
            say(f"Validation AP {scores['AP']:.3f}, AP50 {scores['AP50']:.3f} ({protocol} protocol)")
            say(f"Report: {folder / 'report.html'}")
    say(f"Weights: {folder / 'best.pth'}")
