"""Recovers the expression behind each `?` of a module."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect import extent as ex
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.extent import Extent, Extents
from systile_dialect.lattice_type import is_dynamic, known_extents, logical_type
from systile_dialect.locations import user_line
from systile_dialect.ops import BindOp, ExtentOp
from systile_dialect.signature import SYMBOL, binds_symbols, requirements_of, set_requirements
from systile_dialect.traversal import body, find_all, is_used, walk
from systile_passes.base import Pass
from systile_passes.normalise import SHAPE
from systile_passes.shapes import rules  # noqa: F401  (Importing registers them.)
from systile_passes.shapes.analysis import Analysis
from systile_passes.shapes.arithmetic import holds_shapes
from systile_passes.shapes.emitting import STRETCH


@dataclass(frozen=True)
class InferExtents(Pass):
    """Evaluates shape arithmetic, and writes the extents that follow into the types.

    Each `?` of an argument is a symbol. Shape assertions, and sizes that ops need to be equal,
    become the function's requirements, which the host checks before each call.

        %n = stablehlo.get_dimension_size %x, dim = 0
        %shape = stablehlo.reshape (stablehlo.add %n, %one)
        %i = stablehlo.dynamic_iota %shape : tensor<?xi32>

    becomes

        %shape = "systile.extent"() {values = "[n + 1]"}
        %i = stablehlo.dynamic_iota %shape : tensor<?xi32, #systile.extents<[n + 1]>>
    """

    NAME = "systile-infer-extents"

    def run_on_function(self, function: ir.Operation) -> None:
        type_ = function.attributes["function_type"].value
        has_bare_size = any(known_extents(t) is None for t in (*type_.inputs, *type_.results))
        if has_bare_size or binds_symbols(function):
            _rewrite(function, *_analyse(function))


def _argument_shapes(function: ir.Operation) -> tuple[dict[ir.Value, Extents], list[str]]:
    """The extents of the dynamic arguments, and the symbols among them that nobody named."""
    shapes: dict[ir.Value, Extents] = {}
    marks = builder.argument_attributes(function)
    for argument, mark in zip(body(function).arguments, marks, strict=True):
        if is_dynamic(argument):
            bare = tuple(ex.symbol("_") if size < 0 else size for size in argument.type.shape)
            given = ex.parse_extents(mark[SHAPE].value) if SHAPE in mark else bare
            if len(given) != len(bare):
                message = f"{SHAPE} is {mark[SHAPE]}, but the argument is {argument.type}"
                raise InputError(message, user_line(function.location))
            shapes[argument] = known_extents(argument.type) or given
    taken = ex.symbols(*chain(*shapes.values()))
    fresh = (name for i in count() if (name := f"d{i}") not in taken)
    unnamed: list[str] = []
    for argument, shape in shapes.items():
        names = [next(fresh) if e == ex.symbol("_") else "" for e in shape]
        shapes[argument] = tuple(
            ex.symbol(n) if n else e for n, e in zip(names, shape, strict=True)
        )
        unnamed += filter(None, names)
    return shapes, unnamed


def _analyse(function: ir.Operation) -> tuple[Analysis, dict[ir.Value, Extent]]:
    """The function's shapes, and the symbol of each scalar argument that they need as a size."""
    with contextlib.suppress(UnsupportedError):
        return _unify(function, {}), {}
    # Some exporters pass the sizes as scalar arguments.
    arguments = enumerate(body(function).arguments)
    scalars: dict[ir.Value, Extent] = {
        a: ex.symbol(f"arg{i}") for i, a in arguments if holds_shapes(a) and not a.type.rank
    }
    analysis = _unify(function, scalars)

    def only_those_in(shapes: Iterable[Extents]) -> tuple[Analysis, dict[ir.Value, Extent]]:
        used = ex.symbols(*chain(*shapes))
        kept = {argument: symbol for argument, symbol in scalars.items() if str(symbol) in used}
        return _unify(function, kept), kept

    # A scalar that is only an index stays data, if the shapes allow.
    with contextlib.suppress(UnsupportedError):
        return only_those_in(analysis.extents.values())
    return only_those_in([*analysis.extents.values(), *analysis.shape_operands.values()])


def _unify(function: ir.Operation, scalars: dict[ir.Value, Extent]) -> Analysis:
    """Analyses again for as long as an equality tells what some unnamed symbol is."""
    shapes, unnamed = _argument_shapes(function)
    while True:
        analysis = Analysis(shapes, scalars, requirements_of(function))
        analysis.visit(body(function))
        solved: dict[str, Extent] = {}
        for a, b in analysis.equalities:
            gap = ex.substitute(a - b, solved)
            for name in reversed(unnamed):
                scale = ex.terms(gap).get((name,), 0)
                value = ex.symbol(name) - scale * gap
                if abs(scale) == 1 and name not in ex.symbols(value):
                    solved = {n: ex.substitute(e, {name: value}) for n, e in solved.items()}
                    solved[name] = value
                    break
        if not solved:
            return analysis
        shapes = {v: tuple(ex.substitute(e, solved) for e in shape) for v, shape in shapes.items()}


def _rewrite(function: ir.Operation, analysis: Analysis, scalars: dict[ir.Value, Extent]) -> None:
    """Writes the analysis into the function, and erases the shape arithmetic left unused."""
    for value, extents in analysis.extents.items():
        value.set_type(logical_type(extents, value.type.element_type))
    for (op, index), values in analysis.shape_operands.items():
        with ir.InsertionPoint(op), op.location:
            op.operands[index] = ExtentOp.build(values, op.operands[index].type)
    for op in analysis.assertions:
        op.erase()
    for op in find_all(function, "stablehlo.dynamic_gather"):
        if STRETCH in op.attributes and op.result.type == op.operands[0].type:
            indices = op.operands[1]
            builder.replace(op, [op.operands[0]])
            if not is_used(indices):
                indices.owner.erase()
    known = analysis.arithmetic.known
    for op in reversed(walk(function)):
        if op.name != BindOp.NAME and len(op.results) == 1 and op.result in known:
            if not is_used(op.result):
                op.erase()
            elif op.name == "stablehlo.get_dimension_size":
                with ir.InsertionPoint(op), op.location:
                    size = known.pop(op.result).item()
                    builder.replace(op, [ExtentOp.build((size,), op.result.type)])
    marks = builder.argument_attributes(function)
    for argument, mark in zip(body(function).arguments, marks, strict=True):
        mark.pop(SHAPE, None)
        if argument in scalars:
            mark[SYMBOL] = ir.StringAttr.get(str(scalars[argument]))
    builder.set_argument_attributes(function, marks)
    builder.update_function_type(function)
    set_requirements(function, analysis.requirements.values())
