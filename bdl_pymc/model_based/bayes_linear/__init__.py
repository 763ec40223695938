"""The forecast from the draws alone, for a parameter or a model of the user's own."""
