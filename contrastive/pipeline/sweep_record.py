"""What a sweep remembers of its runs, so that it can go on after a stop."""

from pathlib import Path

import xxhash
import yaml

from contrastive.config.fields import as_plain, differences
from contrastive.config.parsing import STORED_SETTINGS
from contrastive.config.sweep import SEED_SUFFIX
from contrastive.config.training import EXECUTION_SETTINGS, TrainingConfig
from contrastive.data.decode import THUMBNAIL
from contrastive.data.images import load_images
from contrastive.errors import UserError
from contrastive.files import Output, has_signature, reading
from contrastive.pipeline.inputs import find_source
from contrastive.run import NEWER_SETTINGS, Run

_RECORD, _RECORD_TITLE = "sweep-record.yaml", "# What robust-contrastive asked of each run of this sweep.\n"
_FORMAT_1_RECORD = "sweep.yaml"


def data_digests(runs: dict[str, TrainingConfig]) -> dict[str, str]:
    """For each run, a hash of its images, with their labels, splits and groups, wherever the files lie."""
    digests = {}
    for key, run in {(run.data, run.labels, run.task): run for run in runs.values()}.items():
        source = find_source(run)
        if len(source.classes) < 2:
            raise UserError(f"{source.name} needs labelled images of two classes or more, to compare the runs by")
        images = load_images(source, THUMBNAIL)
        entries = (source.entries[index][1:] for index in images.entries)
        rows = sorted(ascii(row) for row in zip(images.content_hashes.tolist(), entries, strict=True))
        digests[key] = xxhash.xxh64_hexdigest("".join(rows).encode())
    return {name: digests[run.data, run.labels, run.task] for name, run in runs.items()}


def record_runs(out: Path, runs: dict[str, TrainingConfig], digests: dict[str, str]) -> None:
    """Note what each run was asked to be, so that one with other settings or data is never taken for finished."""
    record = Output(out / _RECORD, signature=(_RECORD_TITLE.encode(),))
    record.check("move it")
    asked, earlier = {}, record.path if record.path.exists() else out / _FORMAT_1_RECORD
    with reading(earlier):
        if earlier == record.path or has_signature(earlier, (SEED_SUFFIX.encode(), *STORED_SETTINGS)):
            stored = yaml.safe_load(earlier.read_bytes())
            asked = {name: each for name, each in stored.items() if isinstance(each, dict)}
    for name, run in runs.items():
        started = Run(out / name).has_checkpoint()
        if started and name not in asked:
            raise UserError(f"{run.out} is not a run of this sweep; choose another --out")
        if started and (changes := differences(NEWER_SETTINGS | asked[name], as_plain(run), EXECUTION_SETTINGS)):
            raise UserError(f"{run.out} was run with other settings ({changes}); delete it or choose another --out")
        if started and asked[name].get("data_hash", digests[name]) != digests[name]:
            raise UserError(f"{run.out} was trained on other images or labels; delete it or choose another --out")
    asked |= {name: as_plain(run) | {"data_hash": digests[name]} for name, run in runs.items()}
    record.write(_RECORD_TITLE + yaml.safe_dump(asked, allow_unicode=True))
