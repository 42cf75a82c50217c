import json
from pathlib import Path

import numpy as np
import pytest
from mmdet.evaluation import eval_map
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmext.data import Voc
from mmext.data.generated import save_text, write_voc
from mmext.evaluation.coco import SUMMARY
from mmext.evaluation.voc import THRESHOLDS, _average_precision
from tests.helpers import refusal, scores

MASK_RCNN, VOC = "mask_rcnn_cvt13_coco", "faster_rcnn_cvt13_voc"


def by_pycocotools(labels, detections, kind):
    truth = COCO(labels)
    truth.dataset.setdefault("info", {})
    evaluation = COCOeval(truth, truth.loadRes(detections), kind)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    prefix = {"bbox": "box", "segm": "mask"}[kind]
    return {f"{prefix}_{name}": None if v < 0 else 100 * v for name, v in zip(SUMMARY, evaluation.stats, strict=True)}


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_coco_scores_equal_pycocotools_on_its_own_demo(real_data, kind):
    root = real_data / "coco_eval"
    path = root / f"instances_val2014_fake{kind}100_results.json"
    ours = scores(
        MASK_RCNN, root, path, "--cfg-options", "test_dataloader.dataset.annotations=instances_val2014_100.json"
    )
    assert ours == pytest.approx(by_pycocotools(root / "instances_val2014_100.json", str(path), kind), abs=1e-9)


def test_coco_scores_equal_pycocotools(data):
    labels = data / "coco" / "annotations" / "instances_val2017.json"
    rng, truth = np.random.default_rng(0), json.loads(labels.read_text())["annotations"]
    detections = [
        {
            "image_id": one["image_id"],
            "category_id": one["category_id"],
            "bbox": (one["bbox"] + rng.normal(0, 2, 4)).tolist(),
            "segmentation": (one if rng.random() < 0.6 else truth[0])["segmentation"],
            "score": round(rng.random(), 1),  # with ties
        }
        for one in truth * 3
    ]
    save_text(json.dumps(detections), Path("found.json"))
    masks = [{key: value for key, value in one.items() if key != "bbox"} for one in detections]
    expected = by_pycocotools(labels, detections, "bbox") | by_pycocotools(labels, masks, "segm")
    assert scores(MASK_RCNN, data / "coco", "found.json") == pytest.approx(expected, abs=1e-9)


def test_perfect_boxes_score_100_with_annotation_ids_of_0_and_a_false_box_on_an_empty_image_counts(data, tmp_path):
    content = json.loads((data / "coco" / "annotations" / "instances_val2017.json").read_text())
    content["images"].append({"id": "empty", "file_name": "e.jpg", "width": 50, "height": 50})
    content["categories"].reverse()
    found = [
        {key: one[key] for key in ("image_id", "category_id", "bbox")} | {"score": 0.5}
        for one in content["annotations"]
    ]
    for one in content["annotations"]:
        one["id"] = 0
    save_text(json.dumps(content), tmp_path / "annotations" / "instances_val2017.json")
    save_text(json.dumps(found), Path("found.json"))
    assert scores(MASK_RCNN, tmp_path, "found.json")["box_AP"] == pytest.approx(100)
    save_text(json.dumps([*found, found[0] | {"image_id": "empty", "score": 0.9}]), Path("found.json"))
    assert scores(MASK_RCNN, tmp_path, "found.json")["box_AP"] < 99


def test_no_detections_score_0(data):
    save_text("[]", Path("found.json"))
    found = scores(MASK_RCNN, data / "coco", "found.json")
    assert (len(found), found["box_AP"], found["mask_AP"], found["box_AR100"]) == (24, 0, 0, 0)
    save_text("", Path("found/comp4_det_test_bird.txt"))
    assert scores(VOC, data / "voc", "found") == {"voc_AP": 0, "voc_AP50": 0, "voc_AP75": 0}


