"""What the facts about a data set mean for training."""

from collections.abc import Iterator
from typing import Any

from ...tiling.split import FEW_OBJECTS

WINDOW = 640  # the default input of every model


def advise(facts: dict[str, Any]) -> list[str]:
    """Things worth knowing that are no fault of any one file."""
    return [*_about_labels(facts), *(_about_imagery(facts["imagery"]) if facts["imagery"] else ())]


def _about_labels(facts: dict[str, Any]) -> Iterator[str]:
    if not facts["format"]:
        yield "There are no labels here: this can be predicted on, but not trained on."
        return
    if not facts["images_found"]:
        yield "There are no images here: detections can be scored against these labels, but nothing can be trained."
    used, images, windows = facts["images_with_objects"], facts["images"], facts["windows"]
    favoured = "Training favours those, and still shows some background."
    if not facts["objects"]:
        yield "No image has any object."
    elif used < images / 4:
        yield f"Only {used:,} of {images:,} images {'has' if used == 1 else 'have'} objects. {favoured}"
    elif windows["with_objects"] < windows["count"] / 4:
        share = f"{windows['with_objects']:,} of {windows['count']:,} windows of {windows['size']} px"
        yield f"Objects lie in only {share}. {favoured} If the rest was never labelled, give --aoi."
    if rare := [name for name, found in facts["classes"].items() if 0 < found["objects"] < FEW_OBJECTS]:
        listed = ", ".join(rare[:10]) + ", …" * (len(rare) > 10)
        yield f"Classes with under {FEW_OBJECTS} objects (too few to learn, or misspelt): {listed}."


def _about_imagery(imagery: dict[str, Any]) -> Iterator[str]:
    kinds = imagery["kinds"]
    if any(kind["dtype"] == "complex" for kind in kinds):
        yield "Complex samples are read as their amplitude; the phase is not used."
    if len(kinds) > 1 and {(kind["bands"], kind["dtype"]) for kind in kinds} != {(1, "uint8"), (3, "uint8")}:
        examples = " and ".join(kind["example"] for kind in kinds[:2])
        yield f"The images differ in bands or type, as {examples} do. One model takes one kind; --bands may help."
    resolution = imagery["resolution_m"]
    if resolution and resolution["max"] > 1.5 * resolution["min"]:
        yield "The scenes differ in ground resolution. Training brings each to the median."


def train_options(facts: dict[str, Any]) -> list[str]:
    """``--oriented`` where a tenth of the boxes are turned; ``--resize`` where objects are as large as a window."""
    turned = facts["turned"] >= facts["objects"] / 10
    return ["--oriented"] * turned + ["--resize"] * (facts["object_size"]["median"] > WINDOW / 4)
