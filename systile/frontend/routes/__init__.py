"""`systile.jit(f, dynamic=...)`: the routes by which a call finds its bucket."""
