"""scikit-learn transformers that reduce features to a few dimensions, with or without weighting them first."""

from importlib.util import find_spec
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from contrastive.errors import UserError
from contrastive.hardware import seeded
from contrastive.maps.weighting import train_attention

_BEFORE_TSNE = 32
_BLOCK = 2048


class _Reducer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


class AttentionPCA(_Reducer):
    """PCA of features that a small trained network has weighted, sample by sample.

    Args:
        steps: Training steps of the network. With 0 this is plain PCA.
    """

    def __init__(self, n_components: int = 2, steps: int = 200, random_state: Any = 0) -> None:
        self.n_components = n_components
        self.steps = steps
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, views: Any = None) -> Self:
        """Learn to keep the classes `y` apart, where -1 is no label; without two classes, to keep views together.

        Args:
            views: For each row of X, the features of another view of the same thing. Default: the row with a tenth
                of its values taken from other rows.
        """
        features = validate_data(self, X, dtype=np.float32, ensure_min_samples=2)
        seed = check_random_state(self.random_state).randint(2**31)
        if self.n_components > min(features.shape):
            raise ValueError(
                f"n_components={self.n_components} is too many for X, with n_samples, n_features = {features.shape}"
            )
        self.attention_ = None
        if self.steps:
            with seeded(seed), torch.enable_grad():
                things, groups = _training_pairs(features, y, views)
                self.attention_ = train_attention(things, groups, self.n_components, self.steps)
        self.pca_ = PCA(self.n_components, random_state=seed).fit(self._weighted(features))
        self._n_features_out = self.n_components
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.pca_.transform(self._weighted(validate_data(self, X, dtype=np.float32, reset=False)))

    def feature_weights(self, X: Any) -> np.ndarray:
        """Each row's weights (N, D), which sum to 1."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=np.float32, reset=False)
        return (
            _in_blocks(self.attention_, features) if self.attention_ else np.full_like(features, 1 / features.shape[1])
        )

    def _weighted(self, features: np.ndarray) -> np.ndarray:
        return _in_blocks(self.attention_.weighted, features) if self.attention_ else features


class AttentionTSNE(_Reducer):
    """openTSNE's map of the leading components of an `AttentionPCA`. `transform` places new points in that map.

    Args:
        steps: Training steps of the network. With 0 this is plain t-SNE.
    """

    def __init__(self, n_components: int = 2, perplexity: float = 30, steps: int = 200, random_state: Any = 0) -> None:
        self.n_components = n_components
        self.perplexity = perplexity
        self.steps = steps
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, views: Any = None) -> Self:
        """As for `AttentionPCA`."""
        require_tsne()
        import openTSNE

        features = validate_data(self, X, dtype=np.float32, ensure_min_samples=4, ensure_min_features=self.n_components)
        self.reducer_ = AttentionPCA(min(_BEFORE_TSNE, *features.shape), self.steps, self.random_state)
        self.embedding_ = openTSNE.TSNE(
            self.n_components,
            perplexity=min(self.perplexity, (len(features) - 1) / 3),
            neighbors="exact" if len(features) <= 50_000 else "auto",
            n_jobs=torch.get_num_threads(),
            random_state=self.random_state,
        ).fit(self.reducer_.fit(features, y, views).transform(features))
        self._n_features_out = self.n_components
        return self

    def fit_transform(self, X: Any, y: Any = None, views: Any = None) -> np.ndarray:
        """The places that the fit gave the rows, which `transform` would only come near."""
        return np.array(self.fit(X, y, views).embedding_, np.float32)

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        reduced = self.reducer_.transform(validate_data(self, X, dtype=np.float32, reset=False))
        count = len(self.embedding_) - 1
        return np.array(self.embedding_.transform(reduced, perplexity=min(5, count / 3), k=min(25, count)), np.float32)

    def feature_weights(self, X: Any) -> np.ndarray:
        """Each row's weights (N, D), which sum to 1."""
        check_is_fitted(self)
        return self.reducer_.feature_weights(validate_data(self, X, dtype=np.float32, reset=False))


def require_tsne() -> None:
    if not find_spec("openTSNE"):
        raise UserError("t-SNE needs the extra robust-contrastive[tsne]")


def _training_pairs(features: np.ndarray, labels: Any, views: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """What `train_attention` learns from."""
    check_consistent_length(features, labels, views)
    if labels is not None:
        check_classification_targets(labels)
        labels = column_or_1d(labels)
        known = labels != -1
        classes, groups = np.unique(labels[known], return_inverse=True)
        if len(classes) > 1:
            return torch.tensor(features[known])[:, None], torch.tensor(groups)
    first = torch.tensor(features)
    if views is None:
        second = torch.where(torch.rand(first.shape) < 0.1, first[torch.randperm(len(first))], first)
    else:
        second = torch.tensor(check_array(views, dtype=np.float32))
    return torch.stack([first, second], dim=1), torch.arange(len(first))


def _in_blocks(work: Any, features: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [work(torch.tensor(features[n : n + _BLOCK])).numpy() for n in range(0, len(features), _BLOCK)]
    )
