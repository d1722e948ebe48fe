"""What a call and a compile cost, counted in multiply-adds and never timed.

The weights are rough. They only have to tell waste that is worth a compile from waste that is not.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache

from jaxlib.mlir import ir

from systile_dialect import extent as ex
from systile_dialect.attributes import kind_of
from systile_dialect.definitions.linear_algebra import FORMS
from systile_dialect.definitions.table import Kind, names_of
from systile_dialect.definitions.transforms import DYNAMIC_FFT
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import extents_of
from systile_dialect.products import PRODUCTS, multiply_adds
from systile_dialect.rows import MAP_ROWS, RowMap
from systile_dialect.traversal import find_all, walk

_PER_ELEMENT_MOVED = 8
_COMPILE, _COMPILE_PER_OP = 2_000_000_000, 90_000_000
_PER_ELEMENT_OF_FFT = 100
_CHIRP = 8
"""How many FFTs of its own length a padded one costs on top, however well it fits its bucket."""
_FFTS = ("stablehlo.fft", DYNAMIC_FFT)
_ON_VECTORS = ("tridiagonal_solve", "pivots_to_permutation")
_CUBIC = {kind for name, kinds in FORMS.items() if name not in _ON_VECTORS for kind in kinds}
_COPIES_OF_A_ROW = 3
_FUSED_AWAY = names_of(Kind.VIEW, Kind.SOURCE)


_product = lru_cache(maxsize=1024)(ex.product)


def _elements(value: ir.Value) -> Extent:
    return _product(extents_of(value))


def _total(costs: Iterable[Extent]) -> Extent:
    """Their sum. Models repeat a few costs, and each addition of expressions is slow."""
    return sum(cost * count for cost, count in Counter(costs).items())


def _arithmetic(op: ir.Operation) -> Extent:
    if op.name in PRODUCTS:
        return multiply_adds(op)
    if kind_of(op) == MAP_ROWS:
        rows = RowMap(op)
        ports = zip(rows.operands, rows.inputs, strict=True)
        return rows.estimate("work") * sum({extents_of(value)[0] for value, axes in ports if axes})
    if kind_of(op) in _CUBIC:
        return _elements(op.results[0]) * ex.minimum(*extents_of(op.operands[0])[-2:])
    return (_PER_ELEMENT_OF_FFT if kind_of(op) in _FFTS else 1) * sum(map(_elements, op.results))


def cost_of(op: ir.Operation) -> Extent:
    """What one run of an op costs, with its memory traffic but without the ops nested in it."""
    if op.name in PRODUCTS or kind_of(op) in (*_CUBIC, *_FFTS, MAP_ROWS):
        moved = sum(map(_elements, (*op.operands, *op.results)))
        return _arithmetic(op) + _PER_ELEMENT_MOVED * moved
    if op.name in _FUSED_AWAY or op.name == "stablehlo.while":
        return 0
    return _PER_ELEMENT_MOVED * sum(map(_elements, op.results))


class Workload:
    """The costs of one prepared function, over its symbols."""

    def __init__(self, function: ir.Operation) -> None:
        ops = walk(function)
        looping = {op for loop in find_all(function, "stablehlo.while") for op in walk(loop)}
        self.ops = len(ops)
        maps = [RowMap(op) for op in ops if kind_of(op) == MAP_ROWS]
        self.maps_rows = bool(maps)
        written = len(ops) + _COPIES_OF_A_ROW * sum(rows.estimate("ops") for rows in maps)
        self.compile = _COMPILE + _COMPILE_PER_OP * written
        self.arithmetic = _total(map(_arithmetic, ops))
        """The multiply-adds and result elements of all ops, each taken once."""
        self._once = _total(cost_of(op) for op in ops if op not in looping)
        self._each_trip = _total(cost_of(op) for op in ops if op in looping)
        self.detours = _CHIRP * sum(cost_of(op) for op in ops if kind_of(op) == DYNAMIC_FFT)
        """What only a padded call computes."""
        self.has_loops = bool(looping)

    def at(self, sizes: Mapping[str, int]) -> tuple[int, int]:
        """The cost outside all loops, and that of one trip of every loop."""
        return ex.evaluate(self._once, sizes), ex.evaluate(self._each_trip, sizes)
