"""Values that are held for all rows, end to end along one axis."""

from __future__ import annotations

from dataclasses import dataclass

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from systile_dialect import builder
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import extents_of
from systile_passes.batching import overwritten
from systile_passes.logical import index_constant, iota, resized, spread, window_of, with_window


@dataclass
class Store:
    """One value of every row, held as `packed`, as `buffer`, or as both.

    Each form is made from the other when it is needed.
    """

    axis: int
    extent: Extent
    """Of one row, along that axis."""
    room: int
    """Along the buffer's axis: for all the rows, and for a whole window at the last one."""
    packed: ir.Value | None = None
    """Its extent is the sum of the rows'."""
    buffer: ir.Value | None = None
    """It is static, with zeros after the last row."""

    def as_packed(self, total: Extent) -> ir.Value:
        if self.packed is None:
            self.packed = resized(self.buffer, self.axis, total, is_longer=False)
        return self.packed

    def as_buffer(self) -> ir.Value:
        if self.buffer is None:
            self.buffer = resized(self.packed, self.axis, self.room, is_longer=True)
        return self.buffer


def read(buffer: ir.Value, axis: int, start: ir.Value, extent: Extent, most: int) -> ir.Value:
    """One row. Its padding is the start of the next rows, as good as any other."""
    return resized(window_of(buffer, axis, start, most), axis, extent, is_longer=False)


def write(buffer: ir.Value, axis: int, start: ir.Value, row: ir.Value, most: int) -> ir.Value:
    """The buffer with one row written to it. What lies under the row's padding stays."""
    if extents_of(row)[axis] != most:
        row = with_window(window_of(buffer, axis, start, most), axis, index_constant(0), row)
    return with_window(buffer, axis, start, row)


def scatter(buffer: ir.Value, axis: int, start: ir.Value, row: ir.Value) -> ir.Value:
    """The same as `write`. It touches no other row, so several can be written at once."""
    shape = (extents_of(row)[axis],)
    places = builder.apply("add", iota(shape), spread(start, shape))
    others = [each for each in range(buffer.type.rank) if each != axis]
    numbers = stablehlo.ScatterDimensionNumbers.get(others, [axis], [], [], [axis], 1)
    return overwritten(buffer, places, row, numbers)
