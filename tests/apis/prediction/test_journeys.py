"""The walk-through in the docs, and the demo. Both train for only a moment."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio import warp
from shapely import affinity

from mmdet_rs.apis import demo
from mmdet_rs.common.errors import UserError
from tests.apis.prediction.scenes import NORTH_UP, UTM, paint_polygons, run, write_tiff
from tests.tiling.oracle import rectangle


def test_the_walk_through_leads_from_a_geotiff_and_a_shapefile_to_a_map(tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "mapping.md").read_text(encoding="utf-8")
    inspect, train, predict = (
        shlex.split(line)[1:] for line in re.search("```sh\n(.*?)\n```", page, re.S)[1].split("\n")
    )
    ships = [rectangle(x, y, 20, 8, x + y) for x in range(16, 256, 37) for y in range(16, 256, 37)]
    for name in "survey/scene.tif", "new_scene.tif":
        write_tiff(tmp_path / name, paint_polygons(256, 256, ships))
    outlines = [affinity.affine_transform(ship, NORTH_UP.to_shapely()) for ship in ships]
    degrees = shapely.to_wkb([shapely.geometry.shape(warp.transform_geom(UTM, "EPSG:4326", box)) for box in outlines])
    names = [np.full(len(ships), "ferry", object)]
    pyogrio.raw.write(
        str(tmp_path / "survey/ships.shp"), degrees, names, ["class"], geometry_type="Polygon", crs="EPSG:4326"
    )
    monkeypatch.chdir(tmp_path)
    briefly = "--size", 64, "--epochs", 1, "--cfg-options", "train_dataloader.dataset.min_length=0"
    assert [run(monkeypatch, *line) for line in (inspect, [*train, *briefly], [*predict, "--score", 0.001])] == [0] * 3
    meta, _, found, columns = pyogrio.raw.read("ships.gpkg")
    assert meta["crs"] == UTM and set(columns[0]) == {"ferry"}
    assert shapely.box(500_000, 3_999_872, 500_128, 4_000_000).intersects(shapely.from_wkb(found)).all()


def test_the_demo_scores_and_maps_a_part_that_it_did_not_train_on_and_overwrites_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, value in {"_WIDTH": 512, "_BORDER": 320, "_TRAINING": {"size": 64, "batch": 32, "epochs": 1}}.items():
        monkeypatch.setattr(demo, name, value)
    Path("demo").mkdir()
    assert run(monkeypatch, "demo") == 0
    folder = Path("demo-2")
    with rasterio.open(folder / "train/harbour.tif") as west, rasterio.open(folder / "unseen/harbour.tif") as east:
        assert west.bounds.right == east.bounds.left
        assert Image.open(folder / "detections.jpg").size == (east.width, east.height)
    assert pyogrio.read_info(folder / "detections.gpkg")["crs"] == UTM
    metrics = json.loads((folder / "run/metrics.json").read_text())
    assert metrics["data"].endswith("unseen") and f"AP50 {metrics['AP50']:.3f}" in capsys.readouterr().out
    with pytest.raises(UserError, match="exists already"):
        demo.demo(folder)
