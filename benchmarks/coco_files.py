"""Write COCO labels and results of any size, with the real files' fields and proportions."""

import json
from pathlib import Path

import numpy as np
from pycocotools import mask as rle

from mmext.data import Coco
from mmext.data.generated import save_text

WIDTH, HEIGHT = 640, 480
OBJECTS_AN_IMAGE = 860_000 / 118_000
_CLASSES = Coco.METAINFO["classes"]
_SHAPES = 4000  # objects repeat this many outlines, so that a large file is quick to write


def _shapes(rng: np.random.Generator) -> tuple[np.ndarray, list[list[float]]]:
    """Return boxes of all three of COCO's sizes, and an outline of about 24 points in each."""
    sides = np.exp(rng.uniform(2.3, 5.8, (_SHAPES, 1)) + rng.uniform(-0.3, 0.3, (_SHAPES, 2)))
    corners = rng.random((_SHAPES, 2)) * ((WIDTH, HEIGHT) - sides)
    outlines = []
    for corner, side in zip(corners, sides, strict=True):
        angles = np.linspace(0, 2 * np.pi, rng.integers(6, 43), endpoint=False)
        points = corner + side * (1 + np.stack([np.cos(angles), np.sin(angles)], 1)) / 2
        outlines.append(points.round(2).ravel().tolist())
    return np.hstack([corners, sides]).round(2), outlines


def _objects(images: int) -> np.ndarray:
    """Return each object's image, category and shape. The first category is as common as COCO's person."""
    rng, count = np.random.default_rng(1), round(images * OBJECTS_AN_IMAGE)
    categories = np.where(rng.random(count) < 0.3, 0, rng.integers(len(_CLASSES), size=count)) + 1
    return np.stack([rng.integers(images, size=count) + 1, categories, rng.integers(_SHAPES, size=count)], 1)


def write_labels(root: Path, split: str, images: int) -> Path:
    boxes, outlines = _shapes(np.random.default_rng(0))
    shapes = [
        json.dumps({"segmentation": [outline], "area": box[2] * box[3] * np.pi / 4, "bbox": box})[1:-1]
        for box, outline in zip(boxes.tolist(), outlines, strict=True)
    ]
    annotations = ", ".join(
        f'{{{shapes[shape]}, "iscrowd": {int(i % 100 == 0)}, "image_id": {image}, "category_id": {kind}, "id": {i}}}'
        for i, (image, kind, shape) in enumerate(_objects(images).tolist(), 1)
    )
    extras = {"license": 1, "coco_url": "u" * 56, "flickr_url": "u" * 64, "date_captured": "2013-11-14 17:28:25"}
    rest = {
        "info": {},
        "images": [
            {"id": i, "file_name": f"{i:012}.jpg", "width": WIDTH, "height": HEIGHT, **extras}
            for i in range(1, images + 1)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(_CLASSES, 1)],
    }
    path = root / "annotations" / f"instances_{split}.json"
    save_text(f'{json.dumps(rest)[:-1]}, "annotations": [{annotations}]}}', path)
    return path


def write_results(path: Path, images: int, count: int, masks: bool) -> None:
    """A third of the detections lie near an object of `write_labels`; the rest are false."""
    boxes, outlines = _shapes(np.random.default_rng(0))
    rng, objects = np.random.default_rng(2), _objects(images)
    rows, false = objects[rng.integers(len(objects), size=count)], rng.random(count) < 2 / 3
    rows[false, 0], rows[false, 2] = (rng.integers(limit, size=false.sum()) for limit in (images, _SHAPES))
    rows[false, 0] += 1
    found = boxes[rows[:, 2]]
    found = (found + rng.normal(0, 0.06, found.shape) * found[:, [2, 3, 2, 3]]).astype(np.float32)
    scores = (rng.random(count) * np.where(false, 0.6, 1)).astype(np.float32)
    detections = [
        {"image_id": image, "category_id": kind, "bbox": box, "score": score}
        for (image, kind, _), box, score in zip(rows.tolist(), found.tolist(), scores.tolist(), strict=True)
    ]
    if masks:
        shifted = [(np.array(outline) + rng.normal(0, 2)).tolist() for outline in outlines]
        counts = [mask["counts"].decode() for mask in rle.frPyObjects(shifted, HEIGHT, WIDTH)]
        for detection, shape in zip(detections, rows[:, 2].tolist(), strict=True):
            detection["segmentation"] = {"size": [HEIGHT, WIDTH], "counts": counts[shape]}
    save_text(json.dumps(detections), path)
