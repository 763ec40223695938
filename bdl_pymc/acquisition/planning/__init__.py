"""Spending a whole budget. `planner.py` says how a plan is made."""
