"""Draws of the CPTs: making them, storing them and questioning them."""
