"""A kernel as shapes alone, so that equal kernels are costed once and sizes can be varied."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from systile.reporting.dataflow.fusion import Kernel
from systile.reporting.dataflow.graph import Role, Tensor, Vertex
from systile.simulator.counts import Elements
from systile.simulator.on_target import elements_of, precision_of
from systile_dialect.attributes import dot_axes
from systile_dialect.dtypes import DType
from systile_dialect.layout import Layout, Shape
from systile_dialect.orders import MinorAxes, chosen_layout
from systile_dialect.products import Factors
from systile_dialect.target import Target
from systile_dialect.timing import ON_CHIP_SHARE, uses_matrix_unit


class Access(NamedTuple):
    """A buffer that a kernel reads or writes, and the `share` of it that is touched."""

    dtype: DType
    shape: Shape
    order: Shape | None
    minor: MinorAxes
    role: Role
    share: float
    on_chip: bool

    @classmethod
    def to(cls, tensor: Tensor, share: float = 1, on_chip: bool = False) -> Access:
        return cls(
            tensor.dtype, tensor.shape, tensor.order, tensor.minor, tensor.role, share, on_chip
        )

    def layout(self, target: Target) -> Layout:
        return chosen_layout(target, self.dtype, self.shape, self.order, self.minor)


class Operand(NamedTuple):
    """One side of a product, as far as its layout bears on the cost."""

    stored: Access | None
    """Its buffer, if it is an argument. XLA lays any other operand out as the product needs."""
    contracting: Shape = ()

    def has_k_on_lanes(self, target: Target) -> bool | None:
        """Whether a contracting axis is the most minor one. None if XLA is free to choose."""
        if self.stored is None:
            return None
        return self.stored.layout(target).minor_to_major[0] in self.contracting


class Multiplication(NamedTuple):
    factors: Factors
    elements: Elements
    operands: tuple[Operand, ...]
    feeds_softmax: bool = False

    @property
    def uses_matrix_unit(self) -> bool:
        return uses_matrix_unit(self.factors.product)


class Work(NamedTuple):
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    domain: Shape
    ops_per_element: float
    multiplication: Multiplication | None = None
    prefetch: bool = False
    """Whether its largest operand arrives before it starts, as when it is the whole program."""


def work_of(kernel: Kernel, target: Target, *, in_place: bool, alone: bool) -> Work:
    """Describes a kernel by its shapes.

    `in_place` says that it writes over its operand, and `alone` that it is the whole program.
    """
    node, size = kernel.main, prod(kernel.domain)
    room = ON_CHIP_SHARE * (target.figures.vmem_bytes or 0)

    def access(tensor: Tensor, share: float) -> Access:
        on_chip = tensor.role == "temporary" and tensor.layout(target).padded_bytes <= room
        return Access.to(tensor, share, on_chip)

    kept = node.operands[: len(node.results)] if in_place else []
    updated = {t: min(size / max(t.size, 1), 1) for t in node.results} if in_place else {}
    reads = {t: share for t, share in kernel.reads.items() if t.is_array and t not in kept}
    return Work(
        tuple(access(t, share) for t, share in reads.items()),
        tuple(access(t, updated.get(t, 1)) for t in kernel.writes if t.is_array),
        kernel.domain,
        kernel.vector_ops / max(size, 1),
        _multiplication(kernel, node.factors, target) if node.factors else None,
        alone,
    )


def _multiplication(kernel: Kernel, factors: Factors, target: Target) -> Multiplication:
    node = kernel.main
    elements = elements_of(node.op, precision_of(node.op, factors.product, target), target)
    return Multiplication(
        factors, elements, (_operand(node, 0), _operand(node, 1)), kernel.feeds_softmax
    )


def _operand(node: Vertex, side: int) -> Operand:
    tensor = node.operands[side]
    if node.kind != "dot_general" or tensor.role != "argument" or not tensor.shape:
        return Operand(None)
    return Operand(Access.to(tensor), tuple(dot_axes(node.op)[side].contracting))
