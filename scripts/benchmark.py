"""The benchmarks of docs/performance.md. Run nothing else on the machine meanwhile.

Each result is kept in OUT as soon as it is measured, and is not measured again: give each data set a folder of
its own, and delete it to start over.
"""

import argparse
from pathlib import Path

from benchmarks import commands, peers, race, scale, throughput
from benchmarks.harness import Results

PARTS = ("race", "throughput", "scale", "commands")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--data", required=True, help="labelled images, such as cifar10")
    parser.add_argument("--out", type=Path, required=True, help="the folder for results")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="what to measure")
    parser.add_argument("--minutes", type=float, default=10, help="each entrant's training time")
    parser.add_argument("--entrants", nargs="*", choices=race.ENTRANTS, default=race.ENTRANTS, help="who races")
    parser.add_argument(
        "--shares",
        nargs="+",
        type=float,
        default=[0.25, 0.5, 1],
        help="the lengths of our runs, as fractions of --minutes",
    )
    parser.add_argument("--peer", nargs=3, metavar=("OPTIMIZER", "RATE", "TEMPERATURE"), help="skip the peer's grid")
    parser.add_argument("--sizes", nargs="+", type=int, default=[32, 64, 160, 224], help="for throughput")
    options = parser.parse_args()

    if "race" in options.parts:
        results = Results(options.out / "race.json")
        if options.peer:
            recipe = peers.Recipe(options.peer[0], *map(float, options.peer[1:]))
        else:
            recipe = race.tune_peer(options.data, results)
        race.run(options.data, options.minutes, options.entrants, options.shares, recipe, results)
    if "throughput" in options.parts:
        throughput.run(options.data, options.sizes, Results(options.out / "throughput.json"))
    if "scale" in options.parts:
        scale.run(options.data, Results(options.out / "scale.json"))
    if "commands" in options.parts:
        commands.run(options.data, Results(options.out / "commands.json"))


if __name__ == "__main__":
    main()
