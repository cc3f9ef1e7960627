"""Fitting a source's labels to the task: one class for each image, or labels that are each present or absent."""

from dataclasses import replace

import numpy as np

from contrastive.config.common import TaskName
from contrastive.data.manifest import NO_LABEL
from contrastive.data.readers.source import Entry, Source, Tags
from contrastive.errors import UserError


def for_task(source: Source, task: TaskName) -> Source:
    if task == "single" and source.tag_names:
        return replace(source, entries=[_with_class(entry) for entry in source.entries], tag_names=())
    if task == "multi" and not source.tag_names:
        source = replace(source, entries=list(map(_with_tags, source.entries)), tag_names=tuple(source.classes))
    return _without_constant_labels(source) if source.tag_names else source


def encode_targets(source: Source, entries: list[Entry]) -> tuple[np.ndarray, np.ndarray]:
    """A manifest's `labels` and `targets` for some of a source's entries."""
    position: dict[str | None, int] = {name: index for index, name in enumerate(source.classes)}
    if not source.tag_names:
        labels = np.array([position.get(entry.label, NO_LABEL) for entry in entries])
        return labels, labels
    targets = np.full((len(entries), len(position)), NO_LABEL, np.int8)
    for row, entry in zip(targets, entries, strict=True):
        if entry.tags:
            row[:] = 0
            row[[position[name] for name in entry.tags.present]] = 1
            row[[position[name] for name in entry.tags.unknown]] = NO_LABEL
    rarest = np.where(targets == 1, (targets == 1).sum(axis=0), len(targets) + 1).argmin(axis=1)
    return np.where((targets != NO_LABEL).any(axis=1), rarest, NO_LABEL), targets


def _with_class(entry: Entry) -> Entry:
    if entry.tags and len(entry.tags.present) != 1:
        has = ", ".join(entry.tags.present) or "none"
        raise UserError(f"--task single needs one label for each image, but {entry.name} has {has}; use --task multi")
    return entry._replace(label=entry.tags.present[0], tags=None) if entry.tags else entry


def _with_tags(entry: Entry) -> Entry:
    return entry if entry.label is None else entry._replace(label=None, tags=Tags((entry.label,)))


def _without_constant_labels(source: Source) -> Source:
    """A label that no training image is known to lack would be predicted for everything, and never be wrong."""
    trained = {entry.tags for entry in source.entries if entry.tags and entry.split == "train"}
    examples = trained or {entry.tags for entry in source.entries if entry.tags}
    constant = {name for tags in examples for name in tags.present}
    for tags in examples:
        constant.intersection_update(tags.present + tags.unknown)
    if not constant:
        return source
    names = ", ".join(sorted(constant))
    has_blanks = any(constant.intersection(tags.unknown) for tags in examples)
    advice = ". An empty cell means not known; write 0 where a label is absent" if has_blanks else ""
    if constant.issuperset(source.tag_names):
        raise UserError(f"{source.name} has no label to learn: no training image is known to lack {names}{advice}")
    kept = tuple(name for name in source.tag_names if name not in constant)

    def without(tags: Tags | None) -> Tags | None:
        left = tags and Tags(*(tuple(name for name in each if name not in constant) for each in tags))
        return left if left and len(left.unknown) < len(kept) else None

    return replace(
        source,
        entries=[entry._replace(tags=without(entry.tags)) for entry in source.entries],
        notes=(*source.notes, f"Left out, as no training image is known to lack them: {names}{advice}"),
        tag_names=kept,
    )
