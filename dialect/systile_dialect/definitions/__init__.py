"""The op table: all that systile knows of each op, one family a file, but for how to evaluate it.

Importing a family's file enters its ops.
"""

from systile_dialect.definitions import (  # noqa: F401
    elementwise,
    indexing,
    layout,
    linear_algebra,
    movement,
    products,
    reductions,
    scans,
    transforms,
    untiled,
)
from systile_dialect.definitions.table import Kind, names_of
from systile_dialect.traversal import TERMINATORS

ELEMENTWISE = names_of(Kind.ELEMENTWISE)

PASSIVE = ELEMENTWISE | names_of(Kind.SOURCE, Kind.VIEW, Kind.SLICE) | TERMINATORS
"""The ops that combine no elements along an axis, and so never need a fill. Most ops are such."""
