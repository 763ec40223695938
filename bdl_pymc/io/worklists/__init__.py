"""Worklists: the cells to buy, and the way back into the table for their results."""
