"""Run one of the studies in docs/studies.md and print its tables. Those that train go on where they stopped."""

import argparse
from importlib import import_module

STUDIES = (
    "erasure",
    "ablation",
    "distillation",
    "supervised",
    "heads",
    "maps",
    "classical",
    "near_copies",
    "calibration",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for name in STUDIES:
        study = import_module(f"studies.{name}")
        command = commands.add_parser(name, description=study.__doc__)
        command.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
        command.set_defaults(run=study.run)
        study.add_options(command)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
