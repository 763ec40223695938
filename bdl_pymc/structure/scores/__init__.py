"""Scores of a DAG that are sums over its families."""
