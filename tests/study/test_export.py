import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from mmext.engine.config import read_config
from mmext.study import onnx_graph
from mmext.study.loading import untrained_model
from tests.helpers import NARROW, ROOT, call, narrow_config, refusal, run, weights_of


def exported(*arguments):
    status, out, err = call("export", *arguments)
    assert status == 0, err
    return out


def outputs_of(path, image):
    return onnxruntime.InferenceSession(path).run(None, {"images": np.float32(image).transpose(2, 0, 1)[None]})


def test_merged_weights_load_back(data):
    config = narrow_config("upernet_replknet31b_ade20k", data)
    trained = run("train", config, "--work-dir", "run")
    exported(config, "run/iter_2.pth", "--out", "merged.pth")
    assert any("lkb_reparam" in key for key in weights_of("merged.pth"))
    assert Path("merged.pth").stat().st_size < Path("run/iter_2.pth").stat().st_size / 2
    tested = run("test", config, "merged.pth", "--work-dir", "tested")
    assert tested["metrics"] == pytest.approx(trained["metrics"]) and tested["protocol"] == trained["protocol"]

    widths = [f"model.backbone.{key}={value}" for key, value in NARROW["mmext.RepLKNet"].items()]
    named = ("--backbone", "replknet31b", "--cfg-options", *widths)
    out = exported(config, "merged.pth", "--out", "backbone.pth", "--backbone-only", *named)
    advice = out.partition("--pretrained")[2].partition("\n")[0].split()
    exported(config, "--pretrained", "backbone.pth", *advice, "--out", "again.pth")
    whole = weights_of("merged.pth")
    assert all(torch.equal(tensor, whole[f"backbone.{key}"]) for key, tensor in weights_of("again.pth").items())
    assert "nothing is overwritten" in refusal("export", config, "merged.pth", "--out", "merged.pth")


def test_upernet_with_mscns_filter_gives_the_labels_of_predict(data):
    own_input = "model = dict(data_preprocessor=dict(std=(9, 20, 30), high_pass=dict(sigma=2, kernel_size=5)))\n"
    shallow = "_base_.model.backbone.depths, _base_.model.decode_head.pool_scales = (1, 1, 1, 1), (1, 3)\n"
    run("train", narrow_config("upernet_mscn_r50_voc12", data, shallow + own_input), "--work-dir", "run")
    config = narrow_config("upernet_mscn_r50_voc12", data, shallow)
    assert "high-pass filter" in exported(config, "run/iter_2.pth", "--out", "model.onnx")
    image = np.random.default_rng(0).integers(256, size=(64, 83, 3), dtype=np.uint8)  # the test scale keeps it
    Image.fromarray(image).save("image.png")
    call("predict", config, "run/iter_2.pth", "image.png", "--out", "out")
    labels = np.asarray(Image.open("out/predictions/image.png"))
    assert len(np.unique(labels)) > 1 and (outputs_of("model.onnx", image)[0][0].argmax(0) == labels).mean() > 0.999
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"])[1] == "aeroplane"
    assert str(ROOT / "mmext").encode() not in Path("model.onnx").read_bytes()


@pytest.mark.parametrize("backbone", ["replknet31b", "convnext_tiny", "cvt13", "timm/test_resnet"])
def test_backbones_take_any_size(backbone, data):
    from_timm = backbone.startswith("timm/")
    config = narrow_config(f"mask_rcnn_{'cvt13' if from_timm else backbone}_coco", data)
    depths = f"model.backbone.depths={[0, 0, 1] if backbone == 'cvt13' else [1, 0, 1, 0]}"
    options = ("--backbone", backbone, "--pretrained", "none") if from_timm else ("--cfg-options", depths)
    assert "onnxruntime agrees" in exported(config, "--out", "backbone.onnx", *options)
    maps = outputs_of("backbone.onnx", np.zeros((64, 160, 3)))
    assert [x.shape[2:] for x in maps] == [(16, 40), (8, 20), (4, 10), (2, 5)]


def test_a_graph_that_differs_is_not_written(data, monkeypatch):
    monkeypatch.setattr(onnx_graph, "strip_fast_paths", lambda graph: graph.input_stage.mean.add_(30))
    own = ("--backbone", ROOT / "configs" / "examples" / "my_backbone.py", "--pretrained", "none")
    config = narrow_config("upernet_cvt13_ade20k", data)
    status, _, err = call("export", config, *own, "--out", "out/wrong.onnx", "--size", "64x32")
    assert status == 1 and "off by" in err and "64x32" in err and not list(Path("out").iterdir())


def test_mistakes(data, monkeypatch):
    config = narrow_config("faster_rcnn_cvt13_voc", data)
    torch.save(untrained_model(read_config(config)).state_dict(), "detector.pth")
    assert "--backbone-only" in refusal("export", config, "detector.pth", "--out", "model.onnx")
    swin = ("--backbone", "timm/swin_tiny_patch4_window7_224", "--pretrained", "none")
    narrow = ("--cfg-options", "model.backbone.embed_dim=24", "model.backbone.depths=[1,1,1,1]")
    assert "--size WIDTHxHEIGHT" in refusal("export", config, *swin, "--out", "model.onnx", *narrow)
    assert "must end in" in refusal("export", config, "--out", "model.txt")
    monkeypatch.setattr(onnx_graph, "find_spec", lambda name: name != "onnxruntime")
    assert "mmext[export]" in refusal("export", config, "--out", "model.onnx")
