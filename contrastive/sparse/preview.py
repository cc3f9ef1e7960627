"""What a sparse-coding encoder is given, as rows of pictures."""

from torch import Tensor

from contrastive.data.input_spec import COLOR_CHANNELS
from contrastive.sparse.channels import channels
from contrastive.sparse.encoder import SparseEncoder
from contrastive.sparse.foreground import find_foreground


def input_rows(encoder: SparseEncoder, inputs: Tensor) -> dict[str, Tensor]:
    images, depth = inputs.tensor_split([COLOR_CHANNELS], dim=1)
    (smooth, mask), unused = find_foreground(images), "" if encoder.config.foreground else "\n(not in use)"
    rows = {"Original": images, "Median filter" + unused: smooth, "Foreground" + unused: smooth * (0.2 + 0.8 * mask)}
    if "depth" in (planes := channels(images, depth)):
        relief = planes["depth"] / planes["depth"].abs().amax((2, 3), True).clamp(min=1e-6)
        rows |= {"Depth": (0.5 - relief / 2).expand_as(images), "Surface normals": (planes["normals"] + 1) / 2}
    return rows
