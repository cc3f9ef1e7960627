import runpy
import sys
import traceback
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import contrastive
from contrastive.config.augment import AugmentConfig
from contrastive.config.defaults import resolve_augment, resolve_optimizer
from contrastive.config.training import LossConfig, OptimizerConfig, TwinConfig
from contrastive.methods.contrastive import ContrastiveMethod, GatheredLoss
from contrastive.methods.method import training_views
from contrastive.models.encoder import activation_map
from contrastive.training import memory
from contrastive.training.collapse import collapse_signals
from contrastive.training.loop import Trainer
from contrastive.training.optimizers import Muon, build_optimizers


def method(twin=None, chunk_size=None, encoder="small"):
    torch.manual_seed(0)
    augment = resolve_augment(AugmentConfig(), 32)
    built = ContrastiveMethod(contrastive.load_encoder(encoder, 32), augment, twin or TwinConfig(), LossConfig())
    built.branch.chunk_size = chunk_size
    return built.train()


def batch():
    torch.manual_seed(1)
    return torch.randint(256, (12, 3, 32, 32), dtype=torch.uint8)


def test_two_processes_give_one_process_s_gradients_for_every_loss(launch, tmp_path, monkeypatch):
    script = Path(__file__).with_name("gradients.py")
    launch(script, tmp_path / "two.pt")
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "one.pt")])
    runpy.run_path(str(script))
    one, two = torch.load(tmp_path / "one.pt"), torch.load(tmp_path / "two.pt")
    assert (one.pop("processes"), two.pop("processes")) == (1, 2) and len(one) == 4
    assert all(gradient.norm() > 0.01 for gradient in one.values())
    torch.testing.assert_close(two, one, atol=1e-5, rtol=1e-4)


def test_the_default_loss_is_nt_xent():
    first, second = torch.randn(2, 8, 5)
    unit = F.normalize(torch.cat([first, second]))
    logits = (unit @ unit.T / 0.3).fill_diagonal_(-torch.inf)
    expected = F.cross_entropy(logits, torch.arange(16).roll(8))
    torch.testing.assert_close(GatheredLoss(LossConfig(temperature=0.3))(first, second), expected)


@pytest.mark.parametrize("name", ["ntxent", "dcl", "vicreg", "barlow"])
def test_remembering_the_masks_changes_no_loss(name):
    loss = GatheredLoss(LossConfig(name=name))
    for count in (8, 8, 5, 8):
        first, second = torch.randn(2, count, 5)
        torch.testing.assert_close(loss(first, second), loss.loss(first, second))


@pytest.mark.parametrize("name", ["ntxent", "dcl", "vicreg", "barlow"])
def test_a_step_holds_no_operation_that_would_make_the_host_wait(name, accelerator):
    """Reading a value, counting a mask, and making a tensor from Python numbers all wait for a GPU."""
    waits = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            name = func.overloadpacket.__name__
            masked = (
                name.startswith("index")
                and isinstance(args[1], list)
                and any(i is not None and i.dtype == torch.bool for i in args[1])
            )
            if masked or name in ("_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "equal"):
                waits.append(name + "".join(traceback.format_stack(limit=4)))
            return func(*args, **(kwargs or {}))

    model = method()
    model.criterion = GatheredLoss(LossConfig(name=name))
    trainer, images = Trainer(model, resolve_optimizer(OptimizerConfig()), accelerator, seed=0), batch()
    trainer.take_step(images, 0.9, None)
    with Watch():
        trainer.take_step(images, 0.9, None)
    assert not waits, "\n".join(waits)


def test_chunks_give_the_whole_batch_s_gradients():
    """Batch norms in the encoder use their stored statistics here; in training they see one chunk."""
    gradients = []
    for chunk_size in (None, 5):
        model = method(chunk_size=chunk_size)
        model.branch.encoder.eval()
        model(batch(), 0.5, None)[0].backward()
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in model.parameters()]))
    assert (gradients[1] - gradients[0]).norm() < 1e-3 * gradients[0].norm()


def test_less_memory_means_smaller_chunks(accelerator, monkeypatch):
    fitting = []
    for free in (2**26, 2**28):
        monkeypatch.setattr(memory, "free_memory", lambda _, free=free: free)
        fitting.append(memory.views_that_fit(method(), accelerator))
    assert 16 <= fitting[0] <= 128 and fitting[1] == 4 * fitting[0]


