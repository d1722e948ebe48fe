"""How a mesh splits each value, by Shardy's own propagation."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from jaxlib.mlir import ir

from systile.program import Program
from systile.reporting.dataflow import gspmd
from systile_dialect.attributes import integer
from systile_dialect.layout import Shape, ceil_div
from systile_dialect.meshes import PROPAGATION, MeshAxis, Meshes, Splits


def with_shardings(program: Program) -> tuple[ir.Module, int]:
    """The module, with a sharding on every op that a mesh reaches, and its number of devices."""
    top = program.module.operation
    module, devices = program.module, integer(top, "mhlo.num_partitions", 1)
    if (meshes := Meshes(top)).named:
        module, devices = program.transformed([PROPAGATION]), max(devices, meshes.devices)
    elif (split := gspmd.partitions(top)) > 1:
        module, devices = program.transformed([gspmd.ImportGspmd(split), PROPAGATION]), split
    return module, devices * integer(top, "mhlo.num_replicas", 1)


def divided(size: int, axes: Iterable[MeshAxis]) -> int:
    return ceil_div(size, prod(axis.size for axis in axes))


def local_shape(shape: Shape, splits: Splits) -> Shape:
    return tuple(divided(size, splits.get(axis, ())) for axis, size in enumerate(shape))
