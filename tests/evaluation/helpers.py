"""Small collections, and the same data in pycocotools' form."""

import contextlib
import io

import numpy as np

from mmdet_rs.formats.records import Collection, Objects, Scene
from mmdet_rs.geometry.boxes import fit_boxes, to_corners


def boxes(rows, labels=0, scores=np.nan, **flags):
    """Objects from rows of 4 or 5 numbers."""
    return Objects.of(to_corners(np.array(rows, float)) if len(rows) else (), labels, scores, **flags)


def collection(*parts, classes=("car",), **scene):
    return Collection(classes, [Scene(f"{index}.png", objects, **scene) for index, objects in enumerate(parts)])


def lattice(count, side=10):
    """Horizontal boxes that do not touch."""
    origins = np.stack(np.divmod(np.arange(count), 50), 1) * 2 * side
    return np.hstack([origins, origins + side])


def as_coco(labels, detections):
    """A COCO label file's content, and the list of results."""

    def entries(source):
        for scene, labelled in zip(source.scenes, labels.scenes):
            objects = scene.objects
            for row, (x1, y1, x2, y2) in enumerate(fit_boxes(objects.corners, False).tolist()):
                entry = {"image_id": labelled.id, "category_id": int(objects.labels[row]) + 1}
                yield entry | {"bbox": [x1, y1, x2 - x1, y2 - y1]}, objects, row

    annotations = [
        entry | {"id": index + 1, "iscrowd": int(objects.crowd[row]), "area": float(objects.areas[row])}
        for index, (entry, objects, row) in enumerate(entries(labels))
    ]
    truth = {
        "info": {},
        "images": [{"id": s.id, "file_name": s.name, "width": 4096, "height": 4096} for s in labels.scenes],
        "categories": [{"id": index + 1, "name": name} for index, name in enumerate(labels.classes)],
        "annotations": annotations,
    }
    return truth, [entry | {"score": float(objects.scores[row])} for entry, objects, row in entries(detections)]


def pycocotools_curves(labels, detections, bands=None, cap=100):
    """pycocotools' precision ``(IoU, recall, class, band)`` and recall ``(IoU, class, band)``, NaN where absent."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset, results = as_coco(labels, detections)
        truth.createIndex()
        run = COCOeval(truth, truth.loadRes(results), "bbox")
        run.params.maxDets = [cap]
        if bands:
            run.params.areaRng = [[0, 1e10], *([low**2, high**2] for low, high in bands)]
        run.evaluate()
        run.accumulate()
    return [np.where(run.eval[key] < 0, np.nan, run.eval[key])[..., 0] for key in ("precision", "recall")]
