"""Name the data behind a run's starting weights."""

import re
from functools import cache

from mmext.study.leaderboard.record import Record

NOT_STATED = "not stated"
# Sources whose names are silent, or name the resolution beside the data.
_KNOWN = {
    r"microsoft/cvt-(13|21)(-384)?": "ImageNet-1K",
    r"microsoft/cvt-\w+-384-22k": "ImageNet-22K, then ImageNet-1K",
    r"torchvision://resne\w+|open-mmlab://(resnet\d+_v1c|detectron2?/resnet\d+_caffe)": "ImageNet-1K",
}
# The words by which timm, mmpretrain and the papers' authors name data in their files.
_WORDS = {
    r"(?:in|imagenet-?)1k|1k(?=_\d{3})": "ImageNet-1K",
    r"(?:in|imagenet-?)2[12]k|22k(?=_\d{3}|_in1k|_1k)|(?<=\d{3}_)22k": "ImageNet-22K",
    r"(?:in|imagenet-?)12k": "ImageNet-12K",
    r"(?:in|imagenet-?)100": "ImageNet-100",
    r"megdata73m": "MegData73M",
    r"laion2b|laiona": "LAION",
    r"ig1b": "Instagram-1B",
    r"yfcc100m": "YFCC100M",
    r"jft": "JFT-300M",
    r"lvd142m": "LVD-142M",
    r"lvd1689m": "LVD-1689M",
    r"webli": "WebLI",
    r"openai": "OpenAI's CLIP data",
    r"ssld|usi|swag|dist|distilled": "a teacher's data",
}
# A detector's or segmentor's file names these first, though it learnt from them last.
_DENSE = {"ade20k": "ADE20K", "cityscapes": "Cityscapes", "coco": "COCO", "obj(?:ects)?365|o365": "Objects365"}
_ANY_WORD = re.compile(rf"(?<![a-z0-9])(?:{'|'.join(f'({word})' for word in _WORDS | _DENSE)})(?![a-z0-9])")


def weights_name(record: Record) -> str:
    """Return a hub id or scheme whole, and a file or URL by its last part."""
    if not record.training_is_known and record.checkpoint:
        return _short(record.checkpoint.path)
    return _short(record.pretrained.source) if record.pretrained else ""


def pretraining_data(record: Record) -> str:
    if record.pretrained is None:
        return "none"
    return record.pretraining_data or named_data(_short(record.pretrained.source))


@cache
def named_data(name: str) -> str:
    name = name.lower().replace("22kto1k", "22k_in1k")
    if known := [data for source, data in _KNOWN.items() if re.fullmatch(source, name)]:
        return known[0]
    labels = list((_WORDS | _DENSE).values())
    words = list(_ANY_WORD.finditer(name))
    stages = list(dict.fromkeys(labels[(word.lastindex or 1) - 1] for word in words))
    if len(stages) == 1 and re.search(r"[._-](ft|pre)[._-]", name):  # fine-tuned, after data that has no word here
        stages.insert(0, "unstated data")
    return ", then ".join(sorted(stages, key=lambda stage: stage in _DENSE.values())) or NOT_STATED


def _short(source: str) -> str:
    is_file = re.search(r"\.(pth|pt|bin|ckpt|tar|safetensors)$", source) or source.startswith(("/", ".", "http"))
    return source.partition("?")[0].rstrip("/").rpartition("/")[2] if is_file else source
