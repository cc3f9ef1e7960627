"""Which names of folders, columns and cells mean a split."""

import re
from collections.abc import Collection, Mapping

from contrastive.data.readers.names import words
from contrastive.data.readers.source import SplitName

SPLIT_NAMES: dict[str, SplitName] = {
    **dict.fromkeys(["train", "training", "labelled", "labeled"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
"""The plain names."""
_WORDS: dict[str, SplitName] = {
    **SPLIT_NAMES,
    "trainval": "train",
    **dict.fromkeys(["validate", "dev", "devel", "development"], "validation"),
}
_HELD_OUT = ("eval", "evaluation", "holdout", "heldout")
"""These mean test or, if another name does, validation."""
_FILLER = r"sets?|data|images?|imgs?|photos?|pictures?|pics?|files|folder|samples|split|seg|public|private|v?\d++"
_NAME = re.compile(rf"(?:{_FILLER})*({'|'.join([*_WORDS, *_HELD_OUT])})(?:{_FILLER})*")


def is_unlabelled(name: str) -> bool:
    return name.lstrip().lower().startswith(("unlabelled", "unlabeled"))


def is_plain(name: str) -> bool:
    return name.strip().lower() in SPLIT_NAMES


def split_word(name: str) -> str | None:
    """The word for a split in a name that says no more than that, such as `TestSet` or `train2017`."""
    found = _NAME.fullmatch(re.sub(r"[\W_]", "", name).lower())
    return found[1] if found else None


def split_words(names: Collection[str]) -> dict[str, str]:
    """The names that mean a split, each with its word for one. Quick where there are many names and none does."""
    text = re.sub(r"[-_ ]", "", "/".join(names)).lower()
    if not any(word in text for word in (*_WORDS, *_HELD_OUT)):
        return {}
    return {name: word for name in names if (word := split_word(name))}


def split_word_among_others(name: str) -> tuple[str, str] | None:
    """The word for a split in a name such as `cars_train` or `train_station`, and the rest of the name."""
    tokens = words(name)
    word = next((token for token in tokens if token in _WORDS or token in _HELD_OUT), None)
    return (word, " ".join(token for token in tokens if token != word)) if word else None


def is_training(word: str) -> bool:
    return _WORDS.get(word) == "train"


def splits_of(named: Mapping[str, str]) -> dict[str, SplitName]:
    """The split of each name, given the word for a split in each."""
    held_out: SplitName = "validation" if "test" in map(_WORDS.get, named.values()) else "test"
    return {name: _WORDS.get(word, held_out) for name, word in named.items()}
