"""Kill a training run again and again, and check that it ends with the very weights of an unbroken one.

Half of the kills come at a random moment, and half while a checkpoint is being written. They alternate between
``mmdet-rs train --resume`` and mmdet's own ``tools/train.py --resume``. Equal final weights and optimiser state mean
that rate, weight average, anchors, PCA and best score all survived. Run it from the checkout, on Linux.
"""

import argparse
import glob
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch._dynamo  # Each child would import this with its first optimiser.

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from mmdet_rs.apis.train import train
from mmdet_rs.common.files import PARTIAL_PREFIX
from mmdet_rs.compat.tools import run_tool
from mmdet_rs.engine.weights import read_checkpoint
from tests.helpers import NARROW, QUICK, draw_dataset


def start(model: str, data: Path, run: Path, epochs: int, by_mmdet: bool) -> multiprocessing.Process:
    def work() -> None:
        with open(f"{run}.log", "w") as log:
            for stream in sys.stdout, sys.stderr:
                os.dup2(log.fileno(), stream.fileno())
        if by_mmdet:
            sys.argv = ["train.py", str(run / "config.py"), "--work-dir", str(run), "--resume"]
            run_tool("train")
        else:
            train(model, data, out=run, epochs=epochs, batch=4, resume=True, cfg_options={**QUICK, **NARROW[model]})

    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    return process


def finish(process: multiprocessing.Process, run: Path) -> list:
    process.join()
    assert process.exitcode == 0, Path(f"{run}.log").read_text()
    last, best = (read_checkpoint(run / name) for name in ("last.pth", "best.pth"))
    return [last["state_dict"], last["optimizer"]["state"], last["progress"]["best"], best["state_dict"]]


def half_written(run: Path) -> set[str]:
    """Unlike ``Path.glob``, this passes over a folder that vanishes while it looks."""
    return set(glob.glob(f"{PARTIAL_PREFIX}*/*.pth", root_dir=run))


def stress(model: str, kills: int, folder: Path) -> None:
    data, run, epochs, torn = draw_dataset(folder / "data", 10), folder / "killed", 2 * kills, 0
    expected = finish(start(model, data, folder / "unbroken", epochs, False), folder / "unbroken")
    for kill in range(kills):
        stale = half_written(run)
        process = start(model, data, run, epochs, by_mmdet=kill % 4 > 1 and (run / "config.py").exists())
        while process.is_alive() and not half_written(run) - stale:
            time.sleep(0.0002)
        time.sleep(random.uniform(0, 0.4) if kill % 2 else 0)
        assert process.is_alive(), f"the run ended before kill {kill + 1}:\n{Path(f'{run}.log').read_text()}"
        process.kill()
        process.join()
        torn += bool(half_written(run) - stale)
        for file in run.glob("*.pth"):
            read_checkpoint(file)
    torch.testing.assert_close(finish(start(model, data, run, epochs, False), run), expected, rtol=0, atol=0)
    print(f"{model}: {kills} kills, {torn} of them inside a checkpoint's write; the weights equal an unbroken run's")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=25, help="for each of the two models")
    count = parser.parse_args().kills
    torch.set_num_threads(1)
    for name in NARROW:
        with tempfile.TemporaryDirectory() as scratch:
            stress(name, count, Path(scratch))
