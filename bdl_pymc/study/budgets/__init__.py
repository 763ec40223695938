"""What each sum of money would teach, and the sum that a goal needs."""
