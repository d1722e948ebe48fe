"""The tiling rules, one op family a file. Importing a file registers its rules."""

from systile_passes.tiling import (  # noqa: F401
    control_flow,
    elementwise,
    gather_scatter,
    movement,
    products,
    reductions,
    reshape,
    scans,
    sorting,
    whole,
)
