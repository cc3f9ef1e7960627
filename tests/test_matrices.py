import torch
from hypothesis import given
from hypothesis import strategies as st

from contrastive.matrices import principal_axes, products


@given(st.integers(0, 70), st.integers(1, 70), st.integers(1, 40), st.booleans(), st.booleans())
def test_products_and_their_gradients_are_torchs(count, length, others, transposed, double):
    torch.manual_seed(0)
    dtype = torch.float64 if double else torch.float32
    pair = [
        torch.randn(length, n, dtype=dtype).T if transposed else torch.randn(n, length, dtype=dtype)
        for n in (count, others)
    ]
    rows, columns = (each.requires_grad_() for each in pair)
    ours, plain = products(rows, columns), rows @ columns.T
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(each.sin().sum(), pair) for each in (ours, plain))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@given(st.integers(0, 999), st.integers(1, 16), st.sampled_from([0, 0.02, 0.1, 0.5, 1]))
def test_principal_axes_rebuild_moments_with_many_dead_features(seed, count, alive):
    torch.manual_seed(seed)
    rows = torch.rand(count, 256) * (torch.rand(256) < alive)
    variances, axes = principal_axes(moments := rows.T @ rows / count)
    torch.testing.assert_close(axes * variances @ axes.T, moments, atol=1e-4, rtol=0)
    torch.testing.assert_close(axes.T @ axes, torch.eye(256), atol=1e-4, rtol=0)
