"""A run repeats, resumes and stops without losing anything."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import filelock
import pytest
import torch

from mmdet_rs.apis import train as training
from mmdet_rs.common.errors import UserError
from mmdet_rs.engine import runner
from mmdet_rs.engine.optim import AutoPrecisionOptimWrapper
from mmdet_rs.engine.weights import read_checkpoint
from mmdet_rs.models.detectors.preprocessor import RSDataPreprocessor
from tests.helpers import NARROW, QUICK, draw_dataset


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Trains three epochs of two steps, with no report."""
    monkeypatch.setattr(training, "_finish", lambda *_: None)
    data = draw_dataset(tmp_path / "data", 10)

    def start(name="run", model="dcn-yolo-n", **options):
        options = {"epochs": 3, "batch": 4, "cfg_options": {**QUICK, **NARROW[model]}, **options}
        return training.train(model, data, out=tmp_path / name, **options)

    return start


def before_step(patch, number, action):
    update, steps = AutoPrecisionOptimWrapper.update_params, iter(range(1, 99))

    def update_params(self, loss):
        if next(steps) == number:
            action(self)
        update(self, loss)

    patch.setattr(AutoPrecisionOptimWrapper, "update_params", update_params)


def state(folder, name="last.pth"):
    checkpoint = read_checkpoint(folder / name)
    return checkpoint["state_dict"], checkpoint.get("optimizer", {}).get("state"), checkpoint["progress"]["best"]


@pytest.fixture
def no_gpu(monkeypatch):
    """Only on a CPU does a run repeat bit for bit."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "cpu")


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize(
    ("model", "number", "stop"),
    [("dcn-yolo-n", signal.SIGINT, KeyboardInterrupt), ("mwdpnet-n", signal.SIGTERM, SystemExit)],
)
def test_n7_a_stopped_run_resumes_to_the_very_weights_of_an_unbroken_one(run, monkeypatch, capsys, model, number, stop):
    unbroken = run("unbroken", model)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
    with monkeypatch.context() as patch, pytest.raises(stop):
        before_step(patch, 4, lambda _: signal.raise_signal(number))
        run("stopped", model)
    assert "--resume" in capsys.readouterr().err
    resumed = run("stopped", model, resume=True)
    assert "epoch 1/3" not in capsys.readouterr().err
    for name in "last.pth", "best.pth":
        torch.testing.assert_close(state(resumed, name), state(unbroken, name), rtol=0, atol=0)


def test_loader_workers_draw_new_samples_in_each_epoch_and_the_same_ones_after_resuming(run, monkeypatch):
    forward, seen = RSDataPreprocessor.forward, []

    def watched(self, data, training=False):
        seen.extend(image.sum().item() for image in data["inputs"] if training)
        return forward(self, data, training)

    monkeypatch.setattr(RSDataPreprocessor, "forward", watched)
    monkeypatch.setattr(runner, "_workers", lambda: 2)
    # In a fixed order, only the workers' own randomness tells the epochs apart.
    options = {**QUICK, **NARROW["dcn-yolo-n"], "train_dataloader.sampler.shuffle": False}
    run("unbroken", cfg_options=options)
    unbroken, seen[:] = seen[:], []
    assert len(set(unbroken)) == len(unbroken) == 24
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        before_step(patch, 4, lambda _: sys.exit())
        run("stopped", cfg_options=options)
    seen.clear()
    run("stopped", cfg_options=options, resume=True)
    assert seen == unbroken[8:]


def test_another_seed_gives_other_weights(run):
    first, second = (state(run(str(seed), seed=seed, epochs=1))[0] for seed in (0, 1))
    assert not torch.equal(first["backbone.stem.0.conv.weight"], second["backbone.stem.0.conv.weight"])


def test_a_folder_is_never_overwritten_or_shared(run, tmp_path):
    folder = run(epochs=1)
    before = (folder / "last.pth").read_bytes()
    with pytest.raises(UserError, match="already holds a run"):
        run()
    with pytest.raises(UserError, match="started with size 64, not 96"):
        run(resume=True, size=96)
    with pytest.raises(UserError, match="started with model dcn-yolo-n"):
        run(model="mwdpnet-n", resume=True)
    with filelock.FileLock(folder / ".lock"), pytest.raises(UserError, match="another run is using"):
        run(resume=True)
    assert (folder / "last.pth").read_bytes() == before
    (tmp_path / "config.py").write_text("mine")
    with pytest.raises(UserError, match=r"would overwrite config\.py"):
        run(".")


def test_n4_a_diverged_run_stops_and_keeps_its_last_good_weights(run, monkeypatch, tmp_path):
    before_step(monkeypatch, 3, lambda wrapper: wrapper.param_groups[0]["params"][0].data.fill_(torch.nan))
    with pytest.raises(UserError, match=r"diverged.*last\.pth keeps"):
        run()
    assert all(value.isfinite().all() for value in state(tmp_path / "run")[0].values())


def test_a_full_disk_leaves_the_last_checkpoint_whole(run, monkeypatch, tmp_path):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    before_step(monkeypatch, 3, lambda _: monkeypatch.setattr(Path, "write_bytes", write_half))
    with pytest.raises(UserError, match=r"disk is full.*--resume"):
        run()
    assert read_checkpoint(tmp_path / "run" / "last.pth")["meta"]["epoch"] == 1


def test_running_out_of_memory_names_the_option(run, monkeypatch):
    before_step(monkeypatch, 1, lambda _: torch.empty(2**50))
    with pytest.raises(UserError, match="out of memory; lower --batch"):
        run()


RANK = """
import json, os, sys, torch
import mmdet_rs
from mmdet_rs.apis import train as training
from mmdet_rs.engine.progress import QuietRunner
from mmdet_rs.evaluation.metric import RSMetric

fit, score = QuietRunner.train, RSMetric.compute_metrics
def train(self):
    model = fit(self).module
    kept = {k: v for k, v in model.state_dict().items() if "running_" not in k}
    torch.save(kept, f"rank{self.rank}.pt")
def compute_metrics(self, results):
    json.dump(sorted(sample.scene.name for sample in results), open("scored.json", "w"))
    return score(self, results)
QuietRunner.train, RSMetric.compute_metrics = train, compute_metrics
training.train("mwdpnet-n", "data", val="val", out="run", epochs=2, batch=4, cfg_options=json.loads(sys.argv[1]))
"""


def test_two_processes_stay_equal_and_score_each_image_once(tmp_path):
    draw_dataset(tmp_path / "data", 16)
    draw_dataset(tmp_path / "val", 3, seed=1)
    (tmp_path / "rank.py").write_text(RANK)
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    options = json.dumps({**QUICK, **NARROW["mwdpnet-n"]})
    subprocess.run(
        [*launcher, "rank.py", options], cwd=tmp_path, check=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    )
    torch.testing.assert_close(*(torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1)), rtol=0, atol=0)
    assert [Path(name).stem for name in json.loads((tmp_path / "scored.json").read_text())] == ["0", "1", "2"]
    assert (tmp_path / "run" / "report.html").exists()
