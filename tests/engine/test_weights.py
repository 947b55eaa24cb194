"""Weights files load without running anything, and old ones always load."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from mmdet_rs import Detector
from mmdet_rs.common.errors import UserError
from mmdet_rs.engine.weights import FORMAT, load_weights, read_checkpoint
from tests.helpers import draw_dataset

STORED = Path(__file__).parent / "stored"


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture
def checkpoint():
    return read_checkpoint(STORED / f"format-{FORMAT}-dcn-yolo.pth")


def saved(checkpoint, folder, **options):
    torch.save(checkpoint, folder / "w.pth", **options)
    return folder / "w.pth"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("family", ["dcn-yolo", "mwdpnet"])
def test_weights_of_every_format_still_find_their_objects(tmp_path, version, family):
    detector = Detector(STORED / f"format-{version}-{family}.pth", fp32=True)
    draw_dataset(tmp_path, 1, oriented=detector.card.oriented, seed=9)
    truth = [line.split() for line in (tmp_path / "labelTxt" / "0.txt").read_text().splitlines()]
    found = detector.predict(tmp_path / "images" / "0.png", score=0.3).objects
    assert len(found) == len(truth)
    for row in truth:
        distances = np.linalg.norm(found.corners.mean(1) - np.array(row[:8], float).reshape(4, 2).mean(0), axis=1)
        assert distances.min() < 2 and detector.card.classes[found.labels[distances.argmin()]] == row[8]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickled_call_is_not_made(checkpoint, tmp_path, zipped):
    checkpoint["meta"]["note"] = MakesFolder(tmp_path / "ran")
    assert load_weights(saved(checkpoint, tmp_path, _use_new_zipfile_serialization=zipped)).card.classes
    assert not (tmp_path / "ran").exists()


def test_config_text_and_imports_in_weights_are_not_run(checkpoint, tmp_path, monkeypatch):
    program = f"import os; os.mkdir({json.dumps(str(tmp_path / 'ran'))})"
    (tmp_path / "planted.py").write_text(program)
    monkeypatch.syspath_prepend(tmp_path)
    checkpoint["meta"].update(cfg=program, config=program)
    checkpoint["meta"]["mmdet_rs"]["config"]["custom_imports"] = {"imports": ["planted"]}
    Detector(saved(checkpoint, tmp_path)).predict(np.zeros((64, 64, 3), np.uint8))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("part", [{"type": "os.mkdir", "path": "ran"}, {"type": "SPAN", "_scope_": "planted"}])
def test_a_config_that_names_anything_but_components_is_refused(checkpoint, tmp_path, part):
    checkpoint["meta"]["mmdet_rs"]["config"]["model"]["neck"] = part
    with pytest.raises(UserError, match=r"w\.pth: its config names"):
        load_weights(saved(checkpoint, tmp_path))


def test_a_newer_format_is_refused(checkpoint, tmp_path):
    checkpoint["meta"]["mmdet_rs"]["format"] = FORMAT + 1
    with pytest.raises(UserError, match=f"format {FORMAT + 1}.*upgrade"):
        load_weights(saved(checkpoint, tmp_path))


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_gets_one_line(tmp_path, share):
    whole = (STORED / "format-1-dcn-yolo.pth").read_bytes()
    (tmp_path / "w.pth").write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(UserError, match=r"w\.pth: is cut short"):
        load_weights(tmp_path / "w.pth")


@pytest.mark.parametrize("content", [[1, 2], {"a": 1}, {"layer.weight": torch.zeros(1)}])
def test_a_foreign_file_gets_one_line(tmp_path, content):
    with pytest.raises(UserError, match=r"w\.pth: (holds no weights|was not written by mmdet_rs)"):
        load_weights(saved(content, tmp_path))
