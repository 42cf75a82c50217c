"""Stands in for `python -m mmext train` in a sweep's cells. Files in the working directory tell it how to behave."""

import json
import os
import signal
import sys
import time
from pathlib import Path

flags = dict(word[2:].split("=", 1) for word in sys.argv if word.startswith("--") and "=" in word)
folder, backbone = Path(flags["work-dir"]), flags["backbone"]
stops = []
signal.signal(signal.SIGTERM, lambda *_: stops.append(True))
with (folder / "starts").open("a") as starts:
    print(json.dumps({"arguments": sys.argv[1:], "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}), file=starts)

if Path(f"fail_{backbone}").exists():
    sys.exit("mmext train: The loss is not finite.")
if Path(f"kill_{backbone}").exists():
    os.kill(os.getpid(), signal.SIGKILL)
while Path("hold").exists() and not stops:
    time.sleep(0.02)
while stops and Path("slow_save").exists():
    time.sleep(0.02)
(folder / "iter_2.pth").touch()
if stops:
    sys.exit(75)
(folder / "result.json").write_text(json.dumps({"metrics": {"mIoU": 12.5}}))
