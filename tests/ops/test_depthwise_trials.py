"""The GPU's chooser, run on the CPU. tests/gpu runs the tests that take `device` on a GPU too."""

import logging
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from mmext.ops import depthwise, depthwise_conv2d, depthwise_fft, depthwise_trials
from mmext.ops.depthwise import choose_method
from tests.ops.test_depthwise import assert_equals_conv2d, operands

SHAPE, KERNEL = (2, 2, 36, 40), (31, 31)
TF32_TOLERANCE = 3e-3


@pytest.fixture
def trials(monkeypatch, caplog):
    """Start with no choices made, on any device. Returns a function that lists the log's lines."""
    monkeypatch.setattr(depthwise, "_DEVICES_WITH_TRIALS", ("cpu", "cuda"))
    monkeypatch.setattr(depthwise_trials, "_choices", {})
    monkeypatch.setattr(depthwise_trials, "_BURSTS", 1)
    logger = logging.getLogger(depthwise_trials.__name__)
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)
    caplog.set_level(logging.INFO, logger.name)
    return lambda: [record.getMessage() for record in caplog.records if record.name == logger.name]


@pytest.fixture
def stand_in(monkeypatch):
    """Takes the Triton kernels' place, with passes that a test can spoil."""
    module = SimpleNamespace(forward=depthwise_fft.forward, backward=depthwise_fft.backward)
    monkeypatch.setattr(depthwise, "_imported", {"triton": module, "fft": depthwise_fft}.get)
    return module


@pytest.fixture
def device(stand_in):
    return "cpu"


@pytest.fixture
def quick_trials(monkeypatch):
    """Time whichever method first agrees with conv2d as the fastest."""
    times = iter([2.0, 1.0, 3.0] * 9)
    monkeypatch.setattr(depthwise_trials, "_seconds", lambda *_: next(times))


def one_wrong_value(tensor, value):
    tensor[(-1,) * 4] = value
    return tensor


def throws(*_):
    raise RuntimeError("no C compiler")


def spoilt_gradient(index):
    def backward(*arguments):
        grads = depthwise_fft.backward(*arguments)
        one_wrong_value(grads[index], 1e3)
        return grads

    return backward


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("name", "fault", "reason"),
    [
        ("forward", lambda *a: one_wrong_value(depthwise_fft.forward(*a), 9), "output differs"),
        ("forward", lambda *a: one_wrong_value(depthwise_fft.forward(*a), torch.nan), "output differs"),
        ("forward", lambda x, weight, bias: depthwise_fft.forward(x, weight, None), "output differs"),
        ("forward", throws, "no C compiler"),
        ("backward", spoilt_gradient(0), "input gradient differs"),
        ("backward", spoilt_gradient(1), "weight gradient differs"),
        ("backward", throws, "no C compiler"),
    ],
)
def test_a_method_that_is_wrong_or_throws_is_rejected(
    name, fault, reason, deterministic, trials, stand_in, quick_trials
):
    torch.use_deterministic_algorithms(deterministic)
    setattr(stand_in, name, fault)
    inputs = operands(SHAPE, KERNEL)
    assert_equals_conv2d(depthwise_conv2d(*inputs), *inputs)
    rejection, choice = trials()
    assert "rejected triton" in rejection and reason in rejection and "using fft" in choice


def test_a_missing_triton_is_rejected(trials, monkeypatch):
    monkeypatch.setattr(depthwise, "_imported", lambda name: depthwise_fft if name == "fft" else __import__("absent"))
    assert choose_method(*operands(SHAPE, KERNEL)[:2]) != "triton"
    assert "ModuleNotFoundError" in trials()[0]


