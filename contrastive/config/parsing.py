"""From flags and YAML files to a command's settings.

jsonargparse and pydantic-settings each refuse some documented forms, such as `--evaluate false` and `--area 0.1 0.5`.
"""

import difflib
import inspect
import os
import re
import typing
from argparse import SUPPRESS, ArgumentError, ArgumentParser
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from contrastive.config.fields import dotted
from contrastive.config.yaml_files import MAX_DEPTH, read_yaml
from contrastive.errors import UserError
from contrastive.files import Signature, has_signature

STORED_SETTINGS: Signature = (b"hardware:", b"threads: ", b"split_seed: ", b"split_like: ", b"overwrite: ")
"""Recognises the settings that a run stored."""
_CONFIG_HELP = "Settings under the names of these flags, nested at the dots. Flags win."
_NAMED_FAULTS = 10
_LENGTHS = {"epochs", "minutes"}
_POSITIONAL = {"runs": "RUN", "pair": "IMAGE"}


def parse[T](kind: type[T], words: Sequence[str], program: str, description: str | None) -> T:
    """Settings of the class `kind`: its defaults, under each `--config` file in turn, under the flags."""
    leaves, words = dict(_leaves(kind)), [re.sub(r"^--[^=]*", lambda flag: _flag(flag[0][2:]), word) for word in words]
    parser = ArgumentParser(program, f"{program} [options]", description, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config", action="append", default=[], metavar="FILE.yaml", help=_CONFIG_HELP)
    for key, info in leaves.items():
        _add_flag(parser, key, info)
    for key in {word[2:].partition("=")[0].replace("-", "_") for word in words if word.startswith("--")}:
        if key not in leaves and _is_known(key, leaves):
            parser.add_argument(_flag(key), dest=key, nargs="+", help=SUPPRESS)
    try:
        given, unknown = parser.parse_known_args(words)
    except ArgumentError as error:
        raise UserError(str(error)) from None
    strays = [word.partition("=")[0] for word in unknown if word.startswith("--")]
    faults = [_unknown(word, [_flag(key) for key in leaves]) for word in strays]
    if unknown and not strays:
        raise UserError(f"{unknown[0]} needs a flag before it; see {program} --help")

    paths = [Path(os.path.expanduser(name)) for name in vars(given).pop("config")]  # noqa: PTH111 (as in `Run`)
    flags = {key: _value(key, text, leaves) for key, text in vars(given).items() if text not in (None, [])}
    return build(kind, *[_read_file(path, leaves, faults) for path in paths], flags, faults=faults)


def build[T](kind: type[T], *layers: dict[str, Any], faults: Sequence[str] = ()) -> T:
    """Settings of the class `kind` from values under dotted keys. Later layers win. All faults are raised at once."""
    leaves = dict(_leaves(kind))
    values: dict[str, Any] = {}
    for layer in layers:
        replaced = _LENGTHS if any(layer.get(key) for key in _LENGTHS) else ()
        values = {key: value for key, value in values.items() if key not in replaced} | layer
    faults = [*faults, *_unknown_keys(values, leaves)]
    try:
        config = TypeAdapter(kind).validate_python(_nested({k: v for k, v in values.items() if _is_known(k, leaves)}))
    except ValidationError as error:
        faults.append(_explain(error, leaves))
    if faults:
        raise UserError("; ".join(faults))
    return config


def _is_open(info: FieldInfo | None) -> bool:
    """Whether a setting is a group of any keys, such as a sweep's grid."""
    return info is not None and typing.get_origin(info.annotation) is dict


def _is_known(key: str, leaves: dict[str, FieldInfo]) -> bool:
    return key in leaves or _is_open(leaves.get(key.partition(".")[0]))


def _leaves(kind: type, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Each setting under its dotted key, those of the top level first."""
    fields: dict[str, FieldInfo] = {}
    for base in reversed(kind.__mro__[:-1]):  # Only the class that declares a field knows its docstring.
        fields |= {name: vars(base)["__pydantic_fields__"][name] for name in inspect.get_annotations(base)}
    yield from ((prefix + name, info) for name, info in fields.items() if not is_dataclass(info.annotation))
    for name, info in fields.items():
        if isinstance(info.annotation, type) and is_dataclass(info.annotation):
            yield from _leaves(info.annotation, f"{prefix}{name}.")


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _add_flag(parser: ArgumentParser, key: str, info: FieldInfo) -> None:
    default, text = info.get_default(call_default_factory=True), info.description or ""
    if info.is_required():
        text += " Required."
    elif default is not False and default not in (None, [], {}):
        text += f" Default: {' '.join(map(str, default)) if isinstance(default, list | tuple) else default}."
    options = typing.get_args(info.annotation)
    if key in _POSITIONAL:
        parser.add_argument(key, nargs="*", metavar=_POSITIONAL[key], help=text)
    elif bool in (info.annotation, *options):
        negation = SUPPRESS if default is False else f"The same as {_flag(key)} false."
        parser.add_argument(_flag(key), dest=key, nargs="?", const="true", metavar="true|false", help=text)
        parser.add_argument(_flag("no_" + key), dest=key, action="store_const", const="false", help=negation)
    else:
        flag, count = _flag(key) + (".KEY" if _is_open(info) else ""), "+" if _takes_several(info.annotation) else None
        metavar = "|".join(options) if typing.get_origin(info.annotation) is typing.Literal else "X"
        parser.add_argument(flag, dest=key, nargs=count, metavar=metavar, help=text)


def _takes_several(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (list, tuple) or any(map(_takes_several, typing.get_args(annotation)))


def _value(key: str, text: str | list[str], leaves: dict[str, FieldInfo]) -> Any:
    """What a flag's words stand for. `[a, b]`, `a,b` and `a b` all give a list."""
    if isinstance(text, list) and key in leaves.keys() - _POSITIONAL:
        return [item for word in text for item in word.strip("[]()").replace(",", " ").split()]
    if isinstance(text, list) and key not in leaves and len(text) == 1:
        text = text[0]
    if text == "":
        raise UserError("a flag was given an empty value")
    return None if text == "null" else text


def _read_file(path: Path, leaves: dict[str, FieldInfo], faults: list[str]) -> dict[str, Any]:
    """The known settings in a file, under their dotted keys. The unknown ones are added to `faults`."""
    content = read_yaml(path)
    if has_signature(path, STORED_SETTINGS):
        content.pop("overwrite", None)  # Format 1 stored it, but it was meant for that one command.
    values: dict[str, Any] = {}
    for key, value in dotted(content):
        if key in values:
            raise UserError(f"{path} sets {key} twice")
        is_group = _is_open(leaves.get(key)) or any(leaf.startswith(key + ".") for leaf in leaves)
        if not (value is None and is_group):
            values[key] = value
    faults += [f"{path}: {fault}" for fault in _unknown_keys(values, leaves)]
    return {key: value for key, value in values.items() if _is_known(key, leaves)}


def _nested(values: dict[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *groups, name = key.split(".")
        if len(groups) >= MAX_DEPTH:
            raise UserError(f"{key[:80]} is nested deeper than the limit of {MAX_DEPTH} levels")
        branch = tree
        for group in groups:
            if not isinstance(branch.get(group), dict):
                branch[group] = {}
            branch = branch[group]
        branch[name] = value
    return tree


def _unknown_keys(values: dict[str, Any], leaves: dict[str, FieldInfo]) -> list[str]:
    unknown = [key for key in values if not _is_known(key, leaves)]
    more = [f"and {len(unknown) - _NAMED_FAULTS:,} more"] if len(unknown) > _NAMED_FAULTS else []
    return [_unknown(key[:80], list(leaves)) for key in unknown[:_NAMED_FAULTS]] + more


def _unknown(name: str, known: list[str]) -> str:
    inside = [key for key in known if key.startswith(name + ".") or key.endswith("." + name.lstrip("-"))]
    near = inside or difflib.get_close_matches(name, known, 1, 0.75)
    return f"unknown setting {name}" + (f" (did you mean {near[0]}?)" if near else "")


def _explain(error: ValidationError, leaves: dict[str, FieldInfo]) -> str:
    """Every fault at once, one for each setting."""
    faults: dict[str, str] = {}
    for fault in error.errors():
        place = ".".join(map(str, fault["loc"]))
        key = next((leaf for leaf in leaves if f"{place}.".startswith(leaf + ".")), place)
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "missing":
            faults.setdefault(key, f"{key} needs another value" if key != place else f"{_flag(key)} is required")
        elif key in leaves:
            faults.setdefault(key, f"{key} is {repr(fault['input'])[:200]}: {message[0].lower()}{message[1:]}")
        else:
            faults.setdefault(key, f"{key}: {message}" if key else message)
    return "; ".join(faults.values())
