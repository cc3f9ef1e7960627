"""Train a classifier, for one label an image or several, on a frozen encoder."""

from dataclasses import field, replace

from pydantic import NonNegativeInt

from contrastive.commands.context import Context, LearningConfig, command_line, plain
from contrastive.commands.probe_stage import HeadRecipe, ProbeStage
from contrastive.errors import UserError
from contrastive.evaluation.multi_label import GraphConfig, HeadKind, MultiLabelResult
from contrastive.evaluation.probe import ProbeResult
from contrastive.loading import EncoderSource
from contrastive.settings import ImageSize, Seed, UserPath, settings
from contrastive.training.views import AugmentConfig


@settings
class ProbeConfig(LearningConfig):
    encoder: UserPath
    """A run folder, timm:NAME for hub weights, or an architecture (small, resnet18), untrained."""
    out: UserPath | None = None
    """The run folder to write; it may be the encoder's own. Default: a new one under runs/."""
    head: HeadKind | None = None
    """linear or, for multi-label data, gat or gcn. Default: linear; for multi-label data gat, if BERT can be had."""
    graph: GraphConfig = field(default_factory=GraphConfig)
    image_size: ImageSize | None = None
    """Side in pixels that images are resized to. Default: what the encoder was trained at."""
    seed: Seed = 0
    """Seed of a multi-label head, and of an untrained encoder's weights."""
    views: NonNegativeInt | None = None
    """Augmented views of each labelled image to fit the head on as well. Default: one, up to 20,000 in all;
    none for hub weights and sparse coders, which were never meant to see through them."""
    augment: AugmentConfig = field(default_factory=AugmentConfig)


def probe(config: ProbeConfig) -> ProbeResult | MultiLabelResult:
    """Fit a head, score it on the test images, and write a run folder with the classifier."""
    context = Context(config.hardware)
    origin = EncoderSource(config.encoder)
    source = origin.paired(config.source())
    size = config.image_size or origin.default_size(source, context.accelerator.device)
    encoder, provenance = origin.load(size, config.seed), origin.provenance()
    images, splits = context.load_and_split(config, source, size, provenance.history, origin.scaling())
    encoder.architecture = replace(encoder.architecture, scaling=images.decoded.scaling)
    recipe = HeadRecipe(config.views, config.head, config.seed, config.graph).for_weights_of(origin)
    stage = ProbeStage(context, images, splits, recipe)

    with context.holding(config.out, f"{source.name}-probe") as run:
        config = replace(config.pinned(source), out=run.folder, image_size=size, head=stage.kind, views=recipe.views)
        in_place = origin.is_run(run)

        def prepare() -> None:
            if in_place and size != origin.own_size():
                raise UserError("a probe at another --image-size needs an --out of its own")
            run.clear(config.overwrite, head_only=in_place)
            if in_place:
                run.save_config(plain(config), of_later_probe=True)
                run.amend(encoder.architecture, provenance.augmentations)
            else:
                run.begin(plain(config), encoder.architecture, provenance)
                run.save_encoder(encoder)
                for row in origin.run.metrics() if origin.run else []:
                    run.log(row)

        context.on_main(prepare)
        context.list_copies(run, images, splits)
        with context.tracking(config.wandb, run.folder, config) as tracker:
            result = stage.carry_out(run, tracker, config.augment)
    context.terminal.say(f"Classifier: {run.folder}", "Next: " + command_line("robustness", model=run.folder))
    return result
