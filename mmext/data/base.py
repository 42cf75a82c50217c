"""What every data set shares: a name, a split, classes, and clear words when files are absent."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from mmext.errors import UserError, some

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


class Split(BaseDataset):
    """One split of a data set. Other arguments are those of mmengine's `BaseDataset`.

    Args:
        data_root: The data set's own folder.
        split: Fills `{split}` in the paths.
        name: What records call the data set.
        labelled: False for a test split whose labels are withheld. Default: by the split's name.
        generated: The images are synthetic, so scores on them rank with no real ones.
        needs_images: False to read the labels alone, for scoring saved predictions.
    """

    NAME = "custom"
    METRIC = ""  # the evaluator that `use_data` pairs it with
    WITHHELD: tuple[str, ...] = ()  # the splits that come without labels
    WHERE_TO_GET = ""

    def __init__(
        self,
        data_root: str,
        split: str,
        name: str | None = None,
        labelled: bool | None = None,
        generated: bool = False,
        needs_images: bool = True,
        **options: Any,
    ) -> None:
        self.root, self.split, self.name = Path(data_root).expanduser(), split, name or self.NAME
        self.labelled = split not in self.WITHHELD if labelled is None else labelled
        self.generated, self.needs_images = generated, needs_images
        self.dropped: Counter[str] = Counter()  # what training passes over on purpose, by reason
        lazy = options.pop("lazy_init", False)
        super().__init__(data_root=str(data_root), lazy_init=True, **options)
        self.classes = tuple(self._metainfo.get("classes", ()))
        if repeated := [name for name, count in Counter(self.classes).items() if count > 1]:
            raise UserError(f"metainfo.classes of {self.name} repeats {some(repeated)}. Name each class once.")
        if len(self._metainfo.get("palette", ())) != len(self.classes):
            colours = np.random.default_rng(0).integers(32, 256, (len(self.classes), 3))
            self._metainfo["palette"] = [tuple(colour) for colour in colours.tolist()]
        if not lazy:
            self.full_init()

    def expected_paths(self) -> list[str]:
        """The folders and files that this split needs under `data_root`."""
        raise NotImplementedError

    def read_records(self) -> list[dict[str, Any]]:
        """One record an image, with at least `img_path`."""
        raise NotImplementedError

    def load_data_list(self) -> list[dict[str, Any]]:
        expected = self.expected_paths()
        if missing := [path for path in expected if not (self.root / path).exists()]:
            tree = "".join(f"\n    {path}" for path in expected)
            raise UserError(
                f"{self.name}: {self.root / missing[0]} does not exist. Point --data-root at the folder "
                f"that holds:{tree}\n{self.WHERE_TO_GET}".rstrip()
            )
        records = self.read_records()
        if not records:
            raise UserError(f"{self.name}: split {self.split} under {self.root} is empty. Check --data-root.")
        return records

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        super().full_init()
        for reason, count in self.dropped.items():
            print_log(f"{self.name} {self.split}: dropped {count} {reason}", "current")

    def records(self) -> Iterator[dict[str, Any]]:
        return map(self.get_data_info, range(len(self)))

    def require_images(self, paths: Iterable[str], listed_in: Path) -> None:
        if self.needs_images and (missing := [path for path in paths if not os.path.isfile(path)]):
            raise UserError(f"{listed_in} names files that do not exist: {some(missing)}. Restore them.")


def walk_files(folder: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield files at any depth: the relative path less the suffix, and the path. Hidden litter is passed over."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        prefix = os.path.relpath(parent, folder).removeprefix(".")
        for name in names:
            suffix = next((suffix for suffix in suffixes if name.lower().endswith(suffix.lower())), None)
            if suffix and not name.startswith("."):
                yield os.path.join(prefix, name[: -len(suffix)]), os.path.join(parent, name)


def files_under(folder: Path, suffixes: tuple[str, ...]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, path in sorted(walk_files(folder, suffixes)):
        if found.setdefault(name, path) != path:
            raise UserError(f"{found[name]} and {path} share a name. Remove or rename one.")
    return found


def read_list(path: Path) -> list[str]:
    """Read image names, one a line."""
    try:
        names = [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{path} repeats {some(repeated)}. List each image once.")
    return names
