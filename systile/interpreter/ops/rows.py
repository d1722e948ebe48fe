"""`systile.map_rows`, as the plain loop over the rows that it means."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxlib.mlir import ir

from systile.interpreter.calls import Shapes, with_shapes
from systile.interpreter.node import Kernel, Node, evaluator
from systile.interpreter.state import RUN
from systile_dialect.dtypes import Array
from systile_dialect.extent import evaluate
from systile_dialect.lattice_type import extents_of
from systile_dialect.rows import MAP_ROWS, Axes, RowMap, stored_order, stored_shape
from systile_dialect.traversal import body


@evaluator(MAP_ROWS)
def _map_rows(node: Node) -> Kernel:
    rows = RowMap(node.op)
    row = node.decoder.foreign(rows.function)

    def run(operands: Sequence[Array], shapes: Shapes) -> list[Array]:
        count, *rest = operands
        lengths, given = rest[: len(rows.symbols)], rest[len(rows.symbols) :]
        results = [np.zeros(s, each.dtype) for s, each in zip(shapes, node.results, strict=True)]
        unread, unwritten, state = list(given), list(results), RUN.get()
        outer = state.sizes
        for number in range(int(count)):
            pairs = zip(rows.symbols, lengths, strict=True)
            state.sizes = {name: int(each[number]) for name, each in pairs}
            ports = enumerate(zip(body(rows.function).arguments, rows.inputs, strict=True))
            arguments = [_take(unread, i, value, axes, state.sizes) for i, (value, axes) in ports]
            for index, (x, axes) in enumerate(zip(row.run(arguments), rows.outputs, strict=True)):
                _put(unwritten, index, x, axes)
        state.sizes = outer
        return results

    return with_shapes(node, run)


def _take(
    unread: list[Array], index: int, argument: ir.Value, axes: Axes, sizes: Mapping[str, int]
) -> Array:
    if axes is None:
        return unread[index]
    shape = [evaluate(extent, sizes) for extent in extents_of(argument)]
    order: Sequence[int] = stored_order(len(shape), axes)
    row, unread[index] = np.split(unread[index], [stored_shape(shape, axes)[0]])
    return row.reshape([shape[axis] for axis in order]).transpose(np.argsort(order)).copy()


def _put(unwritten: list[Array], index: int, row: Array, axes: Axes) -> None:
    if axes is None:
        unwritten[index] += row
        return
    stored = row.transpose(stored_order(row.ndim, axes)).reshape(stored_shape(row.shape, axes))
    place, unwritten[index] = np.split(unwritten[index], [len(stored)])
    place[...] = stored
