"""What two processes observe of the batch norm, the clock and the process group. Saves it, for each rank."""

import signal
import sys
import time

import torch
from timm.layers import BatchNormAct2d
from torch import distributed, nn

from contrastive import hardware
from contrastive.training.batch_norm import synchronise_batch_norms
from contrastive.training.clock import Clock


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), BatchNormAct2d(4), nn.BatchNorm2d(4, affine=False), nn.Flatten(), nn.Linear(16, 5)]
    return nn.Sequential(*layers, nn.BatchNorm1d(5))


def observed(model, wrapped, images):
    wrapped(images).sin().mean().backward()
    gradients = {name + ".grad": parameter.grad for name, parameter in model.named_parameters()}
    return gradients | model.state_dict() | {"evaluated": model.eval()(IMAGES).detach()}


def refuse(*_, **__):
    raise RuntimeError("a further group may fail to connect")


torch.accelerator.current_accelerator = lambda check_available=False: torch.device("mps")
accelerator = hardware.start(hardware.HardwareConfig(precision="fp32", threads=1))
torch.accelerator.current_accelerator = lambda check_available=False: None
rank, IMAGES = accelerator.process_index, torch.randn(8, 3, 4, 4, generator=torch.Generator().manual_seed(1)) + 2
alone, shared = network(), network()
synchronise_batch_norms(shared)
compiled = accelerator.prepare(torch.compile(shared, fullgraph=True, backend="aot_eager"))
results = {
    "alone": observed(alone, alone, IMAGES),
    "shared": observed(shared, compiled, IMAGES[rank::2]),
    "main": accelerator.is_main_process,
    "timeout": distributed.group.WORLD._get_backend(torch.device("cpu")).options._timeout.total_seconds(),
    "decoding threads": hardware.machine_threads(),
}

distributed.new_group = refuse
time.sleep(0.2 * rank)
clock = Clock(0)
results["readings"] = [clock.read()]
clock.signal = int(signal.SIGTERM) if rank else 0
for _ in range(2):
    results["readings"].append(clock.read())
    distributed.barrier()
torch.save(results, f"{sys.argv[1]}/{rank}.pt")
accelerator.end_training()
