"""Lets a product read a transposed operand where it lies."""

from dataclasses import dataclass

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from systile_dialect.attributes import DotAxes, dot_axes, integers
from systile_dialect.constants import is_constant
from systile_dialect.traversal import find_all, is_used, producer
from systile_passes.base import Pass


@dataclass(frozen=True)
class FoldTransposes(Pass):
    """Folds a transpose into the dimension numbers of a product, if the result keeps its order.

    XLA does this itself, but not across the guard of a shortcut, where it would copy the operand.

        %t = stablehlo.transpose %k, dims = [1, 0]
        %s = stablehlo.dot_general %q, %t, contracting_dims = [1] x [0]

    becomes

        %s = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1]
    """

    NAME = "systile-fold-transposes"

    def run_on_function(self, function: ir.Operation) -> None:
        for op in find_all(function, "stablehlo.dot_general"):
            for side in (0, 1):
                turn = producer(op.operands[side], "stablehlo.transpose")
                # A constant is transposed once, at compile time.
                if turn is not None and not is_constant(turn.operands[0]):
                    _fold(op, side, turn)


def _fold(op: ir.Operation, side: int, turn: ir.Operation) -> None:
    order, axes = integers(turn, "permutation"), list(dot_axes(op))
    axes[side] = DotAxes(*([order[axis] for axis in group] for group in axes[side]))
    if axes[side].free != sorted(axes[side].free):
        return
    left, right = axes
    op.attributes["dot_dimension_numbers"] = stablehlo.DotDimensionNumbers.get(
        left.batch, right.batch, left.contracting, right.contracting
    )
    op.operands[side] = turn.operands[0]
    if not is_used(turn.result):
        turn.erase()
