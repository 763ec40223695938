"""Sparse Candidate's maximisers that split the graph of candidates into pieces."""
