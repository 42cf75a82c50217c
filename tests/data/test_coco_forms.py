"""However a tool writes a COCO file, it holds the same objects."""

import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as rle

from mmext.data import CocoJson
from mmext.data.coco_values import encoded
from mmext.data.generated import save_image
from mmext.errors import UserError
from mmext.evaluation import CocoMetric
from tests.data.test_detection import coco, objects

CLASSES, NAMES, WIDTH, HEIGHT = ["cat", "café dog", "fox"], ["a.jpg", "sub/été b.jpg", "c.jpg"], 40, 30
BOXES = st.tuples(st.integers(0, 20), st.integers(0, 15), st.integers(1, 20), st.integers(1, 15))
OBJECTS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), BOXES, st.booleans()), min_size=1, max_size=6)
IDS = st.lists(st.sampled_from([0, 1, 2, 7, 900_100_000_001]), min_size=3, max_size=3, unique=True)
SPELLINGS = [str, str.upper, " {} ".format, lambda name: unicodedata.normalize("NFD", name)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("coco")
    for name in NAMES:
        save_image(Image.new("RGB", (WIDTH, HEIGHT)), folder / "x" / name)
    return folder


def drawn(x, y, w, h):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    mask[y : y + h, x : x + w] = 1
    return mask


def mask_forms(x, y, w, h):
    polygon, flat = [x, y, x + w, y, x + w, y + h, x, y + h], drawn(x, y, w, h).ravel("F")
    counts = np.diff([0, *np.flatnonzero(np.diff(flat, prepend=0)), flat.size]).tolist()
    compressed = rle.encode(drawn(x, y, w, h))["counts"].decode()
    polygons = [[polygon], polygon, [list(map(str, polygon))], [[1, 1, 2, 2], polygon]]
    return polygons + [{"size": [HEIGHT, WIDTH], "counts": form} for form in (counts, compressed)]


@given(OBJECTS, IDS, IDS, st.randoms(use_true_random=False))
def test_any_export_gives_the_same_objects_and_a_perfect_score(root, listed, image_ids, category_ids, random):
    def typed(number):
        return random.choice([int, float, str])(number)

    def some_of(**fields):
        return {name: value for name, value in fields.items() if random.random() < 0.6}

    def shuffled(items):
        return random.sample(items, len(items))

    def annotation(image, label, box, crowd):
        flags = [1, True, "1", "true", 1.0] if crowd else [0, False, "0", "False", None, ""]
        return {
            "image_id": typed(image_ids[image]),
            "category_id": typed(category_ids[label]),
            "segmentation": random.choice(mask_forms(*box)),
            **(dict if crowd else some_of)(iscrowd=random.choice(flags)),
            **some_of(id=0, bbox=list(map(typed, box)), area=typed(box[2] * box[3])),
        }

    content = {
        "images": [
            {"id": typed(key), "file_name": random.choice([SPELLINGS[i] for i in (0, 1, 3)])(name).replace("/", "\\")}
            | some_of(width=typed(WIDTH), height=typed(HEIGHT))
            for key, name in zip(image_ids, NAMES, strict=True)
        ],
        "categories": shuffled(
            [{"id": typed(k), "name": random.choice(SPELLINGS)(n)} for k, n in zip(category_ids, CLASSES, strict=True)]
        ),
        "annotations": [annotation(*one) for one in listed],
    }
    text = json.dumps(content, ensure_ascii=random.random() < 0.5, indent=random.choice([None, 1]))
    (root / "l.json").write_text(text, random.choice(["utf-8", "utf-8-sig", "utf-16"]), newline="\r\n")
    dataset = CocoJson(data_root=root, split="x", annotations="l.json", metainfo=dict(classes=CLASSES), test_mode=True)

    for image, record in enumerate(dataset.records()):
        assert (record["img_path"], record["width"], record["height"]) == (f"{root}/x/{NAMES[image]}", WIDTH, HEIGHT)
        for one, (_, label, box, crowd) in zip(record["instances"], [o for o in listed if o[0] == image], strict=True):
            assert (one["bbox_label"], one["xywh"], one["ignore_flag"]) == (label, list(box), crowd)
            assert one["area"] == box[2] * box[3]
            np.testing.assert_array_equal(rle.decode(encoded(one["mask"], record)), drawn(*box))

    found = [annotation(*one) | {"bbox": list(map(typed, one[2])), "score": typed(1)} for one in listed]
    (root / "found.json").write_text(json.dumps(found))
    metric = CocoMetric()
    metric.bind(dataset, root)
    scores = metric.score(root / "found.json").metrics
    if not all(crowd for *_, crowd in listed):
        assert [scores["box_AP"], scores["mask_AP"]] == pytest.approx([100, 100])


def first(**fields):
    return lambda content: content["annotations"][0].update(fields)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (first(iscrowd="maybe"), "iscrowd is 'maybe'"),
        (first(bbox="1234"), "bbox is '1234'"),
        (first(bbox=[11, 2, -10, 4]), r"bbox is \[11, 2, -10, 4\]"),
        (first(bbox=[1, 2, float("nan"), 4]), "NaN"),
        (first(category_id=[9]), r"\[9\] is not an id"),
        (first(segmentation=[[1, 2, 3, 4, 5, 6, 7]]), "x, y pairs"),
        (first(segmentation=[[1, 2], [3, 4], [5, 9]]), "lists points"),
        (first(segmentation=[[0, 0, 1e12, 0, 5, 5]]), "<= 100000"),
        (first(segmentation={"size": [40, 30], "counts": [1200]}), r"size is \[40, 30\]"),
        (first(segmentation={"size": [30, 40], "counts": [5, 5]}), "do not add up"),
        (first(segmentation={"size": [30, 40], "counts": "0ooo1"}), "invalid RLE"),
        (lambda c: c["images"][0].update(width=10**6, height=10**6), "limit of 128,000,000 pixels"),
        (lambda c: c["images"][0].update(file_name="a\xa0.jpg"), r"a\\xa0\.jpg"),
        (lambda c: c.pop("images"), "not a COCO file.*`images`"),
    ],
)
def test_what_cannot_be_meant_is_refused_with_its_value(tmp_path, change, message):
    with pytest.raises(UserError, match=rf"labels\.json.*{message}"):
        coco(tmp_path, change)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"images": [{"id"', "cut off"), ('{"info": ' + "[" * 10**6, "nested past the limit")],
    ids=["cut", "deep"],
)
def test_a_cut_off_or_bottomless_file_is_refused(tmp_path, text, message):
    (tmp_path / "l.json").write_text(text)
    with pytest.raises(UserError, match=rf"l\.json.*{message}"):
        CocoJson(data_root=tmp_path, split="x", annotations="l.json", needs_images=False)


def test_one_refusal_names_each_bad_object(tmp_path):
    with pytest.raises(UserError, match=r"(?s)annotations\[0\].*annotations\[1\]"):
        coco(tmp_path, lambda content: [one.update(bbox=[1]) for one in content["annotations"]])


def test_what_training_passes_over_is_counted(tmp_path):
    with_masks = [dict(type="mmdet.LoadAnnotations", with_mask=True)]
    dataset = coco(tmp_path, first(segmentation=[[1, 2, 9, 2, 9, 9]]), pipeline=with_masks)
    assert dataset.dropped == {"objects without a mask": 1}
    with pytest.raises(UserError, match="no segmentation for 2 objects"):
        coco(tmp_path, pipeline=with_masks)
    assert coco(tmp_path, first(ignore=1)).dropped == {"objects marked ignore": 1}
    assert len(objects(coco(tmp_path, first(ignore=1), test_mode=True))) == 2


def test_dropping_other_classes_does_not_hide_a_misspelt_one(tmp_path):
    with pytest.raises(UserError, match=r"'dogs', which would be dropped, while 'dog' is nowhere"):
        coco(tmp_path, lambda content: content["categories"][0].update(name="dogs"), other_classes="drop")
