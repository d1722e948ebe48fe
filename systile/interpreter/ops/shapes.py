"""Ops that make tensors or rearrange them whole. Most results are views."""

from collections.abc import Sequence

import numpy as np

from systile.interpreter.casts import cast, cast_once
from systile.interpreter.node import Kernel, Node, evaluator
from systile_dialect import attributes
from systile_dialect.constants import read_constant
from systile_dialect.dtypes import Array


@evaluator("constant", "chlo.constant", "arith.constant", lanewise=True)
def _constant(node: Node) -> Kernel:
    stored = read_constant(node.op)
    value = np.broadcast_to(cast_once(stored, node.dtype), stored.shape)  # So it is read-only.
    return lambda: value


@evaluator("iota", "dynamic_iota")
def _iota(node: Node) -> Kernel:
    axis = attributes.integer(node.op, "iota_dimension")

    def run(sizes: Array | None = None) -> Array:
        shape = node.result_shape(sizes)
        if 0 in shape:
            return np.empty(shape, node.dtype)
        return broadcast_in_dim(cast(np.arange(shape[axis]), node.dtype), [axis], shape)

    return run


def broadcast_in_dim(x: Array, axes: Sequence[int], shape: Sequence[int]) -> Array:
    strides = [0] * len(shape)
    for axis, size, stride in zip(axes, x.shape, x.strides, strict=True):
        if size != 1:
            if size != shape[axis]:
                raise ValueError(f"it does not broadcast to {list(shape)}")
            strides[axis] = stride
    if x.flags.c_contiguous:  # Several times quicker than any of NumPy's functions for this.
        return np.ndarray(shape, x.dtype, x, 0, strides)
    order = sorted(range(x.ndim), key=axes.__getitem__)
    spread = tuple(slice(None) if axis in axes else None for axis in range(len(shape)))
    return np.broadcast_to(x.transpose(order)[spread], shape)


@evaluator("broadcast_in_dim", "dynamic_broadcast_in_dim", lanewise=True)
def _broadcast_in_dim(node: Node) -> Kernel:
    if not node.shape:  # Inside a combiner, the scalar is an array of lanes.
        return lambda x, *_: x
    axes = attributes.integers(node.op, "broadcast_dimensions")
    return lambda x, sizes=None: broadcast_in_dim(x, axes, node.result_shape(sizes))


@evaluator("broadcast")
def _broadcast(node: Node) -> Kernel:
    leading = attributes.integers(node.op, "broadcast_sizes")
    return lambda x: np.broadcast_to(x, leading + x.shape)


@evaluator("reshape", "dynamic_reshape", lanewise=True)
def _reshape(node: Node) -> Kernel:
    if not node.shape and not node.operands[0].shape:
        return lambda x, *_: x
    return lambda x, sizes=None: x.reshape(node.result_shape(sizes))


@evaluator("transpose")
def _transpose(node: Node) -> Kernel:
    order = attributes.integers(node.op, "permutation")
    return lambda x: x.transpose(order)


@evaluator("reverse")
def _reverse(node: Node) -> Kernel:
    axes = attributes.integers(node.op, "dimensions")
    return lambda x: np.flip(x, axes)


@evaluator("concatenate")
def _concatenate(node: Node) -> Kernel:
    axis = attributes.integer(node.op, "dimension")

    def run(*parts: Array) -> Array:
        if not node.results[0].static:
            node.admit([sum(part.size for part in parts)], node.dtype)
        return np.concatenate(parts, axis)

    return run


@evaluator("get_dimension_size")
def _get_dimension_size(node: Node) -> Kernel:
    axis = attributes.integer(node.op, "dimension")
    return lambda x: np.array(x.shape[axis], node.dtype)


@evaluator("set_dimension_size")
def _set_dimension_size(node: Node) -> Kernel:
    axis = attributes.integer(node.op, "dimension")

    def run(x: Array, size: Array) -> Array:
        if not 0 <= size <= x.shape[axis]:
            raise node.error(f"sets a size of {size} on an axis that holds {x.shape[axis]}")
        return x[(*[slice(None)] * axis, slice(int(size)))]

    return run
