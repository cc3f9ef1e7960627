"""A picture of the matches between two images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

_MOST_LINES, _GAP = 80, 10
_RIGHT, _WRONG, _OUTLINE = "#00e5ff", "#ff3b30", "#ffd600"


def match_picture(
    pictures: Sequence[Image.Image], points: np.ndarray, right: np.ndarray, homography: np.ndarray | None
) -> Image.Image:
    """The two side by side: a dot for each match (M, 4), a line for some, and the first one's outline in the second."""
    first, second = pictures[0], pictures[1].copy()
    if homography is not None:
        corners = np.array([[0, 0, 1], [first.width, 0, 1], [*first.size, 1], [0, first.height, 1]]) @ homography.T
        if abs(np.sign(corners[:, 2]).sum()) == 4:  # Otherwise the outline passes the horizon.
            ImageDraw.Draw(second).polygon(
                (corners[:, :2] / corners[:, 2:]).ravel().tolist(), outline=_OUTLINE, width=3
            )
    shift = first.width + _GAP
    sheet = Image.new("RGB", (shift + second.width, max(first.height, second.height)), "white")
    sheet.paste(first)
    sheet.paste(second, (shift, 0))
    draw = ImageDraw.Draw(sheet)
    for number, (x, y, other_x, other_y) in enumerate(points.tolist()):
        ends, colour = [(x, y), (other_x + shift, other_y)], _RIGHT if right[number] else _WRONG
        if number % (1 + len(points) // _MOST_LINES) == 0 or not right[number]:
            draw.line(ends, colour)
        for end in ends:
            draw.circle(end, 2, colour)
    if homography is None:
        draw.text((8, 8), "No match", "white", font_size=24, stroke_width=2, stroke_fill="black")
    return sheet
