"""The cost of a region on a named target, kernel by kernel, by the report's time model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from jaxlib.mlir import ir

from systile_dialect.constants import is_constant
from systile_dialect.dtypes import DType
from systile_dialect.lattice_type import dtype_of
from systile_dialect.orders import chosen_layout
from systile_dialect.products import product_of
from systile_dialect.target import Target
from systile_dialect.timing import kernel_seconds, traffic_of
from systile_dialect.traversal import definition, users
from systile_passes.sparsity.axes import REDUCE, SUMS, followed, is_float, links_of, shape_of
from systile_passes.sparsity.costs import Strip
from systile_passes.sparsity.regions import Region
from systile_passes.sparsity.windows import Runs, seen_through

_GUARD_OPS = 3
"""For each element of an input: its magnitude, and a share of a sum and of a maximum."""


@dataclass(frozen=True)
class TimedCosts:
    """In seconds. Each product and reduction is a kernel, and other ops are fused into those."""

    target: Target

    @property
    def least_gain(self) -> float:
        """A guard and a branch take launches of their own."""
        return 2 * kernel_seconds(self.target, 0)

    def of(self, op: ir.Operation) -> float:
        return self._kernel(op, {}, set())

    def sparse(self, region: Region, strips: Sequence[Strip]) -> float:
        total = 0.0
        own = {value for value in region.cone if not region.known.is_fixed(value)}
        for value, roles in region.visits:
            if (op := region.cone.get(value)) is None or op.name not in SUMS:
                continue
            for strip in strips:
                runs = {"row": strip.rows, "column": strip.columns}
                total += self._kernel(op, {axis: runs[role] for axis, role in roles.items()}, own)
        return total + self._around(region)

    def _around(self, region: Region) -> float:
        """The guard's reading of each input, and the kernels that a branch keeps from fusing."""
        total = 0.0
        for value in region.inputs:
            if shape_of(value) and not region.known.is_fixed(value):
                tests = _GUARD_OPS * prod(shape_of(value))
                once = kernel_seconds(self.target, self._traffic(value), vector_ops=tests)
                total += once * (is_float(value) + (definition(value) is not None))
        for output in region.outputs:  # Its strips are joined, and then read again.
            copies = 1 if _is_returned(output.value) else 2
            total += copies * kernel_seconds(self.target, self._traffic(output.value))
            total += kernel_seconds(self.target, 0) * (copies - 1)
        return total

    def _kernel(self, op: ir.Operation, window: Mapping[int, Runs], own: set[ir.Value]) -> float:
        """The time of an op, or of one strip of it. That computes its `own` values for itself."""
        if op.name not in SUMS:
            return 0
        links = links_of(op) or [{}] * len(op.operands)
        windows = [*(followed(link, window) for link in links), window]
        values = [*op.operands, op.result]
        shapes = [seen_through(w, shape_of(v)) for v, w in zip(values, windows, strict=True)]
        traffic = 0.0
        for value, shape in zip(values, shapes, strict=True):
            share = prod(shape) / max(prod(shape_of(value)), 1)
            if value in own:
                traffic += traffic_of(self.target, share * self._bytes(value), is_temporary=True)
            else:
                traffic += share * self._traffic(value)
        if op.name == REDUCE:
            return kernel_seconds(self.target, traffic, vector_ops=prod(shapes[0]))
        return kernel_seconds(self.target, traffic, product_of(op, *shapes))

    def _bytes(self, value: ir.Value) -> int:
        return chosen_layout(self.target, _stored_type(value), shape_of(value)).padded_bytes

    def _traffic(self, value: ir.Value) -> float:
        is_outside = definition(value) is None or is_constant(value) or _is_returned(value)
        return traffic_of(self.target, self._bytes(value), not is_outside) if shape_of(value) else 0


def _stored_type(value: ir.Value) -> DType:
    """What a kernel reads for a value: a wider type is made from a narrower one in passing."""
    op, dtype = definition(value), dtype_of(value)
    if op is not None and op.name == "stablehlo.convert" and is_float(op.operands[0]):
        return min(dtype, dtype_of(op.operands[0]), key=lambda each: each.itemsize)
    return dtype


def _is_returned(value: ir.Value) -> bool:
    return any(user.name == "func.return" for user in users(value))
