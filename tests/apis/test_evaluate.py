"""``eval`` as a user meets it: from files, and with a perfect detector over whole scenes."""

import csv
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import shapely

from mmdet_rs.apis.evaluate import evaluate
from mmdet_rs.cli.main import main
from mmdet_rs.common.errors import UserError
from mmdet_rs.formats import read_labels
from mmdet_rs.geometry.boxes import to_corners
from tests.apis.prediction.scenes import lattice, paint, perfect, write_picture
from tests.evaluation.helpers import as_coco, pycocotools_curves
from tests.evaluation.test_scores import random_case
from tests.helpers import dota_line

HEADER = "image,label,score,x1,y1,x2,y2,x3,y3,x4,y4\n"
BOX = np.array([[10, 10, 30, 20]])
CORNERS = "10,10,30,10,30,20,10,20"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def scene(folder, name, boxes=BOX, size=(64, 64), label="car", painted=None):
    """An image and its DOTA labels; a ``label`` of None leaves those out, and a ``size`` of None the image."""
    if size:
        write_picture(folder / "images" / f"{name}.png", paint(*size, boxes if painted is None else painted))
    if label:
        write(folder / "labelTxt" / f"{name}.txt", "".join(dota_line(box, label) for box in to_corners(boxes)))
    return folder


