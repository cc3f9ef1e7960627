import torch

from contrastive.label_graph.head import GraphNetwork, co_occurrence_graph
from contrastive.label_graph.names import meaningless

# A person is in every picture of a bike, but few pictures of a person hold a bike. A hat goes with a bike, mostly.
TARGETS = torch.tensor([[1, 1, 1]] * 2 + [[1, 1, 0]] + [[1, 0, 0]] * 7)


def test_the_graph_is_cut_and_reweighted():
    expected = torch.tensor([[1, 0, 0], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]])
    torch.testing.assert_close(co_occurrence_graph(TARGETS, 0.4, 0.2), expected)


def test_attention_is_asymmetric_even_on_a_symmetric_graph():
    torch.manual_seed(0)
    graph = co_occurrence_graph(torch.ones(4, 3), 0.4, 0.2)
    attended, fixed = (GraphNetwork(kind, 50, torch.randn(3, 64), graph).label_vectors()[1] for kind in ("gat", "gcn"))
    assert torch.equal(graph, graph.T) and torch.equal(fixed[0], graph)
    assert (attended - attended.mT).abs().amax(dim=(1, 2)).min() > 1e-3
    torch.testing.assert_close(attended.sum(dim=2), torch.ones(2, 3))


def test_attention_keeps_to_the_edges_and_its_width_follows_the_labels():
    head = GraphNetwork("gat", 500, torch.randn(3, 64), co_occurrence_graph(TARGETS, 0.4, 0.2))
    vectors, coefficients = head.label_vectors()
    assert vectors.shape == (3, 12) and head().shape == (3, 500)
    assert torch.equal(coefficients > 0, (head.graph > 0).expand(2, -1, -1))


def test_names_without_words_of_their_own_are_meaningless():
    assert meaningless(["7", "label_1", "label_2", "c", "tv", "猫", "route 66"]) == ["7", "label_1", "label_2", "c"]
