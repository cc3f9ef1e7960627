"""A picture of a learnt label graph."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from contrastive.reporting.figures import figure, png

_MOST_LABELS = 90


def graph_picture(names: list[str], coefficients: np.ndarray) -> bytes:
    """A PNG of the labels on a ring, with an arrow to each from those that it takes in by `coefficients` (C, C).

    Of very many labels, those with the most edges are shown.
    """
    edges = coefficients * (1 - np.eye(len(names)))
    linked = (edges + edges.T) > 0
    busiest = np.argsort(-linked.sum(axis=1), kind="stable")[:_MOST_LABELS]
    order = busiest[reverse_cuthill_mckee(csr_array(linked[busiest][:, busiest]), symmetric_mode=True)]
    angles = dict(zip(order.tolist(), np.linspace(0, 360, len(order), endpoint=False), strict=True))
    places = {n: (np.cos(np.radians(angle)), np.sin(np.radians(angle))) for n, angle in angles.items()}
    sheet = figure(8, 8.4)
    axes = sheet.subplots()
    axes.set(xlim=(-1.5, 1.5), ylim=(-1.5, 1.5), aspect=1)
    axes.axis("off")
    for taker, place in places.items():
        axes.plot(*place, "o", color="#1c1e21")
        left = place[0] < -1e-6
        turn: dict = {"rotation": angles[taker] - 180 * left, "rotation_mode": "anchor", "va": "center"}
        axes.text(
            1.05 * place[0],
            1.05 * place[1],
            names[taker][:20],
            ha="right" if left else "left",
            fontsize=min(11, 600 / len(order)),
            **turn,
        )
        for giver in [n for n in places if edges[taker, n] > 0]:
            width = 0.4 + 3 * edges[taker, giver] / edges.max()
            inwards = np.sign(np.linalg.det([place, places[giver]])) or 1
            bend = inwards * (0.15 if taker < giver else 0.3)  # A pair's two arrows must not cover each other.
            style = {"arrowstyle": "-|>", "connectionstyle": f"arc3,rad={bend}", "shrinkA": 6, "shrinkB": 6}
            axes.annotate("", place, places[giver], arrowprops=style | {"color": "#0072b2", "lw": width, "alpha": 0.75})
    shown = f" ({len(order)} of {len(names)} labels)" if len(order) < len(names) else ""
    sheet.suptitle(f"Label graph{shown}")
    caption = f"An arrow from A to B: B's classifier draws on A. The thickest has a coefficient of {edges.max():.2f}."
    sheet.supxlabel(caption if edges.any() else "No labels occur together often enough for an edge.", fontsize="medium")
    return png(sheet)
