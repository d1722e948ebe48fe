"""From files, text and JAX's own stages to a `Program`."""

from systile.loading.sources import load

__all__ = ["load"]
