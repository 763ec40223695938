"""Exact inference inside cases, on flat arrays that carry no names."""
