"""What every forecast works with: prices, losses, sampling designs, plans and protocols."""
