"""Protocols as decision trees, designed by Fisher information."""
