"""Rules that hold for every format."""

import numpy as np
import pytest
from PIL import Image

from mmdet_rs.common.errors import UserError
from mmdet_rs.formats import match_classes, read_labels
from mmdet_rs.raster import Raster
from tests.formats.helpers import BNDBOX, BOX, CAR, IMAGE, coco, lay_out, listing, problems, splits, tags, voc


def test_r5_images_are_found_whatever_their_names(tmp_path):
    names = ["a.png", "b.jpg", "C.JPG", "d.tif", "v1.2 final.png", "港口.png", "e.png.jpg", "really jpeg.png"]
    files = {f"images/{name}": IMAGE for name in names} | {f"labels/{name[:-4]}.txt": CAR for name in names}
    lay_out(tmp_path, files | {"labels/lost.txt": CAR, "images/._a.png": b"resource fork"})
    Image.new("RGB", (100, 80)).save(tmp_path / "images" / "really jpeg.png", "JPEG")
    labels = read_labels(tmp_path)
    assert {scene.name: scene.size for scene in labels.scenes if scene.path} == dict.fromkeys(names, (100, 80))
    assert [str(problem) for problem in labels.problems] == [
        f"{tmp_path}/labels/lost.txt: no image is named 'lost'; not trained on"
    ]


def test_r6_an_empty_file_is_background(tmp_path):
    labels = read_labels(lay_out(tmp_path, {"a.png": IMAGE, "a.txt": CAR, "b.png": IMAGE, "b.txt": ""}))
    assert [(scene.labelled, len(scene.objects)) for scene in labels.scenes] == [(True, 1), (True, 0)]


@pytest.mark.parametrize(
    "text",
    [
        "imagesource:GoogleEarth\ngsd:null\n" + CAR,
        "10 20 40 20 40 30 10 30 car",
        "\ufeffimagesource:GF\r\ngsd:0.8\r\n\r\n10.0 20.0 40.0 20.0 40.0 30.0 10.0 30.0 car 0\r\n\r\n",
        "\n\n" + CAR.replace(" ", "\t"),
        CAR.replace(" ", ","),
        CAR.replace(" ", ", "),
        CAR.replace("0 ", "0,0 ").replace(" ", ";"),
        "Harbour survey 2024\nx1 y1 x2 y2 x3 y3 x4 y4 class difficult\n" + CAR,
        "# checked\n" + CAR[:-1] + " # a remark\n#" + CAR,
    ],
)
def test_r8_dota_text_however_it_was_saved(tmp_path, text):
    assert listing(read_labels(lay_out(tmp_path, {"a.png": IMAGE, "a.txt": text}))) == {"a.png": [("car", BOX)]}


def test_r9_each_faulty_box_is_counted_with_its_line_and_the_image_stays(tmp_path):
    lines = [
        "gsd:0.1",
        "10 20 40 20 40 30 10 30 car 0",
        "5 5 9 5 9 5 5 5 car 0",
        "40 20 40 30 10 30 10 20 car 0",
        "200 0 210 0 210 9 200 9 car 0",
        "90 0 110 0 110 9 90 9 Car 0",
        "0 0 9 9 9 0 0 9 car 0",
    ]
    lay_out(tmp_path, {"a.png": IMAGE, "a.txt": "\n".join(lines)})
    labels = read_labels(tmp_path)
    assert {problem.kind: problem.line for problem in labels.problems} == {
        "zero area": 3,
        "duplicate": 4,
        "outside the image": 5,
        "over the edge": 6,
        "class spelling": 6,
        "crossed corners": 7,
    }
    kept = [BOX, [90, 0, 110, 0, 110, 9, 90, 9], [0, 0, 9, 0, 9, 9, 0, 9]]
    assert listing(labels) == {"a.png": [("car", box) for box in kept]}
    assert len(read_labels(tmp_path, clean=False).scenes[0].objects) == 6


