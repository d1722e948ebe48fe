"""How a product is cut into folds, the pieces that an array takes in one go."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from systile_dialect.dtypes import Array
from systile_dialect.layout import ceil_div
from systile_dialect.products import Product

if TYPE_CHECKING:
    from systile.simulator.array import SystolicArray


class Dataflow(NamedTuple):
    """What stays in the cells, and so which of m, n and k lies along each side of the array."""

    stationary: str
    down: str
    across: str
    streamed: str

    @property
    def holds_sums(self) -> bool:
        return self.streamed == "k"


DATAFLOWS = {
    "ws": Dataflow("weight", down="k", across="n", streamed="m"),
    "os": Dataflow("output", down="m", across="n", streamed="k"),
    "is": Dataflow("input", down="k", across="m", streamed="n"),
}

OPERAND_AXES = ("mk", "kn", "mn")
"""Of the left operand, the right operand and the result."""


class Folds(NamedTuple):
    """The product's size, a fold's size and the number of folds, each by axis."""

    sizes: dict[str, int]
    extents: dict[str, int]
    trips: dict[str, int]
    batch: int

    @property
    def total(self) -> int:
        return self.batch * prod(self.trips.values())


def fold(array: SystolicArray, product: Product, per_cell: int = 1) -> Folds:
    """Folds a product with no empty axis. A cell takes `per_cell` contraction steps a cycle."""
    sizes = product._asdict()
    batch, k = sizes.pop("batch"), product.k
    _, down, across, streamed = array.flow
    extents = {down: array.rows, across: array.cols}
    if array.flow.holds_sums:
        extents["k"] = ceil_div(array.depth(k), per_cell) * per_cell
    else:
        extents["k"] *= per_cell
        jobs = batch * ceil_div(sizes[across], array.cols)
        jobs *= ceil_div(k, extents["k"]) if array.split_k else 1
        # Spare units take a share of the stream, if it outlasts the load that each must repeat.
        shares = max(min(array.units // jobs, sizes[streamed] // array.rows), 1)
        extents[streamed] = ceil_div(sizes[streamed], shares)
    trips = {axis: ceil_div(sizes[axis], extents[axis]) for axis in "mnk"}
    return Folds(sizes, extents, trips, batch)


def load_cycles(array: SystolicArray) -> int:
    """The cycles at the start of a fold that load the stationary operand, if there is one."""
    return 0 if array.flow.holds_sums else array.rows


def lone_cycles(array: SystolicArray, stream: int) -> int:
    """The cycles of a fold that overlaps no other: it loads, streams so many steps, and drains."""
    return load_cycles(array) + stream + array.rows + array.cols - 2


def real_sizes(size: int, extent: int) -> Array:
    """How much of each fold along an axis is real. Only the last has padding."""
    return np.minimum(size - np.arange(0, size, extent), extent)


def split_into_blocks(matrix: Array, height: int, width: int, fill: int = 0) -> Array:
    """[block row, block column, height, width], padded with `fill`."""
    rows, cols = ceil_div(matrix.shape[0], height), ceil_div(matrix.shape[1], width)
    shape = rows * height, cols * width
    # A type with no zero would turn a fill of 0 into NaN.
    padded = np.full(shape, fill, matrix.dtype) if fill else np.zeros(shape, matrix.dtype)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded.reshape(rows, height, cols, width).swapaxes(1, 2)


def live_folds(folds: Folds, x: Array, w: Array) -> Array:
    """By m, n and k: false where one block is all zero and the other is finite.

    Zero times a NaN or an infinity is NaN, so a fold that meets one has to run.
    """

    def survey(matrix: Array, axes: str) -> tuple[Array, Array]:
        blocks = split_into_blocks(matrix, *(folds.extents[axis] for axis in axes))
        return (blocks == 0).all((2, 3)), np.isfinite(blocks).all((2, 3))

    x_zero, x_finite = (flags[:, None, :] for flags in survey(x, "mk"))
    w_zero, w_finite = (flags.T[None] for flags in survey(w, "kn"))
    live: Array = ~(x_zero & w_finite | w_zero & x_finite)
    return live
