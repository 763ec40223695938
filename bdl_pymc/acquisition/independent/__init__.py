"""Section 3 of the paper: variables with no arcs, where J is a sum of one curve a variable."""
