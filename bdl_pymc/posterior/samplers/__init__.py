"""Ways from a net and its cases to draws. `sampler.py` has the interface."""
