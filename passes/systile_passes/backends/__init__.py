"""What is particular to one of XLA's backends. Each has a folder here."""
