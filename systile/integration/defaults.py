"""With no target, most programs have nothing to gain. Those reach XLA just as JAX lowered them."""

from typing import Any

import jax
import numpy as np
from jaxlib.mlir import ir

from systile.jax_internals import Lowering
from systile_dialect.traversal import find_all
from systile_passes.base import run_passes
from systile_passes.find_sharded_axes import has_placements
from systile_passes.fold_transposes import FoldTransposes
from systile_passes.normalise import Normalise
from systile_passes.pipeline import lowering_passes
from systile_passes.skip_dead_tiles import SkipDeadTiles, pattern_sources
from systile_passes.sparsity.axes import DOT
from systile_passes.sparsity.labels import may_have_dead_tiles
from systile_passes.sparsity.marks import shortcuts
from systile_passes.verify_dead_tiles import VerifyDeadTiles
from systile_passes.widen_products import WidenProducts, faster_form

_SKIP = SkipDeadTiles("cpu")


def may_gain(lowering: Lowering) -> bool:
    """A glance, which copies nothing."""
    module = lowering.module.operation
    if not _is_cpu(lowering) or has_placements(module):
        return False
    products = find_all(module, DOT)
    if any(map(faster_form, products)):
        return True
    closed_over = (each.constants for each in lowering.functions.values())
    return any(map(_SKIP.is_large, products)) and (
        any(map(worth_reading, closed_over)) or bool(pattern_sources(module, _SKIP.tile))
    )


def worth_reading(constants: dict[int, Any]) -> dict[int, Any]:
    """The closed-over arrays that may have dead tiles. The others stay arguments throughout."""
    return {
        position: array
        for position, array in constants.items()
        if isinstance(array.dtype, np.dtype)
        and may_have_dead_tiles(np.asarray(jax.device_get(array)), _SKIP.tile)
    }


def speed_up(region: ir.Module, lowering: Lowering) -> bool:
    """The pipeline, less the passes that only pad. False if it has found nothing to do."""
    module = region.operation
    if not _is_cpu(lowering) or has_placements(module):
        return False
    run_passes(module, [Normalise(), FoldTransposes(), _SKIP])
    if shortcuts(module):
        run_passes(module, [VerifyDeadTiles(), *lowering_passes(["cpu"], tuned=True)])
    elif any(map(faster_form, find_all(module, DOT))):
        run_passes(module, [WidenProducts()])
    else:
        return False
    return True


def _is_cpu(lowering: Lowering) -> bool:
    return tuple(lowering.platforms) == ("cpu",)
