"""What the posterior leaves unknown, and which cells to buy."""
