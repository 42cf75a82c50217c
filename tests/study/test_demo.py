import csv
import json
from pathlib import Path

from tests.helpers import call

RUNS = {"upernet": "mIoU", "mask_rcnn": "mask_AP50", "faster_rcnn": "voc_AP50", "faster_rcnn_resnet": "voc_AP50"}


def test_the_demo_learns_draws_ends_on_its_leaderboard_and_can_be_repeated():
    for _ in range(2):
        status, out, err = call("demo", "--work-dir", "my demo")
        assert status == 0, err
        assert out.endswith("Page: my demo/leaderboard.html\n")
        page = Path("my demo", "leaderboard.html").read_text()
        table = Path("my demo", "leaderboard.csv").read_text().splitlines()
        rows = {row["backbone"]: row for row in csv.DictReader(table)}
        assert [row["kind"] for row in rows.values()] == ["generated"] * 4
        assert rows["cvt_narrow"]["table"] == rows["resnet_narrow"]["table"]
        for name, metric in RUNS.items():
            record = json.loads(Path("my demo", name, "result.json").read_text())
            assert record["generated_data"] and record["metrics"][metric] > 70
            assert f"{metric} {record['metrics'][metric]:.2f}" in out
            assert len(list(Path("my demo", name, "overlays").iterdir())) == 4
            row, loss = rows[record["backbone"]], record["curve"]["loss"]["values"]
            assert float(row[metric]) == record["metrics"][metric] and float(row["flops_g"]) > 0
            assert record["backbone"] in page and len(loss) == 100 and loss[-1] < loss[0]
