"""Draws of the graph, the tables and the empty cells together."""
