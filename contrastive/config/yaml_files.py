"""Reading a user's YAML file of settings, within limits."""

from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from contrastive.errors import UserError

MAX_BYTES = 100_000
MAX_DEPTH = 20
MAX_VALUES = 5_000
"""Counting an alias as all that it stands for."""


def read_yaml(path: Path) -> dict[Any, Any]:
    """The file's mapping, with every scalar as text or None."""
    with path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 1000} kB for a file of settings")
    try:
        _check_limits(yaml.compose(text, yaml.SafeLoader), path)
        content = yaml.load(text, _TextLoader)
    except RecursionError:
        raise UserError(f"{path} is nested deeper than the limit of {MAX_DEPTH} levels, or contains itself") from None
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark or error.problem_mark
        place, causes = f", line {mark.line + 1}," if mark else "", filter(None, (error.context, error.problem))
        raise UserError(f"{path}{place} is not valid YAML: {', '.join(causes)}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must hold lines of `name: value`")
    return content or {}


def _check_limits(root: yaml.Node | None, path: Path) -> None:
    """Walk the document with its aliases expanded, for no longer than the limits allow."""
    waiting = [(root, 1)]
    for _ in range(MAX_VALUES):
        node, depth = waiting.pop()
        if isinstance(node, yaml.CollectionNode):
            if depth > MAX_DEPTH:
                raise RecursionError
            children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            waiting += [(child, depth + 1) for child in children][::-1]
        if not waiting:
            return
    raise UserError(f"{path} holds more than the limit of {MAX_VALUES:,} values, with its aliases expanded")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the settings to interpret, since YAML reads `010` as 8 and `1:30` as 90.

    It also rejects a repeated key, of which YAML would silently keep the last.
    """

    yaml_constructors = yaml.SafeLoader.yaml_constructors | {
        f"tag:yaml.org,2002:{kind}": yaml.SafeLoader.construct_yaml_str
        for kind in ("bool", "int", "float", "timestamp", "binary", "value")
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else []:
            if (name := str(key.value)) in names:
                raise yaml.MarkedYAMLError(f"{name} is set again on line {key.start_mark.line + 1}")
            names.add(name)
        return super().construct_mapping(node, deep)
