"""Files as labelling tools write them."""

import math

import pytest

from mmdet_rs.common.errors import UserError
from mmdet_rs.formats import read_labels
from tests.formats.helpers import BNDBOX, BOX, CAR, IMAGE, TURNED, coco, lay_out, listing, problems, splits, tags, voc

ANGLE = math.atan2(3, 4)
DEGREES = math.degrees(ANGLE)
YOLO = "0 0.25 0.3125 0.3 0.125\n"
YOLO_TURNED = "0 0.3 0.25 0.7 0.625 0.64 0.725 0.24 0.35\n"
POINTS = [TURNED[i : i + 2] for i in range(0, 8, 2)]


def cvat(shape):
    meta = "<meta><job><labels><label><name>car</name></label></labels></job></meta>"
    return f'<annotations>{meta}<image id="0" name="a.png" width="100" height="80">{shape}</image></annotations>'


def labelme(kind, points):
    shapes = [{"label": "car", "points": points, "group_id": None, "shape_type": kind, "flags": {}}]
    return {"version": "5.4.1", "shapes": shapes, "imagePath": "..\\images\\a.png", "imageData": None}


STUDIO_SIZE = {"original_width": 100, "original_height": 80}
STUDIO_BOX = {"x": 30, "y": 25, "width": 50, "height": 12.5, "rotation": DEGREES, "rectanglelabels": ["car"]}
STUDIO_TASK = {
    "annotations": [{"result": [{"id": "x", **STUDIO_SIZE, "value": STUDIO_BOX}], "was_cancelled": False}],
    "data": {"image": "/data/upload/3/12345678-a.png"},
}
CVAT_TURN = f"<attributes>{tags('attribute', name='rotation', value=DEGREES)}</attributes>"

