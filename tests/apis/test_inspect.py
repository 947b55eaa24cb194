"""The ``inspect`` command."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from mmdet_rs.apis.inspect import inspect
from mmdet_rs.cli.main import app
from mmdet_rs.common.errors import UserError
from tests.formats.helpers import CAR, IMAGE, TURNED, lay_out, outline, write_layer, write_scene

WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, numba=None)
from mmdet_rs.cli.main import main
main()
"""


def test_json_and_picture_need_neither_torch_nor_numba(tmp_path):
    scene = write_scene(tmp_path / "my data" / "a.tif", np.full((80, 100, 4), 900, np.uint16), nodata=0)
    write_layer(scene.with_name("cars.gpkg"), [outline(TURNED), outline([5, 5, 9, 5, 9, 9, 5, 9])], what=["car", "bin"])
    options = ["inspect", "my data", "--json", "--out", "a.png", "--class-column", "what"]
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *options], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    facts = json.loads(done.stdout)
    assert {name: found["size"]["median"] for name, found in facts["classes"].items()} == {"bin": 4, "car": 22.3607}
    assert facts["size_bands"] == {"0-8": 1, "8-16": 0, "16-32": 1, "32-64": 0, "64+": 0}
    assert [(kind["bands"], kind["dtype"]) for kind in facts["imagery"]["kinds"]] == [(4, "uint16")]
    assert facts["imagery"]["resolution_m"]["median"] == pytest.approx(0.5, rel=1e-3)
    assert facts["command"] == "mmdet-rs train dcn-yolo-n --data 'my data' --class-column=what --oriented"
    assert (tmp_path / "a.png").is_file()


def test_the_picture_has_each_box_where_its_object_is(tmp_path):
    inspect(lay_out(tmp_path / "in", {"a.png": IMAGE, "a.txt": CAR}), out=tmp_path / "a.png")
    picture = np.array(Image.open(tmp_path / "a.png"))
    picture[:60] = 0  # the legend
    drawn = np.argwhere(picture.any(2))[:, ::-1] * 100 / picture.shape[1]
    assert [*drawn.min(0), *drawn.max(0)] == pytest.approx([10, 20, 40, 30], abs=0.5)


def test_n10_one_tile_in_90_has_labels(tmp_path):
    files = {f"{i}.png": IMAGE for i in range(90)} | {f"{i}.txt": CAR * (i == 0) for i in range(90)}
    assert "Only 1 of 90 images has objects" in inspect(lay_out(tmp_path, files))["notes"][0]


def test_n10_one_window_of_a_scene_in_90_has_labels(tmp_path):
    Image.new("1", (6400, 5760)).save(tmp_path / "a.png")
    assert "only 1 of 90 windows" in inspect(lay_out(tmp_path, {"a.txt": CAR}))["notes"][0]


def test_problems_are_printed_with_their_file_and_line(tmp_path):
    lay_out(tmp_path, {"a.png": IMAGE, "a.txt": CAR.replace("car", "[bold]") * 2})
    text = CliRunner().invoke(app, ["inspect", str(tmp_path)]).stdout
    assert f"{tmp_path}/a.txt:2: the same box and class" in text and "\n[bold] " in text


def test_a_raster_alone_is_described(tmp_path):
    facts = inspect(write_scene(tmp_path / "a.tif", np.ones((8, 9, 1), np.complex64)))
    assert (facts["imagery"]["width"]["max"], facts["imagery"]["crs"], facts["command"]) == (9, {"EPSG:32631": 1}, None)
    assert "amplitude" in facts["notes"][1]
    with pytest.raises(UserError, match=r"b.tif: not a TIFF"):
        inspect(lay_out(tmp_path, {"b.tif": "words"}) / "b.tif")
