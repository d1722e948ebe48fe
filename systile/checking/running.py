"""The interpreter as a check needs it: an op can be watched, repeated and overruled."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxlib.mlir import ir

from systile.interpreter import POISONS, Interpreter, Poison
from systile.interpreter.state import Evaluate
from systile.program import Program
from systile.simulator.array import SystolicArray
from systile_dialect.dtypes import Array, DType, is_inexact
from systile_dialect.lattice_type import lattice_of
from systile_dialect.ops import BindOp
from systile_dialect.traversal import functions, walk


class Visit(NamedTuple):
    """One execution of an op."""

    op: ir.Operation
    operands: Sequence[Array]
    results: list[Array]
    evaluate: Evaluate
    """Runs the op again, on other operands."""
    trip: int = 0
    """How many times the op has run before."""


Watcher = Callable[[Visit], Sequence[Array] | None]
"""What it returns, unless None, takes the place of the op's results."""
Rerun = Callable[[Watcher, Sequence[Array]], list[Array]]
"""Runs a program, or a part of one, under a watcher and on these arguments."""


class Runner:
    """A program and its arguments."""

    def __init__(
        self,
        program: Program,
        arguments: Sequence[Array],
        array: SystolicArray,
        *,
        shadow: bool = False,
    ) -> None:
        self.program, self.arguments, self.array = program, arguments, array
        self.sizes = program.signature.bind(arguments)
        self._interpreter = Interpreter(
            program.module,
            array=array,
            matmul=self._multiply_wide if shadow else None,
            working_dtype=_wide if shadow else np.dtype,
        )

    @cached_property
    def ops(self) -> list[ir.Operation]:
        """Every op, those of `main` first."""
        main = self.program.main.operation
        others = [f for f in functions(self.program.module.operation) if f.operation != main]
        return [op for function in (main, *others) for op in walk(function)]

    @cached_property
    def results(self) -> list[Array]:
        """The results of a plain run, with NaN in the padding."""
        return self.run()

    def shadow(self) -> Runner:
        """The same program, with every float held in 64 bits."""
        return Runner(self.program, self.arguments, self.array, shadow=True)

    def run(
        self,
        watcher: Watcher | None = None,
        arguments: Sequence[Array] | None = None,
        poison: Poison = POISONS["nan"],
    ) -> list[Array]:
        trips: Counter[ir.Operation] = Counter()

        def intercept(
            op: ir.Operation, operands: Sequence[Array], evaluate: Evaluate
        ) -> list[Array]:
            assert watcher
            results = evaluate(operands)
            if op.name == BindOp.NAME:
                self.sizes = {**self.sizes, BindOp(op).symbol: int(results[0])}
            visit = Visit(op, operands, results, evaluate, trips[op])
            trips[op] += 1
            return list(watcher(visit) or results)

        return self._interpreter.run(
            arguments or self.arguments, poison=poison, intercept=intercept if watcher else None
        )

    def real(self, value: ir.Value, array: Array) -> Array:
        """A view of the elements that are not padding."""
        lattice = lattice_of(value)
        return array[lattice.real(self.sizes)] if lattice and array.ndim else array

    def with_real(self, value: ir.Value, array: Array, real: Array) -> Array:
        """`array`, with these in place of the elements that are not padding."""
        if real.shape == array.shape:
            return real
        copy = np.array(array)
        self.real(value, copy)[...] = real
        return copy

    def _multiply_wide(self, op: ir.Operation, lhs: Array, rhs: Array) -> Array:
        """A matrix product for the shadow. The order of its sums is free, so BLAS will do."""
        floats = is_inexact(lhs.dtype) and is_inexact(rhs.dtype)
        return lhs @ rhs if floats else self.array.matmul(lhs, rhs)


def editable(program: Program) -> Program:
    """A copy of the program whose module may be changed."""
    return Program(program.transformed([]), target=program.target, source=program.source)


def _wide(dtype: DType) -> DType:
    if not is_inexact(dtype):
        return dtype
    return np.dtype(np.complex128 if dtype.kind == "c" else np.float64)
