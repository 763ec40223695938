"""The `bdl` command."""
