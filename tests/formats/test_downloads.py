"""The public data sets, laid out as they unpack."""

import numpy as np
import pytest

from mmdet_rs.formats import read_labels
from tests.formats.helpers import BNDBOX, BOX, CAR, IMAGE, TURNED, coco, lay_out, listing, problems, splits, tags, voc

HEADER = "imagesource:GoogleEarth\ngsd:0.146\n"


def dota_line(name):
    return HEADER + CAR.replace("car", name)


@pytest.mark.parametrize(("format", "name"), [(None, "v10"), ("dota-v1.5", "v15"), ("dota-v2.0", "v20")])
def test_dota_gives_the_version_asked_for_and_never_its_horizontal_copy(tmp_path, format, name):
    files = {"test/part1/images/P3.png": IMAGE, "test/test_info.json": {"type": "instances", "images": []}}
    for split, image in ("train", "P1"), ("val", "P2"):
        files |= {
            f"{split}/images/part1/images/{image}.png": IMAGE,
            f"{split}/labelTxt-v1.0/labelTxt/{image}.txt": dota_line("v10"),
            f"{split}/labelTxt-v1.0/{split}set_reclabelTxt/{image}.txt": dota_line("flat"),
            f"{split}/labelTxt-v1.5/DOTA-v1.5_{split}/{image}.txt": dota_line("v15"),
            f"{split}/labelTxt-v1.5/DOTA-v1.5_{split}_hbb/{image}.txt": dota_line("flat"),
            f"{split}/labelTxt-v2.0/DOTA-v2.0_{split}/{image}.txt": dota_line("v20"),
            f"{split}/labelTxt-v2.0/DOTA-v2.0_{split}_hbb/{image}.txt": dota_line("flat"),
            f"{split}/meta/{image}.txt": "acquisition dates:2016-05-04\n" + HEADER,
        }
    labels = read_labels(lay_out(tmp_path, files), format=format)
    assert listing(labels) == {"P1.png": [(name, BOX)], "P2.png": [(name, BOX)], "P3.png": []}
    assert splits(labels) == {"P1.png": "train", "P2.png": "val", "P3.png": "test"}
    assert [scene.labelled for scene in labels.scenes] == [True, True, False]
    assert problems(labels) == {"several label sets": 2}


