"""The systile ops. They read types and attributes, and never a fact about padding."""

from typing import Any

import numpy as np

from systile.interpreter.casts import cast
from systile.interpreter.node import Consuming, Kernel, Node, evaluator, writable
from systile.interpreter.state import RUN
from systile_dialect.dtypes import Array
from systile_dialect.extent import evaluate
from systile_dialect.lattice_type import LatticeType, lattice_of
from systile_dialect.ops import BindOp, ExtentOp, MaskOp


def _lattice(node: Node, value: Any) -> LatticeType:
    if (lattice := lattice_of(value)) is None:
        raise node.error(f"needs a lattice, not {value.type}")
    return lattice


def _beyond(axis: int, extent: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(extent, None))


def pack(x: Array, lattice: LatticeType) -> Array:
    """`x` in the corner of the lattice's storage, with poison around it."""
    if x.shape == lattice.padded:
        return x
    fill = RUN.get().poison(lattice.dtype)
    storage = np.empty(lattice.padded, x.dtype)
    storage[tuple(map(slice, x.shape))] = x
    for axis, extent in enumerate(x.shape):
        storage[_beyond(axis, extent)] = fill
    return storage


@evaluator("systile.pack")
def _pack(node: Node) -> Kernel:
    lattice = _lattice(node, node.op.result)

    def run(x: Array) -> Array:
        extents = tuple(part.stop for part in lattice.real(RUN.get().sizes))
        if x.shape != extents:
            raise node.error(f"was given the shape {list(x.shape)}, not {list(extents)}")
        return pack(x, lattice)

    return run


@evaluator("systile.unpack")
def _unpack(node: Node) -> Kernel:
    lattice = _lattice(node, node.op.operands[0])
    return lambda x: x[lattice.real(RUN.get().sizes)]


@evaluator("systile.relayout")
def _relayout(node: Node) -> Kernel:
    lattice = _lattice(node, node.op.result)
    kept = tuple(map(slice, lattice.padded))
    return lambda x: pack(x[kept], lattice)


@evaluator("systile.mask")
def _mask(node: Node) -> Kernel:
    mask = MaskOp(node.op)
    extents, fill = mask.lattice.extents, cast(np.asarray(mask.fill), node.dtype)
    axes = mask.axes

    def run(operands: list[Array]) -> Array:
        masked = writable(operands, 0)
        for axis in axes:
            masked[_beyond(axis, evaluate(extents[axis], RUN.get().sizes))] = fill
        return masked

    return Consuming(run)


@evaluator("systile.extent", lanewise=True)
def _extent(node: Node) -> Kernel:
    values = ExtentOp(node.op).values

    def run() -> Array:
        sizes = np.array([evaluate(value, RUN.get().sizes) for value in values], np.int64)
        return cast(sizes, node.dtype).reshape(node.shape)

    return run


@evaluator("systile.bind")
def _bind(node: Node) -> Kernel:
    name, most = BindOp(node.op).symbol, BindOp(node.op).most

    def run(size: Array) -> Array:
        clamped, state = np.clip(size, 0, most), RUN.get()
        state.sizes = {**state.sizes, name: int(clamped)}
        return np.asarray(clamped)

    return run
