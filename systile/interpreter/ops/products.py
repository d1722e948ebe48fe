"""Products. Each becomes one batched matrix product, which goes to the interpreter's hook."""

from math import prod

import numpy as np

from systile.interpreter.casts import cast, to_native
from systile.interpreter.node import Kernel, Node, evaluator
from systile.simulator.numerics import accumulator
from systile_dialect import attributes, dtypes
from systile_dialect.attributes import DotAxes
from systile_dialect.dtypes import Array


def multiplier(node: Node) -> Kernel:
    """[b, m, k] x [b, k, n] in the result's type."""
    matmul, result = node.decoder.matmul_for(node.op), node.dtype
    summed = accumulator(node.operands[0].dtype, node.operands[1].dtype)
    inexact = dtypes.is_inexact(result)
    widen_first = result.itemsize > summed.itemsize or (inexact and summed.kind in "iu")

    def run(lhs: Array, rhs: Array) -> Array:
        if not node.results[0].static:
            node.admit((*lhs.shape[:2], rhs.shape[2]), result)
        if widen_first:
            lhs, rhs = cast(lhs, result), cast(rhs, result)
        return cast(matmul(lhs, rhs), result)

    return run


def contraction(node: Node, left: DotAxes, right: DotAxes) -> Kernel:
    multiply = multiplier(node)
    lhs_order = left.batch + left.free + left.contracting
    rhs_order = right.batch + right.contracting + right.free
    batch_end, free_end = len(left.batch), len(left.batch + left.free)
    summed_end = len(right.batch + right.contracting)

    def run(lhs: Array, rhs: Array) -> Array:
        lhs, rhs = lhs.transpose(lhs_order), rhs.transpose(rhs_order)
        batch, rows, depth = (
            lhs.shape[:batch_end],
            lhs.shape[batch_end:free_end],
            lhs.shape[free_end:],
        )
        if batch + depth != rhs.shape[:summed_end]:
            raise ValueError("the batch or contracting sizes differ")
        columns = rhs.shape[summed_end:]
        b, m, k, n = prod(batch), prod(rows), prod(depth), prod(columns)
        product: Array = multiply(lhs.reshape(b, m, k), rhs.reshape(b, k, n))
        return product.reshape(batch + rows + columns)

    return run


@evaluator("dot_general")
def _dot_general(node: Node) -> Kernel:
    return contraction(node, *attributes.dot_axes(node.op))


@evaluator("dot")
def _dot(node: Node) -> Kernel:
    *rows, depth = range(len(node.operands[0].shape))
    _, *columns = range(len(node.operands[1].shape))
    return contraction(node, DotAxes([], rows, [depth]), DotAxes([], columns, [0]))


@evaluator("einsum", "unary_einsum")
def _einsum(node: Node) -> Kernel:
    formula = attributes.text(node.op, "einsum_config")
    return lambda *xs: cast(np.asarray(np.einsum(formula, *map(to_native, xs))), node.dtype)


@evaluator("@cpu_csr_sparse_dense_ffi")
def _sparse_by_dense(node: Node) -> Kernel:
    from scipy.sparse import csr_array

    def run(values: Array, row_starts: Array, columns: Array, dense: Array) -> Array:
        sparse = csr_array((to_native(values), columns, row_starts), (node.shape[0], len(dense)))
        sparse.check_format()  # SciPy would otherwise trust the indices.
        return cast(sparse @ to_native(dense), node.dtype)

    return run
