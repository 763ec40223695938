"""Work that repeats fits: studies, simulations and checks of the samplers."""
