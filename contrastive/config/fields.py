"""How settings are declared: keyword-only dataclasses that validate their values and reject unknown keys."""

import os
from collections.abc import Collection, Iterator
from dataclasses import field
from pathlib import Path
from typing import Annotated, Any, Literal, dataclass_transform

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, TypeAdapter
from pydantic.dataclasses import dataclass


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(field,))
def settings[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen, validated dataclass. The docstring under each field is its `--help` text."""
    rules = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, coerce_numbers_to_str=True)
    return dataclass(cls, kw_only=True, frozen=True, config=rules)  # type: ignore[return-value]


def as_plain(config: object) -> dict[str, Any]:
    """Settings as the lists, strings and numbers that YAML and W&B take."""
    return TypeAdapter(type(config)).dump_python(config, mode="json")


def dotted(values: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings under dotted keys. An empty group gives None."""
    for name, value in values.items():
        key = prefix + str(name).replace("-", "_")
        if isinstance(value, dict):
            yield from dotted(value, key + ".") if value else [(key, None)]
        else:
            yield key, value


def differences(before: dict[str, Any], now: dict[str, Any], ignored: Collection[str]) -> str:
    """What changed between two nested sets of settings, in words; empty if nothing did."""
    earlier, compared = dict(dotted(before)), dotted({key: value for key, value in now.items() if key not in ignored})
    return "; ".join(f"{key} was {earlier.get(key)}, is now {new}" for key, new in compared if earlier.get(key) != new)


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("the lower bound must come first")
    return bounds


def _usable(path: Path) -> Path:
    """The path with `~` expanded."""
    try:
        usable = b"\0" not in os.fsencode(path)
        path = path.absolute() if str(path).startswith("~") and os.path.lexists(path) else path.expanduser()
    except UnicodeError:
        usable = False
    except RuntimeError:
        raise ValueError(f"no home folder is known for {path.parts[0]}") from None
    if not usable:
        raise ValueError("it holds a character that no path can have")
    return path


def with_suffix(*suffixes: str) -> AfterValidator:
    """A rule for a file to be written, which also keeps a slip from overwriting a file of another kind."""

    def check(path: Path) -> Path:
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"the name must end in {' or '.join(suffixes)}")
        return path

    return AfterValidator(check)


listed = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
"""Lets a single value stand for a list of one."""

UserPath = Annotated[Path, AfterValidator(_usable)]
Share = Annotated[float, Field(ge=0, le=1)]
ShareBounds = Annotated[tuple[Share, Share], AfterValidator(_ordered)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Pooling = Literal["average", "attention"]
ImageSize = Annotated[int, Field(ge=16, le=1024)]
