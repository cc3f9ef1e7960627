"""A map of images by two coordinates, as a picture and as a page that shows the image under the pointer."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps, colors
from PIL import Image

from contrastive.data.images import ImageSet
from contrastive.data.manifest import NO_LABEL
from contrastive.reporting.figures import figure, png
from contrastive.reporting.pages import render

_MOST_ON_PAGE, _MOST_IN_LEGEND, _THUMBNAIL = 20_000, 30, 64
_UNLABELLED = "#b4b8be"


@dataclass(frozen=True)
class FeatureMap:
    """Each image's `coordinates` (N, 2), and whether it was `fitted` on or held out."""

    title: str
    images: ImageSet
    coordinates: np.ndarray
    fitted: np.ndarray
    notes: list[str]

    def legend(self) -> dict[int, tuple[str, str]]:
        """The name and the colour of each label that occurs."""
        labels = np.setdiff1d(self.images.labels, [NO_LABEL]).tolist()
        few = len(labels) <= 20
        palette = (
            colormaps["tab20"](np.r_[0:20:2, 1:20:2]) if few else colormaps["turbo"](np.linspace(0, 1, len(labels)))
        )
        legend = {label: (self.images.classes[label], colors.to_hex(palette[n])) for n, label in enumerate(labels)}
        return legend | ({NO_LABEL: ("no label", _UNLABELLED)} if NO_LABEL in self.images.labels else {})

    def drawing_order(self) -> np.ndarray:
        """Shuffled, so that no class hides the others; unlabelled images lie beneath."""
        order = np.random.default_rng(0).permutation(len(self.fitted))
        return order[np.argsort(self.images.labels[order] != NO_LABEL, kind="stable")]


def map_picture(drawn: FeatureMap) -> bytes:
    """A PNG, with the held-out images in a panel of their own."""
    panels = {"Training images": drawn.fitted, "Held-out images": ~drawn.fitted}
    panels = {title: chosen for title, chosen in panels.items() if chosen.any()}
    sheet, legend, order = figure(5.5 * len(panels) + 2, 6), drawn.legend(), drawn.drawing_order()
    grid = sheet.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, chosen) in zip(grid, panels.items(), strict=True):
        shown = order[chosen[order]]
        tints = [legend[label][1] for label in drawn.images.labels[shown]]
        axes.scatter(*drawn.coordinates[shown].T, np.clip(20_000 / len(shown), 2, 40), tints, linewidths=0)
        axes.set(title=f"{title} ({len(shown):,})", xticks=[], yticks=[])
    if 1 < len(legend) <= _MOST_IN_LEGEND:
        marks = [grid[0].scatter([], [], 40, tint) for _, tint in legend.values()]
        sheet.legend(marks, [name[:30] for name, _ in legend.values()], loc="outside right center", frameon=False)
    sheet.suptitle(drawn.title)
    sheet.supxlabel(" ".join(drawn.notes), fontsize="small", wrap=True)
    return png(sheet)


def map_page(drawn: FeatureMap) -> str:
    shown, images, legend = drawn.drawing_order()[-_MOST_ON_PAGE:], drawn.images, drawn.legend()
    low, high = drawn.coordinates.min(axis=0), drawn.coordinates.max(axis=0)
    places = ((drawn.coordinates - (low + high) / 2) / max((high - low).max(), 1e-12)).astype(float).round(5)
    points = [
        [*places[n].tolist(), int(images.labels[n]), bool(drawn.fitted[n]), images.names[n], _thumbnail(images, n)]
        for n in shown
    ]
    return render("map.html", "contrastive.maps", drawn=drawn, points=points, legend=legend)


def _thumbnail(images: ImageSet, index: int) -> str:
    picture, file = Image.fromarray(images.read(np.array([index]))[0].permute(1, 2, 0).numpy()), io.BytesIO()
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    picture.save(file, "webp", quality=75, method=0)
    return base64.b64encode(file.getvalue()).decode()