@pytest.mark.parametrize(("size", "box"), [((80, 100), (50, 10, 60, 40)), ((100, 80), (10, 20, 40, 30))])
def test_r11_labels_and_pixels_share_the_upright_frame(tmp_path, size, box):
    """The stored picture is 100 × 80. A tool that ignores EXIF states that size; one that heeds it states 80 × 100."""
    stored, exif = np.zeros((80, 100, 3), np.uint8), Image.Exif()
    stored[20:30, 10:40], exif[0x0112] = 255, 6
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif, quality=100)
    inner = tags("bndbox", **dict(zip(("xmin", "ymin", "xmax", "ymax"), box)))
    scene = read_labels(lay_out(tmp_path, {"a.xml": voc(inner, size=size)})).scenes[0]
    bright = np.argwhere(Raster(scene.path).read()[0][..., 0] > 128)[:, ::-1]
    corners = scene.objects.corners[0]
    assert scene.size == (80, 100)
    assert [*corners.min(0), *corners.max(0)] == [*bright.min(0), *bright.max(0) + 1] == [50, 10, 60, 40]


def test_r12_classes_are_matched_by_name_across_files(tmp_path):
    first = coco("a.png", [{"id": 1, "name": "car"}, {"id": 2, "name": "ship"}])
    second = coco("b.png", [{"id": 1, "name": "Ship"}, {"id": 2, "name": "car"}])
    labels = read_labels(lay_out(tmp_path, {"train.json": first, "val.json": second}))
    assert listing(labels) == {"a.png": [("car", BOX)], "b.png": [("ship", BOX)]}
    assert [scene.objects.labels[0] for scene in match_classes(labels, ["ship", "car"]).scenes] == [1, 0]
    with pytest.raises(UserError, match=r"val.json: unknown class 'ship'; is it 'shlp'\?"):
        match_classes(labels, ["car", "shlp"])


def test_t8_namesakes_in_two_folders_keep_their_own_labels(tmp_path):
    files = {f"images/{site}/a.png": IMAGE for site in "xy"}
    files |= {f"labels/{site}/a.txt": CAR.replace("car", site) for site in "xy"}
    assert listing(read_labels(lay_out(tmp_path, files))) == {"x/a.png": [("x", BOX)], "y/a.png": [("y", BOX)]}


@pytest.mark.parametrize("given", ["annotations", "annotations/val.json"])
def test_images_are_found_beside_a_label_folder_or_file(tmp_path, given):
    lay_out(tmp_path, {"annotations/val.json": coco(), "images/val/a.png": IMAGE, "images/train/b.png": IMAGE})
    assert [scene.path for scene in read_labels(tmp_path / given).scenes] == [tmp_path / "images/val/a.png"]


def test_a_relative_path_reads_the_same(tmp_path, monkeypatch):
    files = {f"{split}/{name}": item for split in ("train", "val") for name, item in (("a.png", IMAGE), ("a.txt", CAR))}
    monkeypatch.chdir(lay_out(tmp_path, files))
    assert splits(read_labels(".")) == {"train/a.png": "train", "val/a.png": "val"}


def test_a_damaged_image_is_named_and_the_rest_are_read(tmp_path):
    labels = read_labels(lay_out(tmp_path, {"a.png": IMAGE, "a.txt": CAR, "b.png": b"\x89PNG", "b.txt": CAR}))
    assert problems(labels) == {"unreadable image": 1}
    assert [scene.path is not None for scene in labels.scenes] == [True, False]