def test_erasure_waits_for_the_maps_and_costs_no_extra_pass(monkeypatch):
    model, passes, erasures = method(), [], []
    model.branch.encoder.backbone.register_forward_hook(lambda *_: passes.append(1))
    monkeypatch.setattr(model.views.erasure, "cover", lambda views, _: erasures.append(1) or views)
    model(batch(), 0.05, None)
    assert (len(passes), len(erasures)) == (2, 0)
    model(batch(), 0.5, None)
    assert (len(passes), len(erasures)) == (4, 1)


def test_noise_starts_late():
    model, noised = method(), []
    model.views.noise.register_forward_hook(lambda *_: noised.append(progress))
    for progress in (0.5, 0.8):
        model(batch(), progress, None)
    assert noised == [0.8]


def test_the_momentum_twin_trails_and_takes_no_gradient():
    model = method(TwinConfig(weights="momentum", momentum=0.9))
    online, twin = next(model.branch.parameters()), next(model.twin.parameters())
    before = twin.clone()
    online.data += 1
    model(batch(), 0.5, None)[0].backward()
    model.after_step()
    torch.testing.assert_close(twin, before + 0.1)
    assert twin.grad is None and online.grad.any()


@pytest.mark.parametrize("encoder", ["small", "resnet18"])
def test_views_and_model_compile_without_a_graph_break(encoder):
    torch.compiler.reset()
    model, images = method(encoder=encoder), batch() / 255

    def whole(function):
        return torch.compile(function, fullgraph=True, backend="eager")

    anchor = whole(model.views.anchor)(images, 24)
    embeddings, maps = whole(model.branch)(anchor.images)
    assert whole(model.views.partner)(images, anchor, maps).images.shape == (12, 3, 24, 24)
    torch.testing.assert_close(embeddings, model.branch(anchor.images)[0])


@pytest.mark.parametrize("native", [True, False])
def test_muon_steps_along_the_orthogonalised_gradient(native, monkeypatch):
    monkeypatch.setattr("contrastive.training.optimizers.has_fast_bf16", lambda _: native)
    torch.manual_seed(0)
    parameters = [nn.Parameter(torch.zeros(shape)) for shape in ((8, 4, 3, 3), (8, 4, 3, 3), (6, 20))]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    Muon([{"params": parameters}], lr=1).step()
    for parameter in parameters:
        left, _, right = torch.linalg.svd(parameter.grad.flatten(1), full_matrices=False)
        assert F.cosine_similarity(-parameter.flatten(), (left @ right).flatten(), dim=0) > 0.97


@pytest.mark.parametrize(("size", "view", "area"), [(16, 16, (0.3, 1)), (32, 24, (0.3, 1)), (64, 32, (0.2, 0.67))])
def test_views_and_crops_follow_the_image_size_unless_given(size, view, area):
    for given, expected in ({}, (view, area)), ({"view_scale": 1, "crop": {"area": (0.5, 0.6)}}, (size, (0.5, 0.6))):
        resolved = resolve_augment(AugmentConfig(**given), size)
        assert (resolved.view_size(size), training_views(resolved).crop.area) == expected


def test_the_encoder_can_learn_more_slowly_than_its_head():
    model = method()
    muon, adamw = build_optimizers(model, resolve_optimizer(OptimizerConfig(rate=0.1, encoder_rate=0.2)))
    rates = {id(p): group["lr"] for group in muon.param_groups + adamw.param_groups for p in group["params"]}
    for part, expected in ((model.branch.encoder, 0.02), (model.branch.head, 0.1)):
        assert all(rates[id(parameter)] == pytest.approx(expected) for parameter in part.parameters())


def test_the_label_s_map_shows_the_evidence_for_that_label():
    maps = torch.zeros(2, 2, 1, 3)
    maps[:, 0, 0, 0], maps[:, 1, 0, 2] = 1, 5
    assert activation_map(maps, torch.eye(2)).flatten(1).argmax(dim=1).tolist() == [0, 2]
    assert activation_map(maps).flatten(1).argmax(dim=1).tolist() == [2, 2]


def test_the_rate_rises_holds_and_falls_to_zero():
    factors = [OptimizerConfig(warmup=0.1, decay=0.5).rate_factor(progress) for progress in (0, 0.2, 0.5, 0.75, 1)]
    assert factors == pytest.approx([0.05, 1, 1, 0.5, 0])


def test_collapse_shows_in_both_signals():
    spread_out, collapsed = collapse_signals(torch.randn(512, 32)), collapse_signals(torch.randn(1, 32).expand(512, 32))
    assert spread_out["spread"] > 0.95 and spread_out["effective_rank"] > 30
    assert collapsed["spread"] < 0.01 and collapsed["effective_rank"] < 1.1
