"""CHLO's ops that broadcast their operands, as NumPy does or along stated axes."""

import numpy as np

from systile.interpreter.node import EVALUATORS, Kernel, Node, evaluator
from systile.interpreter.ops.shapes import broadcast_in_dim
from systile_dialect import attributes
from systile_dialect.attributes import named
from systile_dialect.constants import read_scalar
from systile_dialect.dtypes import Array

_BROADCASTABLE = named(
    """add subtract multiply divide remainder power atan2 complex maximum minimum compare select
    and or xor shift_left shift_right_arithmetic shift_right_logical
    chlo.next_after chlo.polygamma chlo.zeta"""
)
_PLAIN = {"chlo.broadcast_" + name.partition(".")[2]: name for name in _BROADCASTABLE}


@evaluator(*_PLAIN)
def _broadcasting(node: Node) -> Kernel:
    kernel, rank = EVALUATORS[_PLAIN[node.op.name]](node), len(node.shape)
    axes = attributes.integers(node.op, "broadcast_dimensions")

    def lined_up(x: Array) -> Array:
        if not axes or x.ndim == rank:
            return x
        sizes = dict(zip(axes, x.shape, strict=True))
        return broadcast_in_dim(x, axes, [sizes.get(axis, 1) for axis in range(rank)])

    return lambda *operands: kernel(*np.broadcast_arrays(*map(lined_up, operands)))


@evaluator("chlo.constant_like", lanewise=True)
def _constant_like(node: Node) -> Kernel:
    if node.dtype.kind == "c" or (scalar := read_scalar(node.op.attributes["value"])) is None:
        raise node.error("is read only with a real value")
    value = np.array(scalar, node.dtype)
    return lambda x: np.broadcast_to(value, x.shape)
