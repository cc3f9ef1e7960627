"""Match the keypoints of two images, and find the homography between them."""

import json
from dataclasses import asdict, field
from typing import Annotated, Literal

from pydantic import Field

from contrastive import hardware
from contrastive.config.common import HardwareConfig
from contrastive.config.fields import UserPath, settings
from contrastive.console import say
from contrastive.matching.pairs import MatchResult, match_pair, read_homography
from contrastive.run import checked_output


@settings
class MatchConfig:
    pair: list[UserPath] = field(default_factory=list)
    """The two image files, A and B."""
    out: UserPath
    """The folder for match.json and match.png."""
    homography: UserPath | None = None
    """A text file with the true 3×3 matrix from A to B. It is used only to score the matches."""
    descriptor: Literal["sift", "sparse"] = "sift"
    """SIFT, or SIFT sparse-coded over a dictionary that is learnt from the two images."""
    encoder: UserPath | None = None
    """Describe each keypoint by this encoder's feature map of its patch instead: a run folder or timm:NAME."""
    keypoints: Annotated[int, Field(ge=20, le=20_000)] = 6000
    """The most keypoints in each image."""
    overwrite: bool = False
    """Replace those files if they exist."""
    hardware: HardwareConfig = field(default_factory=HardwareConfig)

    def __post_init__(self) -> None:
        if len(self.pair) != 2:
            raise ValueError("give two images")
        if self.out.suffix.lower() in (".png", ".json") or self.out.is_file():
            raise ValueError("out is the folder to write match.json and match.png in, not a file")
        if self.encoder and self.descriptor != "sift":
            raise ValueError("give either descriptor or encoder, not both")


def match(config: MatchConfig) -> MatchResult:
    """Write the verified matches and a picture of them. Images with nothing in common give no matches."""
    device = hardware.start(config.hardware).device
    table, drawing = (checked_output(config.out / name, config.overwrite) for name in ("match.json", "match.png"))
    truth = read_homography(config.homography) if config.homography else None
    result, picture = match_pair(config.pair, config.descriptor, config.encoder, config.keypoints, truth, device)
    with drawing.open() as file:
        picture.save(file, "png", compress_level=1)
    table.write(json.dumps(asdict(result)) + "\n")
    say(
        "Keypoints: {:,} in A, {:,} in B".format(*result.keypoints),
        _counted("Matches before verification", result.candidates, result.correct_candidates),
        _counted("Verified matches", result.matches, result.correct) if result.matches else "No match",
        f"Written: {config.out / 'match.json'}, {config.out / 'match.png'}",
    )
    return result


def _counted(stage: str, count: int, correct: int | None) -> str:
    rate = f", {correct:,} correct ({correct / count:.1%})" if count and correct is not None else ""
    return f"{stage}: {count:,}{rate}"
