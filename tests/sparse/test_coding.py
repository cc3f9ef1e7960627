import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge, orthogonal_mp
from torch.nn import functional as F

from contrastive.sparse.coding import Codes, matching_pursuit, nearest_atoms
from contrastive.sparse.ksvd import learn_dictionary


@given(st.integers(0, 999), st.integers(10, 40), st.integers(10, 90), st.integers(1, 8))
def test_pursuit_agrees_with_scikit_learn(seed, length, atoms, count):
    torch.manual_seed(seed)
    signals, dictionary = torch.randn(20, length).double(), F.normalize(torch.randn(atoms, length).double())
    expected = orthogonal_mp(dictionary.T.numpy(), signals.T.numpy(), n_nonzero_coefs=count).T
    assert matching_pursuit(signals, dictionary, count).dense(atoms).numpy() == pytest.approx(expected, abs=1e-8)


def test_blank_signals_and_repeated_atoms_are_coded_exactly():
    dictionary = F.normalize(torch.randn(3, 6)).repeat(2, 1)
    signals = torch.cat([torch.zeros(1, 6), 2 * dictionary])
    torch.testing.assert_close(matching_pursuit(signals, dictionary, 5).rebuilt(dictionary), signals, atol=1e-4, rtol=0)


def test_nearest_atoms_are_the_nearest_and_fit_by_ridge_regression():
    torch.manual_seed(0)
    signal, dictionary = torch.rand(1, 16), F.normalize(torch.rand(30, 16))
    (atoms,), (weights,) = nearest_atoms(signal, dictionary, 5)
    assert atoms.tolist() == (dictionary - signal).norm(dim=1).argsort()[:5].tolist()
    assert weights.numpy() == pytest.approx(
        Ridge(0.1, fit_intercept=False).fit(dictionary[atoms].T, signal[0]).coef_, abs=1e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_ksvd_recovers_a_planted_dictionary(seed):
    """The experiment of Aharon, Elad and Bruckstein, with noise at 20 dB."""
    torch.manual_seed(seed)
    planted = F.normalize(torch.randn(50, 20))
    signals = Codes(torch.rand(1500, 50).topk(3).indices, torch.randn(1500, 3)).rebuilt(planted)
    learnt = learn_dictionary(signals + 0.1 * signals.std() * torch.randn_like(signals), 50, 3, 80)
    assert ((planted @ learnt.T).abs().amax(dim=1) > 0.99).float().mean() >= 0.9
