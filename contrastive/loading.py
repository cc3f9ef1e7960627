"""From what a user names (a run folder, an architecture, hub weights) to a model."""

from dataclasses import replace
from pathlib import Path

import torch

from augment.unit_range import UnitRangeCheck
from contrastive.data.decode import native_size
from contrastive.data.rgbd import with_depth
from contrastive.data.source import Source
from contrastive.errors import UserError
from contrastive.hardware import seeded
from contrastive.models.classifier import Classifier
from contrastive.models.encoder import SMALL, Encoder
from contrastive.models.interface import Architecture, ImageEncoder, Pooling
from contrastive.run import Provenance, Run
from contrastive.scaling import Scaling

HUB = "timm:"


class EncoderSource:
    """What `--encoder` names: a run folder, `timm:NAME` for hub weights, or an architecture to start untrained."""

    def __init__(self, name: str | Path) -> None:
        self.name = str(name)
        self.from_hub = self.name.startswith(HUB)
        run = Run(name)
        is_path = run.exists() or (not self.from_hub and len(Path(name).parts) > 1)
        self.run = run if is_path else None
        self.untrained = not (self.from_hub or self.run)

    @classmethod
    def default(cls, device: torch.device) -> EncoderSource:
        """The untrained architecture that suits the hardware."""
        return cls(SMALL if device.type == "cpu" else "resnet18")

    def is_run(self, run: Run) -> bool:
        """Whether this names the folder of `run`."""
        return self.run is not None and self.run.folder.resolve() == run.folder.resolve()

    def own_size(self) -> int | None:
        """The image size that the weights were trained at, if they were."""
        if self.run:
            return self.run.architecture().image_size
        if self.from_hub:
            from contrastive.models.timm_backbones import trained_size

            return trained_size(self.name.removeprefix(HUB))
        return None

    def default_size(self, source: Source, device: torch.device) -> int:
        """Its own size, or else the images'."""
        return self.own_size() or own_size_of(source, device)

    def paired(self, source: Source) -> Source:
        """The source with its depth files, if the encoder takes depth."""
        return with_depth(source, self.run.architecture().depth if self.run else None)

    def training_size(self, source: Source, device: torch.device) -> int:
        """The default size, unless a CPU would spend most of its time on enlarging small images for hub weights."""
        size = self.default_size(source, device)
        if self.from_hub and device.type == "cpu":
            return min(size, max(128, 32 * round(native_size(source) / 16)))
        return size

    def suits_views(self) -> bool:
        """Whether a head on these weights gains by augmented views. Hub weights and sparse coders do not."""
        return self.untrained or bool(self.provenance().augmentations)

    def scaling(self) -> Scaling:
        return self.run.architecture().scaling if self.run else Scaling()

    def describe(self) -> str:
        """The weights in a few words, with no path in them."""
        if self.run:
            return f"the encoder of {self.run.folder.resolve().name}"
        return f"the hub's {self.name.removeprefix(HUB)}" if self.from_hub else f"untrained {self.name}"

    def provenance(self) -> Provenance:
        if self.run:
            return self.run.provenance()
        return Provenance(augmentations=None if self.from_hub else [])

    def network(self, image_size: int, seed: int = 0, attention: bool = True, pooling: Pooling = "average") -> Encoder:
        """The encoder, which must be one that can be trained."""
        encoder = self.load(image_size, seed, attention, pooling)
        if not isinstance(encoder, Encoder):
            raise UserError(f"{self.name} is a sparse-coding encoder, which cannot be trained further; use probe")
        return encoder

    def load(
        self, image_size: int, seed: int = 0, attention: bool = True, pooling: Pooling = "average"
    ) -> ImageEncoder:
        """The encoder, in eval mode. A run keeps the attention and the pooling that it was trained with."""
        if self.run:
            encoder = self.run.encoder()
            encoder.image_size = image_size
            encoder.architecture = replace(encoder.architecture, image_size=image_size)
            return encoder
        architecture = Architecture(
            backbone=self.name.removeprefix(HUB),
            image_size=image_size,
            built_for=224 if self.from_hub else image_size,
            attention=attention,
            pooling=pooling,
            from_hub=self.from_hub,
        )
        with seeded(seed):
            return Encoder(architecture, download=self.from_hub).eval()


def own_size_of(source: Source, device: torch.device) -> int:
    """The images' size, as far as the hardware can afford it."""
    return max(32, min(8 * round(native_size(source) / 8), 64 if device.type == "cpu" else 224))


def load_encoder(name: str | Path, image_size: int | None = None) -> ImageEncoder:
    """The encoder that `name` stands for: an `nn.Module` in eval mode, with `.image_size`.

    Args:
        name: A run folder, `timm:NAME` for hub weights, or an architecture (`small`, `resnet18`), untrained.
        image_size: By default the size that it was trained at; untrained, 32 for `small` and 224 for the rest.
    """
    source = EncoderSource(name)
    return _checking_input(source.load(image_size or source.own_size() or (32 if source.name == SMALL else 224)))


def load_classifier(run: str | Path) -> Classifier:
    """A run's classifier: an `nn.Module` in eval mode that gives logits, with `.classes` and `.image_size`."""
    return _checking_input(Run(run).classifier())


def _checking_input[M: torch.nn.Module](model: M) -> M:
    model.register_forward_pre_hook(UnitRangeCheck().hook, with_kwargs=True)
    return model
