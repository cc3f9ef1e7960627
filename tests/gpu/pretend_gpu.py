"""Runs command lines on a pretend GPU, and prints as JSON what a real one would refuse or be slowed by.

Its tensors wrap CPU tensors, so the arithmetic is real. Autocast, NCCL and compilation are not covered. Registering a
device cannot be undone, so this is a program of its own: `python pretend_gpu.py '[["pretrain", ...], ...]'`.
"""

import contextlib
import json
import os
import sys
import traceback
from collections import defaultdict
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

import contrastive
from contrastive.cli import main
from contrastive.training.loop import Trainer

NAME = "pretend"
SOURCE = tuple(str(Path(contrastive.__file__).parents[1] / package) for package in ("contrastive", "augment"))
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
RESULT_DEPENDS_ON_VALUES = {"_local_scalar_dense", "nonzero", "equal", "bincount", "masked_select", "_unique2"}


class Findings:
    """Faults by kind, each as the lines of the product that caused it."""

    def __init__(self):
        self.faults = defaultdict(set)
        self.operations = set()
        self.in_steady_step = False
        self.steady_steps = 0

    def add(self, kind):
        frames = [frame for frame in traceback.extract_stack() if frame.filename.startswith(SOURCE)]
        self.faults[kind].add(f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "elsewhere")

    def wait(self):
        if self.in_steady_step:
            self.add("host wait")


FINDINGS = Findings()


class DeviceModule(backend_registration._DummyBackendModule):
    """What `torch.cuda` is to a real GPU."""

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def get_rng_state(self, _=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, _=None):
        torch.set_rng_state(state)

    def device(self, _=None):
        return contextlib.nullcontext()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        if host.dtype == torch.float64:
            FINDINGS.add("float64")
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, host.shape, dtype=host.dtype, device=f"{NAME}:0", **layout)
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return execute(func, args, kwargs or {})

    def untyped_storage(self):
        return self.host.untyped_storage()

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)

    def __repr__(self):
        return f"OnDevice({self.host})"


def execute(func, args, kwargs):
    """Do an operation on the CPU, and put its result where a real device would."""
    tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    reads_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
    destination = kwargs.get("device")
    writes_device = torch.device(destination).type == NAME if destination else reads_device
    if not reads_device and not writes_device:
        return func(*args, **kwargs)

    name = func.overloadpacket.__name__
    FINDINGS.operations.add(str(func))
    reads_host = any(tensor.ndim > 0 and not isinstance(tensor, OnDevice) for tensor in tensors)
    may_mix = name == "copy_" or (name in INDEXING and isinstance(args[0], OnDevice))
    if (reads_device and reads_host and not may_mix) or kwargs.get("generator"):
        FINDINGS.add("mixed devices")
    by_mask = name in INDEXING and any(index is not None and index.dtype == torch.bool for index in args[1])
    if reads_host or not writes_device or by_mask or name in RESULT_DEPENDS_ON_VALUES:
        FINDINGS.wait()

    host_args, host_kwargs = pytree.tree_map_only(OnDevice, lambda tensor: tensor.host, (args, kwargs))
    result = func(*host_args, **host_kwargs | ({"device": torch.device("cpu")} if destination else {}))
    if name == "copy_":
        return args[0]
    if result is None or not writes_device:
        return result
    result = pytree.tree_map_only(torch.Tensor, OnDevice, result)
    return result if name == "_to_copy" else return_and_correct_aliasing(func, args, kwargs, result)


class Factories(TorchDispatchMode):
    """Catches the operations, such as `zeros`, that have no tensor of the device among their arguments."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return execute(func, args, kwargs or {})


class PythonValues(TorchFunctionMode):
    """Makes tensors of Python values on the host first, since torch would write into the device's memory itself."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.new_tensor:
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(args[0].device)
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device"):
            return func(*args, **kwargs | {"device": None}).to(kwargs["device"])
        if func is torch.Tensor.__setitem__ and isinstance(args[0], OnDevice) and isinstance(args[2], int | float):
            return func(args[0], args[1], torch.tensor(args[2], dtype=args[0].dtype))
        return func(*args, **kwargs)


def watching(take_step):
    """A step is steady from the second on: the first fills caches."""

    def watched(trainer, *arguments):
        FINDINGS.in_steady_step = trainer.step > 0
        FINDINGS.steady_steps += FINDINGS.in_steady_step
        try:
            return take_step(trainer, *arguments)
        finally:
            FINDINGS.in_steady_step = False

    return watched


def break_every_rule():
    """Shows that each kind of fault is noticed."""
    values = torch.ones(2, device=f"{NAME}:0")
    FINDINGS.in_steady_step = True
    (values.double() + torch.ones(2)).sum().item()
    FINDINGS.in_steady_step = False
    noticed = sorted(FINDINGS.faults)
    FINDINGS.faults.clear()
    return noticed


if __name__ == "__main__":
    backend_registration._setup_privateuseone_for_python_backend(NAME, DeviceModule())
    os.environ["ACCELERATE_TORCH_DEVICE"] = f"{NAME}:0"
    torch.accelerator.empty_cache = lambda: None
    Trainer.take_step = watching(Trainer.take_step)
    with Factories(), PythonValues(), torch.autograd.set_multithreading_enabled(False):
        noticed = break_every_rule()
        with contextlib.redirect_stdout(sys.stderr):
            statuses = [main(words) for words in json.loads(sys.argv[1])]
    faults = {kind: sorted(places) for kind, places in FINDINGS.faults.items()}
    outcome = {"statuses": statuses, "faults": faults, "noticed": noticed, "steady_steps": FINDINGS.steady_steps}
    print(json.dumps(outcome | {"operations": sorted(FINDINGS.operations)}))
