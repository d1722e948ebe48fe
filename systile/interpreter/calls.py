"""The conventions of `custom_call`: result shapes and called functions."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from systile.interpreter.node import Body, Kernel, Node
from systile_dialect.custom_calls import own_operands
from systile_dialect.dtypes import Array

Shapes: TypeAlias = Sequence[tuple[int, ...]]


def with_shapes(node: Node, function: Kernel) -> Kernel:
    """The kernel that gives `function` a custom call's own operands, and the shapes of its results.

    JAX passes the shape of each result after the operands, if any of them has a `?`.
    """
    count = len(own_operands(node.op))

    def run(*operands: Array) -> Any:
        shapes = [tuple(sizes.tolist()) for sizes in operands[count:]]
        for shape, result in zip(shapes, node.results, strict=False):
            node.admit(shape, result.dtype)
        return function(operands[:count], shapes or [result.shape for result in node.results])

    return run


def called_computation(node: Node) -> Body:
    """The combiner or comparator that the call names."""
    (name,) = node.op.attributes["called_computations"]
    return node.decoder.callee(node, name.value, scalar=True).run_lanes
