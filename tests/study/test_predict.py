import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from mmext.errors import UserError
from mmext.study.paths import find_images
from tests.helpers import call, narrow_config, refusal, run

ABSENT = ("--data-root", "absent")


def predicted(*arguments):
    status, _, err = call("predict", *arguments)
    assert status == 0, err
    return err


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def segmentor(data, tmp_path_factory):
    """A config, and a checkpoint with another backbone, normalisation and filter than it has."""
    folder = tmp_path_factory.mktemp("segmentor")
    own_input = "model = dict(data_preprocessor=dict(std=(9, 20, 30), high_pass=dict(sigma=2, kernel_size=5)))\n"
    run("train", narrow_config("upernet_mscn_r50_ade20k", data, own_input, folder), "--work-dir", folder / "run")
    path = folder / "run" / "iter_2.pth"
    content = torch.load(path, weights_only=True)
    content["state_dict"]["decode_head.conv_seg.bias"].zero_()  # so that the labels depend on the image
    torch.save(content, path)
    return narrow_config("upernet_cvt13_ade20k", data, folder=folder), path


@pytest.mark.parametrize("options", [(), ("--tta",)])
def test_segmentation_gives_the_files_of_test(segmentor, data, options):
    run("test", *segmentor, "--work-dir", "tested", *options, "--cfg-options", "test_dataloader.dataset.indices=2")
    images = sorted((data / "ade20k" / "images" / "validation").iterdir())[:2]
    predicted(*segmentor, *images, "--out", "out", *ABSENT, *options)
    assert files_in("out/predictions") == files_in("tested/predictions")
    assert files_in("out/overlays").keys() == files_in("out/predictions").keys()
    assert len(np.unique(Image.open(next(Path("out/predictions").iterdir())))) > 1
    assert json.loads(Path("out/classes.json").read_text())[0] == {"id": 1, "name": "wall", "colour": [120] * 3}


def test_voc_detection_gives_the_files_of_test(data):
    config = narrow_config("faster_rcnn_convnext_tiny_voc", data)
    run("train", config, "--work-dir", "run")
    images = [path for path in (data / "voc" / "VOC2007" / "JPEGImages").iterdir() if "test" in path.name]
    predicted(config, "run/iter_2.pth", *images, "--out", "out", *ABSENT)
    assert files_in("out/predictions") == files_in("run/predictions") and any(files_in("out/predictions").values())


def test_coco_detection_is_numbered_as_the_data_set_is(data):
    config = narrow_config("mask_rcnn_convnext_tiny_coco", data)
    run("train", config, "--work-dir", "run")
    common = (config, "run/iter_2.pth", data / "coco" / "val2017", "--least-score", 0)
    predicted(*common, "--out", "with")
    ours, tested = (json.loads(Path(folder, "predictions.json").read_text()) for folder in ("with", "run"))
    assert tested and [one | {"image_id": 0} for one in ours] == [one | {"image_id": 0} for one in tested]
    assert {one["image_id"] for one in ours} == {path.stem for path in (data / "coco" / "val2017").iterdir()}

    own = ("--cfg-options", "test_dataloader.dataset.type=mmext.CocoJson")
    for out, options, last_id in (("official", (), 90), ("unknown", own, "toothbrush")):
        if options:
            names = [entry["name"] for entry in json.loads(Path("with/classes.json").read_text())]
            config.write_text(config.read_text() + f"_base_.test_dataloader.dataset.metainfo = dict(classes={names})\n")
        predicted(*common, "--out", out, *ABSENT, *options)
        ids = {entry["name"]: entry["id"] for entry in json.loads(Path(out, "classes.json").read_text())}
        assert ids["toothbrush"] == last_id
        assert {one["category_id"] for one in json.loads(Path(out, "predictions.json").read_text())} <= {*ids.values()}


def test_no_two_images_share_a_name():
    for name in ("a/x.jpg", "a/x.png", "a/y.JPG", "a/.y.jpg", "a/notes.txt", "b/y.jpg"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    assert list(find_images(["a", "a/y.JPG"])) == ["x.jpg", "x.png", "y"]
    assert list(find_images(["a/y.JPG", "b"])) == ["a/y", "b/y"]
    Path("a/x.jpg.png").touch()
    with pytest.raises(UserError, match="share"):
        find_images(["a"])


def test_nothing_is_overwritten_and_a_bad_image_spares_the_rest(segmentor, data):
    source = next((data / "ade20k" / "images" / "validation").iterdir())
    Path("predictions").mkdir()
    shutil.copy(source, "predictions/good.png")
    Path("predictions/cut.jpg").write_bytes(source.read_bytes()[:300])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(source).convert("L").save("predictions/phone.jpg", exif=exif)
    before = files_in("predictions")

    assert "nothing is overwritten" in refusal("predict", *segmentor, "predictions", "--out", ".")
    assert "cut.jpg" in refusal("predict", *segmentor, "predictions/cut.jpg", "--out", "out")  # which leaves it free
    message = refusal("predict", *segmentor, "predictions", "--out", "out")
    assert "cut.jpg" in message and "phone.jpg: viewers turn" in message and "good" not in message
    assert sorted(map(str, files_in("out/predictions"))) == ["good.png", "phone.png"]
    assert files_in("predictions") == before
    assert "Cannot write" in refusal("predict", *segmentor, source, "--out", "predictions/good.png")
    assert "no image at" in refusal("predict", *segmentor, "missing.jpg")
