import json

import cv2
import numpy as np
import pytest
import rasterio
import torch
from mmengine.registry import DefaultScope

from mmdet_rs.common.errors import UserError
from mmdet_rs.datasets import RSDataset
from mmdet_rs.geometry.boxes import to_corners
from tests.helpers import dota_line, draw_dataset, write_image

MOSAICS = [{"type": "PackedMosaic"}, {"type": "YOLOv7Mosaic", "scale": (0.7, 2), "mixup": 0}]
PACK = {"type": "PackMosaic"}


def load(folder, *pipeline, **options):
    np.random.seed(0)
    with DefaultScope.overwrite_default_scope("mmdet"):
        return RSDataset(folder, pipeline, **{"size": 64, **options})


def scene_with(folder, pixels, boxes, **profile):
    write_image(folder / "scene.tif", pixels, **profile)
    (folder / "scene.txt").write_text("".join(dota_line(c, "car") for c in to_corners(np.array(boxes))))
    return folder


def painted(shape, *instances, shrink=0):
    mask = np.zeros(shape, np.uint8)
    for part in instances:
        for corners in to_corners(part.bboxes.numpy()):
            cv2.fillPoly(mask, [((corners - 0.5) * 16).astype(np.int32)], 1, shift=4)
    return (cv2.erode if shrink > 0 else cv2.dilate)(mask, np.ones((3, 3)), iterations=abs(shrink)) > 0


@pytest.mark.parametrize("mosaic", MOSAICS)
@pytest.mark.parametrize("oriented", [False, True])
def test_n11_boxes_follow_their_pixels_and_no_object_is_left_as_background(tmp_path, mosaic, oriented):
    data = load(draw_dataset(tmp_path, oriented=oriented, classes=["car"]), mosaic, PACK, oriented=oriented)
    inside = []
    for index in range(40):
        item = data[index % 8]
        bright, sample = item["inputs"][0].numpy() > 190, item["data_samples"]
        assert not (bright & ~painted(bright.shape, sample.gt_instances, sample.ignored_instances, shrink=-1)).any()
        inside += bright[painted(bright.shape, sample.gt_instances, shrink=2)].tolist()
        if oriented:
            assert (sample.gt_instances.bboxes[:, 4].abs() <= np.pi / 2 + 1e-6).all()
    # An oriented box keeps the part that its cell cuts off.
    assert len(inside) > 1000 and np.mean(inside) > (0.9 if oriented else 0.99)


@pytest.mark.parametrize("mosaic", MOSAICS)
@pytest.mark.parametrize("bands", [1, 4, 5, 8])
def test_r2_band_count_and_order_survive_augmentation(tmp_path, mosaic, bands):
    pixels = np.full((300, 300, bands), np.arange(1, bands + 1) * 10, np.uint8)
    colour = {"type": "RandomColour", "value": 0.1}
    data = load(scene_with(tmp_path, pixels, [[140, 140, 160, 150]]), {**mosaic}, colour, PACK)
    values = torch.stack([data[index]["inputs"].flatten(1).amin(1) for index in range(10)]).float()
    assert values.shape[1] == bands
    torch.testing.assert_close(values, torch.arange(1, bands + 1.0).expand_as(values) * 10, rtol=0.11, atol=1)


def test_r1_one_scaling_serves_every_window(tmp_path):
    ramp = np.tile(np.linspace(0, 2047, 256).astype(np.uint16)[None, :, None], (64, 1, 1))
    data = load(scene_with(tmp_path, ramp, [[9, 9, 20, 20]]))
    windows = [data[index]["img"] for index in range(4)]
    assert [window.mean() for window in windows] == pytest.approx([32, 96, 160, 224], abs=6)


def test_n10_a_scene_that_is_nearly_empty_still_shows_objects_and_background(tmp_path):
    scene_with(tmp_path, np.zeros((576, 640, 1), np.uint8) + 9, [[300, 300, 312, 308]])
    data = load(tmp_path, {"type": "PackedMosaic", "cells": 1}, PACK)
    assert len(data) == 90
    assert 0.6 < np.mean([len(data[index]["data_samples"].gt_instances) > 0 for index in range(90)]) < 0.97


def test_n12_workers_read_the_same_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (256, 256, 1), np.uint8)
    data = load(scene_with(tmp_path, pixels, [[9, 9, 20, 20]], compress="deflate"), cache_mb=0)
    data.pipeline.transforms.append(image_of)
    for workers in 0, 4:  # The first pass leaves the file open in this process.
        loader = torch.utils.data.DataLoader(data, batch_size=None, num_workers=workers)
        for (_, window), image in zip(data.views, loader, strict=True):
            np.testing.assert_array_equal(image, pixels[window.y : window.y + 64, window.x : window.x + 64])


def image_of(results):
    return results["img"]


def test_r12_classes_match_by_name_and_an_unknown_one_is_named(tmp_path):
    draw_dataset(tmp_path, count=2)
    lines = (tmp_path / "labelTxt" / "0.txt").read_text().splitlines()
    instances = load(tmp_path, classes=["Ship", "boat", "Car"])[0]["instances"]
    assert [i["bbox_label"] for i in instances] == [{"ship": 0, "car": 2}[line.split()[8]] for line in lines]
    with pytest.raises(UserError, match=r"\.txt.*ship"):
        load(tmp_path, classes=["car", "shop"])


def test_r14_nothing_outside_the_area_of_interest_is_shown(tmp_path):
    def layer(path, x1, y1, x2, y2):
        ring = (to_corners(np.array([[x1, y1, x2, y2]]))[0] * (1, -1) + (500000, 4000000))[[0, 1, 2, 3, 0]].tolist()
        feature = {"type": "Feature", "properties": {}, "geometry": {"type": "Polygon", "coordinates": [ring]}}
        crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
        path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": [feature]}))

    pixels = np.full((128, 256, 1), 250, np.uint8)
    pixels[:, :100] = 20
    (tmp_path / "data").mkdir()
    transform = rasterio.Affine(1, 0, 500000, 0, -1, 4000000)
    write_image(tmp_path / "data" / "scene.tif", pixels, crs="EPSG:32633", transform=transform)
    layer(tmp_path / "data" / "cars.geojson", 80, 50, 95, 60)
    layer(tmp_path / "area.geojson", 0, 0, 100, 128)
    data = load(tmp_path / "data", MOSAICS[0], PACK, aoi=str(tmp_path / "area.geojson"))
    assert max(data[index % len(data)]["inputs"].max() for index in range(30)) < 200


def test_class_map_merges_and_drops_and_size_range_ignores(tmp_path):
    boxes = to_corners(np.array([[0, 0, 10, 10], [20, 20, 50, 50], [0, 30, 10, 40]]))
    scene_with(tmp_path, np.ones((64, 64, 1), np.uint8), [[0, 0, 1, 1]])
    (tmp_path / "scene.txt").write_text("".join(map(dota_line, boxes, ["car", "truck", "plane"])))
    data = load(tmp_path, class_map={"car": "vehicle", "truck": "vehicle"}, size_range=(5, 20))
    assert data.classes == ("vehicle",)
    assert [(i["bbox"], i["ignore_flag"]) for i in data[0]["instances"]] == [([0, 0, 10, 10], 0), ([20, 20, 50, 50], 1)]
