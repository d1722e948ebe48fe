"""Random arguments that exercise a program: its activations are of about unit size at every depth.

Each argument is first drawn as its uses suggest. One run then scales each weight so that its first
product has a root mean square of 1, and each term of a sum so that neither side drowns the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile.checking.elements import finite_size, format_of
from systile.checking.running import Runner, Visit
from systile.checking.uses import SUMS, is_per_feature, meetings, spread_of, unmoved
from systile.loading.inputs import fill_plainly, mere_shapes
from systile.program import Program
from systile.simulator.array import SystolicArray
from systile_dialect.constants import is_constant
from systile_dialect.dtypes import Array, is_inexact
from systile_dialect.errors import SystileError
from systile_dialect.products import PRODUCTS
from systile_dialect.traversal import body

_BIAS_SHARE = 0.25
"""A larger bias drowns what tells one row from another."""
_HUGE = 1e6
"""A term beyond this holds a mask's stand-ins for infinity, and is no measure for another."""


def fill_to_exercise(program: Program, arguments: Sequence[Any], seed: int) -> list[Any]:
    """The arguments, with a random array in place of each mere shape."""
    # The same arguments must be drawn whatever has been done to the program.
    while program.source is not None:
        program = program.source
    program = program.prepared
    values = list(body(program.main).arguments)
    if len(values) != len(arguments):
        return fill_plainly(program, arguments, seed)  # The caller says what is wrong with them.
    arrays = fill_plainly(program, arguments, seed, [spread_of(value) for value in values])
    floats = [index for index in mere_shapes(arguments) if is_inexact(arrays[index].dtype)]
    scaling = _Scaling({index: values[index] for index in floats})
    # An error shows again, in its place, when the check itself runs the program.
    with suppress(SystileError), np.errstate(all="ignore"):
        if scaling.behind:
            Runner(program, [np.asarray(x) for x in arrays], SystolicArray()).run(scaling)
    for index, factor in scaling.factors.items():
        arrays[index] = _scaled(arrays[index], factor)
    return arrays


class _Scaling:
    """Watches a run, and finds the factor for each argument as the run comes to it."""

    def __init__(self, arguments: dict[int, ir.Value]) -> None:
        self.factors: dict[int, float] = {}
        self.behind: dict[ir.Operation, dict[int, list[int]]] = {}
        """For an op, the arguments that each of its operands is made of."""
        self._biases = {index for index, value in arguments.items() if is_per_feature(value)}
        for index, value in arguments.items():
            uses = meetings(value)
            names = {use.op.name for use in uses}
            is_gain = index in self._biases and names <= {"stablehlo.multiply"}
            if not (is_gain or names <= SUMS):
                uses = [use for use in uses if use.op.name in PRODUCTS]
            for use in uses:
                self.behind.setdefault(use.op, {}).setdefault(use.operand, []).append(index)

    def __call__(self, visit: Visit) -> list[Array] | None:
        sides = self.behind.get(visit.op)
        if not sides or not all(is_inexact(x.dtype) for x in (*visit.operands[:2], *visit.results)):
            return None
        factors = [self.factors.get(sides[i][0], 1.0) if i in sides else 1.0 for i in (0, 1)]
        # Of two new arguments, the right one is the weight, and the left one keeps its size.
        fresh = [side for side in sorted(sides) if sides[side][0] not in self.factors]
        if fresh and visit.results[0].any():  # A recurrence starts from zeros, which tell nothing.
            factors[fresh[-1]] = self._factor(visit, fresh[-1], factors[1 - fresh[-1]])
            for side in fresh:
                self.factors = dict.fromkeys(sides[side], factors[side]) | self.factors
        if visit.op.name in SUMS:
            return visit.evaluate(list(map(_scaled, visit.operands, factors)))
        return [_scaled(visit.results[0], factors[0] * factors[1])]

    def _factor(self, visit: Visit, side: int, other_factor: float) -> float:
        """What one operand is to be scaled by, given the factor of the other."""
        op, own = visit.op, self.behind[visit.op][side]
        if own == self.behind[op].get(1 - side) or is_constant(unmoved(op.operands[1 - side])):
            return 1.0
        if op.name in SUMS:
            share = _BIAS_SHARE if own[0] in self._biases else 1.0
            wanted = share * other_factor * _size(visit.operands[1 - side])
            actual = _size(visit.operands[side])
        else:
            wanted, actual = 1.0, other_factor * _size(visit.results[0])
        return wanted / actual if 0 < wanted < _HUGE and actual > 0 else 1.0


def _size(x: Array) -> float:
    """The root mean square of the finite elements."""
    return float(np.sqrt(np.mean(finite_size(x) ** 2))) if x.size else 0.0


def _scaled(x: Array, factor: float) -> Array:
    if factor == 1:
        return x
    wide = x if x.itemsize >= 4 else x.astype(np.float32)
    factor = min(factor, format_of(x.dtype).huge / 8)
    return np.asarray(wide * wide.dtype.type(factor)).astype(x.dtype, copy=False)