def detections(folder, *images):
    return write(folder / "found.csv", HEADER + "".join(f"{image},car,0.9,{CORNERS}\n" for image in images))


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs ``mmdet-rs eval``, and gives its exit status, output and messages."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mmdet-rs", "eval", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("column, flags", [("ap_11_point", []), ("ap_all_points", ["--all-points"])])
def test_e4_dota_detections_give_the_official_evaluators_ap(shared_data, run, column, flags):
    dota = shared_data / "dota"
    status, out, _ = run(dota / "detections", "--data", dota / "all_labels", "--protocol", "dota", "--json", *flags)
    expected = {
        row["class"]: float(row[column]) for row in csv.DictReader((dota / "expected_ap.csv").read_text().split())
    }
    scores = json.loads(out)
    assert status == 0 and {name: row["AP50"] for name, row in scores["per_class"].items()} == pytest.approx(
        expected, abs=1e-6
    )
    assert scores["AP50"] == pytest.approx(np.mean([*expected.values()]), abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_coco_files_with_duplicates_and_outlines_equal_pycocotools(tmp_path, run, seed):
    labels, found = random_case(seed, stated_areas=True)
    truth, results = as_coco(labels, found)
    for item in truth["annotations"]:  # A diamond in each box, which pycocotools' bbox scores never look at.
        x, y, w, h = item["bbox"]
        item["segmentation"] = [[x + w / 2, y, x + w, y + h / 2, x + w / 2, y + h, x, y + h / 2]]
    files = write(tmp_path / "results.json", json.dumps(results)), write(tmp_path / "labels.json", json.dumps(truth))
    scores = json.loads(run(files[0], "--data", files[1], "--protocol", "coco", "--json")[1])
    precision, _ = pycocotools_curves(labels, found)
    assert (scores["AP"], scores["AP_small"]) == pytest.approx(np.nanmean(precision[..., :2], (0, 1, 2)), abs=1e-9)


def test_e1_e2_2000_objects_in_one_tiled_scene_count_once_each(tmp_path):
    boxes = lattice(660, 460, pitch=11, box=(6, 4))[:2000]
    detector = perfect()
    scores = evaluate(detector, scene(tmp_path, "port", boxes, (660, 460))).to_dict()
    assert detector.network.windows > 20
    assert (scores["AP"], scores["objects"], scores["detections"], scores["unit"]) == (1, 2000, 2000, "scene")


@pytest.mark.parametrize("oriented, task", [(True, 1), (False, 2)])
@pytest.mark.parametrize("layout", ["images alone", "test split"])
def test_e3_without_labels_it_says_so_first_and_writes_a_file_for_every_class(tmp_path, capsys, layout, oriented, task):
    data, detector = tmp_path / "data", perfect(oriented=oriented)
    scene(data / "test", "P1", label=None)
    if layout == "test split":
        scene(data / "train", "P2")
    with pytest.raises(UserError, match=r"no labels.*--out"):
        evaluate(detector, data)
    assert not detector.network.batches
    assert evaluate(detector, data, out=tmp_path / "out") is None
    said = capsys.readouterr().err
    assert said.index("no labels") < said.index("1/1")
    files = {file.name: file.read_text().split() for file in (tmp_path / "out").rglob("*.*")}
    assert files.keys() == {f"Task{task}_car.txt", f"Task{task}_ship.txt"} and files[f"Task{task}_ship.txt"] == []
    image, _, *box = files[f"Task{task}_car.txt"]
    points = np.array(box, float).reshape(-1, 2)
    assert (image, len(points)) == ("P1", 4 if oriented else 2)
    assert [*points.min(0), *points.max(0)] == pytest.approx(BOX[0], abs=0.01)


def test_the_dota_protocol_writes_a_submission_that_scores_the_same(tmp_path):
    data = scene(tmp_path / "data", "P1", lattice(128, 64), (128, 64), painted=lattice(128, 64)[:3])
    scores = evaluate(perfect(), data, protocol="dota", out=tmp_path / "out").to_dict()
    assert scores["AP50"] == pytest.approx(6 / 11)
    assert evaluate(tmp_path / "out" / "submission-task2", data, protocol="dota").to_dict()["AP50"] == scores["AP50"]


def test_e6_the_table_and_the_json_state_how_they_were_made(tmp_path, run):
    found, data = detections(tmp_path, "a"), scene(tmp_path / "data", "a", size=None, label="car")
    scores = json.loads(run(found, "--data", data, "--json", "--out", tmp_path / "out")[1])
    assert (scores["protocol"], scores["iou"], scores["unit"], scores["AP_8_16"]) == ("tiny", "horizontal", "scene", 1)
    assert json.loads((tmp_path / "out" / "metrics.json").read_text()).items() >= scores.items()
    table = run(found, "--data", data, "--protocol", "dota", "--oriented")[1]
    assert all(words in table for words in ("Protocol dota Task 1", "oriented IoU", "per scene", "100.0"))


@pytest.mark.parametrize("given_as", ["list", "file", "folder"])
def test_e7_a_chosen_tenth_is_scored_alone_and_otherwise_the_rest_is_missed(tmp_path, given_as):
    for index in range(20):
        data = scene(tmp_path / "data", f"p{index}", size=None)
    found = detections(tmp_path, "p3.png", "p7.png")
    whole = evaluate(found, data).to_dict()
    assert (whole["AP"], whole["recall"]) == pytest.approx((11 / 101, 0.1)) and "18 of 20" in whole["notes"][0]
    subset = {
        "list": ["p3", "p7.png"],
        "file": write(tmp_path / "some.txt", "\ufeff# chosen\r\nimages/P3.jpg\r\n\r\n p7 \r\np7\r\n"),
        "folder": scene(scene(tmp_path / "some", "p3"), "p7"),
    }[given_as]
    part = evaluate(found, data, subset=subset).to_dict()
    assert part["AP"] == 1 and "a subset of 2 of 20 images" in part["statement"] and part["notes"] == []


def test_the_validation_split_is_the_default_and_others_can_be_chosen(tmp_path, run):
    for split, name in ("train", "a"), ("train", "b"), ("val", "c"), ("test", "d"):
        scene(tmp_path / "data" / split, name)
    arguments = detections(tmp_path, "a", "c"), "--data", tmp_path / "data", "--json"
    _, out, said = run(*arguments)
    assert "Scoring the val split" in said and "val split" in json.loads(out)["statement"]
    assert json.loads(out)["AP"] == 1 and "not chosen" in json.loads(out)["notes"][0]
    for split, images in ("train", 2), ("all", 4):
        scores = json.loads(run(*arguments, "--split", split)[1])
        assert (scores["images"], scores["recall"]) == (images, 0.5)
    assert "no detection on the images chosen" in run(*arguments, "--split", "test")[2]


def test_a_name_that_two_splits_share_means_the_scored_one_unless_it_says_otherwise(tmp_path):
    scene(tmp_path / "data" / "train", "1", BOX + 25)
    scene(tmp_path / "data" / "val", "1")
    assert evaluate(detections(tmp_path, "1.png"), tmp_path / "data").to_dict()["AP"] == 1
    with pytest.raises(UserError, match="no detection on the images chosen"):
        evaluate(detections(tmp_path, "train/images/1.png"), tmp_path / "data")


def test_r14_a_model_looks_only_within_a_scenes_region(tmp_path):
    labels = read_labels(scene(tmp_path, "a", BOX, (600, 64), painted=[*BOX, [500, 10, 520, 20]]))
    assert evaluate(perfect(), labels).to_dict()["detections"] == 2
    labels.scenes[0], detector = replace(labels.scenes[0], region=shapely.box(0, 0, 50, 64)), perfect()
    scores = evaluate(detector, labels).to_dict()
    assert (scores["AP"], scores["detections"], detector.network.windows) == (1, 1, 1)


def test_r12_a_models_classes_are_paired_with_the_labels_by_name(tmp_path):
    data = scene(scene(tmp_path, "a", label="Small-Car"), "b", label="bus")
    scene(data, "lost", size=None, label="bus")
    scores = evaluate(perfect(classes=("small car", "ship")), data).to_dict()
    assert {name: row["recall"] for name, row in scores["per_class"].items()} == {"bus": 0, "Small-Car": 1}
    assert "image is absent or unreadable: 1" in scores["notes"][0] and "no class 'bus'" in scores["notes"][1]
    with pytest.raises(UserError, match="but the model finds 'car', 'ship'"):
        evaluate(perfect(), data)


def test_unnamed_labels_suit_a_model_of_one_class(tmp_path):
    assert evaluate(perfect(classes=("roof",)), scene(tmp_path, "a", label="object")).to_dict()["AP"] == 1


def coco_line(image=1, category=1, score=0.9, x=10):
    return json.dumps({"image_id": image, "category_id": category, "bbox": [x, 10, 20, 10], "score": score})


@pytest.mark.parametrize(
    "name, last, cause",
    [
        ("found.csv", f"b,car,0.9,{CORNERS}", "unknown image 'b'"),
        ("found.csv", f"a,cra,0.9,{CORNERS}", "unknown class 'cra'"),
        ("found.csv", f"a,car,NaN,{CORNERS}", "NaN"),
        ("found.csv", f"a,car,,{CORNERS}", "not a usable number"),
        ("found.csv", "a,car,0.9,inf,10,30,10,30,20,10,20", "inf"),
        ("Task2_car.txt", "b 0.9 10 10 30 20", "unknown image 'b'"),
        ("Task2_car.txt", "a 0.9 10 nan 30 20", "nan"),
        ("found.json", coco_line(image=7), "unknown image"),
        ("found.json", coco_line(category=7), "unknown category"),
        ("found.json", coco_line(score=np.nan), "number"),
        ("found.json", coco_line(x=np.nan), "number"),
    ],
)
def test_an_unknown_image_or_class_or_nan_is_one_line_that_names_its_line(tmp_path, run, name, last, cause):
    text = {
        "csv": f"{HEADER}a,car,0.9,{CORNERS}\n{last}\n",
        "txt": f"a 0.9 10 10 30 20\n\n{last}\n",
        "json": f"[\n{coco_line()},\n{last}\n]",
    }[name.rpartition(".")[2]]
    data = scene(tmp_path / "data", "a", size=None)
    status, out, said = run(write(tmp_path / name, text), "--data", data, "--json", "--out", tmp_path / "out")
    assert (status, out, said.count("\n")) == (1, "", 1) and f"{name}:3: " in said and cause in said
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "line, cause",
    [
        ("found.csv --data data --protocol voc", "choose one of tiny, coco, dota"),
        ("found.csv --data data --split dev", "choose from train, val, test, all"),
        ("found.csv --data data --out found.csv", "found.csv: is a file"),
        ("found.csv --data data --size 320", "--size is for weights"),
        ("found.csv --data data --subset some.txt", "some.txt:2: unknown image 'z'"),
        ("found.csv --data data --subset none.txt", "none.txt: no such file"),
        ("found.csv --data photos", "no labels to score against"),
        ("found.csv --data nowhere", "nowhere: no such file"),
        ("lost.csv --data data", "lost.csv: no such file"),
        ("lost.pth --data data", "lost.pth: no such file"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, monkeypatch, run, line, cause):
    monkeypatch.chdir(tmp_path)
    scene(tmp_path / "data", "a"), scene(tmp_path / "photos", "a", label=None)
    detections(tmp_path, "a"), write(tmp_path / "some.txt", "a\nz\n")
    status, out, said = run(*line.split())
    assert (status, out, said.count("\n")) == (1, "", 1) and cause in said


def test_ready_detections_need_no_torch_mmdet_or_opencv(tmp_path):
    program = (
        "import sys; sys.modules.update(torch=None, mmdet=None, mmengine=None, cv2=None)\n"
        "from mmdet_rs.cli.main import main; main()"
    )
    arguments = "eval", detections(tmp_path, "a"), "--data", scene(tmp_path / "data", "a", BOX + 25), "--out", tmp_path
    subprocess.run([sys.executable, "-c", program, *arguments], check=True, capture_output=True)
    assert "Worst misses" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_run_folder_is_scored_as_training_scored_it_and_keeps_its_history(tiny_run, tmp_path, run):
    folder = tiny_run()
    status, _, _ = run(folder, "--data", folder.parent / "data", "--split", "val", "--out", tmp_path)
    trained, again = (json.loads((place / "metrics.json").read_text()) for place in (folder, tmp_path))
    assert status == 0 and again["history"] and again["detections"]
    assert all(again[key] == trained[key] for key in ("history", "images", "detections", "per_class"))
