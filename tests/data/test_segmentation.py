import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmext.data import ADE20K, Cityscapes, MaskFolders, VocSegmentation
from mmext.data.generated import save_image
from mmext.data.masks import MaskCoding
from mmext.errors import UserError

PIPELINE = [dict(type="mmext.LoadImage"), dict(type="mmext.LoadMask")]
FOLDERS = dict(images="i", masks="m", split="val", pipeline=PIPELINE)


def write_pair(root, mask, image=None, name="a.jpg"):
    mask = Image.fromarray(np.array([mask], np.uint8)) if isinstance(mask, list) else mask
    save_image(image or Image.new("RGB", mask.size), root / "i" / name)
    save_image(mask, root / "m" / f"{os.path.splitext(name)[0]}.png")


def first_mask(root, kind=ADE20K, **options):
    return kind(data_root=root, **FOLDERS, **options)[0]["gt_seg_map"][0].tolist()


def test_each_data_set_applies_its_own_numbering_once(tmp_path):
    write_pair(tmp_path, [0, 1, 150, 255])
    assert first_mask(tmp_path) == [255, 0, 149, 255]
    write_pair(tmp_path, [0, 7, 26, 33, 9])
    assert first_mask(tmp_path, Cityscapes, image_suffix=".jpg", mask_suffix=".png") == [255, 0, 13, 18, 255]
    write_pair(tmp_path, [0, 20, 255])
    (tmp_path / "list.txt").write_bytes("\ufeffa \r\n\r\n".encode())
    assert first_mask(tmp_path, VocSegmentation, image_list="list.txt") == [0, 20, 255]


def test_mmsegs_own_loader_gives_the_same_labels(data):
    ours, stock = (
        ADE20K(data_root=data / "ade20k", split="training", pipeline=[PIPELINE[0], dict(type=kind)])[0]["gt_seg_map"]
        for kind in ("mmext.LoadMask", "mmseg.LoadAnnotations")
    )
    np.testing.assert_array_equal(ours, stock)


@pytest.mark.parametrize("mode", ["L", "P", "I;16", "LA", "RGB", "RGBA", "colours"])
def test_a_mask_in_any_mode_gives_the_same_labels(tmp_path, mode):
    values = np.array([[0, 1, 2, 150]], np.uint8)
    if mode == "colours":
        mask = Image.fromarray(np.array([(0, 0, 0), *ADE20K.METAINFO["palette"]], np.uint8)[values])
    else:
        mask = Image.fromarray(values.astype(np.uint16)) if mode == "I;16" else Image.fromarray(values).convert(mode)
    write_pair(tmp_path, mask)
    assert first_mask(tmp_path) == [255, 0, 1, 149]


@given(st.lists(st.integers(0, 255), min_size=2, max_size=40, unique=True), st.data())
def test_any_numbering_maps_to_class_indices(tmp_path_factory, numbers, draw):
    values, ignored = numbers[1:], numbers[:1]
    stored = draw.draw(st.lists(st.sampled_from(numbers), min_size=1, max_size=30))
    path = tmp_path_factory.getbasetemp() / "drawn.png"
    save_image(np.array([stored], np.uint8), path)
    expected = [values.index(value) if value in values else 255 for value in stored]
    assert MaskCoding(values, ignored, {}).read_indices(path)[0].tolist() == expected


@pytest.mark.parametrize(("mode", "name"), [("L", "a.jpg"), ("CMYK", "a.JPEG"), ("RGBA", "é a.PNG"), ("P", "a.png")])
def test_an_image_in_any_mode_loads_as_three_channels(tmp_path, mode, name):
    write_pair(tmp_path, [1] * 8, Image.new("RGB", (8, 1), (102, 102, 102)).convert(mode), name)
    for litter in ("i/._a.jpg", "i/Thumbs.db", "m/.DS_Store"):
        (tmp_path / litter).write_text("litter")
    dataset = ADE20K(data_root=tmp_path, **FOLDERS)
    assert len(dataset) == 1
    np.testing.assert_allclose(dataset[0]["img"], np.full((1, 8, 3), 102), atol=2)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: write_pair(root, [1, 151]), r"a\.png holds the value 151"),
        (lambda root: write_pair(root, Image.fromarray(np.array([[257]], np.uint16))), "the value 257"),
        (lambda root: write_pair(root, Image.new("RGB", (1, 1), (1, 2, 3))), r"colour \(1, 2, 3\)"),
        (lambda root: write_pair(root, [1], Image.new("RGB", (5, 4))), r"a\.png is 1x1, but .*a\.jpg is 5x4"),
        (lambda root: (root / "m/a.png").unlink(), "no mask for a"),
        (lambda root: (root / "i/a.jpg").unlink(), "no image for a"),
        (lambda root: os.truncate(root / "i/a.jpg", (root / "i/a.jpg").stat().st_size - 9), r"Cannot read .*a\.jpg"),
        (lambda root: [path.unlink() for path in root.glob("?/a.*")], "is empty"),
        (lambda root: shutil.rmtree(root / "m"), r"(?s)--data-root.*\n    i\n    m\n.*sceneparsing"),
    ],
)
def test_damage_is_refused_by_name(tmp_path, damage, message):
    write_pair(tmp_path, [1, 2] * 40, Image.effect_noise((80, 1), 60))
    damage(tmp_path)
    with pytest.raises(UserError, match=message):
        first_mask(tmp_path)


def test_a_repeated_class_is_refused(tmp_path):
    with pytest.raises(UserError, match="repeats sky"):
        MaskFolders(data_root=tmp_path, metainfo=dict(classes=["sky", "road", "sky"]), **FOLDERS)
