"""From MLIR to plans. Attributes and types are read here, once, and never while running."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile.interpreter.limits import Limits
from systile.interpreter.node import (
    LANEWISE,
    WEIGHED_BYTES,
    Consuming,
    Evaluator,
    Kernel,
    Node,
    ValueType,
)
from systile.interpreter.ops.quantised import on_real_numbers
from systile.interpreter.plan import Closure, Instruction, Routine, ScalarClosure
from systile.interpreter.quantisation import Quantisation
from systile_dialect import dtypes
from systile_dialect.attributes import kind_of
from systile_dialect.dtypes import DType
from systile_dialect.errors import UnsupportedError
from systile_dialect.locations import user_line
from systile_dialect.traversal import CONTROL_FLOW, body, operations

_OPAQUE = ValueType(np.dtype(bool), np.dtype(bool), (0,), True)
"""Tokens, tuples and futures: their ops only pass them on."""
_WHOLE_TENSOR_REGIONS = CONTROL_FLOW | {
    "stablehlo.async_start",
    "chlo.scan",
    "sdy.manual_computation",
    "sdy.named_computation",
}
"""Every other region is a function of scalars, and is run on whole arrays of them."""


class Decoder:
    """Turns the blocks of a module into plans: a `Routine` for each, with a kernel for each op."""

    def __init__(
        self,
        module: ir.Operation,
        evaluators: Mapping[str, Evaluator],
        working_dtype: Callable[[DType], DType],
        matmul_for: Callable[[ir.Operation], Kernel],
        limits: Limits,
    ) -> None:
        self.evaluators, self.working_dtype = evaluators, working_dtype
        self.matmul_for, self.limits = matmul_for, limits
        self.module, self.symbols = module, ir.SymbolTable(module)
        self._types: dict[ir.Type, ValueType] = {}
        self._functions: dict[tuple[str, bool], Routine] = {}
        self._open: list[Routine] = []

    def type_of(self, value: ir.Value) -> ValueType:
        type_ = value.type
        if (known := self._types.get(type_)) is None:
            known = self._types[type_] = self._read_type(type_)
        return known

    def _read_type(self, type_: ir.Type) -> ValueType:
        if isinstance(type_, ir.UnrankedTensorType):
            raise UnsupportedError(f"the interpreter needs the rank of {type_}")
        if not isinstance(type_, ir.RankedTensorType):
            return _OPAQUE
        element, shape, static = str(type_.element_type), tuple(type_.shape), type_.has_static_shape
        if element.startswith("!quant."):
            quantisation = Quantisation.parse(element)
            return ValueType(
                quantisation.storage, quantisation.storage, shape, static, quantisation
            )
        declared = dtypes.from_mlir("i64" if element == "index" else element)
        return ValueType(self.working_dtype(declared), declared, shape, static)

    def callee(self, node: Node, name: str, scalar: bool = False) -> Routine:
        """The plan of a function that `node` calls; `scalar` if as a combiner or comparator."""
        caller = self._open[-1]
        key = name, caller.observed and not scalar
        if key not in self._functions:
            if name not in self.symbols or not len(self.symbols[name].regions[0].blocks):
                raise node.error(f"calls @{name}, which has no body in this module")
            plan = self._functions[key] = Routine(key[1])
            self.decode(body(self.symbols[name]), plan)
        caller.include(self._functions[key])
        return self._functions[key]

    def foreign(self, function: ir.Operation) -> Routine:
        """The plan of a function that may be in another module, with all that it calls there."""
        own = self.symbols, self._functions
        self.symbols, self._functions = ir.SymbolTable(function.parent.operation), {}
        try:
            plan = self.decode(body(function), Routine(self._open[-1].observed))
        finally:
            self.symbols, self._functions = own
        self._open[-1].include(plan)
        return plan

    def decode(self, block: ir.Block, plan: Routine) -> Routine:
        slots = {argument: slot for slot, argument in enumerate(block.arguments)}

        def slot_of(value: ir.Value) -> int:
            if (slot := slots.get(value)) is None:
                slot = slots[value] = plan.captured[value] = len(slots)
            return slot

        self._open.append(plan)
        *ops, terminator = operations(block)
        for op in ops:
            node, kernel, captured = self._decode_op(op, plan)
            inputs = [slot_of(value) for value in (*op.operands, *captured)]
            outputs = [slots.setdefault(value, len(slots)) for value in op.results]
            function = kernel.function if isinstance(kernel, Consuming) else kernel
            step = Instruction(
                _weighed(node, function), function is not kernel, inputs, outputs, [], [], node
            )
            plan.steps.append(step)
        self._open.pop()
        plan.results = [slot_of(value) for value in terminator.operands]
        plan.size = len(slots)
        plan.schedule_frees()
        return plan

    def _decode_op(self, op: ir.Operation, plan: Routine) -> tuple[Node, Kernel, list[ir.Value]]:
        """The op's node, its kernel, and the outer values that its regions capture.

        The kernel takes the op's operands, and then the values that its regions capture.
        """
        try:
            operands = [self.type_of(value) for value in op.operands]
            node = Node(self, op, operands, [self.type_of(value) for value in op.results])
        except UnsupportedError as error:
            raise UnsupportedError(error.message, user_line(op.location)) from None
        try:
            kernel = self._kernel(node, plan)
        except UnsupportedError as error:
            plan.refusal = plan.refusal or error
            return node, partial(_refuse, error), []
        if not len(op.regions):
            return node, kernel, []
        return node, *self._with_regions(node, kernel, plan)

    def _kernel(self, node: Node, plan: Routine) -> Kernel:
        kind, types = kind_of(node.op), (*node.operands, *node.results)
        if kind not in self.evaluators:
            raise node.error(_unknown(kind), UnsupportedError)
        for result in node.results:
            if result.static:
                node.admit(result.shape, result.dtype)
        if plan.lanewise:
            plan.lanewise = kind in LANEWISE and not any(each.shape for each in types)
        if any(each.quantisation for each in types) and not len(node.op.regions):
            return on_real_numbers(node, self.evaluators[kind])
        return self.evaluators[kind](node)

    def _with_regions(self, node: Node, kernel: Kernel, outer: Routine) -> tuple[Kernel, list[Any]]:
        whole, count = node.op.name in _WHOLE_TENSOR_REGIONS, len(node.operands)
        captured: list[ir.Value] = []
        spans = []
        for region in node.op.regions:
            plan = self.decode(region.blocks[0], Routine(outer.observed and whole))
            outer.include(plan, conditional=node.op.name in ("stablehlo.if", "stablehlo.case"))
            start = count + len(captured)
            spans.append((plan, slice(start, start + len(plan.captured))))
            captured += plan.captured
        bind = Closure if whole else ScalarClosure

        def run(values: list[Any]) -> Any:
            bodies = [bind(plan, values[span]) for plan, span in spans]
            del values[count:]
            return kernel(*bodies, values)

        return Consuming(run), captured


def _weighed(node: Node, kernel: Kernel) -> Kernel:
    """Makes `kernel` check that there is room for its large results each time it runs.

    Whether a large result fits depends on what else is alive when it is made.
    """
    large = [
        each
        for each in node.results
        if each.static and prod(each.shape) * each.dtype.itemsize >= WEIGHED_BYTES
    ]

    def run(*arguments: Any) -> Any:
        for each in large:
            node.admit(each.shape, each.dtype)
        return kernel(*arguments)

    return run if large else kernel


def _refuse(error: Exception, *operands: Any) -> None:
    raise error


def _unknown(kind: str) -> str:
    if not kind.startswith("@"):
        return "is not an op that the interpreter can run"
    return (
        "is a custom call that the interpreter does not know; give it an evaluator with "
        f"systile.register_custom_call({kind[1:]!r}, function)"
    )
