"""Images and masks in the forms in which they are saved, and folders as they are unpacked."""

import io
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from mmext.data import ADE20K, MaskFolders, VocSegmentation
from mmext.data.generated import save_image, scenes
from mmext.data.images import read_bgr, read_rgb
from mmext.data.survey import survey
from mmext.errors import UserError
from tests.data.test_segmentation import FOLDERS, first_mask, write_pair

PHOTO = next(scenes("photo", 1, (48, 32))).image
TWO = dict(classes=["ground", "crack"])


def coding_of(kind):
    return kind(data_root="nowhere", split="val", lazy_init=True).coding


def with_palette(indices, colours):
    image = Image.fromarray(np.array(indices, np.uint8))
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return image


def mask_forms(values, coding):
    colour_of = {value: colour for colour, value in coding.colours.items()}
    painted = np.array([colour_of.get(value, (1, 2, 3)) for value in range(256)], np.uint8)
    used, packed = np.unique(values, return_inverse=True)
    grey = Image.fromarray(values)
    return {
        **{mode: grey.convert(mode) for mode in ("L", "P", "LA", "RGB", "RGBA")},
        "16 bits": Image.fromarray(values.astype(np.uint16)),
        "any palette": with_palette(values, np.random.default_rng(0).integers(0, 256, (256, 3))),
        "a black palette": with_palette(values, np.zeros((256, 3))),
        "the classes' palette": with_palette(values, list(coding.colours)),
        "colours": Image.fromarray(painted[values]),
        "colours packed into a palette": with_palette(len(used) - 1 - packed, painted[used[::-1]]),
    }


@pytest.mark.parametrize(("kind", "shift", "extra"), [(ADE20K, 1, [0, 150]), (VocSegmentation, 0, [0, 255])])
@given(draw=st.data())
def test_any_form_of_a_mask_gives_the_data_sets_labels(tmp_path_factory, kind, shift, extra, draw):
    coding, path = coding_of(kind), tmp_path_factory.getbasetemp() / "mask.png"
    stored = st.sampled_from([*extra, 1, 2, 3, 15, 20])
    values = draw.draw(arrays(np.uint8, st.tuples(st.integers(1, 5), st.integers(2, 9)), elements=stored))
    values[0, 0] = 3  # not grey in either palette
    expected = np.where((values < shift) | (values == 255), 255, values - shift)
    for name, image in mask_forms(values, coding).items():
        if name == "the classes' palette" and values.max() >= len(coding.colours):
            image.putpalette(image.getpalette() + [0] * (768 - len(image.getpalette())))
        image.save(path)
        np.testing.assert_array_equal(coding.read_indices(path), expected, name)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (Image.new("RGB", (2, 1), (120, 120, 120)), "both label values and colours"),  # ADE20K's wall
        (with_palette([[0, 1]], [(3, 3, 3), (7, 7, 7)]), "shows index 0 as the grey 3"),
    ],
)
def test_a_mask_with_two_readings_is_refused(tmp_path, mask, message):
    write_pair(tmp_path, mask)
    with pytest.raises(UserError, match=message):
        first_mask(tmp_path)


@pytest.mark.parametrize("channels", [3, 4])
def test_labels_in_several_16_bit_channels_are_not_read_as_0(channels):
    cv2.imwrite("mask.png", np.full((2, 2, channels), 3, np.uint16))
    with pytest.raises(UserError, match=r"mask\.png has several channels of 16 bits"):
        coding_of(VocSegmentation).read("mask.png")


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_black_and_white_masks_need_their_meaning_stated(tmp_path, mode):
    write_pair(tmp_path, Image.fromarray(np.array([[0, 255]], np.uint8)).convert(mode))
    for classes in (TWO, dict(classes=["crack"])):
        with pytest.raises(UserError, match=r"a\.png holds 255.*class_values=\[0, 255\]"):
            first_mask(tmp_path, MaskFolders, metainfo=classes)
    assert first_mask(tmp_path, MaskFolders, metainfo=TWO, class_values=[0, 255]) == [0, 1]
    assert first_mask(tmp_path, MaskFolders, metainfo=TWO, ignore_values=[255]) == [0, 255]


