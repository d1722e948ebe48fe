"""Ops on quantised tensors: dequantise, compute, quantise, as the specification defines them."""

from typing import Any

from systile.interpreter.node import Evaluator, Kernel, Node, ValueType, evaluator
from systile_dialect.attributes import named
from systile_dialect.dtypes import Array

_ON_STORAGE = named(
    """constant bitcast_convert broadcast_in_dim dynamic_broadcast_in_dim reshape dynamic_reshape
    transpose reverse slice dynamic_slice real_dynamic_slice gather dynamic_gather
    get_dimension_size optimization_barrier tuple get_tuple_element composite custom_call
    func.call"""
)
"""The ops that only move the stored integers."""


def on_real_numbers(node: Node, evaluate: Evaluator) -> Kernel:
    """The kernel of an op that has a quantised operand or result."""
    if node.op.name in _ON_STORAGE:
        return evaluate(node)

    def expressed(type_: ValueType) -> ValueType:
        if not type_.quantisation:
            return type_
        declared = type_.quantisation.expressed
        return ValueType(node.decoder.working_dtype(declared), declared, type_.shape, type_.static)

    real = Node(
        node.decoder, node.op, [*map(expressed, node.operands)], [*map(expressed, node.results)]
    )
    kernel = evaluate(real)

    def run(*operands: Array) -> list[Any]:
        results = kernel(
            *(
                stored.quantisation.dequantise(x, wanted.dtype) if stored.quantisation else x
                for x, stored, wanted in zip(operands, node.operands, real.operands, strict=True)
            )
        )
        pairs = zip(results if isinstance(results, list) else [results], node.results, strict=True)
        return [t.quantisation.quantise(x) if t.quantisation else x for x, t in pairs]

    return run


@evaluator("uniform_quantize", "uniform_dequantize", lanewise=True)
def _requantise(node: Node) -> Kernel:
    """The conversions around the op do all its work."""
    return lambda x: x.astype(node.dtype, copy=False)
