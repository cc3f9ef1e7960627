"""The first stage: find and check all inputs and resolve the settings, so that no mistake shows only after training."""

from dataclasses import replace
from pathlib import Path

import torch
from accelerate import Accelerator

from contrastive import hardware
from contrastive.config import defaults
from contrastive.config.probe import GraphConfig, HeadKind, ProbeConfig
from contrastive.config.training import FinetuneConfig, PretrainConfig, TrainingConfig
from contrastive.console import say
from contrastive.data.decode import native_size
from contrastive.data.manifest import Manifest
from contrastive.data.splits import Splits, finetuning_splits
from contrastive.errors import UserError
from contrastive.loading import EncoderSource
from contrastive.models.encoder import NetworkEncoder
from contrastive.pipeline import resume
from contrastive.pipeline.inputs import encoder_for, find_source, load_and_split
from contrastive.pipeline.job import Job, TrainingJob
from contrastive.pipeline.teacher import TeacherPlan, load_teacher, plan_distillation
from contrastive.pipeline.test_sets import select_test_sets
from contrastive.probing.fitting import Head
from contrastive.probing.tasks import task_for
from contrastive.probing.teacher_cache import Teacher
from contrastive.registry import build_head
from contrastive.reporting.wording import shortened
from contrastive.run import Run, choose_run

_GRAPH = GraphConfig()


def prepare[C: TrainingConfig](config: C) -> TrainingJob[C]:
    accelerator, source = hardware.start(config.hardware), find_source(config)
    native = native_size(source)
    teacher_weights, teacher = load_teacher(config, native, accelerator.device) or (None, None)
    weights, encoder = _starting_point(config, native, accelerator.device, is_student=teacher is not None)
    spec, seen = resume.stored_inputs(config, encoder.input, weights.provenance().seen)
    seen = seen.with_teacher(teacher_weights.provenance().seen) if teacher_weights else seen
    images, splits = load_and_split(config, source, spec, seen)
    encoder.set_input(scaling=images.decoded.scaling)

    task = task_for(images, splits)
    will_report = config.evaluate and len(splits.train) > 0
    head, views, supervised = Head(), None, isinstance(config, FinetuneConfig)
    if isinstance(config, FinetuneConfig):
        head, views = _checked_head(images, splits), defaults.default_probe_views(None, weights.gains_from_views())
        splits = finetuning_splits(images, splits, config.label_count, config.validate, config.split_seed)
    elif isinstance(config, PretrainConfig) and will_report:
        head, views = _checked_head(images, splits, config.head or "linear"), config.probe_views
    indices = resume.training_images(config, images, splits, supervised)
    size, from_hub = encoder.image_size, encoder.architecture.from_hub
    located, plan = defaults.resolve_data(config, source.origin), None
    if teacher_weights and teacher and isinstance(located, PretrainConfig):
        plan = TeacherPlan(teacher_weights, Teacher(teacher, images, accelerator))
        for_student = defaults.resolve_student(located, size, native, from_hub)
        located, indices = plan_distillation(for_student, plan, splits)  # type: ignore[assignment]
    targets = task.targets(images, indices) if supervised else None
    seen = seen.after_training(images, splits, indices, supervised)
    at_end = seen.after_fitting(images, splits)
    test_sets = select_test_sets(config.report, images, task, encoder.input, at_end, images) if will_report else None

    resolved = defaults.resolve_training(located, len(indices), size, from_hub, accelerator)
    compiles = bool(resolved.compile) and _can_compile(accelerator, required=bool(config.compile))
    run = choose_run(config.out, source.name)
    if weights.is_run(run) or (teacher_weights and teacher_weights.is_run(run)):
        raise UserError(f"{run.folder} is the encoder to start from, or the teacher; choose another --out")
    resolved = replace(resolved, out=run.folder, encoder=Path(weights.name), compile=compiles)
    job = Job(resolved, accelerator, run, images, splits, task, weights, encoder, head, views)
    return TrainingJob(**vars(job), indices=indices, targets=targets, seen=seen, test_sets=test_sets, teacher=plan)


def prepare_probe(config: ProbeConfig) -> Job[ProbeConfig]:
    accelerator, weights = hardware.start(config.hardware), EncoderSource(config.encoder)
    encoder, source = encoder_for(weights, find_source(config), accelerator.device, config.image_size, config.seed)
    if config.out and weights.is_run(Run(config.out)) and encoder.image_size != weights.trained_size():
        raise UserError("a probe at another --image-size needs an --out of its own")
    images, splits = load_and_split(config, source, encoder.input, weights.provenance().seen)
    encoder.set_input(scaling=images.decoded.scaling)
    task = task_for(images, splits)
    head = _checked_head(images, splits, config.head or "linear", config.graph)
    run = choose_run(config.out, f"{source.name}-probe")
    resolved = replace(
        defaults.resolve_data(config, source.origin),
        out=run.folder,
        image_size=encoder.image_size,
        head=head.kind,
        views=defaults.default_probe_views(config.views, weights.gains_from_views()),
        augment=defaults.resolve_augment(config.augment, encoder.image_size, encoder.architecture.from_hub),
    )
    return Job(resolved, accelerator, run, images, splits, task, weights, encoder, head, resolved.views)


def _starting_point(
    config: TrainingConfig, native: int, device: torch.device, is_student: bool
) -> tuple[EncoderSource, NetworkEncoder]:
    default = defaults.STUDENT if is_student else defaults.default_encoder(device)
    weights = EncoderSource(config.encoder or default)
    size = weights.default_size(native, device, to_train=True)
    size = defaults.student_size(device, size) if is_student and weights.from_hub else size
    encoder = weights.load(config.image_size or size, config.seed, config.model.attention, config.model.pooling)
    if not isinstance(encoder, NetworkEncoder):
        kind = encoder.architecture.backbone
        raise UserError(f"{weights.name} is a {kind} encoder, which cannot be trained further; use probe")
    return weights, encoder


def _checked_head(images: Manifest, splits: Splits, kind: HeadKind = "linear", graph: GraphConfig = _GRAPH) -> Head:
    """The head to fit, once the labels are known to allow one."""
    if not len(splits.train):
        raise UserError(f"{images.name} has no labels to learn: it needs labelled images of two classes or more")
    if not len(splits.test):
        few = "a class needs two different images, or groups"
        cause = "all are duplicates of training images" if len(splits.left_out) else few
        raise UserError(f"{images.name} leaves no test images: {cause}")
    if kind == "linear" and graph != _GRAPH:
        say("The graph settings apply only to --head gat or gcn")
    task = task_for(images, splits)
    say(*(f"{why}: {shortened(labels)}" for why, labels in task.check(images, splits, kind).items() if labels))
    head = hardware.on_main(lambda: build_head(kind, task.classes, graph))
    say(*head.notes)
    return head


def _can_compile(accelerator: Accelerator, required: bool) -> bool:
    if cause := hardware.compile_failure(accelerator):
        if required:
            raise UserError(f"cannot compile here, so add --no-compile: {cause}")
        say(f"Not compiling, which would be faster: {cause}")
    return not cause
