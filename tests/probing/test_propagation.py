import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from contrastive.probing.propagation import propagate


def test_scattered_mistakes_are_outvoted():
    torch.manual_seed(0)
    truth = torch.arange(300) % 3
    features = F.one_hot(truth, 16) + 0.1 * torch.randn(300, 16)
    guesses = torch.where(torch.arange(300) % 10 == 0, (truth + 1) % 3, truth)
    assert (propagate(F.one_hot(guesses).float(), features, 3).argmax(dim=1) == truth).float().mean() > 0.98


@given(st.integers(1, 60), st.booleans())
def test_logits_that_all_images_share_stay_as_they_are(count, all_alike):
    features = torch.randn(count, 8, generator=torch.Generator().manual_seed(count)) * (not all_alike)
    logits = torch.tensor([2.0, -1.0]).expand(count, 2)
    torch.testing.assert_close(propagate(logits, features, 2), logits)
