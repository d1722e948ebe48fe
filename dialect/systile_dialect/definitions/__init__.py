"""The op table: all that systile knows of each op, one family a file, but for how to evaluate it.

Importing a family's file enters its ops.
"""

from systile_dialect.definitions import (  # noqa: F401
    elementwise,
    indexing,
    layout,
    movement,
    products,
    reductions,
    transforms,
    untiled,
)
from systile_dialect.definitions.table import Kind, names_of

ELEMENTWISE = names_of(Kind.ELEMENTWISE)
