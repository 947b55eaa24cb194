"""Dividing a data set."""

import numpy as np
import pytest

from mmdet_rs.common.errors import UserError
from mmdet_rs.formats import Collection, Objects, Scene
from mmdet_rs.geometry.boxes import to_corners
from mmdet_rs.tiling.split import select_split

ONE = Objects.of(to_corners(np.array([[10, 10, 20, 20]])))


def names(scenes, split, **options):
    return {scene.name for scene in select_split(Collection(("car",), scenes), split, **options).scenes}


def test_published_splits_are_honoured():
    scenes = [Scene(f"{split}{i}", ONE, split=split) for split in ("train", "val", "test") for i in range(5)]
    for split in "train", "val", "test":
        assert names(scenes, split) == {f"{split}{i}" for i in range(5)}


def test_validation_comes_from_the_training_scenes_where_only_a_test_set_is_published():
    scenes = [Scene(f"{split}{i}", ONE, split=split) for split in ("train", "test") for i in range(10)]
    train, val = names(scenes, "train"), names(scenes, "val")
    assert (len(train), len(val), train | val) == (8, 2, {f"train{i}" for i in range(10)})


@pytest.mark.parametrize("pattern", ["P{}__1024__{}___0.png", "P{}_jpg.rf.0a{}.jpg"])
def test_parts_of_one_source_stay_together_and_the_seed_decides_where(pattern):
    scenes = [Scene(pattern.format(source, 824 * i), ONE) for source in range(10) for i in range(3)]
    parts = [{name[:2] for name in names(scenes, split, ratios=(7, 1, 2))} for split in ("train", "val", "test")]
    assert [len(part) for part in parts] == [7, 1, 2] and len(set.union(*parts)) == 10
    assert names(scenes, "val") == names(scenes[::-1], "val") != names(scenes, "val", seed=1)


def test_n10_every_part_gets_objects_where_few_images_have_any():
    scenes = [Scene(str(i), ONE if i < 2 else Objects.of()) for i in range(90)]
    assert [len(names(scenes, split) & {"0", "1"}) for split in ("train", "val")] == [1, 1]


def test_a_single_scene_is_split_by_area_with_no_pixel_on_both_sides():
    boxes = np.array([[x, 10, x + 10, 20] for x in range(0, 1000, 100)])
    whole = Collection(("car",), [Scene("a", Objects.of(to_corners(boxes)), size=(1000, 200))])
    train, val = (select_split(whole, split).scenes[0] for split in ("train", "val"))
    assert (train.region.bounds, val.region.bounds) == ((0, 0, 755, 200), (755, 0, 1000, 200))
    assert (len(train.objects), len(val.objects)) == (8, 2)


def row_of(labels):
    boxes = np.array([[20 * i, 10, 20 * i + 10, 20] for i in range(len(labels))])
    return Objects.of(to_corners(boxes), labels)


def targets(scenes, split, **options):
    part = select_split(Collection(("car", "ship", "plane"), scenes), split, **options).scenes
    return np.bincount(np.concatenate([s.objects.labels[~s.objects.difficult] for s in part]), minlength=3).tolist()


@pytest.mark.parametrize("seed", range(6))
def test_a_held_out_scene_that_would_take_a_class_with_it_is_cut_by_area(seed):
    scenes = [Scene(str(label), row_of([label] * 50), size=(1000, 30)) for label in range(3)]
    assert sorted(targets(scenes, "train", seed=seed)) == [40, 50, 50]
    assert sorted(targets(scenes, "val", seed=seed)) == [0, 0, 10]


@pytest.mark.parametrize("end", [1, -1])
def test_a_cut_by_area_leaves_training_a_class_that_lies_at_either_end(end):
    scenes = [Scene("a", row_of(([0] * 40 + [1] * 10)[::end]), size=(1000, 30))]
    assert (targets(scenes, "train"), targets(scenes, "val")) == ([30, 10, 0], [10, 0, 0])


def test_unlabelled_images_are_in_no_part():
    scenes = [Scene("a", ONE), Scene("b", ONE), Scene("c", Objects.of(), labelled=False)]
    assert names(scenes, "train") | names(scenes, "val") == {"a", "b"}
    with pytest.raises(UserError, match="no labelled images for the test split"):
        names(scenes, "test")
