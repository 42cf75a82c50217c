"""Tensors that mmext takes for CUDA's, though the CPU computes them.

Our CUDA branches, CUDA's autocast rules and its refusal to mix devices then all apply. CUDA's own kernels, streams,
pinning, NCCL and Triton are not simulated. `install` cannot be undone, so it needs a process of its own.
"""

import ctypes
import traceback
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import mmengine.device.utils
import mmengine.runner.runner
import torch
from mmengine.structures import instance_data
from torch._library.custom_ops import OPDEFS
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from mmext.ops import depthwise_trials

aten = torch.ops.aten
_AUTOCAST = torch.DispatchKeySet(torch.DispatchKey.AutocastCUDA)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)  # they take indices from the host
_UNREPEATABLE = ("adaptive_avg_pool2d_backward", "upsample_bilinear2d_backward", "roi_align_backward")
_OWN_FRAMES = (__file__, str(Path(torch.__file__).parent) + "/")

# The lines at which the host would wait for the device; and, for its peak memory, the largest tensor since a reset.
seen = SimpleNamespace(waits=set(), largest=0)


class OnGpu(torch.Tensor):
    """Python sees a CUDA tensor. Inside it is XLA's: CUDA's autocast takes those, and autograd needs no driver."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda = torch.device("cuda", 0), True

    def __new__(cls, host):
        layout = dict(strides=host.stride(), storage_offset=host.storage_offset(), dtype=host.dtype)
        self = cls._make_wrapper_subclass(cls, host.shape, **layout, device="xla", _extra_dispatch_keys=_AUTOCAST)
        self.host, seen.largest = host, max(seen.largest, host.nbytes)
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _simulate(func, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()


class _Simulation(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "mmext" and isinstance(args[0], OnGpu):  # look inside our own operators
            with self:
                return OPDEFS[func.name()]._init_fn(*args)
        return _simulate(func, args, kwargs or {})


def _is_gpu(device):
    return device.type in ("cuda", "xla")


def _on_host(leaf):
    if isinstance(leaf, torch.device) and _is_gpu(leaf):
        return torch.device("cpu")
    return leaf.host if isinstance(leaf, OnGpu) else leaf


def _simulate(func, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    reads_gpu = any(tensor.is_cuda for tensor in tensors)
    ends_on_gpu = _is_gpu(kwargs["device"]) if kwargs.get("device") else reads_gpu
    if not (reads_gpu or ends_on_gpu):
        return func(*args, **kwargs)
    _refuse_as_cuda_would(func, args, tensors)
    if _waits(func, args, kwargs, tensors):
        frames = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
        seen.waits.add(next((Path(path), line) for path, line in frames if not path.startswith(_OWN_FRAMES)))

    result = func(*tree_map(_on_host, args), **tree_map(_on_host, kwargs))
    if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
        written = {id(_on_host(tensor)): tensor for tensor in tensors}
        return tree_map_only(torch.Tensor, lambda x: written[id(x)] if id(x) in written else OnGpu(x), result)
    if not ends_on_gpu:
        return result
    return return_and_correct_aliasing(func, args, kwargs, tree_map_only(torch.Tensor, OnGpu, result))


def _refuse_as_cuda_would(func, args, tensors):
    if torch.are_deterministic_algorithms_enabled() and func.name().endswith(_UNREPEATABLE):
        raise RuntimeError(f"{func} does not have a deterministic implementation")
    if func.overloadpacket in _INDEXING and args[0].is_cuda:
        tensors = [tensor for tensor in tensors if not any(tensor is index for index in args[1])]
    if func.overloadpacket is not aten.copy_ and len({tensor.is_cuda for tensor in tensors if tensor.dim()}) > 1:
        raise RuntimeError(f"{func} was given tensors on both the GPU and the CPU")


def _waits(func, args, kwargs, tensors):
    if func.overloadpacket in _INDEXING:
        return any(index is not None and (index.is_cpu or index.dtype == torch.bool) for index in args[1])
    if func.overloadpacket in (aten._to_copy, aten.copy_):
        source, blocking = tensors[-1], not (kwargs.get("non_blocking") or any(args[2:]))
        crosses = _is_gpu(kwargs.get("device") or args[0].device) != source.is_cuda
        return blocking and crosses and (source.is_cuda or source.dim() > 0)
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags))


class _IdleGuard(torch._C._acc.DeviceGuard):
    def type_(self):
        return torch.autograd.DeviceType.XLA


_GUARD = _IdleGuard()


def _stand_in_for_torch_xla():
    """Python can register a device guard for the private-use device only, so move it from there."""
    torch._C._acc.register_python_privateuseone_device_guard(_GUARD)
    kinds, registry = torch.autograd.DeviceType, "_ZN3c104impl26device_guard_impl_registryE"
    guards = (ctypes.c_void_p * (int(kinds.PrivateUse1) + 1)).in_dll(ctypes.CDLL("libc10.so"), registry)
    guards[int(kinds.XLA)], guards[int(kinds.PrivateUse1)] = guards[int(kinds.PrivateUse1)], None


def install():
    answers = dict(is_available=True, is_bf16_supported=True, is_current_stream_capturing=False, current_device=0)
    answers |= dict(device_count=1, get_device_name="Simulated GPU", mem_get_info=(2**36, 2**36))
    answers |= dict(memory_allocated=0, memory_reserved=0, device=nullcontext())
    answers |= dict.fromkeys(["_lazy_init", "synchronize", "get_rng_state", "set_rng_state"])
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.max_memory_allocated = lambda device=None: seen.largest
    torch.cuda.reset_peak_memory_stats = lambda: setattr(seen, "largest", 0)
    torch.Tensor.pin_memory = lambda self: self
    mmengine.device.utils.DEVICE, mmengine.runner.runner.collect_env = "cuda", dict
    instance_data.IndexType |= OnGpu
    depthwise_trials.chosen = lambda *_: "fft"  # a trial needs CUDA's generator

    _stand_in_for_torch_xla()
    torch._C._ensureCUDADeviceGuardSet()
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor(device=...)` then copies through the dispatcher
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    _Simulation().__enter__()
