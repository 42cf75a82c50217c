"""Unlabelled images, for pretraining."""

from typing import Any

import numpy as np

from mmext.data.base import Split
from mmext.data.folders import IMAGE_SUFFIXES, walk_files
from mmext.data.images import read_rgb
from mmext.errors import UserError
from mmext.registry import DATASETS

_MOST_SUBSTITUTES = 100


@DATASETS.register_module()
class ImageFolder(Split):
    """Every image at any depth under `data_root`. A random one stands in for one that cannot be read."""

    NAME = "images"

    def __init__(self, split: str = "all", **options: Any) -> None:
        super().__init__(split=split, labelled=False, **options)

    def expected_paths(self) -> list[str]:
        return []

    def read_records(self) -> list[dict[str, Any]]:
        paths = sorted(path for _, path in walk_files(self.root, IMAGE_SUFFIXES))
        if not paths:
            raise UserError(f"There is no image under {self.root}. Point --data-root at a folder of images.")
        return [{"img_path": path} for path in paths]

    def __getitem__(self, index: int) -> dict[str, Any]:
        unreadable: dict[str, str] = {}
        for _ in range(_MOST_SUBSTITUTES):
            record = self.get_data_info(index)
            try:
                image = read_rgb(record["img_path"])
            except UserError as error:
                unreadable[record["img_path"]] = str(error)
                index = np.random.randint(len(self))
            else:
                # The news travels with the batch, since this may be a worker. Collation leaves a set whole.
                return self.pipeline(record | {"img": image}) | {"unreadable": set(unreadable.items())}
        raise UserError(f"Hardly any image under {self.root} can be read. {next(iter(unreadable.values()))}")