HEADER = "image,label,xmin,ymin,xmax,ymax\n"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": CAR + "10 20 40 car 0"}, "a.txt:2: has 5 numbers"),
        ({"a.txt": CAR + CAR.replace("40", "nan")}, "a.txt:2: 'nan' is not a usable number"),
        ({"a.txt": CAR.encode() + CAR.replace("car", "é").encode("cp1252")}, "a.txt:2: not UTF-8"),
        ({"a.txt": CAR.encode("utf-16")}, "a.txt:1: not UTF-8"),
        ({"a.txt": "0 .5 .5 .1 .1\n1 .5 .5 .1 .1", "classes.txt": "car"}, "a.txt:2: class 1 is not among"),
        ({"a.txt": "0 .5 .5 .1 .1\n0 50 40 10 10"}, "a.txt:2: its coordinates are not fractions"),
        ({"a.txt": "0 .5 .5 .1 .1", "d.yaml": "names:\n  - [car"}, "d.yaml:2: not valid YAML"),
        ({"a.txt": "(1,2),(3,4),11"}, "a.txt:1: 11 is not an NWPU class"),
        ({"a.xml": voc(BNDBOX, tags("bndbox", xmin=1))}, "a.xml:5: not a VOC object .'ymin' is missing"),
        ({"a.xml": "\n" + voc(BNDBOX)[:-5]}, "a.xml:6: not valid XML"),
        ({"a.json": coco(category_id=9)}, r"a.json:\d+: annotation 1: unknown category_id 9"),
        ({"a.json": coco(image_id=9)}, "annotation 1: unknown image_id 9"),
        ({"a.json": coco(bbox=[1, 2, 3, 4, 0.5])}, "annotation 1: not a COCO box"),
        ({"a.json": coco(bbox=[1, 2, float("nan"), 4])}, "annotation 1: a coordinate or score is not a usable"),
        ({"a.json": '{"images": [\n{]}'}, "a.json:2: not valid JSON"),
        ({"a.csv": HEADER + "a.png,car,1,2,3,4\na.png,car,1,2,,4"}, "a.csv:3: '' is not a usable number"),
        ({"a.csv": HEADER + "a.png,car,1,2,3,4\na.png,,1,2,3,4"}, "a.csv:3: not a usable label"),
        ({"a.csv": HEADER + 'a.png,car,1,2,"1,300",4'}, "a.csv:2: the comma in '1,300'"),
        ({"a.csv": HEADER + "a.png,car,.1,.2,.3,.4"}, "a.csv: every coordinate is between 0 and 1"),
        ({"a.csv": HEADER + "a.png,car,5e5,4e6,6e5,5e6\n" * 2}, "a.csv: every box lies outside its image"),
        ({"x/a.txt": CAR, "y/a.txt": CAR.replace("10", "11")}, "y/a.txt: labels .* differently from .*x/a.txt"),
        ({"labels.zip": b"PK"}, "labels.zip: is an archive"),
        ({"labels.json": [{"boxes": []}]}, "labels.json: not labels in any known format"),
        ({"a.csv": HEADER}, "its label files name no image"),
        ({"b.json": ""}, "b.json: is empty"),
        ({}, "holds no labels"),
    ],
)
def test_bad_input_names_the_file_the_line_and_the_cause(tmp_path, files, message):
    with pytest.raises(UserError, match=message) as error:
        read_labels(lay_out(tmp_path, {"a.png": IMAGE, **files}))
    assert "\n" not in str(error.value) and "; " in str(error.value)


def test_a_csv_that_turns_untidy_after_many_rows_is_read_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr("mmdet_rs.formats.table._BATCH", 2)
    rows = [f"a.png,car,{x},20,40,30" for x in range(5)] + ["", "b.png,,,,,", "a.png,car,9,9,9,9"]
    labels = read_labels(lay_out(tmp_path, {"a.csv": HEADER + "\n".join(rows)}))
    assert [scene.objects.corners[:, 0, 0].tolist() for scene in labels.scenes] == [[0, 1, 2, 3, 4], []]
    assert [(problem.kind, problem.line) for problem in labels.problems] == [("zero area", 9)]


def test_a_csv_with_no_class_column_says_so(tmp_path):
    labels = read_labels(lay_out(tmp_path, {"a.csv": "image,what,x1,y1,x2,y2\na.png,car,10,20,40,30"}))
    assert (labels.classes, problems(labels)) == (("object",), {"no class column": 1})
    assert labels.problems[0].message.endswith("its columns are image, what, x1, y1, x2, y2")
    assert read_labels(tmp_path, class_column="what").classes == ("car",)


def test_a_coco_file_that_only_lists_images_does_not_label_them_as_empty(tmp_path):
    listed = {key: value for key, value in coco().items() if key != "annotations"}
    assert not read_labels(lay_out(tmp_path, {"a.png": IMAGE, "a.json": listed})).scenes[0].labelled
