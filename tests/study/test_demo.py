import json
from pathlib import Path

from tests.helpers import call


def test_the_demo_learns_draws_and_can_be_repeated():
    for _ in range(2):
        status, out, err = call("demo", "--work-dir", "my demo")
        assert status == 0, err
        for name, metric in (("upernet", "mIoU"), ("mask_rcnn", "mask_AP50"), ("faster_rcnn", "voc_AP50")):
            record = json.loads(Path("my demo", name, "result.json").read_text())
            assert record["generated_data"] and record["metrics"][metric] > 70
            assert f"{metric} {record['metrics'][metric]:.2f}" in out
            assert len(list(Path("my demo", name, "overlays").iterdir())) == 4
