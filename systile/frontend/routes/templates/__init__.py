"""The exact route: traces at real sizes that have the same ops, made into one `?` program."""
