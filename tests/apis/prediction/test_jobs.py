"""Long jobs: failures, resuming and several processes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mmdet_rs.apis.predict import predict
from mmdet_rs.common.errors import UserError
from tests.apis.prediction.scenes import lattice, paint, perfect, write_picture, write_tiff

PIXELS = paint(330, 430, lattice(330, 430))
WINDOWS = 3 * 4


@pytest.fixture
def folder(tmp_path):
    for name in "abc":
        write_tiff(tmp_path / "in" / f"{name}.tif", PIXELS, tiled=True, blockxsize=64, blockysize=64, compress="lzw")
    return tmp_path / "in"


def stopped(folder, out, after):
    """Run until the user presses Ctrl-C."""
    detector = perfect()
    detect = detector.network.detect

    def interrupted(images, score):
        if detector.network.windows >= after:
            raise KeyboardInterrupt
        return detect(images, score)

    detector.network.detect = interrupted
    with pytest.raises(KeyboardInterrupt):
        predict(detector, folder, out)


def test_a_stopped_job_leaves_no_output_and_resumes_within_a_scene(tmp_path, folder):
    stopped(folder, tmp_path / "a.csv", after=WINDOWS + 9)
    assert not (tmp_path / "a.csv").exists()
    detector = perfect()
    predict(detector, folder, tmp_path / "a.csv")
    assert detector.network.windows in (WINDOWS + 3, WINDOWS + 6)  # The last row may not have been handed on.
    predict(perfect(), folder, tmp_path / "b.csv")
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "b.csv", "in"]


@pytest.mark.parametrize("change", ["option", "weights", "image", "progress"])
def test_progress_is_not_reused_after_a_change(tmp_path, folder, change):
    stopped(folder, tmp_path / "a.csv", after=WINDOWS)
    if change == "image":
        write_tiff(folder / "a.tif", PIXELS[::-1])
    if change == "progress":
        (tmp_path / ".a.csv.progress" / "0.sqlite").write_bytes(b"damaged" * 999)
    detector = perfect(classes=("a", "b")) if change == "weights" else perfect()
    predict(detector, folder, tmp_path / "a.csv", score=0.5 if change == "option" else None)
    assert detector.network.windows == 3 * WINDOWS


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[: len(data) * 2 // 3]], ids=["empty", "cut short"]
)
def test_an_unreadable_scene_is_named_and_only_it_is_redone(tmp_path, folder, damage):
    intact = (folder / "b.tif").read_bytes()
    (folder / "b.tif").write_bytes(damage(intact))
    outcome = predict(perfect(), folder, tmp_path / "a.csv")
    assert list(outcome.failures) == ["b.tif"] and "b.tif: " in outcome.failures["b.tif"]
    assert {line.split(",")[0] for line in (tmp_path / "a.csv").read_text().splitlines()[1:]} == {"a.tif", "c.tif"}
    (folder / "b.tif").write_bytes(intact)
    detector = perfect()
    assert predict(detector, folder, tmp_path / "a.csv").counts["car"] == 3 * len(lattice(330, 430))
    assert detector.network.windows == WINDOWS


def test_a_job_with_no_readable_scene_keeps_the_earlier_output(tmp_path):
    (tmp_path / "a.tif").write_text("not an image")
    (tmp_path / "a.csv").write_text("earlier")
    with pytest.raises(UserError, match=r"a\.tif: not a TIFF"):
        predict(perfect(), tmp_path / "a.tif", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "earlier" and len(os.listdir(tmp_path)) == 2


WORKER = """
import os, sys
from pathlib import Path
from mmdet_rs.apis.predict import predict
from tests.apis.prediction.scenes import perfect

folder = Path(sys.argv[1])
for name, source in ("many", folder), ("lone", folder / "a.tif"):
    detector = perfect()
    predict(detector, source, folder.parent / f"{name}.geojson")
    (folder.parent / f"{name}-{os.environ['RANK']}.txt").write_text(str(detector.network.windows))
"""


def test_two_processes_share_the_work_and_give_the_layer_of_one(tmp_path, folder):
    write_picture(folder / "d.png", PIXELS)  # It cannot be mapped, which must not lose the others.
    write_tiff(folder / "e.tif", PIXELS[:90, :90])
    (tmp_path / "worker.py").write_text(WORKER)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])}
    subprocess.run(
        [*torchrun, "--nproc-per-node=2", tmp_path / "worker.py", folder], check=True, env=environment, timeout=300
    )
    for name, source, windows in ("many", folder, 3 * WINDOWS + 1), ("lone", folder / "a.tif", WINDOWS):
        predict(perfect(), source, tmp_path / "single.geojson")
        assert (tmp_path / f"{name}.geojson").read_bytes() == (tmp_path / "single.geojson").read_bytes()
        shares = [int((tmp_path / f"{name}-{rank}.txt").read_text()) for rank in (0, 1)]
        assert sum(shares) == windows and np.ptp(shares) <= 1
    assert not (tmp_path / ".lone.geojson.progress").exists()
