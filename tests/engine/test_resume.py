"""A run that is stopped, however rudely, continues to the same weights."""

import json
import os
import random
import shutil
from pathlib import Path
from signal import SIGKILL, SIGTERM, SIGUSR1, SIGUSR2

import pytest
import torch

from mmext.engine.work_dir import is_whole
from tests.engine.processes import FAULTY, finish, launch, start, wait_for
from tests.helpers import assert_same_weights, narrow_config, refusal, run, weights_of

SEGMENTATION = "upernet_replknet31b_ade20k"
INTERRUPTED = 75


def training(config, steps, interval, *flags, workers=0):
    options = f"default_hooks.checkpoint.interval={interval}", f"train_dataloader.num_workers={workers}"
    return "train", config, "--iters", steps, "--deterministic", *flags, "--cfg-options", *options


@pytest.mark.parametrize("name", [SEGMENTATION, "mask_rcnn_convnext_tiny_coco", "pretrain_mscn_r50"])
def test_sigterm_and_sigkill_leave_the_final_weights_bit_identical(name, data):
    swap = "from mmext.engine.compose import use_backbone\nuse_backbone(_base_, 'cvt13')\nnarrow(_base_)\n"
    config = narrow_config(name, data, FAULTY + swap * name.startswith("pretrain"))  # CvT has drop path
    flags = ["--batch-size", 4] + ["--micro-batch", 2] * (not name.startswith("pretrain"))
    command = training(config, 8, 2, *flags, workers=2)
    launch(*command, "--work-dir", "straight")

    command = *command, "--work-dir", "broken", "--resume"
    assert "SIGTERM after step 3" in launch(
        *command, expect=INTERRUPTED, at="before_train_iter", step=2, signal=SIGTERM
    )
    assert "iter_3.pth" in launch(*command, expect=-SIGKILL, at="before_train_iter", step=5, signal=SIGKILL)
    assert "iter_4.pth" in launch(*command)
    assert_same_weights("straight/iter_8.pth", "broken/iter_8.pth")
    records = [json.loads(Path(folder, "result.json").read_text()) for folder in ("straight", "broken")]
    assert [records[0][key] for key in ("metrics", "protocol")] == [records[1][key] for key in ("metrics", "protocol")]
    assert sorted(path.name for path in Path("broken").glob("*.pth")) == ["iter_6.pth", "iter_8.pth"]


def test_signals_during_a_save_and_during_validation(data):
    command = *training(narrow_config(SEGMENTATION, data, FAULTY), 6, 2), "train_cfg.val_interval=3"
    command += ("val_dataloader.num_workers=1",)
    launch(*command, "--work-dir", "straight")
    command = *command, "--work-dir", "broken", "--resume"
    for step, at, signal in (
        (1, "before_save_checkpoint", SIGUSR1),
        (3, "after_val_iter", SIGUSR2),
        (6, "after_val_iter", SIGTERM),
    ):
        assert signal.name in launch(*command, expect=INTERRUPTED, at=at, step=step, signal=signal)
        assert Path(f"broken/iter_{max(step, 2)}.pth").exists() and not Path("broken/result.json").exists()
    assert "Iter(train)" not in launch(*command)
    assert_same_weights("straight/iter_6.pth", "broken/iter_6.pth")


def test_sigkill_at_20_seeded_moments(data):
    command = training(narrow_config(SEGMENTATION, data, FAULTY), 80, 1)
    moments = random.Random(0)
    for _ in range(20):  # most of such a run's time goes into saving
        fault = dict(at="before_train_epoch", delay=moments.uniform(0, 0.2), signal=SIGKILL)
        output = launch(*command, "--work-dir", "broken", "--resume", expect=-SIGKILL, **fault)
        assert "damaged" not in output
    launch(*command, "--work-dir", "broken", "--resume")
    launch(*command, "default_hooks.checkpoint.interval=80", "--work-dir", "straight")
    assert_same_weights("straight/iter_80.pth", "broken/iter_80.pth")
    assert not list(Path("broken").glob(".*partial"))


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_newest_checkpoint_is_named_and_passed_over(data, damage):
    command = *training(narrow_config(SEGMENTATION, data), 4, 2), "--work-dir", "run", "--resume"
    launch(*command)
    content = bytearray(Path("run/iter_4.pth").read_bytes())
    Path("whole.pth").write_bytes(content)
    position = content.index(weights_of("whole.pth")["decode_head.conv_seg.bias"].numpy().tobytes())
    content[position : None if damage == "cut" else position + 1] = [content[position] ^ 1]
    Path("run/iter_4.pth").write_bytes(content)
    assert "iter_4.pth is cut off or damaged" in launch(*command)
    assert_same_weights("whole.pth", "run/iter_4.pth")


def test_a_flipped_bit_in_a_checkpoints_directory_gets_a_verdict():
    torch.save({"a": torch.ones(3)}, path := Path("a.pth"))
    whole, verdicts = path.read_bytes(), set()
    for position in range(whole.index(b"PK\x01\x02"), len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 8]) + whole[position + 1 :])
        verdicts.add(is_whole(path))
    assert verdicts == {True, False}  # dates and the like are harmless