@pytest.mark.parametrize(
    ("seconds", "best"), [((3, 1, 2), "triton"), ((3, 2, 1), "fft"), ((1, 2, 3), "torch"), ((1, 0.95, 3), "torch")]
)
def test_the_clearly_fastest_method_wins(seconds, best, trials, stand_in, monkeypatch):
    times = iter(seconds)
    monkeypatch.setattr(depthwise_trials, "_seconds", lambda *_: next(times))
    assert choose_method(*operands(SHAPE, KERNEL)[:2]) == best
    (line,) = trials()
    assert f"using {best}" in line and f"triton {1000 * seconds[1]:.2f} ms" in line


def test_a_timing_covers_the_call():
    assert depthwise_trials._seconds(lambda: time.sleep(0.015), torch.device("cpu")) >= 0.015


def test_one_trial_serves_a_bucket(trials, stand_in, quick_trials):
    x, weight, _ = operands((2, 2, 70, 64), KERNEL)
    for height, width in ((36, 40), (64, 33), (50, 64)):
        choose_method(x[..., :height, :width], weight)
    assert len(trials()) == 1
    choose_method(x[..., :60], weight)
    with torch.no_grad():
        choose_method(x[..., :60], weight)
    assert ["inference" in line for line in trials()] == [False, False, True]


@pytest.mark.parametrize(
    ("kernel", "tf32", "method"), [(31, True, "triton"), (15, True, "triton"), (31, False, "fft"), (13, True, "torch")]
)
def test_deterministic_mode_follows_a_rule(kernel, tf32, method, trials, stand_in, monkeypatch):
    monkeypatch.setattr(depthwise_trials, "_seconds", throws)
    torch.use_deterministic_algorithms(True)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=tf32):
        assert choose_method(*operands((2, 8, 40, 40), (kernel, kernel))[:2]) == method


def test_lack_of_memory_cannot_change_a_deterministic_choice(trials, stand_in):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    stand_in.forward = exhausted
    x, weight, _ = operands(SHAPE, KERNEL)
    assert choose_method(x, weight) != "triton"
    torch.use_deterministic_algorithms(True)
    with pytest.raises(torch.OutOfMemoryError):
        choose_method(x, weight)


@pytest.mark.parametrize("context", [nullcontext, torch.inference_mode])
def test_a_trial_leaves_no_trace(context, device, trials):
    def random_states():
        return [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if device == "cuda" else ())]

    x, weight, _ = operands(SHAPE, KERNEL, device=device)
    before = random_states()
    with context(), FlopCounterMode(display=False) as counter:
        choose_method(x, weight)
    (line,) = trials()  # and so no rejection
    assert "triton" in line and "fft" in line
    assert all(map(torch.equal, random_states(), before))
    assert counter.get_total_flops() == 0 and x.grad is None and weight.grad is None


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_trial_inside_a_checkpoint(reentrant, device, trials):
    inputs, twins = (operands(SHAPE, KERNEL, device=device) for _ in range(2))
    checkpoint(depthwise_conv2d, *inputs, use_reentrant=reentrant).square().sum().backward()
    depthwise_conv2d(*twins, "torch").square().sum().backward()
    for ours, theirs in zip(inputs, twins, strict=True):
        assert (ours.grad - theirs.grad).norm() < TF32_TOLERANCE * theirs.grad.norm()
    assert ["using" in line for line in trials()] == [True] * (1 + reentrant)


def test_a_compiled_graph_tries_each_bucket_when_it_runs(device, trials, monkeypatch):
    times = iter([1.0, 2.0, 2.0, 2.0, 1.0, 2.0])
    monkeypatch.setattr(depthwise_trials, "_seconds", lambda *_: next(times))
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(depthwise_conv2d, fullgraph=True, dynamic=True, backend=backend)
    for shape, stance in (((2, 3, 36, 40), "default"), ((2, 3, 70, 21), "fail_on_recompile")):
        inputs = operands(shape, KERNEL, torch.channels_last, device=device)
        with torch.compiler.set_stance(stance):
            assert_equals_conv2d(compiled(*inputs), *inputs, TF32_TOLERANCE)
    first, second = trials()
    assert "using torch" in first and "using triton" in second
