"""Compiling and loss scaling, which are GPU defaults, on a CPU."""

import functools
import time
from dataclasses import replace

import pytest
import torch
from torch._inductor import config as inductor_config

import contrastive
from contrastive import hardware
from contrastive.config.augment import AugmentConfig
from contrastive.config.defaults import resolve_augment, resolve_optimizer, resolve_training
from contrastive.config.training import OptimizerConfig
from contrastive.methods.supervised import SupervisedMethod
from contrastive.probing.tasks.single_label import SingleLabel
from contrastive.run import Run
from contrastive.training.clock import Length
from contrastive.training.loop import Trainer


@pytest.fixture
def graphs(monkeypatch):
    """For each graph that is compiled, whether a training step was under way. The graphs run as they are."""
    during_steps, stepping, take_step = [], [], Trainer.take_step

    def backend(graph, _):
        during_steps.append(bool(stepping))
        return graph.forward

    def watched(*arguments):
        stepping.append(True)
        result = take_step(*arguments)
        stepping.clear()
        return result

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
    monkeypatch.setattr(Trainer, "take_step", watched)
    yield during_steps
    torch.compiler.reset()


def words(command, data, out, *more):
    return [command, "--data", data, "--out", out, "--batch-size", 16, "--image-size", 16, "--no-evaluate", *more]


@pytest.mark.parametrize("command", ["pretrain", "finetune"])
def test_all_compiling_comes_before_the_first_step_and_learns_nothing(command, graphs, labelled, tmp_path, run_cli):
    for flag in ("--compile", "--no-compile"):
        run_cli(*words(command, labelled, tmp_path / flag, "--epochs", 3, flag))
    assert len(graphs) >= 3 and not any(graphs)
    compiled, plain = (Run(tmp_path / flag).checkpoint()["objective"] for flag in ("--compile", "--no-compile"))
    torch.testing.assert_close(compiled, plain, atol=1e-4, rtol=1e-3)


def test_the_schedule_spans_the_time_that_compiling_leaves(labelled, tmp_path, run_cli, monkeypatch):
    now, seen, take_step = [0.0], [], Trainer.take_step

    def step_of_one_second(trainer, batch, progress, labels):
        now[0] += 1
        seen.append(progress)
        return take_step(trainer, batch, progress, labels)

    monkeypatch.setattr("contrastive.training.clock.time", type(time)("time"))
    monkeypatch.setattr("contrastive.training.clock.time.monotonic", lambda: now[0], raising=False)
    monkeypatch.setattr(hardware, "compile_failure", lambda _: None)
    monkeypatch.setattr("contrastive.methods.method.Method.compile_parts", lambda _: now.insert(0, now[0] + 2))
    monkeypatch.setattr(Trainer, "take_step", step_of_one_second)
    run_cli(*words("pretrain", labelled, tmp_path, "--minutes", 0.1, "--compile"))
    assert seen == [0, 0.25, 0.5, 0.75]
    assert Length(seconds=60).progress(0, 15, setup_seconds=100) == 0.5


def test_a_later_run_is_compiled_like_the_first(graphs, labelled, tmp_path, run_cli):
    counts = []
    with torch.compiler.config.patch(recompile_limit=3):
        for number in range(2):
            run_cli(
                *words(
                    "pretrain", labelled, tmp_path / str(number), "--epochs", 1, "--compile", "--batch-size", 8 + number
                )
            )
            counts.append(len(graphs))
            graphs.clear()
    assert counts[0] == counts[1] >= 5


def test_without_a_compiler_the_default_goes_on_and_the_flag_stops(labelled, tmp_path, run_cli, refusal, monkeypatch):
    monkeypatch.setattr(
        "contrastive.config.defaults.resolve_training", lambda *given: replace(resolve_training(*given), compile=True)
    )
    with inductor_config.patch({"cpp.cxx": (str(tmp_path / "no-compiler"),), "fx_graph_cache": False}):
        assert "Not compiling" in run_cli(*words("pretrain", labelled, tmp_path / "default", "--epochs", 1))
        assert "add --no-compile" in refusal(*words("pretrain", labelled, tmp_path / "asked", "--compile"))
    assert Run(tmp_path / "default").config()["compile"] is False and not (tmp_path / "asked").exists()


def test_both_optimisers_share_one_update_of_the_loss_scale(accelerator):
    accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=1024, growth_interval=2)
    augment, task = resolve_augment(AugmentConfig(), 16), SingleLabel(["a", "b"])
    method = SupervisedMethod(contrastive.load_encoder("small", 16), augment, task, 0)
    trainer, head = Trainer(method, resolve_optimizer(OptimizerConfig()), accelerator, seed=0), method.branch.head
    batch, labels = torch.randint(256, (4, 3, 16, 16), dtype=torch.uint8), torch.tensor([0, 0, 0, 1])
    scaled = []
    head.bias.register_hook(lambda gradient: scaled.append(gradient.clone()))
    overflow = head.weight.register_hook(lambda gradient: gradient * torch.inf)
    trainer.take_step(batch, 0, labels)
    first_moment = trainer.optimizers[1].state[head.bias]["exp_avg"]
    torch.testing.assert_close(first_moment, 0.1 * scaled[0] / 1024)
    assert accelerator.scaler.get_scale() == 512 and head.weight.isfinite().all()
    overflow.remove()
    trainer.take_step(batch, 0, labels)
    assert accelerator.scaler.get_scale() == 512
