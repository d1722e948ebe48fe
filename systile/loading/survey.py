"""One look at every op of a module that was read, for what would fail later, less clearly."""

from __future__ import annotations

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from math import prod
from typing import NamedTuple

from jaxlib.mlir import ir

from systile.loading import limits
from systile.loading.exporters import CONSTANTS, plain_constant
from systile_dialect import dtypes
from systile_dialect.attributes import text
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.locations import user_line
from systile_dialect.ops import DECLARED
from systile_dialect.traversal import body, find_all, values_of, walk
from systile_passes.shapes.foreign import REWRITES

_CALLS = frozenset({"func.call", "stablehlo.composite", "stablehlo.custom_call"})


class Survey(NamedTuple):
    ops: int
    callees: list[str]
    uses_dialect: bool
    is_static: bool
    has_foreign_shapes: bool


def survey(function: ir.Operation) -> Survey:
    """Refuses unknown ops, elided constants and vast tensors, and makes constants plain."""
    ops = walk(function)
    by_name = {op.name: op for op in ops}
    for name, op in by_name.items():
        if name not in DECLARED and not function.context.is_registered_operation(name):
            message = f"'{name}' is not an op of StableHLO: lower the module to StableHLO first"
            raise UnsupportedError(message, user_line(op.location))
        if len(op.successors):
            message = (
                f"'{name}' jumps between blocks: write it with stablehlo.if or stablehlo.while"
            )
            raise UnsupportedError(message, user_line(op.location))
    types = {*body(function).arguments.types, *(type_ for op in ops for type_ in op.results.types)}
    # The types alone are quicker to read than `largest_tensor`, which also needs their values.
    if (size := max(map(_bytes, types), default=0)) > limits.TENSOR_BYTES:
        value = next(value for value in values_of(function) if _bytes(value.type) == size)
        raise InputError(
            f"{value.type} takes {limits.format_bytes(size)}, but the limit for a tensor is "
            f"{limits.format_bytes(limits.TENSOR_BYTES)}",
            user_line(value.location),
        )
    for op in find_all(function, *CONSTANTS):
        plain_constant(op)
    uses_dialect = any("systile." in str(each) for each in (*by_name, *types))
    is_static = all(getattr(type_, "has_static_shape", True) for type_ in types)
    has_bounds = not is_static and any("bounds" in str(type_) for type_ in types)
    is_foreign = has_bounds or not REWRITES.keys().isdisjoint(by_name)
    return Survey(len(ops), callees(function), uses_dialect, is_static, is_foreign)


def callees(function: ir.Operation) -> list[str]:
    """The names of the functions that this one calls, one for each call."""
    names: list[str] = []
    for op in find_all(function, *_CALLS):
        if "called_computations" in op.attributes:
            names += (reference.value for reference in op.attributes["called_computations"])
        elif op.name != "stablehlo.custom_call":
            names.append(text(op, "callee") or text(op, "decomposition"))
    return names


def largest_tensor(function: ir.Operation) -> tuple[int, ir.Value | None]:
    """The bytes of the function's largest tensor, with each `?` taken as 1, and that tensor."""
    by_type = {value.type: value for value in values_of(function)}
    sizes = [(_bytes(type_), value) for type_, value in by_type.items()]
    return max(sizes, key=lambda pair: pair[0], default=(0, None))


def _bytes(type_: ir.Type) -> int:
    if not isinstance(type_, ir.RankedTensorType):
        return 0
    element = type_.element_type
    width = dtypes.from_mlir(element).itemsize if dtypes.is_known(element) else 1
    return int(prod(size for size in type_.shape if size >= 0)) * width


def check_calls(surveys: Mapping[str, Survey], name: str) -> None:
    """Refuses recursion, calls of functions with no body, and too many ops after inlining.

    Everything is inlined, so calls must end, and must not multiply without bound.
    """
    inlined: dict[str, int] = {}
    try:
        order = TopologicalSorter({key: each.callees for key, each in surveys.items()})
        for key in order.static_order():
            if key not in surveys:
                raise InputError(f"{name} calls @{key}, which is declared but has no body")
            inlined[key] = surveys[key].ops + sum(inlined[each] for each in surveys[key].callees)
            if inlined[key] > limits.INLINED_OPS:
                raise InputError(
                    f"in {name}, @{key} has more ops after inlining than the limit of "
                    f"{limits.INLINED_OPS:,}"
                )
    except CycleError as error:
        cycle = " -> ".join(f"@{key}" for key in reversed(error.args[1]))
        raise UnsupportedError(f"{name} is recursive ({cycle}), which XLA cannot run") from None
