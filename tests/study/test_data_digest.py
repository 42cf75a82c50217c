import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle

from mmext.data import ADE20K, Coco
from mmext.engine.data_digest import data_digest


def test_masks_count_by_their_labels_and_images_by_their_size(data):
    def digest(root, sample=None):
        return data_digest(ADE20K(data_root=str(root), split="training"), sample)

    original = digest(data / "ade20k")
    copy = Path(shutil.copytree(data / "ade20k", "moved"))
    for path in (masks := sorted((copy / "annotations/training").iterdir())):
        Image.open(path).convert("RGB").save(path, compress_level=0)
    assert digest(copy) == digest(copy, 500) == original

    content, labels = masks[2].read_bytes(), np.array(Image.open(masks[2]))
    labels[0, 0] = 9
    Image.fromarray(labels).save(masks[2], compress_level=0)
    assert masks[2].stat().st_size == len(content) and digest(copy) != original
    masks[2].write_bytes(content)
    image = next((copy / "images/training").iterdir())
    Image.open(image).save(image, quality=10)
    assert digest(copy) != original


@pytest.fixture
def coco_digest(data):
    """Return a function that edits the labels, and fingerprints them."""
    path = Path(shutil.copytree(data / "coco", "coco"), "annotations/instances_train2017.json")
    text = path.read_text()

    def digest(edit, sample=None):
        edit(content := json.loads(text))
        path.write_text(json.dumps(content))
        return data_digest(Coco(data_root="coco", split="train2017"), sample)

    return digest


def test_another_export_of_the_same_objects_is_the_same_data(coco_digest):
    square = [[10.0, 10.0, 30.0, 10.0, 30.0, 30.0, 10.0, 30.0]]

    def as_polygon(content):
        content["annotations"][0].update(segmentation=square, bbox=[10.1, 10, 20, 20])

    def exported_again(content):
        drawn = rle.frPyObjects(square, 96, 128)[0]
        content["annotations"][0].update(segmentation=drawn | {"counts": drawn["counts"].decode()})
        content["annotations"][0].update(bbox=np.float32([10.1, 10, 20, 20]).tolist())
        for part, key in (("images", "id"), ("annotations", "image_id")):
            content[part] = [entry | {key: 100 - entry[key]} for entry in reversed(content[part])]

    for sample in (None, 2):
        assert coco_digest(as_polygon, sample) == coco_digest(exported_again, sample)


@pytest.mark.parametrize(
    ("change", "sample"),
    [
        ({"category_id": 50}, 1),
        ({"bbox": [1, 1, 9, 9]}, 1),
        ({"iscrowd": 1}, 1),
        ({"segmentation": [[1, 1, 9, 1, 9, 9]]}, None),
    ],
)
def test_one_changed_object_is_other_data(coco_digest, change, sample):
    assert coco_digest(lambda content: content["annotations"][-1].update(change), sample) != coco_digest(len, sample)
