"""A rough model of run time, good for one choice: whether to cut a region, and how finely."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Protocol

from jaxlib.mlir import ir

from systile_dialect.lattice_type import dtype_of
from systile_dialect.products import product_of
from systile_passes.sparsity.axes import REDUCE, SUMS, shape_of
from systile_passes.sparsity.regions import Region, Role
from systile_passes.sparsity.windows import Runs, length


class Strip(NamedTuple):
    rows: Runs
    columns: Runs


def _words(value: ir.Value) -> float:
    return prod(shape_of(value)) * dtype_of(value).itemsize / 4


class CostModel(Protocol):
    """Times, in any one unit."""

    @property
    def least_gain(self) -> float:
        """What a shortcut must save."""

    def of(self, op: ir.Operation) -> float:
        """The time of an op in its dense form. Only products and reductions take any."""

    def sparse(self, region: Region, strips: Sequence[Strip]) -> float:
        """The time of the strips and their guard, without the values that stay dense."""


@dataclass(frozen=True)
class Costs:
    """In nanoseconds, for 32-bit elements. Narrower ones cost less in proportion."""

    multiply_add: float
    read: float = 0
    write: float = 0
    kernel: float = 0
    least_gain: float = 0
    """What a shortcut must save, to be worth compiling."""

    def of(self, op: ir.Operation) -> float:
        if op.name not in SUMS:
            return 0
        inputs = sum(map(_words, op.operands))
        if op.name == REDUCE:
            return (self.read + self.write) * inputs
        width = dtype_of(op.operands[0]).itemsize / 4
        arithmetic = self.multiply_add * width * product_of(op).multiply_adds
        return arithmetic + self.read * inputs + self.write * _words(op.result)

    def sparse(self, region: Region, strips: Sequence[Strip]) -> float:
        rows = strips[-1].rows[0][1]
        heights = [length(strip.rows) / rows for strip in strips]
        widths = [length(strip.columns) / region.columns for strip in strips]
        shares: dict[frozenset[Role], float] = {
            frozenset(["column"]): sum(widths),
            frozenset(["row", "column"]): sum(h * w for h, w in zip(heights, widths, strict=True)),
        }
        launches = self.kernel * len(strips)
        total = sum(self.write * _words(output.value) for output in region.outputs)
        for value, roles in region.visits:
            share = shares.get(frozenset(roles.values()), 1)
            if (op := region.cone.get(value)) is not None:
                total += share * self.of(op) + (2 * launches if op.name in SUMS else 0)
            elif roles and not region.known.is_fixed(value):  # Tested once, and copied in parts.
                total += (self.read + share * self.write) * _words(value) + launches
        return total


COSTS = {"matrix-unit": Costs(multiply_add=1)}
"""For `simulate`, where only the array's work is counted. Each back end adds its own."""