@pytest.mark.parametrize(("options", "box"), [({}, BOX), ({"format": "dior-r"}, TURNED), ({"oriented": True}, TURNED)])
def test_dior_takes_its_splits_from_lists(tmp_path, options, box):
    names = [f"{axis}_{at}" for at in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
    files = {}
    for split, folder, image in ("train", "trainval", "00001"), ("val", "trainval", "05863"), ("test", "test", "11726"):
        files |= {
            f"JPEGImages-{folder}/{image}.jpg": IMAGE,
            f"Annotations/Horizontal Bounding Boxes/{image}.xml": voc(BNDBOX),
            f"Annotations/Oriented Bounding Boxes/{image}.xml": voc(tags("robndbox", **dict(zip(names, TURNED)))),
            f"ImageSets/Main/{split}.txt": f"{image}\r\n",
        }
    labels = read_labels(lay_out(tmp_path, files), **options)
    assert list(listing(labels).values()) == [[("car", box)]] * 3
    assert splits(labels) == {"00001.jpg": "train", "05863.jpg": "val", "11726.jpg": "test"}


@pytest.mark.parametrize("combined", [True, False])
@pytest.mark.parametrize(
    ("format", "image"),
    [
        (None, "Vehicules1024/00000001_co"),
        ("vedai-ir", "Vehicules1024/00000001_ir"),
        ("vedai-512", "Vehicules512/00000001_co"),
    ],
)
def test_vedai_in_either_layout_size_and_sensor(tmp_path, combined, format, image):
    files, corners = {}, "30 70 64 24 20 50 58 28"
    for size in 512, 1024:
        files |= {f"Vehicules{size}/0000000{i}_{sensor}.png": IMAGE for i in (1, 2) for sensor in ("co", "ir")}
        files[f"Annotations{size}/00000001.txt"] = f"47.0 39.0 0.64 23 1 0 {corners}\n"
        files |= {f"Annotations{size}/fold01.txt": "00000001\n", f"Annotations{size}/fold01test.txt": "00000002\n"}
        if combined:
            files[f"Annotations{size}/annotation{size}.txt"] = f"00000001 47.0 39.0 0.64 {corners} 23 1 0\n"
    labels = read_labels(lay_out(tmp_path, files), format=format)
    assert labels.scenes[0].path == tmp_path / f"{image}.png"
    assert list(listing(labels).values()) == [[("boat", TURNED)], []]
    assert [(scene.split, scene.labelled) for scene in labels.scenes] == [("train", True), ("test", True)]


def test_nwpu_negative_images_are_background_though_they_share_names(tmp_path):
    files = {f"{kind} image set/001.jpg": IMAGE for kind in ("positive", "negative")}
    files |= {"ground truth/001.txt": "( 10, 20),( 40, 30),3 \r\n\r\n", "readme.txt": "This is a 10-class data set"}
    labels = read_labels(lay_out(tmp_path / "NWPU VHR-10 dataset", files))
    assert listing(labels) == {"positive image set/001.jpg": [("storage tank", BOX)], "negative image set/001.jpg": []}
    assert all(scene.labelled for scene in labels.scenes) and not labels.problems


@pytest.mark.parametrize(("oriented", "box"), [(None, BOX), (True, TURNED)])
def test_ssdd_reads_one_of_its_many_copies(tmp_path, oriented, box):
    corners = {f"{axis}{i // 2 + 1}": value for i, (axis, value) in enumerate(zip("xy" * 4, TURNED))}
    turned = tags("rotated_bndbox", rotated_bbox_cx=47, rotated_bbox_theta=36.9, **corners)
    files = {}
    for kind, inner in ("BBox", BNDBOX), ("RBox", turned), ("PSeg", BNDBOX), ("BBox_RBox_PSeg", BNDBOX + turned):
        root = f"{kind}_SSDD/voc_style"
        for image, copies in ("000001", ("", "_test", "_test_inshore")), ("000002", ("", "_train")):
            files |= {f"{root}/Annotations{copy}/{image}.xml": voc(inner) for copy in copies}
            files |= {f"{root}/JPEGImages{copy}/{image}.jpg": IMAGE for copy in (*copies, f"_{kind}_GT")}
        lists = {"train": "000002", "test": "000001", "test_inshore": "000001"}
        files |= {f"{root}/ImageSets/Main/{name}.txt": image for name, image in lists.items()}
    for split, image in ("train", "000002.jpg"), ("test", "000001.jpg"), ("test_inshore", "000001.jpg"):
        files[f"BBox_SSDD/coco_style/annotations/{split}.json"] = coco(image)
        files[f"BBox_SSDD/coco_style/images/{split}/{image}"] = IMAGE
    labels = read_labels(lay_out(tmp_path, files), oriented=oriented)
    assert listing(labels) == {"000001.jpg": [("car", box)], "000002.jpg": [("car", box)]}
    assert splits(labels) == splits(read_labels(tmp_path / "BBox_SSDD/coco_style"))
    assert splits(labels) == {"000001.jpg": "test", "000002.jpg": "train"}


@pytest.mark.parametrize(
    ("folder", "format", "images", "pattern", "marker"),
    [
        ("nwpu", "nwpu", 520, "*.txt", b"),("),
        ("ssdd", "dota", 1044, "*.txt", b"ship"),
        ("dior/horizontal", "voc", 60, "*.xml", b"<object>"),
        ("dior/oriented", "voc", 60, "*.xml", b"<object>"),
        ("vedai", "vedai", 1246, "*.txt", b"\n"),
        ("geo/atlanta", "vector", 1, "*.geojson", b'"Feature"'),
        ("geo/landsat", "vector", 1, "*.geojson", b'"Feature"'),
        ("labels/voc", "voc", 2, "*.xml", b"<object>"),
        ("labels/csv", "csv", 1, "*.csv", b"Tree"),
        ("labels/coco", "coco", 2, "*.json", b'"bbox"'),
        ("labels/labelme", "labelme", 1, "*.json", b'"points"'),
        ("labels/yolo_obb", "yolo", 8, "*.txt", b"\n"),
    ],
)
def test_real_data_loads_with_every_object_in_its_files(shared_data, folder, format, images, pattern, marker):
    labels = read_labels(shared_data / folder)
    in_files = sum(file.read_bytes().count(marker) for file in (shared_data / folder).rglob(pattern))
    assert (labels.format, len(labels.scenes)) == (format, images)
    assert sum(len(scene.objects) for scene in labels.scenes) == in_files


def test_a_real_roof_is_where_the_picture_shows_it(shared_data):
    """The shed in the Las Vegas scene has red tiles; the ground around it is grey."""
    from mmdet_rs.raster import Raster

    scene = read_labels(shared_data / "geo" / "vegas").scenes[0]
    shed = min(scene.objects.corners, key=lambda corners: np.ptp(corners[:, 0]))
    (x1, y1), (x2, y2) = shed.min(0).astype(int), shed.max(0).astype(int)
    redness = Raster(scene.path).read()[0].astype(float) @ (1, -1, 0)
    assert redness[y1:y2, x1:x2].mean() > redness[y1:y2, 2 * x1 - x2 : x1].mean() + 15
