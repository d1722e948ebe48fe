"""Runs a module's entry function on NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile.interpreter import poison as poisons
from systile.interpreter.casts import cast
from systile.interpreter.decoder import Decoder
from systile.interpreter.limits import LimitError, Limits
from systile.interpreter.node import EVALUATORS, Evaluator, Kernel, Matmul, writable
from systile.interpreter.ops.lattice import pack
from systile.interpreter.plan import Routine
from systile.interpreter.state import RUN, Intercept, Run
from systile.progress import PROGRESS
from systile.simulator.array import SystolicArray
from systile.simulator.on_target import stated_precision
from systile_dialect.dtypes import Array, DType
from systile_dialect.errors import InputError
from systile_dialect.lattice_type import lattice_of
from systile_dialect.scopes import setting
from systile_dialect.signature import Signature
from systile_dialect.traversal import body, function_name, functions, terminator


class Interpreter:
    """A module, decoded once, that can be run many times. The module must not change meanwhile.

    Args:
        array: sums every product, in its own order.
        matmul: takes the place of `array`, and is also told which op it serves.
        working_dtype: the type in which to hold values of each element type; a float64 shadow
            widens it. Ops that read a value's bits first round it to the type that it declares.
        evaluators: take the place of the registered ones, by op name or `@target`.
    """

    def __init__(
        self,
        module: ir.Module,
        *,
        array: SystolicArray | None = None,
        matmul: Matmul | None = None,
        working_dtype: Callable[[DType], DType] = lambda dtype: dtype,
        evaluators: Mapping[str, Evaluator] | None = None,
        limits: Limits | None = None,
    ) -> None:
        self.module, systolic = module, array or SystolicArray()

        def matmul_for(op: ir.Operation) -> Kernel:
            if matmul:
                return partial(matmul, op)
            return partial(systolic.matmul, precision=stated_precision(op))

        known = {**EVALUATORS, **(evaluators or {})}
        decoder = Decoder(module.operation, known, working_dtype, matmul_for, limits or Limits())
        main = next((f for f in functions(module.operation) if function_name(f) == "main"), None)
        if main is None:
            raise InputError("the module has no function called main")
        block = body(main)
        with module.context, _quietly():
            self.signature = Signature.of(main)
            self._plan = decoder.decode(block, Routine(observed=True))
        if self._plan.refusal:
            raise self._plan.refusal
        self._inputs = [(decoder.type_of(v).dtype, lattice_of(v)) for v in block.arguments]
        self._outputs = [lattice_of(value) for value in terminator(block).operands]

    def run(
        self,
        arrays: Sequence[Any],
        *,
        poison: poisons.Poison = poisons.nan,
        intercept: Intercept | None = None,
    ) -> list[Array]:
        """The results of `main`, in their working types. They share no memory with anything."""
        given = [np.asarray(array) for array in arrays]
        sizes = self.signature.bind(given)
        with setting(RUN, Run(sizes, poison, intercept)), _quietly():
            arguments = [
                pack(cast(x, dtype), lattice) if lattice else cast(x, dtype)
                for x, (dtype, lattice) in zip(given, self._inputs, strict=True)
            ]
            results = self._plan.run(arguments, progress=PROGRESS.get())
        return [_take(results, i, lattice, sizes) for i, lattice in enumerate(self._outputs)]


def _take(results: list[Any], index: int, lattice: Any, sizes: Mapping[str, int]) -> Array:
    if lattice:
        return np.array(results[index][lattice.real(sizes)], order="C")
    return np.asarray(writable(results, index), order="C")


@contextmanager
def _quietly() -> Iterator[None]:
    """Silences NumPy's float warnings, and reports too deep a recursion as a `LimitError`.

    Padding holds junk, so overflow and invalid operations are routine.
    """
    try:
        with np.errstate(all="ignore"):
            yield
    except RecursionError:
        raise LimitError("the program's calls and regions nest too deeply to interpret") from None
