"""Custom calls whose rule is no more than a signature and some fills: users' own, and JAX's."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxlib.mlir import ir

from systile_dialect.custom_calls import CoreAxes
from systile_dialect.definitions.linear_algebra import takes_no_padding
from systile_dialect.definitions.table import Kind, Rounding, define
from systile_passes.logical import Values
from systile_passes.tiling.tiler import Tiler, tiling_rule
from systile_passes.tiling.whole.dense import Dense, size, where
from systile_passes.tiling.whole.storage import Enlarged, by_enlarging

Fills = Mapping[str, Sequence[Any]]
"""For each core axis that may have padding, what that must hold in each operand."""


def register_kernel(
    target: str, signature: str, fills: Fills, rounding: Rounding = Rounding.WHOLE_ARRAY
) -> None:
    """Defines a custom call, and a tiling rule that pads its core axes with `fills`.

    The padding of batch axes holds zeros.
    """
    define(f"@{target}", Kind.TRANSFORM, contract=takes_no_padding, rounding=rounding)
    cores = CoreAxes.parse(signature).operands

    def with_fills(call: Enlarged) -> list[Dense]:
        for name, extent in call.extents.items():
            if name.isidentifier() and name not in fills:
                call.t.exact(extent, f"its padding rule has no fill for the axis {name}, which")
        operands = call.operands()
        for index, core in enumerate(cores):
            for axis, name in enumerate(core, -len(core)):
                if call.is_padded(name):
                    is_real = operands[index].places(axis) < size(call.extents[name])
                    operands[index] = where(is_real, operands[index], fills[name][index])
        return call(*operands)

    @tiling_rule(f"@{target}")
    def rule(t: Tiler, op: ir.Operation) -> Values:
        return by_enlarging(t, op, signature, with_fills)


for _platform in ("cpu", "cu", "hip"):
    register_kernel(f"{_platform}_lgamma_ffi", "()->()", {}, Rounding.CANCELLING)
    register_kernel(f"{_platform}_digamma_ffi", "()->()", {}, Rounding.CANCELLING)
