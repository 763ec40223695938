"""Rules for new cases: what to measure first, and what next given each result."""
