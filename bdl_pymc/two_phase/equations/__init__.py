"""Each estimand's estimating equation, which gives its value and its influence function."""
