"""What every data set shares: a name, a split, classes, and clear words when files are absent."""

import colorsys
import gc
import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from mmext.data.folders import repeated
from mmext.errors import UserError, some

_PROBLEMS_IN_A_REFUSAL = 5
# The arguments of `BaseDataset` that take effect. It would also accept ann_file and data_prefix, which nothing reads.
_INHERITED = ("metainfo", "filter_cfg", "indices", "serialize_data", "pipeline", "test_mode", "max_refetch")


class Split(BaseDataset):
    """One split of a data set. Other arguments are those of mmengine's `BaseDataset`, bar its paths.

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
        self.root, self.split, self.name = Path(data_root).expanduser(), str(split), name or self.NAME
        self.labelled = split not in self.WITHHELD if labelled is None else labelled
        self.generated, self.needs_images = generated, needs_images
        self.dropped: Counter[str] = Counter()  # what training passes over on purpose, by reason
        self.problems: list[str] = []  # a reader notes each and reads on, so that one pass finds them all
        self._refuses = True
        lazy = options.pop("lazy_init", False)
        self._require_known(options)
        super().__init__(data_root=str(data_root), lazy_init=True, **options)
        classes = self._metainfo.get("classes", ())
        if isinstance(classes, str) or not all(isinstance(name, str) for name in classes):
            raise UserError(f"metainfo.classes of {self.name} is {classes!r}. Give a list of names in quotes.")
        self.classes = tuple(classes)
        if twice := repeated(self.classes):
            raise UserError(f"metainfo.classes of {self.name} repeats {some(twice)}. Name each class once.")
        if len(self._metainfo.get("palette", ())) != len(self.classes):
            self._metainfo["palette"] = list(map(_distinct_colour, range(len(self.classes))))
        if not lazy:
            self.full_init()

    def _require_known(self, options: dict[str, Any]) -> None:
        kind = type(self)
        if unknown := [key for key in options if key not in _INHERITED]:
            own = (inspect.signature(base).parameters for base in kind.__mro__ if issubclass(base, Split))
            known = {key for keys in (*own, _INHERITED) for key in keys} - {"options"}
            raise UserError(f"{kind.__name__} has no setting {some(unknown)}. It takes {', '.join(sorted(known))}.")
        if unknown := [key for key in options.get("filter_cfg") or () if key != "filter_empty_gt"]:
            raise UserError(f"{kind.__name__} has no filter_cfg.{some(unknown)}. It takes filter_empty_gt alone.")

    def expected_paths(self) -> list[str]:
        """The folders and files that this split needs under `data_root`."""
        raise NotImplementedError

    def read_records(self) -> list[dict[str, Any]]:
        """One record an image, with at least `img_path`. What is wrong with single files goes in `problems`."""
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
        if self._refuses or not records:
            refuse_if_any(self.problems)
        if not records:
            raise UserError(f"{self.name}: split {self.split} under {self.root} is empty. Check --data-root.")
        return records

    def full_init(self) -> None:
        if self._fully_initialized:
            return
        with collector_paused():
            super().full_init()
        for reason, count in self.dropped.items():
            print_log(f"{self.name} {self.split}: dropped {count} {reason}", "current")

    def read_past_problems(self) -> None:
        """For checking only: initialise a lazy split with its sound records, and leave the rest in `problems`."""
        self._refuses = False
        self.full_init()

    def records(self) -> Iterator[dict[str, Any]]:
        return map(self.get_data_info, range(len(self)))

    def image_paths(self) -> set[str]:
        return {Split.get_data_info(self, index)["img_path"] for index in range(len(self))}  # decodes no mask


def refuse_if_any(problems: Sequence[str]) -> None:
    if problems:
        rest = len(problems) - _PROBLEMS_IN_A_REFUSAL
        more = [f"There are {rest} more problems. `mmext check` lists them all."] * (rest > 0)
        raise UserError("\n".join([*problems[:_PROBLEMS_IN_A_REFUSAL], *more]))


@contextmanager
def collector_paused() -> Iterator[None]:
    """Labels are millions of small containers with no cycle, which Python would search again and again.

    Freezing spares mmengine's closing collection a walk through all of torch.
    """
    was_on, was_frozen = gc.isenabled(), gc.get_freeze_count()
    gc.disable()
    if not was_frozen:
        gc.freeze()
    try:
        yield
    finally:
        if not was_frozen:
            gc.unfreeze()
        if was_on:
            gc.enable()


def _distinct_colour(index: int) -> tuple[int, ...]:
    """Step the hue by the golden ratio, which keeps any number of them far apart."""
    rgb = colorsys.hsv_to_rgb(index * 0.618034 % 1, (0.9, 0.55)[index // 3 % 2], (1.0, 0.8, 0.6)[index % 3])
    return tuple(round(255 * value) for value in rgb)
