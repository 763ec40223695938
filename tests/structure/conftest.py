import pytest

from bdl_pymc.structure.decompositions import cluster_tree_heuristic, separator_decomposition


@pytest.fixture
def small_pieces(monkeypatch):
    """Make small problems take the paths of large ones."""
    monkeypatch.setattr(separator_decomposition, "SMALL_PIECE", 3)
    monkeypatch.setattr(cluster_tree_heuristic, "SMALL_CLUSTER", 2)
    monkeypatch.setattr(cluster_tree_heuristic, "NARROW_SEPARATOR", 2)
