"""Searches for a DAG, one a file."""
