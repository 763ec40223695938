"""What a study wants to learn, as a loss. `loss.py` has the protocol."""
