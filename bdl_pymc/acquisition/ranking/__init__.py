"""What each open cell would teach if it alone were bought."""
