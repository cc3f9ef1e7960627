"""Labels' names as vectors, by a pre-trained BERT."""

import re
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from contrastive.errors import UserError


def meaningless(names: list[str]) -> list[str]:
    """The names, such as 7 or label_7, that have no words of their own."""
    words = [" ".join(re.findall(r"[^\W\d_]+", name)).casefold() for name in names]
    counts = Counter(words)
    return [name for name, own in zip(names, words, strict=True) if counts[own] > 1 or (len(own) < 2 and own.isascii())]


def embed_names(names: list[str], model: str) -> Tensor:
    """The mean of each name's tokens in the last layer: (C, E). Meaningless names get random vectors."""
    if not find_spec("transformers"):
        raise UserError("the gat and gcn heads need the extra robust-contrastive[bert]")
    is_folder = model.startswith((".", "/", "~")) or model.count("/") > 1
    if is_folder and not Path(model := str(Path(model).expanduser())).is_dir():
        raise UserError(f"the language model's folder {model} does not exist")
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        network = transformers.AutoModel.from_pretrained(model)
        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    except Exception as error:  # The hub's client raises errors of several libraries.
        raise UserError(f"could not load the language model {model}: {' '.join(str(error).split())}") from error
    tokens = tokenizer([name.replace("_", " ") for name in names], padding=True, truncation=True, return_tensors="pt")
    with torch.no_grad():
        counted = tokens["attention_mask"][..., None]
        vectors = (network(**tokens).last_hidden_state.float() * counted).sum(dim=1) / counted.sum(dim=1)
    _, twin, counts = vectors.unique(dim=0, return_inverse=True, return_counts=True)  # Names of unknown tokens.
    arbitrary = torch.from_numpy(np.isin(names, meaningless(names))) | (counts[twin] > 1)
    noise = torch.randn(vectors.shape, generator=torch.Generator().manual_seed(0)) * vectors.std() / 2
    return torch.where(arbitrary[:, None], vectors.mean(dim=0) + noise, vectors)
