"""From what a user names (a run folder, an architecture, hub weights) to a model."""

import difflib
import re
from functools import partial
from pathlib import Path

import torch
from torch import nn

from augment.unit_range import UnitRangeCheck
from contrastive.config import defaults
from contrastive.config.fields import Pooling
from contrastive.data.input_spec import COLOR_CHANNELS, InputSpec, join_channels
from contrastive.data.readers.rgbd import DEPTH_RANGE
from contrastive.errors import UserError
from contrastive.hardware import seeded
from contrastive.models.classifier import Classifier
from contrastive.models.conv_encoder import SMALL
from contrastive.models.encoder import Architecture, Encoder
from contrastive.registry import build_encoder
from contrastive.run import Provenance, Run

HUB = "timm:"
_DINOV2 = {"small": "vit_small", "base": "vit_base", "large": "vit_large", "giant": "vit_giant"}
_SHORT_NAMES = {
    "dinov2": "vit_small_patch14_dinov2.lvd142m",
    **{f"facebook/dinov2-{size}": f"{name}_patch14_dinov2.lvd142m" for size, name in _DINOV2.items()},
}


class EncoderSource:
    """What `--encoder` names: a run folder, `timm:NAME` for hub weights, or an architecture to start untrained."""

    def __init__(self, name: str | Path) -> None:
        run, self.name = Run(name), str(name)
        if not run.exists() and (known := _timm_name(self.name)):
            self.name = HUB + known
        self.from_hub, self.backbone = self.name.startswith(HUB), self.name.removeprefix(HUB)
        is_path = run.exists() or (not self.from_hub and len(Path(name).parts) > 1)
        self.run = run if is_path else None
        self.untrained = not (self.from_hub or self.run)

    def is_run(self, run: Run) -> bool:
        """Whether this names the folder of `run`."""
        return self.run is not None and self.run.folder.resolve() == run.folder.resolve()

    def trained_size(self) -> int | None:
        """The image size that the weights were trained at, if they were."""
        if self.run:
            return self.run.architecture().input.image_size
        if self.from_hub:
            from contrastive.models.timm_backbones import trained_size

            return trained_size(self.backbone)
        return None

    def default_size(self, native: int, device: torch.device, to_train: bool = False) -> int:
        """The image size to use for images whose own is `native`."""
        if self.from_hub and "dinov2" in self.backbone:
            return defaults.dinov2_size(native, device)
        return defaults.default_image_size(native, device, self.trained_size(), to_train and self.from_hub)

    def gains_from_views(self) -> bool:
        """Whether a probe on these weights gains from augmented views. One on hub weights or sparse codes does not."""
        return self.untrained or bool(self.provenance().augmentations)

    def describe(self) -> str:
        """The weights in a few words, with no path in them."""
        if self.run:
            return f"the encoder of the run {self.run.name}"
        return f"the hub's {self.backbone}" if self.from_hub else f"untrained {self.name}"

    def licence_note(self) -> list[str]:
        """A line that states the licence of hub weights."""
        if not self.from_hub:
            return []
        from contrastive.models.timm_backbones import licence

        return [f"Licence of {self.backbone}: {licence(self.backbone)}"]

    def provenance(self) -> Provenance:
        if self.run:
            return self.run.provenance()
        return Provenance(augmentations=None if self.from_hub else [])

    def load(self, image_size: int, seed: int = 0, attention: bool = True, pooling: Pooling = "average") -> Encoder:
        """The encoder, in eval mode. A run keeps the attention and the pooling that it was trained with."""
        if self.run:
            encoder = self.run.encoder()
            encoder.set_input(image_size=image_size)
            return encoder
        architecture = Architecture(
            backbone=self.backbone,
            input=InputSpec(image_size=image_size),
            built_for=image_size,
            attention=attention,
            pooling=pooling,
            from_hub=self.from_hub,
        )
        with seeded(seed):
            return build_encoder(architecture, download=self.from_hub).eval()


def _timm_name(name: str) -> str | None:
    """What timm calls a short name or a Hugging Face repository. Other repositories get the nearest timm name."""
    if name in _SHORT_NAMES or name.startswith("timm/"):
        return _SHORT_NAMES.get(name, name.removeprefix("timm/"))
    if re.fullmatch(r"[\w-]+/[\w.-]+", name) and not Path(name).parent.exists():
        import timm

        wanted = re.sub(r"-(?=\d+$)", "" if "resnet" in name else "_", Path(name).name).replace("-", "_").lower()
        if near := difflib.get_close_matches(wanted, timm.list_models(pretrained=False), 1, 0.8):
            raise UserError(f"{name} does not exist as a folder. For Hugging Face weights, try timm:{near[0]}")
    return None


def load_encoder(name: str | Path, image_size: int | None = None) -> Encoder:
    """The encoder that `name` stands for: an `nn.Module` in eval mode, with `.image_size` and `.channels`.

    Args:
        name: A run folder, `timm:NAME` for hub weights, or an architecture (`small`, `resnet18`), untrained.
        image_size: By default the size that it was trained at, but 224 for DINOv2; untrained, 32 for `small` and 224
            for the rest.
    """
    source = EncoderSource(name)
    usual = 32 if source.name == SMALL else 224
    trained = None if source.from_hub and "dinov2" in source.backbone else source.trained_size()
    return _checking_input(source.load(image_size or trained or usual))


def load_classifier(run: str | Path) -> Classifier:
    """A run's classifier: an `nn.Module` in eval mode that gives logits, with `.classes` and `.image_size`."""
    return _checking_input(Run(run).classifier())


def _checking_input[M: nn.Module](model: M) -> M:
    model.register_forward_pre_hook(partial(_checked_input, UnitRangeCheck()), with_kwargs=True)
    return model


def _checked_input(check: UnitRangeCheck, _: nn.Module, arguments: tuple, keywords: dict) -> tuple[tuple, dict]:
    """A user may call `model(images, depth)`, with depth in its file's own unit."""
    given = dict(zip(("images", "depth"), arguments, strict=False)) | keywords
    images, depth = given.pop("images"), given.pop("depth", None)
    check(images[:, :COLOR_CHANNELS])
    return (join_channels(images, None if depth is None else depth / DEPTH_RANGE),), given
