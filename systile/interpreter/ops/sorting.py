"""Sort and top-k. Every sort is stable, and any comparator runs on whole arrays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from systile.interpreter.calls import Shapes, called_computation, with_shapes
from systile.interpreter.casts import to_native, total_order
from systile.interpreter.node import Body, Kernel, Node, evaluator
from systile_dialect import attributes
from systile_dialect.custom_calls import configuration
from systile_dialect.dtypes import Array, DType
from systile_dialect.traversal import body, is_used


class _Rows:
    """Operands as rows to be sorted. An element is named by its place in the flattened rows."""

    def __init__(self, comparator: Body, operands: Sequence[Array], read: Sequence[int]) -> None:
        self.comparator, self.read = comparator, read
        self.flat = [x.reshape(-1) for x in operands]
        self.unsorted = np.arange(operands[0].size).reshape(-1, operands[0].shape[-1])

    def before(self, left: Array, right: Array) -> Array:
        arguments = [
            x[side] if index in self.read else np.broadcast_to(x[0], side.shape)
            for index, x in enumerate(self.flat)
            for side in (left, right)
        ]
        return np.asarray(self.comparator(arguments)[0])

    def order(self) -> Array:
        """The places of each row's elements, in sorted order.

        Most comparators order by their operands' values, so NumPy's sorts are tried first, and the
        comparator only checks them. If none passes, a merge sort serves.
        """
        if self.unsorted.shape[1] == 1:
            return self.unsorted
        for guess in self._guesses():
            if self._is_sorted(guess):
                return guess
        return self._merge_sort()

    def _is_sorted(self, order: Array) -> bool:
        first, second = order[:, :-1], order[:, 1:]
        if self.before(second, first).any():
            return False
        swapped = first > second
        return not swapped.any() or bool(self.before(first[swapped], second[swapped]).all())

    def _guesses(self) -> Iterator[Array]:
        keys = [to_native(self.flat[index]).reshape(self.unsorted.shape) for index in self.read]
        padding_last = []
        if len(keys) > 1 and keys[-1].dtype == bool:  # Tiling adds it, to say what is real.
            real = keys.pop()
            keys, padding_last = [np.where(real, x, x.dtype.type(0)) for x in keys], [~real]
        keys = [part for x in keys for part in ((x.real, x.imag) if x.dtype.kind == "c" else [x])]
        for prepare in (_zeros_tie_and_nans_last, total_order) if keys else ():
            ascending = [prepare(x) for x in reversed(keys)]
            for ordered in (ascending, [~x for x in ascending]):
                yield np.lexsort(ordered + padding_last) + self.unsorted[:, :1]

    def _merge_sort(self) -> Array:
        """Merges all pairs of runs at once: each element of a right run searches the left one."""
        order, (count, length) = self.unsorted, self.unsorted.shape
        rows, columns = np.arange(count)[:, None], np.arange(length)
        for level in range((length - 1).bit_length()):
            width = 2**level
            on_right = columns & width > 0
            moving, offsets = order[:, on_right], columns[on_right] % width
            passed = np.tile(columns[on_right] - offsets - width, (count, 1))
            for step in (*(width >> shift for shift in range(1, level + 1)), 1):
                passed += step * ~self.before(moving, order[rows, passed + step - 1])
            # An inconsistent comparator, such as `<` on NaN, must still give a permutation.
            places = np.maximum.accumulate(passed, axis=1) + offsets
            merged = np.full_like(order, -1)
            merged[rows, places] = moving
            merged[merged < 0] = order[:, ~on_right].reshape(-1)
            order = merged
        return order


def _zeros_tie_and_nans_last(x: Array) -> Array:
    if x.dtype.kind == "f":
        x = np.where(np.isnan(x), np.nan, x + 0)
    return total_order(x)


def sort(comparator: Body, operands: Sequence[Array], axis: int, read: Sequence[int]) -> list[Any]:
    """`read` lists the operands that the comparator looks at."""
    if not operands[0].size:
        return list(operands)
    moved = [x.swapaxes(axis, -1) for x in operands]
    rows = _Rows(comparator, moved, read)
    order = rows.order().reshape(moved[0].shape)
    return [x[order].swapaxes(axis, -1) for x in rows.flat]


@evaluator("sort")
def _sort(node: Node) -> Kernel:
    axis = attributes.integer(node.op, "dimension", -1)
    read = sorted({i // 2 for i, value in enumerate(body(node.op).arguments) if is_used(value)})
    return lambda comparator, operands: sort(comparator, operands, axis, read)


def _smallest(keys: Array, k: int) -> Array:
    """The first `k` places of a stable sort of each row, found without sorting the rest."""
    if not k or not keys.size:
        return np.empty((*keys.shape[:-1], k), np.intp)
    last = np.partition(keys, k - 1)[..., k - 1 : k]
    below, tied = keys < last, keys == last
    room = k - np.count_nonzero(below, axis=-1, keepdims=True)
    chosen = below | (tied & (np.cumsum(tied, -1, np.int32) <= room))
    places = (np.flatnonzero(chosen) % keys.shape[-1]).reshape(*keys.shape[:-1], k)
    order = np.argsort(np.take_along_axis(keys, places, -1), kind="stable")
    return np.take_along_axis(places, order, -1)


def _largest(x: Array, k: int, index_type: DType) -> tuple[Array, Array]:
    """The `k` largest elements of each row, and their places."""
    if not 0 <= k <= x.shape[-1]:
        raise ValueError(f"k is {k}")
    indices = _smallest(~total_order(x), k)
    return np.take_along_axis(x, indices, -1), indices.astype(index_type)


@evaluator("chlo.top_k", "@mhlo.topk", "@stablehlo.dynamic_top_k")
def _top_k(node: Node) -> Kernel:
    """`k` is an attribute, or else the second operand."""
    stated = configuration(node.op).get("k", attributes.integer(node.op, "k"))
    return lambda x, k=stated, *_: list(_largest(x, int(k), node.results[1].dtype))


@evaluator("@TopK")
def _optimised_top_k(node: Node) -> Kernel:
    """XLA's optimiser writes this. It gives a tuple, and `k` is only in the shapes of that."""
    k = node.op.result.type.get_type(0).shape[-1]
    return lambda x: _largest(x, k, np.dtype(np.int32))


@evaluator("@ApproxTopK", "@stablehlo.dynamic_approx_top_k")
def _approx_top_k(node: Node) -> Kernel:
    """Exact, as it is in XLA on every device but a TPU."""
    comparator = called_computation(node)
    axis, count = int(configuration(node.op)["reduction_dim"]), len(node.results)

    def run(operands: Sequence[Array], shapes: Shapes) -> list[Array]:
        best = tuple(map(slice, shapes[0]))
        return [x[best] for x in sort(comparator, operands[:count], axis, range(count))]

    return with_shapes(node, run)
