"""Devices, processes, threads and number formats."""

import atexit
import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import joblib
import psutil
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, PartialState
from accelerate.state import AcceleratorState
from accelerate.utils import broadcast_object_list, gather_object

from contrastive.config.common import HardwareConfig
from contrastive.console import CONSOLE
from contrastive.errors import UserError

_LONGEST_WAIT = timedelta(days=1)
"""How long a process waits for another, which may be decoding or fitting alone. NCCL's own default is 10 minutes."""


def start(config: HardwareConfig) -> Accelerator:
    """Set this process up for speed and return its Accelerator."""
    gpu = torch.accelerator.current_accelerator(check_available=True)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and (gpu is None or gpu.type == "mps"):
        os.environ["ACCELERATE_USE_CPU"] = "true"  # Without it, each rank would train alone, as the main process.
    on_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
    device = PartialState(cpu=on_cpu, timeout=_LONGEST_WAIT).device
    CONSOLE.quiet = not is_main_process()
    atexit.register(PartialState().destroy_process_group)
    torch.set_num_threads(config.threads or default_threads())
    _keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # Otherwise "fp32" convolutions keep only 10 bits of each factor.
    precision = _fastest_precision(device) if config.precision == "auto" else config.precision
    if precision == "fp16" and device.type == "cpu":
        raise UserError("hardware.precision fp16 needs a GPU; use auto, bf16 or fp32")
    AcceleratorState._reset_state()  # Accelerate would otherwise hold every later call to the first one's precision.
    return Accelerator(
        cpu=device.type == "cpu",
        mixed_precision="no" if precision == "fp32" else precision,
        kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True)],
    )


def describe(accelerator: Accelerator) -> str:
    """The hardware in use, in a few words."""
    device = accelerator.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    processes = f"{accelerator.num_processes} processes × " if accelerator.num_processes > 1 else ""
    precision = "fp32" if accelerator.mixed_precision == "no" else accelerator.mixed_precision
    return f"{processes}{name}, {precision}, threads: {torch.get_num_threads()}"


def has_fast_bf16(device: torch.device) -> bool:
    """Whether bf16 arithmetic is faster than fp32. Emulated, it is far slower."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    has = torch.cpu.get_capabilities()
    # Intel's AVX-512 bf16 instructions are slower than its fp32 ones, so there it takes AMX. Only AMD has SSE4a.
    return device.type == "cpu" and bool(has.get("amx_bf16") or (has.get("avx512_bf16") and has.get("sse4a")))


def compile_failure(accelerator: Accelerator) -> str | None:
    """Why some process cannot compile, if one cannot. Only a trial covers Triton, the C compiler and the headers."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.zeros(8, device=accelerator.device))
        causes = []
    except RuntimeError as error:
        causes = [str(error).strip().partition("\n")[0]]
    return next(iter(gather_object(causes)), None)


def free_memory(device: torch.device) -> int:
    """Bytes that this process can still take on `device`."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return psutil.virtual_memory().available // _local_processes()


def is_main_process() -> bool:
    return PartialState().is_main_process


def on_main[T](work: Callable[[], T]) -> T:
    """Do `work` in the main process and give its result, or its UserError, to all."""
    outcome: list = [None]
    if is_main_process():
        try:
            outcome[0] = work()
        except UserError as error:
            outcome[0] = error
    broadcast_object_list(outcome)
    if isinstance(outcome[0], UserError):
        raise outcome[0]
    return outcome[0]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for the block, and give the caller its own CPU random stream back afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def _fastest_precision(device: torch.device) -> str:
    launched_with = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if launched_with != "no":
        return launched_with
    if has_fast_bf16(device):
        return "bf16"
    return "fp16" if device.type == "cuda" else "fp32"


def _local_processes() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def default_threads() -> int:
    """This process's share of the cores. Launchers set OMP_NUM_THREADS=1 unasked, so under one that is overruled."""
    launched = "ACCELERATE_MIXED_PRECISION" in os.environ or "LOCAL_WORLD_SIZE" in os.environ
    if "OMP_NUM_THREADS" in os.environ and not (launched and os.environ["OMP_NUM_THREADS"] == "1"):
        return torch.get_num_threads()
    return max(1, joblib.cpu_count(only_physical_cores=True) // _local_processes())


def machine_threads() -> int:
    """The threads of all of this machine's processes, for work that one of them does while the others wait."""
    return torch.get_num_threads() * _local_processes()


def _keep_freed_memory() -> None:
    """Stop glibc from handing large buffers back after every step, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_threshold = -1, -3
        for option in (m_trim_threshold, m_mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
