"""Tables of cases, from files and frames."""
