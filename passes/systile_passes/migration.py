"""Brings tile-lattice IR that an earlier release stored up to today's contracts."""

from jaxlib.mlir import ir

from systile_dialect.attributes import conv_numbers, windows
from systile_dialect.combiners import zero
from systile_dialect.definitions.reductions import overhangs
from systile_dialect.lattice_type import dtype_of, extents_of, padded_axes
from systile_dialect.needs import relevant_contracts
from systile_dialect.ops import MaskOp
from systile_dialect.padding import need
from systile_dialect.reach import require_reaches
from systile_dialect.traversal import find_all, functions
from systile_passes.tile_tensors import VERSION
from systile_passes.verify_padding import derive_facts


def migrate(module: ir.Operation) -> None:
    """Adds the masks that release 0.1.0 left out: of spatial padding that no window reaches.

    No other mask is added, so a faulty module stays faulty.
    """
    for function in _stored_functions(module):
        convolutions = [op for op in find_all(function, "stablehlo.convolution") if _unreached(op)]
        facts = derive_facts(function, relevant_contracts(function)) if convolutions else {}
        for op in convolutions:
            source = op.operands[0]
            for wanted in need(op, 0, zero(dtype_of(source)), _unreached(op), "", any_zero=True):
                if not any(map(wanted.is_met_by, facts.get(source, ()))):
                    with op.context, op.location, ir.InsertionPoint(op):
                        op.operands[0] = MaskOp.build(source, wanted.fill.value, wanted.fill.axes)


def state_requirements(module: ir.Operation) -> None:
    """Adds the requirements that release 0.1.0 left unsaid: that each slice is in bounds."""
    for function in _stored_functions(module):
        require_reaches(function)


def _stored_functions(module: ir.Operation) -> list[ir.Operation]:
    return functions(module) if VERSION in module.attributes else []


def _unreached(op: ir.Operation) -> list[int]:
    """The padded spatial axes of a convolution's input whose padding no real window reaches."""
    (lhs, rhs), numbers = op.operands, conv_numbers(op)
    each = windows(op, [rhs.type.shape[tap] for tap in numbers.kernel_spatial_dimensions])
    spatial = numbers.input_spatial_dimensions, numbers.output_spatial_dimensions
    return [
        axis
        for window, axis, out in zip(each, *spatial, strict=True)
        if axis in padded_axes(lhs)
        and not overhangs(window, extents_of(lhs)[axis], extents_of(op.result)[out])
    ]
