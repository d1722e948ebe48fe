"""The dialect's verifier: the rules that MLIR's own cannot know, as the ops are unregistered.

A lattice type must keep these:

(T1) It has one extent for each axis.
(T2) Each extent is at least zero, and at most the padded size throughout the function's bucket.
(T3) Its layout, if it has one, is valid, and its padded shape is made of whole tiles.
(T4) Each symbol in its extents is one of the function's.

And StableHLO's ops, whose own verifiers ignore encodings:

(E1) Axes that an op pairs up have the same extent, in every call that the function accepts.
"""

from collections.abc import Hashable, Sequence
from functools import lru_cache

from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect import extent as ex
from systile_dialect.attributes import kind_of
from systile_dialect.definitions.table import DEFINITIONS, Pairs
from systile_dialect.errors import InputError
from systile_dialect.extent import Extent, format_extents
from systile_dialect.forms import form_of
from systile_dialect.lattice_type import LatticeType, decode, extents_of
from systile_dialect.layout import Layout
from systile_dialect.ops import DECLARED, BindOp, ExtentOp, violation
from systile_dialect.proofs import are_equal
from systile_dialect.signature import ranges_of, requirements_of, symbols_of
from systile_dialect.traversal import (
    PASSING_ON,
    arrivals,
    body,
    defined_by,
    destinations,
    find_all,
    functions,
    operations,
    walk,
)


def _paired_extents(op: ir.Operation) -> Pairs:
    kind, results = kind_of(op), list(map(extents_of, op.results))
    if kind in PASSING_ON:
        for values in (*arrivals(op), *destinations(op)[1:]):
            yield from zip(map(extents_of, values), results, strict=True)
    elif definition := DEFINITIONS.get(kind):
        if definition.axes:
            yield from definition.axes(op).pairs(list(map(extents_of, op.operands)), results)
        if definition.pairs:
            yield from definition.pairs(op)


@lru_cache(maxsize=4096)
def _layout_fault(lattice: LatticeType) -> str | None:
    shape = ",".join(map(str, lattice.padded))
    try:
        tiled = Layout.parse(f"{dtypes.xla_name(lattice.dtype)}[{shape}]{lattice.layout}")
    except InputError as error:
        return f"has a bad layout: {error.message}"
    if tiled.padded_shape != lattice.padded:
        whole = list(tiled.padded_shape)
        return f"has the padded shape [{shape}], but whole tiles of {lattice.layout} make {whole}"
    return None


def _verify_extents(op: ir.Operation) -> None:
    for left, right in _paired_extents(op):
        if not are_equal(op, left, right):
            shapes = f"{format_extents(left)} with {format_extents(right)}"
            raise violation(op, "E1", f"pairs the extents {shapes}")


def _symbols_in(op: ir.Operation) -> set[str]:
    """The symbols in the extents of what an op defines, or of what a function returns."""
    values = op.operands if op.name == "func.return" else op.results
    extents = {extent for value in values for extent in decode(value.type).extents or ()}
    extents.update(ExtentOp(op).values if op.name == ExtentOp.NAME else ())
    return set().union(*(ex.symbols(each) for each in extents if not isinstance(each, int)))


class _FunctionVerifier:
    def __init__(self, function: ir.Operation) -> None:
        self.ranges = ranges_of(function)
        self.symbols = set(symbols_of(function))
        self.sound: set[LatticeType] = set()

    def verify_op(self, op: ir.Operation) -> None:
        name, types = op.name, [value.type for value in (*defined_by(op), *op.operands)]
        lattices = [lattice for type_ in types if (lattice := decode(type_).lattice)]
        for lattice in lattices:
            if lattice not in self.sound:
                self._verify_type(op, lattice)
                self.sound.add(lattice)
        if name in DECLARED:
            DECLARED[name](op).verify()
            if name == ExtentOp.NAME:
                self._verify_symbols(op, ExtentOp(op).values)
        elif name.startswith("systile."):
            raise violation(op, "form", f"is not one of {', '.join(sorted(DECLARED))}")
        elif lattices:
            _verify_extents(op)

    def verify_scopes(self, function: ir.Operation, binds: Sequence[ir.Operation]) -> None:
        """Holds that each bound symbol has one value wherever it is named."""
        for op in binds:
            BindOp(op).verify()
        bound = {BindOp(op).symbol: op for op in binds}
        self._verify_block(body(function), set(self.symbols), bound.keys() - self.symbols)
        self.symbols |= bound.keys()
        checked = (each for each in requirements_of(function) if not each.is_assumed)
        for name in (name for each in checked for name in ex.symbols(each.non_negative)):
            if name in bound:
                message = f"binds {name}, but the function has a requirement on it"
                raise violation(bound[name], "C3", message)

    def _verify_block(self, block: ir.Block, valued: set[str], bound: set[str]) -> None:
        for op in operations(block):
            if op.name == BindOp.NAME:
                if (name := BindOp(op).symbol) in valued:
                    raise violation(op, "C2", f"binds {name}, which has a value already")
                valued = valued | {name}
            in_scope = self.symbols if op.name == "func.return" else valued
            for name in sorted(_symbols_in(op) & bound - in_scope):
                raise violation(op, "C3", f"names {name} outside the scope of its systile.bind")
            for inner in (inner for region in op.regions for inner in region.blocks):
                self._verify_block(inner, valued, bound)

    def _verify_symbols(self, op: ir.Operation, extents: Sequence[Extent]) -> None:
        if unknown := sorted(set().union(*map(ex.symbols, extents)) - self.symbols):
            raise violation(op, "T4", f"uses the symbol {unknown[0]}, which no argument gives")

    def _verify_type(self, op: ir.Operation, lattice: LatticeType) -> None:
        extents, padded = lattice.extents, lattice.padded
        if len(extents) != len(padded):
            raise violation(op, "T1", f"has {len(extents)} extents for {len(padded)} axes")
        self._verify_symbols(op, extents)
        for axis, (extent, size) in enumerate(zip(extents, padded, strict=True)):
            if not 0 <= (most := self.ranges.of(extent)[1]) <= size:
                reach = "" if most == extent else f", which may reach {most},"
                message = f"has the extent {extent}{reach} on axis {axis} of padded size {size}"
                raise violation(op, "T2", message)
        if lattice.layout and (fault := _layout_fault(lattice)):
            raise violation(op, "T3", fault)


def verify(module: ir.Operation) -> None:
    """Raises a VerifyError for the first op that breaks a rule."""
    for function in functions(module):
        verify_function(function)


def verify_function(function: ir.Operation) -> list[ir.Operation]:
    """Verifies a function. Returns one op of each form, which stands for the others."""
    op = function
    distinct: dict[Hashable, ir.Operation] = {}
    try:
        verifier = _FunctionVerifier(function)
        if binds := find_all(function, BindOp.NAME):
            verifier.verify_scopes(function, binds)
        for place, op in enumerate((function, *walk(function))):
            if distinct.setdefault(form_of(op) or place, op) is op:
                verifier.verify_op(op)
    except InputError as error:
        raise violation(op, "form", f"is malformed: {error.message}") from None
    return list(distinct.values())
