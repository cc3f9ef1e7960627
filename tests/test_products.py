import torch
from hypothesis import given
from hypothesis import strategies as st

from contrastive.products import products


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
