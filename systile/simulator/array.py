"""A systolic array: what it computes, and how long it takes."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from systile.simulator import cells, counts, numerics
from systile.simulator.counts import Counts, Elements
from systile.simulator.folds import DATAFLOWS, Dataflow, fold, live_folds
from systile.simulator.memory import Memory
from systile.simulator.numerics import Precision
from systile_dialect import dtypes
from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.hardware import require_positive
from systile_dialect.layout import ceil_div
from systile_dialect.products import Product
from systile_dialect.target import Target
from systile_dialect.targets import get_target

_BYTES = Elements()


@dataclass(frozen=True)
class SystolicArray:
    """`rows` x `cols` multiply-add cells, for products [m, k] x [k, n]."""

    rows: int = 128
    cols: int = 128
    dataflow: str = "ws"
    """What stays in the cells: the weights ("ws"), the outputs ("os") or the inputs ("is")."""
    _: KW_ONLY
    units: int = 1
    """How many such arrays share the work."""
    double_buffered: bool = False
    """Whether a fold loads, fills and drains while its neighbours stream."""
    split_k: bool = False
    """Whether several units may share one contraction."""
    loop_order: str = "nmk"
    """The loops over folds, outermost first. It decides what the buffers can reuse."""
    memory: Memory = field(default_factory=Memory)

    def __post_init__(self) -> None:
        sizes = "rows", "cols", "units"
        require_positive(self, *sizes)
        for name in sizes:  # NumPy's integers would overflow in the counts.
            object.__setattr__(self, name, int(getattr(self, name)))
        if self.dataflow not in tuple(DATAFLOWS):
            raise InputError(f"dataflow must be ws, os or is, but is {self.dataflow!r}")
        if sorted(str(self.loop_order)) != sorted("mnk"):
            raise InputError(f"loop_order must order m, n and k, but is {self.loop_order!r}")
        if not isinstance(self.memory, Memory):
            raise InputError(f"memory must be a Memory, but is {self.memory!r}")

    def __str__(self) -> str:
        kind = f"{self.rows}x{self.cols} {self.flow.stationary}-stationary array"
        return f"{self.units} x {kind}" if self.units > 1 else kind

    @property
    def flow(self) -> Dataflow:
        return DATAFLOWS[self.dataflow]

    @classmethod
    def for_target(cls, target: Target | str, *, stalls: bool = False) -> SystolicArray:
        """All of a target's matrix units, double-buffered. With `stalls`, its memory too."""
        target = get_target(target)
        unit, memory = target.matrix_unit, Memory.for_target(target) if stalls else Memory()
        return cls(
            unit.rows,
            unit.cols,
            units=unit.count,
            double_buffered=True,
            split_k=True,
            memory=memory,
        )

    def depth(self, k: int) -> int:
        """How many steps of a contraction are summed from zero before the sum leaves the array."""
        if not self.flow.holds_sums:
            return self.rows
        return ceil_div(k, self.units) if self.split_k else k

    def matmul(self, x: ArrayLike, w: ArrayLike, precision: Precision | str = "exact") -> Array:
        """`x @ w`, summed in the array's order, in the accumulator's type."""
        x, w = np.asarray(x), np.asarray(w)
        lhs, rhs = _as_matrices(x, w)
        depth = self.depth(lhs.shape[-1])
        out = numerics.multiply(lhs, rhs, depth, numerics.get_precision(precision))
        return out.squeeze((-2,) * (x.ndim == 1) + (-1,) * (w.ndim == 1))

    def cycles(self, m: int, n: int, k: int) -> int:
        """The cycles of one product [m, k] x [k, n], without stalls."""
        return self.count(m, n, k).cycles

    def count(self, m: int, n: int, k: int, batch: int = 1, elements: Elements = _BYTES) -> Counts:
        """Every counter, for `batch` products of one shape."""
        for name, size in {"m": m, "n": n, "k": k, "batch": batch}.items():
            if not isinstance(size, Integral) or size < 0:
                raise InputError(f"{name} must be a whole number from 0, but is {size!r}")
        return counts.count(self, Product(*map(int, (batch, m, n, k))), elements)

    def count_sparse(self, x: ArrayLike, w: ArrayLike) -> Counts:
        """The counters of `x @ w` on an array that skips the folds with an all-zero block."""
        x, w = _as_one_product(x, w)
        product = Product(1, len(x), w.shape[1], len(w))
        live = live_folds(fold(self, product), x, w) if product.multiply_adds else None
        summed = numerics.accumulator(x.dtype, w.dtype)
        elements = Elements(*map(dtypes.bits, (x.dtype, w.dtype, summed)))
        return counts.count(self, product, elements, live)

    def trace(self, x: ArrayLike, w: ArrayLike, skip_zeros: bool = False) -> cells.CellHistory:
        """Steps `x @ w` through the registers, cycle by cycle and without stalls. This is slow."""
        x, w = _as_one_product(x, w)
        summed = numerics.accumulator(x.dtype, w.dtype)
        if summed.kind == "c":
            raise UnsupportedError("the cells hold real numbers: trace the four real products")
        return cells.trace(self, x, w, summed, skip_zeros)


def _as_matrices(x: Array, w: Array) -> tuple[Array, Array]:
    """Views with the same batch axes, by the rules of `numpy.matmul`."""
    lhs, rhs = x[None] if x.ndim == 1 else x, w[:, None] if w.ndim == 1 else w
    problem = f"cannot multiply {list(x.shape)} by {list(w.shape)}"
    if not (x.ndim and w.ndim):
        raise InputError(f"{problem}: an operand is a scalar")
    if lhs.shape[-1] != rhs.shape[-2]:
        raise InputError(
            f"{problem}: the contracted sizes {lhs.shape[-1]} and {rhs.shape[-2]} differ"
        )
    if lhs.shape[:-2] == rhs.shape[:-2]:
        return lhs, rhs
    try:
        batch = np.broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
    except ValueError:
        raise InputError(f"{problem}: the batch axes do not broadcast") from None
    lhs, rhs = (np.broadcast_to(side, batch + side.shape[-2:]) for side in (lhs, rhs))
    return lhs, rhs


def _as_one_product(x: ArrayLike, w: ArrayLike) -> tuple[Array, Array]:
    x, w = np.asarray(x), np.asarray(w)
    if (x.ndim, w.ndim) != (2, 2):
        raise InputError(f"two matrices are needed, not {list(x.shape)} and {list(w.shape)}")
    return _as_matrices(x, w)
