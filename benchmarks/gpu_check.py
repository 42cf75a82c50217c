"""Test the GPU path on this machine, then time it: python -m benchmarks.gpu_check. It needs no network and no data."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil
import torch

from benchmarks import depthwise
from benchmarks.timing import print_header, print_row

ROOT = Path(__file__).parent.parent
REHEARSAL = {"MMEXT_REHEARSE_GPU": "1", "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
# The most telling first, in case time runs out.
STEPS = [
    {"config": f"upernet_{backbone}_ade20k", "precision": precision, "batch": batch}
    for batch in (2, 16)
    for precision in ("bfloat16", "float32")
    for backbone in ("replknet31b", "convnext_tiny")
]
LEAST_GIB_FOR_BATCH_16 = 70


def run_test_file(path: Path, seconds: float) -> dict:
    """Count the file's outcomes. A skipped test proves nothing, so it counts as failed."""
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={folder}/tmp"
        command = [sys.executable, "-m", "pytest", path, f"--junitxml={report}", *options]
        with psutil.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as tests:
            try:
                output, status = tests.communicate(timeout=seconds)[0], tests.returncode
            except subprocess.TimeoutExpired:
                output, status = f"{path.name} had not ended after {seconds:.0f} s. Allow more --minutes.\n", 1
                for process in (*tests.children(recursive=True), tests):  # they would disturb the timings
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    failed = [case.get("name") for case in cases if {child.tag for child in case} & {"failure", "error", "skipped"}]
    outcome = {"file": path.name, "passed": len(cases) - len(failed), "failed": failed}
    outcome |= {"ok": status == 0 and not failed, "seconds": time.monotonic() - start}
    return outcome if outcome["ok"] else outcome | {"output": output}


def run_tests(paths: list[Path], seconds: float, at_once: int) -> list[dict]:
    with ThreadPoolExecutor(at_once) as pool:
        outcomes = list(pool.map(lambda path: run_test_file(path, seconds), paths))
    for outcome in outcomes:
        print(outcome.get("output", ""), end="")
    print_header("Tests", "Passed", "Failed", "Seconds", "Verdict")
    for outcome in outcomes:
        counts = outcome["passed"], len(outcome["failed"]), f"{outcome['seconds']:.0f}"
        print_row(outcome["file"], *counts, "ok" if outcome["ok"] else "FAILED")
    return outcomes


def time_steps(deadline: float, memory_gib: float) -> list[dict]:
    """Start a comparison only if one as long as the longest so far, and half again, would end in time."""
    from benchmarks.step import compare

    print_header("Config", "Precision", "Batch", "Stock, ms", "mmext, ms", "Speed-up", "Memory, share of stock's")
    rows, longest = [], 0.0
    for case in STEPS:
        start, row = time.monotonic(), dict(case)
        if start + 1.5 * longest > deadline:
            row["not_run"] = "out of time; allow more --minutes"
        elif case["batch"] == 16 and memory_gib < LEAST_GIB_FOR_BATCH_16:
            row["not_run"] = f"needs a GPU of {LEAST_GIB_FOR_BATCH_16} GiB"
        else:
            try:
                row |= compare(case["config"], amp=case["precision"] == "bfloat16", batch=case["batch"])
            except (subprocess.CalledProcessError, SystemExit) as error:
                row["error"] = str(error)
            longest = max(longest, time.monotonic() - start)
        if "mmext" in row:
            stock, ours = row["stock"], row["mmext"]
            row["speed_up"] = stock["seconds"] / ours["seconds"]
            row["memory_share"] = ours["peak_bytes"] / stock["peak_bytes"]
            cells = [f"{1000 * side['seconds']:.0f}" for side in (stock, ours)]
            cells += [f"{row['speed_up']:.2f}x", f"{row['memory_share']:.2f}x"]
        else:
            cells = ["FAILED" if "error" in row else f"not run: {row['not_run']}", "", "", ""]
        print_row(*case.values(), *cells)
        rows.append(row)
    return rows


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("tests", nargs="*", type=Path, help="test files (default: all of tests/gpu)")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/gpu_check"), help="folder for the JSON report")
    parser.add_argument("--minutes", type=float, default=8, help="leave out the step timings that would run past this")
    parser.add_argument("--rehearse", action="store_true", help="run this code on the CPU, which proves nothing")
    args = parser.parse_args(arguments)
    if args.rehearse:
        os.environ.update(REHEARSAL)
    elif not torch.cuda.is_available():
        parser.exit(2, f"torch {torch.__version__} sees no GPU, so nothing was checked. Run this on a GPU machine.\n")
    from mmext.engine.machine import environment  # only now: Triton reads its switch when it is first imported

    args.out.mkdir(parents=True, exist_ok=True)
    path, start = args.out / f"{time.strftime('%Y%m%d_%H%M%S')}.json", time.monotonic()
    report = {"ok": False, "rehearsal": args.rehearse, "environment": environment()}
    print(f"Checking {report['environment']['device']}. The tests come first, and print when all have ended.\n")
    try:
        files = [file.resolve() for file in args.tests] or sorted(ROOT.glob("tests/gpu/test_*.py"))
        files = [file for file in files if not (args.rehearse and file.name == "test_cuda_graph.py")]
        report["tests"] = run_tests(files, 60 * args.minutes, at_once=len(os.sched_getaffinity(0)))
        print()
        small = {"cases": [((1, 2, 9, 20), 7)], "device": "cpu", "calls": 1} if args.rehearse else {}
        report["operator"] = list(depthwise.gpu_timings(**small))
        print()
        torch.cuda.empty_cache()  # the steps run in other processes
        if not args.rehearse:
            report["steps"] = time_steps(start + 60 * args.minutes, torch.cuda.mem_get_info()[1] / 2**30)
        crashed = any("error" in row for row in (*report["operator"], *report.get("steps", ())))
        report["ok"] = all(outcome["ok"] for outcome in report["tests"]) and not crashed
    finally:
        report["seconds"] = time.monotonic() - start
        path.write_text(json.dumps(report, indent=2) + "\n")
        verdict = "FAILED" if not report["ok"] else "Rehearsed; no GPU was checked" if args.rehearse else "Passed"
        print(f"\n{verdict}. It took {report['seconds']:.0f} s. Report: {path}")
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
