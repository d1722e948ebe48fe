"""From JAX to the compiler: `capture`, and `jit` with its place inside JAX's own lowering."""
