"""Linear algebra for which the plain call to torch is slow, or fails, on a CPU."""

import torch
from torch import Tensor

_HAS_BOTH = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def products(rows: Tensor, others: Tensor) -> Tensor:
    """`rows @ others.T`, for rows (N, D) and others (M, D).

    On AMD processors MKL, which torch multiplies with, is two to four times slower than oneDNN's 1×1 convolution.
    """
    if not (_HAS_BOTH and rows.is_cpu and rows.dtype == torch.float32 and rows.numel() and others.numel()):
        return rows @ others.T
    picture = rows.contiguous().view(1, len(rows), 1, -1).permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(picture, others[:, :, None, None], None, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).reshape(len(rows), len(others))


def principal_axes(moments: Tensor) -> tuple[Tensor, Tensor]:
    """The variances, rising, and the axes (as columns) of a matrix of second moments.

    The solver fails where many rows are zero, as with dead features or very few images, unless the diagonal is raised.
    """
    lift = moments.diagonal().mean()
    variances, axes = torch.linalg.eigh(moments + lift * torch.eye(len(moments), device=moments.device))
    return (variances - lift).clamp(min=0), axes
