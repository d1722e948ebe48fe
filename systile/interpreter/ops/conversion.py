"""Ops that change the element type, or that read the bits of a float."""

from typing import Any

import ml_dtypes
import numpy as np

from systile.interpreter.casts import cast, cast_once, to_native, unsigned
from systile.interpreter.node import Kernel, Node, evaluator
from systile_dialect import attributes, dtypes
from systile_dialect.dtypes import Array, DType


@evaluator("convert", lanewise=True)
def _convert(node: Node) -> Kernel:
    dtype = node.dtype
    return lambda x: cast_once(x, dtype)


def bitcast(x: Array, dtype: DType) -> Array:
    """Elements split along, or merge from, a last axis, with the least significant part first."""
    have, want = dtypes.bits(x.dtype), dtypes.bits(dtype)
    if have == want:
        return x.view(dtype)
    shape = (*x.shape, have // want) if have > want else x.shape[:-1]
    flat = np.ascontiguousarray(x).reshape(-1).view(np.uint8)
    if min(have, want) < 8:
        bits = np.unpackbits(flat[:, None], axis=1, count=min(have, 8), bitorder="little")
        flat = np.packbits(bits.reshape(-1, min(want, 8)), axis=1, bitorder="little").reshape(-1)
    return flat.view(dtype).reshape(shape)


@evaluator("bitcast_convert", lanewise=True)
def _bitcast_convert(node: Node) -> Kernel:
    source, result = node.operands[0].declared, node.results[0]
    return lambda x: cast(bitcast(cast(x, source), result.declared), result.dtype)


@evaluator("reduce_precision", lanewise=True)
def _reduce_precision(node: Node) -> Kernel:
    exponent_bits = attributes.integer(node.op, "exponent_bits")
    mantissa_bits = attributes.integer(node.op, "mantissa_bits")
    declared = ml_dtypes.finfo(node.results[0].declared)

    def run(x: Array) -> Array:
        wide = reduced = to_native(x)
        if mantissa_bits < declared.nmant:
            bits, dropped = unsigned(wide), np.finfo(wide.dtype).nmant - mantissa_bits
            half_to_even = ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)
            reduced = ((bits + half_to_even) >> dropped << dropped).view(wide.dtype)
        if exponent_bits < declared.nexp:  # The narrower format has no subnormals.
            bias, size = 2 ** (exponent_bits - 1) - 1, np.abs(reduced)
            size = np.where(size >= 2.0 ** (bias + 1), np.inf, size)
            reduced = np.copysign(np.where(size < 2.0 ** (1 - bias), 0, size), wide)
        return cast(np.where(np.isnan(wide), wide, reduced), x.dtype)

    return run


@evaluator("chlo.next_after", lanewise=True)
def _next_after(node: Node) -> Kernel:
    declared = node.results[0].declared

    def run(x: Array, towards: Array) -> Any:
        return cast(np.nextafter(cast(x, declared), cast(towards, declared)), node.dtype)

    return run