def test_two_classes_need_no_statement_where_the_mask_is_clear(tmp_path):
    for mask, palette, expected in (
        ([0, 1, 255], {}, [0, 1, 255]),
        (Image.fromarray(np.array([[False, True]])), {}, [0, 1]),
        (Image.fromarray(np.array([[0, 255]], np.uint8)).convert("RGB"), dict(palette=[[0] * 3, [255] * 3]), [0, 1]),
    ):
        write_pair(tmp_path, mask)
        assert first_mask(tmp_path, MaskFolders, metainfo=TWO | palette) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(metainfo=TWO, ignore_values=[0]), "0 in ignore_values"),
        (dict(metainfo=TWO, class_values=[0, 1000]), "1000 in class_values"),
        (dict(metainfo=dict(classes="crack")), "Give a list of names"),
    ],
)
def test_a_numbering_that_cannot_hold_is_refused(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        MaskFolders(data_root=tmp_path, **FOLDERS, **options)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        *(("a.jpg", mode, {}) for mode in ("RGB", "L", "CMYK")),
        ("a.jpg", "RGB", dict(progressive=True)),
        ("a.jpg", "RGB", dict(format="PNG")),
        *(("a.png", mode, {}) for mode in ("RGB", "L", "P", "RGBA", "1")),
        ("a.png", "RGB", dict(transparency=(0, 0, 0))),
        *((f"a.{suffix}", "RGB", {}) for suffix in ("bmp", "tif", "webp")),
    ],
)
def test_an_image_gives_pillows_pixels_and_is_refused_when_cut_off(tmp_path, name, mode, options):
    path = tmp_path / name
    PHOTO.convert(mode).save(path, **options)
    np.testing.assert_array_equal(read_rgb(path), Image.open(path).convert("RGB"))
    np.testing.assert_array_equal(read_bgr(path), read_rgb(path)[..., ::-1])
    for size in (path.stat().st_size - 30, path.stat().st_size // 2, 20, 0):
        os.truncate(path, size)
        with pytest.raises(UserError, match=name):
            read_rgb(path)


def test_a_jpeg_with_a_harmless_flaw_is_read():
    PHOTO.save(buffer := io.BytesIO(), "JPEG")
    with open("a.jpg", "wb") as file:
        file.write(buffer.getvalue()[:-2] + bytes(40) + b"\xff\xd9")
    np.testing.assert_array_equal(read_rgb("a.jpg"), Image.open(buffer))


@pytest.mark.parametrize("side", [12_000, 60_000])
@pytest.mark.filterwarnings("ignore:Image size")
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    PHOTO.save(tmp_path / "a.png")
    data = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    (tmp_path / "a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    for read in (read_rgb, coding_of(ADE20K).read):
        with pytest.raises(UserError, match=r"a\.png is past the limit of 128,000,000 pixels"):
            read(tmp_path / "a.png")


def test_exif_orientation_is_ignored_and_reported(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    write_pair(tmp_path, Image.new("L", PHOTO.size, 1), PHOTO)
    upright = read_rgb(tmp_path / "i/a.jpg")
    for name in ("i/a.jpg", "a.tif"):
        PHOTO.save(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(read_rgb(tmp_path / "i/a.jpg"), upright)
    assert survey(ADE20K(data_root=tmp_path, **FOLDERS), [0]).turned == [0]
    save_image(Image.new("L", PHOTO.size[::-1], 1), tmp_path / "m/a.png")
    with pytest.raises(UserError, match="EXIF rotation"):
        first_mask(tmp_path)
    with pytest.raises(UserError, match="orientation tag"):
        read_rgb(tmp_path / "a.tif")


def test_links_accents_and_litter_change_nothing_and_nothing_is_written(tmp_path):
    store, root = tmp_path / "store", tmp_path / "données 1"
    write_pair(store, [1], name="é.jpg")
    (store / "m/é.png").rename(store / "m/e\u0301.PNG")
    root.mkdir()
    for folder in "im":
        (root / folder).symlink_to(store / folder)
        (store / folder / "loop").symlink_to(store / folder)
    for litter in ("__MACOSX/é.jpg", "@eaDir/é.jpg", ".ipynb_checkpoints/é-checkpoint.jpg"):
        save_image(PHOTO, store / "i" / litter)
    before = sorted(tmp_path.rglob("*"))
    dataset = ADE20K(data_root=root, **FOLDERS)
    assert (len(dataset), dataset[0]["gt_seg_map"].tolist()) == (1, [[0]])
    assert sorted(tmp_path.rglob("*")) == before


def test_a_survey_on_several_processes_finds_what_one_does(tmp_path):
    for number, mask in enumerate(([1, 1, 0], [2, 1, 151], [2, 2, 2])):
        write_pair(tmp_path, mask, name=f"{number}.jpg")
    dataset, indices = ADE20K(data_root=tmp_path, **FOLDERS), [0, 1, 2] * 40
    alone, shared = (survey(dataset, indices, cores=cores) for cores in (1, 2))
    assert alone == shared and len(alone.problems) == 40
    assert (alone.amounts, alone.images) == ({0: 80, 1: 120, -1: 40}, {0: 40, 1: 40, -1: 40})
