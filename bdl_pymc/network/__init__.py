"""The belief net, its priors and its cases, by name."""
