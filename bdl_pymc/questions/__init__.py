"""What can be asked: the grammar, estimands and their arithmetic. No estimator is here."""
