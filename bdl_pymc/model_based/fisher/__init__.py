"""The forecast from Fisher information, with its greedy planner."""
