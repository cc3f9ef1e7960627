"""Tensors as pictures."""

import base64
import io

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional as F

_TILE, _GAP, _MARGIN = 128, 4, 150


def to_picture(image: Tensor) -> Image.Image:
    """A float image (3, H, W) in [0, 1]."""
    return Image.fromarray((image * 255).round().byte().permute(1, 2, 0).numpy())


def with_attention(image: Tensor, attention: Tensor) -> Tensor:
    """The image (3, H, W) in grey, under a map (h, w) whose most attended parts are bright yellow."""
    heat = F.interpolate(attention[None, None].float(), image.shape[-2:], mode="bilinear")[0, 0]
    colours = colormaps["inferno"]((heat / heat.max().clamp(min=1e-12)).numpy())[..., :3].astype(np.float32)
    return torch.from_numpy(colours).permute(2, 0, 1).lerp(image.mean(dim=0), 0.45)


def data_uri(image: Tensor) -> str:
    """A float image (3, H, W) as a lossless PNG, for use inside a page."""
    file = io.BytesIO()
    to_picture(image).save(file, "png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def contact_sheet(rows: dict[str, Tensor]) -> Image.Image:
    """Titled rows of float images (N, 3, H, W)."""
    count, pitch = len(next(iter(rows.values()))), _TILE + _GAP
    sheet = Image.new("RGB", (_MARGIN + count * pitch, _GAP + len(rows) * pitch), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for row, (title, images) in enumerate(rows.items()):
        top = _GAP + row * pitch
        draw.multiline_text((10, top + _TILE / 2), title, "black", font, anchor="lm")
        for column, image in enumerate(images):
            method = Image.Resampling.NEAREST if image.shape[-1] <= _TILE / 2 else Image.Resampling.BICUBIC
            sheet.paste(to_picture(image).resize((_TILE, _TILE), method), (_MARGIN + column * pitch, top))
    return sheet
