"""Small labelled scenes of coloured shapes, written in the real data sets' layouts."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as rle

SHAPES = ("disc", "square", "triangle")
_SIZE = (128, 96)
_COLOURS = ((210, 70, 60), (60, 190, 80), (70, 100, 220))


@dataclass
class Scene:
    name: str
    image: Image.Image
    objects: list[tuple[int, np.ndarray]]  # an index into SHAPES, and the mask

    def labels(self, values: list[int], background: int) -> np.ndarray:
        labels = np.full(self.image.size[::-1], background, np.uint8)
        for shape, mask in self.objects:
            labels[mask] = values[shape]
        return labels


def scenes(split: str, count: int, size: tuple[int, int] = _SIZE) -> Iterator[Scene]:
    """Yield scenes of (width, height) `size`, which depend on the split's name alone."""
    rng = np.random.default_rng(list(split.encode()))
    for number in range(count):
        pixels = rng.uniform(80, 170) + rng.normal(0, 12, (size[1], size[0], 3))
        objects: list[tuple[int, np.ndarray]] = []
        for _ in range(5):
            shape = int(rng.integers(len(SHAPES)))
            mask = _outline(shape, size, rng)
            if not any((mask & other).any() for _, other in objects):
                pixels[mask] += _COLOURS[shape] + rng.normal(0, 15, 3) - pixels[mask].mean(0)
                objects.append((shape, mask))
        yield Scene(f"{split}_{number:04}", Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), objects)


def _outline(shape: int, size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    side = int(rng.uniform(0.25, 0.5) * min(size))
    x, y = (int(rng.integers(length - side)) for length in size)
    canvas = Image.new("L", size)
    draw = ImageDraw.Draw(canvas)
    if SHAPES[shape] == "triangle":
        draw.polygon([(x, y + side), (x + side, y + side), (x + side // 2, y)], fill=1)
    else:
        (draw.ellipse if SHAPES[shape] == "disc" else draw.rectangle)((x, y, x + side, y + side), fill=1)
    return np.asarray(canvas) > 0


def save_image(image: Image.Image | np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path)


def save_text(text: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_ade20k(root: Path, split: str, count: int, size: tuple[int, int] = _SIZE) -> None:
    """The background is label 1, and the shapes follow."""
    for scene in scenes(split, count, size):
        save_image(scene.image, root / "images" / split / f"{scene.name}.jpg")
        save_image(scene.labels([2, 3, 4], background=1), root / "annotations" / split / f"{scene.name}.png")


def write_cityscapes(root: Path, split: str, count: int, size: tuple[int, int] = _SIZE) -> None:
    for scene in scenes(split, count, size):
        labels = scene.labels([26, 24, 21], background=7)  # car, person and vegetation on road
        labels[:4] = 1  # the ego vehicle, which is not scored
        instances = labels.astype(np.uint16)
        for number, (shape, mask) in enumerate(scene.objects):
            if shape < 2:
                instances[mask & (labels > 1)] = (26, 24)[shape] * 1000 + number
        save_image(scene.image, root / "leftImg8bit" / split / "town" / f"{scene.name}_leftImg8bit.png")
        for kind, array in (("labelIds", labels), ("instanceIds", instances)):
            save_image(array, root / "gtFine" / split / "town" / f"{scene.name}_gtFine_{kind}.png")


def write_coco(
    root: Path, split: str, count: int, classes: tuple[str, ...] = SHAPES, size: tuple[int, int] = _SIZE
) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, scene in enumerate(scenes(split, count, size), 1):
        save_image(scene.image, root / split / f"{scene.name}.jpg")
        width, height = scene.image.size
        images.append({"id": number, "file_name": f"{scene.name}.jpg", "width": width, "height": height})
        for shape, mask in scene.objects:
            encoded = rle.encode(np.asfortranarray(mask))
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": shape + 1, "iscrowd": 0}
            outline = {"size": encoded["size"], "counts": encoded["counts"].decode()}
            box = rle.toBbox(encoded).tolist()
            annotations.append({**ids, "bbox": box, "area": int(mask.sum()), "segmentation": outline})
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    save_text(json.dumps(content), root / "annotations" / f"instances_{split}.json")


def write_voc(root: Path, split: str, count: int, classes: tuple[str, ...] = SHAPES) -> None:
    def add(parent: ElementTree.Element, tag: str, **fields: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, value in fields.items():
            ElementTree.SubElement(element, name).text = str(value)
        return element

    names = []
    for scene in scenes(split, count):
        save_image(scene.image, root / "JPEGImages" / f"{scene.name}.jpg")
        annotation = ElementTree.Element("annotation")
        add(annotation, "size", width=scene.image.width, height=scene.image.height)
        for shape, mask in scene.objects:
            ys, xs = (axis + 1 for axis in mask.nonzero())
            element = add(annotation, "object", name=classes[shape], difficult=0)
            add(element, "bndbox", xmin=xs.min(), ymin=ys.min(), xmax=xs.max(), ymax=ys.max())
        save_text(ElementTree.tostring(annotation, "unicode"), root / "Annotations" / f"{scene.name}.xml")
        names.append(f"{scene.name}\n")
    save_text("".join(names), root / "ImageSets" / "Main" / f"{split}.txt")