@pytest.mark.parametrize(
    ("config", "name", "text", "message"),
    [
        (MASK_RCNN, "f.json", '[{"image_id": 99, "category_id": 1, "bbox": [0,0,1,1], "score": 1}]', "image 99"),
        (MASK_RCNN, "f.json", '[{"image_id": 1, "category_id": 0, "bbox": [0,0,1,1], "score": 1}]', "category 0"),
        (MASK_RCNN, "f.json", '[{"image_id": 1, "category_id": 1, "bbox": [0,0,1,1]}]', "lacks 'score'"),
        (MASK_RCNN, "f.json", '[{"image_id": 1, "category_id": 1, "bbox": [0,0,1], "score": 1}]', "[0.0, 0.0, 1.0]"),
        (MASK_RCNN, "f.json", '{"annotations": []}', "a list of detections"),
        (MASK_RCNN, "f.json", '[{"image_id": 1, "categ', "as JSON"),
        (VOC, "f/comp4_det_test_bird.txt", "stranger 1 1 1 5 5", "line 1: image stranger"),
        (VOC, "f/comp4_det_test_bird.txt", "\ntest_0000 1 1 1 5", "line 2: expected"),
        (VOC, "f/comp4_det_test_dodo.txt", "", "dodo"),
        (VOC, "f/notes.txt", "", "comp4_det_test_<class>.txt"),
    ],
)
def test_bad_predictions_are_refused(data, config, name, text, message):
    save_text(text, Path(name))
    assert message in refusal("score", config, Path(name).parts[0], "--data-root", data / config.rpartition("_")[2])


def assert_equals_mmdet(root, split, lines):
    """`lines` holds (label, image, score, xmin, ymin, xmax, ymax) in the devkit's coordinates."""
    for label, name in enumerate(Voc.METAINFO["classes"]):
        text = "\n".join(" ".join(map(str, line[1:])) for line in lines if line[0] == label)
        save_text(text, Path(f"found/comp4_det_test_{name}.txt"))
    truth, found = [], []
    for record in Voc(data_root=root, split=split, test_mode=True).records():
        rows = np.array([[*one["bbox"], one["bbox_label"], one["ignore_flag"]] for one in record["instances"]])
        boxes, labels, hard = rows[:, :4] + [1, 1, 0, 0], rows[:, 4], rows[:, 5] > 0
        truth.append(
            dict(bboxes=boxes[~hard], labels=labels[~hard], bboxes_ignore=boxes[hard], labels_ignore=labels[hard])
        )
        here = [line for line in lines if line[1] == record["img_id"]]
        found.append([np.array([[*x[3:], x[2]] for x in here if x[0] == k]).reshape(-1, 5) for k in range(20)])
    options = dict(eval_mode="11points", use_legacy_coordinate=True, logger="silent", nproc=1)
    by_threshold = [100 * eval_map(found, truth, iou_thr=threshold, **options)[0] for threshold in THRESHOLDS]
    expected = {"voc_AP": np.mean(by_threshold), "voc_AP50": by_threshold[0], "voc_AP75": by_threshold[5]}
    assert 0 < expected["voc_AP75"] < expected["voc_AP50"] < 100
    ours = scores(VOC, root, "found", "--cfg-options", f"test_dataloader.dataset.split={split}")
    assert ours == pytest.approx(expected, abs=1e-4)


def test_voc_scores_equal_mmdets(tmp_path):
    write_voc(tmp_path, "val", 25, Voc.METAINFO["classes"])
    for path in sorted((tmp_path / "Annotations").iterdir())[::3]:
        path.write_text(path.read_text().replace("<difficult>0", "<difficult>1", 1))
    rng = np.random.default_rng(0)
    lines = [
        (one["bbox_label"], record["img_id"], rng.random(), *(one["bbox"] + rng.normal(0, 3, 4)))
        for record in Voc(data_root=tmp_path, split="val").records()
        for one in record["instances"] * 2
    ]
    assert_equals_mmdet(tmp_path, "val", lines)


def test_voc_scores_equal_mmdets_on_real_detections(real_data, tmp_path):
    source, home = real_data / "voc_eval", real_data / "VOCdevkit" / "VOC2012"
    for folder in ("JPEGImages", "Annotations"):
        (tmp_path / folder).symlink_to(home / folder)
    save_text((source / "images.txt").read_text(), tmp_path / "ImageSets" / "Main" / "val.txt")
    labels = [Voc.METAINFO["classes"].index(name) for name in (source / "voc.names").read_text().split()]
    rows = [
        (path.stem, row.split())
        for path in sorted(source.glob("detections/*"))
        for row in path.read_text().splitlines()
    ]
    assert_equals_mmdet(tmp_path, "val", [(labels[int(row[0])], image, *map(float, row[1:])) for image, row in rows])


def test_the_devkits_matching_rules():
    objects = {"a": [[0, 0, 10, 10, 0], [50, 50, 60, 60, 1], [20, 20, 30, 30, 0]]}
    # The difficult object, the first one, the first one again, and the last one at an IoU of exactly 0.5.
    found = np.array([[0.9, 50, 50, 60, 60], [0.8, 0, 0, 10, 10], [0.7, 0, 0, 10, 10], [0.6, 20, 20, 30, 25]])
    precision = _average_precision(["a"] * 4, found, objects)
    assert precision[:2] == pytest.approx([(6 + 5 * 2 / 3) / 11, 6 / 11])
