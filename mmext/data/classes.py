"""The public data sets' classes, as mmseg and mmdet name them. Importing those would take seconds."""

import csv
from pathlib import Path
from typing import Any


def metainfo_of(dataset: str) -> dict[str, Any]:
    with Path(__file__).with_suffix(".csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["dataset"] == dataset]
    colours = [list(bytes.fromhex(row["colour"][1:])) for row in rows if row["colour"]]
    return {"classes": tuple(row["class"] for row in rows), "palette": colours}
