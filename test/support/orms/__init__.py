"""Migration tools, each driven through its own commands."""
