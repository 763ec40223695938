"""Races between policies, on simulated or replayed studies."""
