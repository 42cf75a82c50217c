import json

import pytest
from PIL import Image

from mmext.data import Coco, CocoJson, VocFolders
from mmext.data.generated import save_image, save_text
from mmext.errors import UserError

CLASSES = dict(classes=["cat", "dog"])


def coco(root, change=lambda content: None, encoding="utf-8", **options):
    content = {
        "images": [{"id": 0, "file_name": "a.jpg", "width": 40, "height": 30}],
        "categories": [{"id": 9, "name": "dog"}, {"id": 0, "name": "Cat "}, {"id": 4, "name": "unused"}],
        "annotations": [
            {"id": 0, "image_id": 0, "category_id": 9, "bbox": [1, 2, 10, 20]},
            {"id": 0, "image_id": "0", "category_id": 0.0, "bbox": ["3", 4, 5, 6], "iscrowd": "1"},
        ],
    }
    change(content)
    save_image(Image.new("RGB", (40, 30)), root / "x" / "a.jpg")
    (root / "labels.json").write_text(json.dumps(content), encoding)
    return CocoJson(data_root=root, split="x", annotations="labels.json", metainfo=CLASSES, **options)


def objects(dataset):
    return [(o["bbox_label"], o["bbox"], o["ignore_flag"]) for o in dataset.get_data_info(0)["instances"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_coco_classes_map_by_name_whatever_the_ids(tmp_path, encoding):
    assert objects(coco(tmp_path, encoding=encoding)) == [(1, [1, 2, 11, 22], 0), (0, [3, 4, 8, 10], 1)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["annotations"][0].update(category_id=4), "class 'unused'"),
        (lambda c: c["annotations"][0].update(image_id=5), "nothing is listed under image_id 5"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3]), "not valid COCO"),
        (lambda c: c["categories"][2].update(name="dog"), "several categories called dog"),
        (lambda c: c["images"].append(c["images"][0]), "id twice"),
        (lambda c: c["images"][0].update(file_name="b.jpg"), r"does not exist: .*b\.jpg"),
        (lambda c: c.pop("annotations"), "'annotations'"),
    ],
)
def test_bad_coco_is_refused_by_name(tmp_path, change, message):
    with pytest.raises(UserError, match=rf"labels\.json.*{message}"):
        coco(tmp_path, change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(ann_file="other.json"), "no setting ann_file. It takes annotations, data_root"),
        (dict(image="x"), "no setting image. .* images"),
        (dict(filter_cfg=dict(filter_empty_gt=True, min_size=32)), "no filter_cfg.min_size"),
        (dict(images="{val}"), "{val} does not exist"),
    ],
)
def test_a_setting_that_nothing_would_read_is_refused(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        coco(tmp_path, **options)


def test_other_classes_are_dropped_only_on_request_and_counted(tmp_path):
    dataset = coco(tmp_path, lambda c: c["annotations"][0].update(category_id=4), other_classes="drop")
    assert (len(objects(dataset)), dataset.dropped) == (1, {"objects of other classes": 1})


def test_a_size_that_differs_from_the_labels_is_refused(tmp_path):
    dataset = coco(
        tmp_path, lambda c: c["images"][0].update(width=30, height=40), pipeline=[dict(type="mmext.LoadImage")]
    )
    with pytest.raises(UserError, match=r"a\.jpg is 40x30 as stored, but its labels say 30x40"):
        dataset[0]


def box(*corners):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
    return "<bndbox>" + "".join(f"<{name}>{value}</{name}>" for name, value in sides) + "</bndbox>"


def voc(root, *bodies, **options):
    save_image(Image.new("RGB", (40, 30)), root / "JPEGImages" / "a.JPG")
    save_text("a\r\n", root / "ImageSets" / "Main" / "x.txt")
    listed = "".join(f"<object>{body}</object>" for body in bodies)
    size = "<size><width>0</width><height>0</height></size>"
    save_text(f"<annotation>{size}{listed}</annotation>", root / "Annotations" / "a.xml")
    return VocFolders(data_root=root, split="x", metainfo=CLASSES, **options)


def test_voc_as_labelling_tools_write_it(tmp_path):
    bodies = (
        f"<part><name>head</name>{box(7, 7, 9, 9)}</part><name> Dog </name><difficult/>{box(1, 2.5, 10, 20)}",
        f"<name>cat</name><difficult>1</difficult>{box(3, 4, 8, 9)}",
        f"<name>cat</name>{box(5, 5, 5, 5)}",
    )
    dataset = voc(tmp_path, *bodies)
    assert objects(dataset) == [(1, [0, 1.5, 10, 20], 0), (0, [2, 3, 8, 9], 1)]
    assert dataset.dropped == {"boxes of zero size": 1}
    assert [dataset.get_data_info(0)[side] for side in ("width", "height")] == [40, 30]
    assert [flag for *_, flag in objects(voc(tmp_path, *bodies, train_on_difficult=True))] == [0, 0]
    assert len(objects(voc(tmp_path, *bodies, test_mode=True))) == 3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"<name>fox</name>{box(1, 1, 5, 5)}", "class 'fox'"),
        (f"<name>cat</name>{box(1, '1,5', 5, 5)}", "<bndbox/ymin> is '1,5'"),
        (f"<name>cat</name>{box(9, 1, 5, 5)}", "ends before it starts"),
        ("<name>cat", "mismatched tag"),
    ],
)
def test_bad_voc_is_refused_by_name(tmp_path, body, message):
    with pytest.raises(UserError, match=rf"a\.xml.*{message}"):
        voc(tmp_path, body)


def test_real_coco_gives_mmdets_training_records(real_data):
    from mmdet.datasets import CocoDataset

    options = dict(data_root=str(real_data / "coco"), filter_cfg=dict(filter_empty_gt=True))
    stock = CocoDataset(ann_file="annotations/instances_train2017.json", data_prefix=dict(img="train2017"), **options)
    ours = Coco(split="train2017", **options)
    assert {r["img_id"]: r["instances"] for r in ours.records()} == {
        r["img_id"]: r["instances"] for r in map(stock.get_data_info, range(len(stock)))
    }
