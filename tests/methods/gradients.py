"""Saves each loss's gradients for one fixed batch, shared among however many processes run this."""

import sys

import torch
from torch import nn

from contrastive import hardware
from contrastive.config.training import LossConfig
from contrastive.methods.contrastive import GatheredLoss


class Objective(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 5))
        self.loss = GatheredLoss(LossConfig(name=name))

    def forward(self, views):
        return self.loss(*self.network(views))


accelerator = hardware.start(hardware.HardwareConfig(precision="fp32"))
gradients = {"processes": accelerator.num_processes}
for name in ("ntxent", "dcl", "vicreg", "barlow"):
    torch.manual_seed(0)
    views, model = torch.randn(2, 12, 6), accelerator.prepare(Objective(name))
    accelerator.backward(model(views[:, accelerator.process_index :: accelerator.num_processes]))
    gradients[name] = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
if accelerator.is_main_process:
    torch.save(gradients, sys.argv[1])
accelerator.end_training()