ONE_CAR = {
    "dota": ({"labelTxt/a.txt": CAR}, BOX),
    "labelImg yolo": ({"labels/a.txt": YOLO, "labels/classes.txt": "car\n"}, BOX),
    "darknet": ({"a.txt": YOLO, "obj.names": "car", "obj.data": "classes = 1", "train.txt": "data/a.png\n"}, BOX),
    "yolo turned": ({"labels/a.txt": YOLO_TURNED, "data.yaml": "names:\n  0: car\n"}, TURNED),
    "yolo closed outline": ({"labels/a.txt": YOLO_TURNED[:-1] + " 0.3 0.25", "data.yml": "names: [car]"}, TURNED),
    "yolo pose": ({"labels/a.txt": YOLO[:-1] + " 0.2 0.3 2", "d.yaml": "names: [car]\nkpt_shape: [1, 3]"}, BOX),
    "studio yolo": ({"labels/9f2a1b3c-a.txt": YOLO, "classes.txt": "car", "notes.json": {"categories": []}}, BOX),
    "voc": ({"Annotations/a.xml": voc(BNDBOX + f"<part>{tags('bndbox', xmin=1, ymin=1, xmax=2, ymax=2)}</part>")}, BOX),
    "voc without a size": ({"a.png.xml": voc(BNDBOX, size=(0, 0))}, BOX),
    "roLabelImg": ({"a.xml": voc(tags("robndbox", cx=47, cy=39, w=50, h=10, angle=ANGLE))}, TURNED),
    "cvat voc": ({"a.xml": voc(tags("bndbox", xmin=22, ymin=34, xmax=72, ymax=44) + CVAT_TURN)}, TURNED),
    "cvat": (
        {"annotations.xml": cvat(f'<box label="car" xtl="22" ytl="34" xbr="72" ybr="44" rotation="{DEGREES}"/>')},
        TURNED,
    ),
    "cvat polygon": ({"annotations.xml": cvat('<polygon label="car" points="30,20;70,50;64,58;24,28"/>')}, TURNED),
    "cvat ellipse": ({"annotations.xml": cvat('<ellipse label="car" cx="25" cy="25" rx="15" ry="5"/>')}, BOX),
    "cvat coco": (
        {"annotations/instances_default.json": coco(bbox=[22, 34, 50, 10], attributes={"rotation": DEGREES})},
        TURNED,
    ),
    "coco turned": ({"a.json": coco(bbox=[24, 20, 46, 38], segmentation=[TURNED])}, TURNED),
    "coco outline": ({"a.json": coco(segmentation=[[10, 20, 40, 25, 20, 30]])}, BOX),
    "coco mask": ({"a.json": coco(segmentation={"counts": [0, 9], "size": [80, 100]})}, BOX),
    "studio coco": ({"result.json": coco("..\\upload\\3\\9f2a1b3c-a.png", segmentation=[], ignore=0)}, BOX),
    "studio": ({"project-1.json": [STUDIO_TASK]}, TURNED),
    "studio min": (
        {"p.json": [{"image": "/data/local-files/?d=x%20y/a.png", "label": [STUDIO_BOX | STUDIO_SIZE]}]},
        TURNED,
    ),
    "labelme backwards": ({"a.json": labelme("rectangle", [[40, 30], [10, 20]])}, BOX),
    "anylabeling": ({"renamed.json": labelme("rotation", POINTS)}, TURNED),
    "tensorflow csv": (
        {"a.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,100,80,car,10,20,40,30\n"},
        BOX,
    ),
    "retinanet csv": ({"a.csv": "images/a.png,10,20,40,30,car\n"}, BOX),
    "makesense csv": (
        {"a.csv": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ncar,10,20,30,10,a.png"},
        BOX,
    ),
    "vott csv": ({"a.csv": '"image","xmin","ymin","xmax","ymax","label"\r\n"a.png",10,20,40,30,"car"'}, BOX),
    "pandas csv": ({"a.csv": ",image_path,cx,cy,w,h,label\n0,C:\\x\\a.png,25.0,25.0,30.0,10.0,car\n"}, BOX),
    "excel csv": (
        {"a.csv": "\ufeffsep=;\nMy cars;;\nImage;Label;X min;Y min;X max;Y max;\n;;;;;;\na.png;car;10,0;20;40;30;\n"},
        BOX,
    ),
    "spaced csv": ({"a.csv": 'image, label, x1, y1, x2, y2\na.png, "car", 10, 20, 40, 30\n'}, BOX),
}


@pytest.mark.parametrize("name", ONE_CAR)
def test_each_tool_gives_the_same_car(tmp_path, name):
    files, box = ONE_CAR[name]
    labels = read_labels(lay_out(tmp_path, {"images/a.png": IMAGE, **files}))
    assert (listing(labels), problems(labels)) == ({"a.png": [("car", box)]}, {})


@pytest.mark.parametrize("name", ONE_CAR)
def test_windows_line_ends_and_a_byte_order_mark_change_nothing(tmp_path, name):
    files, box = ONE_CAR[name]
    for file in lay_out(tmp_path, files).rglob("*.*"):
        file.write_bytes(file.read_text("utf-8-sig").replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n\r\n")
    assert listing(read_labels(lay_out(tmp_path, {"images/a.png": IMAGE}))) == {"a.png": [("car", box)]}


ROBOFLOW = {
    "yolo": lambda image: {f"images/{image}.jpg": IMAGE, f"labels/{image}.txt": YOLO},
    "dota": lambda image: {f"images/{image}.jpg": IMAGE, f"labelTxt/{image}.txt": CAR},
    "voc": lambda image: {f"{image}.jpg": IMAGE, f"{image}.xml": voc(BNDBOX)},
    "coco": lambda image: {
        f"{image}.jpg": IMAGE,
        "_annotations.coco.json": coco(
            f"{image}.jpg",
            [{"id": 0, "name": "cars", "supercategory": "none"}, {"id": 1, "name": "car", "supercategory": "cars"}],
        ),
    },
}


@pytest.mark.parametrize("format", ROBOFLOW)
def test_roboflow_exports_keep_their_splits(tmp_path, format):
    files = {
        "README.roboflow.txt": "cars - v1\n====",
        "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 1\nnames: ['car']\n",
    }
    for split in "train", "valid", "test":
        files |= {f"{split}/{name}": item for name, item in ROBOFLOW[format](f"{split[:2]}_jpg.rf.0a1b").items()}
    labels = read_labels(lay_out(tmp_path, files))
    assert (labels.format, labels.classes, labels.problems) == (format, ("car",), [])
    assert {name[:2]: split for name, split in splits(labels).items()} == {"tr": "train", "va": "val", "te": "test"}
    assert list(listing(labels).values()) == [[("car", BOX)]] * 3


@pytest.mark.parametrize(
    ("places", "files"),
    [
        ("path: /home/author/cars\ntrain: images/x\nval: images/y", {"data/d.yaml": None}),
        ("path: ../data\ntrain: images/x\nval: [images/y]", {"configs/d.yaml": None}),
        ("train: ROOT/data/images/x\nval: ROOT/data/images/y", {"configs/d.yaml": None}),
        (
            "train: autosplit_train.txt\nval: autosplit_val.txt",
            {
                "data/d.yaml": None,
                "data/autosplit_train.txt": "./images/x/a.png",
                "data/autosplit_val.txt": "./images/y/b.png",
            },
        ),
    ],
)
def test_ultralytics_yaml_finds_its_splits(tmp_path, places, files):
    description = next(iter(files))
    files = files | {description: places.replace("ROOT", str(tmp_path)) + "\nnames: {0: no}"}
    files |= {
        "data/images/x/a.png": IMAGE,
        "data/images/y/b.png": IMAGE,
        "data/labels/x/a.txt": YOLO,
        "data/labels/y/b.txt": "",
    }
    labels = read_labels(lay_out(tmp_path, files) / description)
    assert listing(labels) == {"a.png": [("no", BOX)], "b.png": []}
    assert splits(labels) == {"a.png": "train", "b.png": "val"}


def test_a_yolo_image_with_no_file_is_background_but_a_dota_one_is_unlabelled(tmp_path):
    for name, line, labelled in ("yolo", YOLO, True), ("dota", CAR, False):
        labels = read_labels(lay_out(tmp_path / name, {"a.png": IMAGE, "b.png": IMAGE, "a.txt": line}))
        assert labels.scenes[1].labelled is labelled


def test_yolo_boxes_and_outlines_in_one_file_keep_their_order(tmp_path):
    labels = read_labels(lay_out(tmp_path, {"a.png": IMAGE, "a.txt": YOLO + YOLO_TURNED + "1" + YOLO[1:]}))
    assert listing(labels) == {"a.png": [("0", BOX), ("0", TURNED), ("1", BOX)]}


def test_an_outline_becomes_the_kind_of_box_that_is_wanted(tmp_path):
    """A turned rectangle with a corner cut off: its upright box is narrower than that of the whole rectangle."""
    lay_out(tmp_path, {"a.json": labelme("polygon", [[30, 20], [66, 47], [67, 54], [64, 58], [24, 28]])})
    turned, upright = (read_labels(tmp_path, oriented=kind).scenes[0].objects.corners[0] for kind in (True, False))
    assert sorted(turned.round(3).tolist()) == sorted(POINTS)
    assert upright.ravel().tolist() == [24, 20, 67, 20, 67, 58, 24, 58]


def test_flags_are_kept(tmp_path):
    files = {
        "1/a.json": coco(iscrowd=1, area=5),
        "2/a.xml": voc("<difficult>1</difficult>" + BNDBOX),
        "3/a.txt": CAR[:-2] + "2",
    }
    crowd, *difficult = (read_labels(lay_out(tmp_path, files) / name).scenes[0].objects for name in "123")
    assert (crowd.crowd[0], crowd.difficult[0], crowd.areas[0]) == (True, False, 5)
    assert [objects.difficult.tolist() for objects in difficult] == [[True], [True]]


def test_two_formats_are_a_tie_that_format_settles(tmp_path):
    lay_out(tmp_path, {"a.png": IMAGE, "a.txt": CAR, "a.xml": voc(BNDBOX)})
    with pytest.raises(UserError, match=r"dota \(.*a.txt\) and voc \(.*a.xml\); choose with --format"):
        read_labels(tmp_path)
    assert read_labels(tmp_path, format="VOC").format == "voc"


def test_detections_saved_among_the_labels_are_not_labels(tmp_path):
    found = "image,label,score,x1,y1,x2,y2\na.png,ship,0.5,1,1,5,5\n"
    assert read_labels(lay_out(tmp_path, {"a.png": IMAGE, "a.txt": CAR, "found.csv": found})).classes == ("car",)
