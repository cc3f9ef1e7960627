"""The product of two float32 matrices, by the quickest kernel that torch has for it."""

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
