"""What to buy: one driver each for plans, rankings and protocols; and the paper's allocators."""
