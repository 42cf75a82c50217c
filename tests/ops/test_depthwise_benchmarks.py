"""The GPU check's own logic: it must fail when it should."""

import subprocess
import time

import pytest
import torch

from benchmarks import depthwise, gpu_check


def test_the_plain_fft_baseline_is_the_same_convolution():
    inputs = depthwise.operands((2, 3, 20, 37), 13, torch.channels_last)
    torch.testing.assert_close(depthwise.plain_fft(*inputs), depthwise.conv2d(*inputs), rtol=1e-4, atol=1e-4)


def test_a_method_that_cannot_run_fails_its_row_alone():
    rows = list(depthwise.gpu_timings([((1, 2, 9, 9), 5)], device="cpu", calls=1))
    assert ["needs a GPU" in row["error"] and "to_torch" not in row for row in rows] == [True, True]


def test_without_a_gpu_the_check_refuses(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit) as refusal:
        gpu_check.main([])
    assert refusal.value.code == 2 and "sees no GPU" in capsys.readouterr().err


def test_a_skipped_or_unfinished_test_fails_the_check(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    path = tmp_path / "test_two.py"
    path.write_text("import pytest\ndef test_runs(): assert 1 + 1 == 2\ndef test_skips(): pytest.skip('no')\n")
    outcome = gpu_check.run_test_file(path, seconds=60)
    assert (outcome["ok"], outcome["passed"], outcome["failed"]) == (False, 1, ["test_skips"])
    path.write_text("import time\ntime.sleep(60)\n")
    outcome = gpu_check.run_test_file(path, seconds=0.2)
    assert not outcome["ok"] and "had not ended" in outcome["output"]


def test_steps_that_crash_or_do_not_fit_get_no_figure(monkeypatch):
    def compare(name, amp, batch):
        if not amp:
            raise subprocess.CalledProcessError(1, name)
        return {"stock": {"seconds": 3.0, "peak_bytes": 8}, "mmext": {"seconds": 2.0, "peak_bytes": 6}}

    monkeypatch.setattr("benchmarks.step.compare", compare)
    rows = gpu_check.time_steps(time.monotonic() + 60, memory_gib=24)
    assert [(row["speed_up"], row["memory_share"]) for row in rows[:2]] == [(1.5, 0.75)] * 2
    assert all("error" in row for row in rows[2:4]) and all("GiB" in row["not_run"] for row in rows[4:])
    assert all("out of time" in row["not_run"] for row in gpu_check.time_steps(time.monotonic() - 1, memory_gib=80))
