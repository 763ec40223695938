"""Which estimator answers a question, and the answers that users get."""