def test_a_save_that_finds_no_room_keeps_the_last_good_checkpoint(data):
    command = *training(narrow_config(SEGMENTATION, data, FAULTY), 6, 2), "default_hooks.checkpoint.max_keep_ckpts=1"
    command = *command, "--work-dir", "run", "--resume"
    output = launch(*command, expect=1, at="before_train_iter", step=3, file_size=200_000)
    assert "iter_4.pth: File too large" in output
    assert [path.name for path in Path("run").glob("*iter_*")] == ["iter_2.pth"]
    assert "iter_2.pth" in launch(*command)


def test_rotation_spares_the_best_checkpoint(data):
    options = (
        "train_cfg.val_interval=1",
        "default_hooks.checkpoint.save_best=aAcc",
        "default_hooks.checkpoint.max_keep_ckpts=1",
    )
    run(
        *training(narrow_config(SEGMENTATION, data), 4, 1),
        *options,
        "optim_wrapper.optimizer.lr=0.02",
        "--work-dir",
        "run",
    )
    (scalars,) = Path("run").rglob("scalars.json")
    rows = [row for row in map(json.loads, scalars.read_text().splitlines()) if "aAcc" in row]
    best = max(rows, key=lambda row: row["aAcc"])["step"]
    assert sorted(path.name for path in Path("run").glob("*.pth")) == [f"best_aAcc_iter_{best}.pth", "iter_4.pth"]


def test_resuming_at_step_100_000_reads_no_skipped_image(data, monkeypatch):
    from mmext.data import images

    config = narrow_config(SEGMENTATION, data, FAULTY)
    command = "train", config, "--iters", 100_001, "--work-dir", "run", "--resume"
    launch(*command, expect=INTERRUPTED, at="before_train_iter", step=0, signal=SIGTERM)
    checkpoint = torch.load("run/iter_1.pth")
    checkpoint["meta"]["iter"] = 100_000
    torch.save(checkpoint, "run/iter_100000.pth")
    read, read_bgr = [], images.read_bgr
    monkeypatch.setattr(images, "read_bgr", lambda path: read.append(path) or read_bgr(path))
    assert run(*command)["protocol"]["samples_seen"] == 200_002
    read = [path for path in read if "training" in os.path.basename(path)]
    assert len(read) == 4 and read[:2] == read[2:]  # the last batch: once to plan memory, once to train


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "already holds a run"),
        (["--resume", "--iters", 5], "train_cfg.max_iters: 2 then, 5 now"),
        (["--resume", "--batch-size", 4], "global_batch: 2 then, 4 now"),
        (["--resume", "--seed", 1], "seed: 0 then, 1 now"),
        (["--resume", "--amp"], "optim_wrapper.type"),
        (["--resume", "--pretrained", "other.pth"], "--pretrained: 'none' then"),
        (["--resume", "--cfg-options", "optim_wrapper.optimizer.lr=1"], "lr: 0.0001 then, 1 now"),
        (["--resume", "--cfg-options", "model.data_preprocessor.mean=(1,2,3)"], "mean: None then"),
        (["--resume", "absent.pth"], "is missing"),
        (["--resume", "--cfg-options", "default_hooks.checkpoint.out_dir=other"], "would find no checkpoint"),
    ],
)
def test_a_finished_run_is_not_overwritten_or_continued_as_another(data, flags, message):
    command = "train", narrow_config(SEGMENTATION, data), "--work-dir", "run"
    run(*command)
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert message in refusal(*command, *flags)
    assert {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()} == before


def test_resuming_from_a_file_spares_another_record(data):
    command = "train", narrow_config(SEGMENTATION, data)
    run(*command, "--work-dir", "run")
    Path("tested").mkdir()
    shutil.copy("run/result.json", "tested")
    assert "holds another run" in refusal(*command, "--resume", "run/iter_2.pth", "--work-dir", "tested")


def test_resuming_on_another_number_of_images_is_refused(data):
    shutil.copytree(data / "ade20k", "moved")
    command = "train", narrow_config(SEGMENTATION, data), "--work-dir", "run", "--resume"
    run(*command)
    run(*command, "--data-root", "moved")
    for path in Path("moved").rglob("training_0000.*"):
        path.unlink()
    assert "6 training images then, 5 now" in refusal(*command, "--data-root", "moved")


def test_two_jobs_cannot_write_one_directory(data):
    slow = narrow_config(SEGMENTATION, data, "custom_hooks = [dict(type='tests.engine.processes.Slowly')]")
    command = "train", slow, "--iters", 3, "--work-dir", "run", "--resume"
    Path("hold").touch()
    first = start(*command)
    try:
        wait_for(Path("run/held").exists)
        assert "Another job is writing" in refusal(*command)
    finally:
        Path("hold").unlink()
        assert finish(first)[0] == [0]
