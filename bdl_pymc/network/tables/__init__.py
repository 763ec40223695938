"""The kinds of table that a variable can have. `kind.py` says what each must provide."""
