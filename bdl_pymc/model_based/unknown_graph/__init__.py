"""Answers, gains and plans that average over the graphs of a `GraphPosterior`."""
