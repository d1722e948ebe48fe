"""Finding one's way around a module."""

from collections.abc import Collection, Sequence

from jaxlib.mlir import ir

from systile_dialect.jaxlib_internals import visit_named

CONTROL_FLOW = frozenset({"stablehlo.while", "stablehlo.if", "stablehlo.case"})
PASSING_ON = CONTROL_FLOW | {"stablehlo.optimization_barrier"}
TERMINATORS = frozenset({"func.return", "stablehlo.return"})


def functions(module: ir.Operation) -> list[ir.Operation]:
    """The functions of a module that have a body."""
    ops = operations(body(module))
    return [op for op in ops if op.name == "func.func" and len(op.regions[0].blocks)]


def function_name(function: ir.Operation) -> str:
    return str(function.attributes["sym_name"].value)


def main_function(module: ir.Operation) -> ir.Operation:
    return ir.SymbolTable(module)["main"].operation


def body(op: ir.Operation, region: int = 0) -> ir.Block:
    return op.regions[region].blocks[0]


def terminator(block: ir.Block) -> ir.Operation:
    ops = block.operations
    return ops[len(ops) - 1].operation


def arrivals(op: ir.Operation) -> list[Sequence[ir.Value]]:
    """Each list of values that an op of `PASSING_ON` may pass on, the first to arrive first."""
    if op.name == "stablehlo.while":
        return [op.operands, terminator(body(op, 1)).operands]
    return [terminator(region.blocks[0]).operands for region in op.regions] or [op.operands]


def destinations(op: ir.Operation) -> list[Sequence[ir.Value]]:
    """Each list of values that takes what arrives: the results, and the arguments of a loop."""
    loop = op.regions if op.name == "stablehlo.while" else ()
    return [op.results, *(region.blocks[0].arguments for region in loop)]


def operations(block: ir.Block) -> list[ir.Operation]:
    """A snapshot of a block's ops, so that the block can be edited meanwhile."""
    return [op.operation for op in block.operations]


def walk(op: ir.Operation) -> list[ir.Operation]:
    """A snapshot of every op nested in `op`, each before those nested in it."""
    found: list[ir.Operation] = []
    add, advance = found.append, ir.WalkResult.ADVANCE

    def visit(inner: ir.Operation) -> ir.WalkResult:
        add(inner)
        return advance

    op.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found[1:]


def defined_by(op: ir.Operation) -> list[ir.Value]:
    """An op's results, and the arguments of its regions."""
    regions = op.regions
    if not len(regions):
        return list(op.results)
    return [*op.results, *(a for region in regions for block in region for a in block.arguments)]


def values_of(function: ir.Operation) -> list[ir.Value]:
    """Every result and block argument in a function."""
    return [value for op in (function, *walk(function)) for value in defined_by(op)]


def definition(value: ir.Value) -> ir.Operation | None:
    """The op that defines `value`; None for an argument of a block."""
    return value.owner.operation if isinstance(value, ir.OpResult) else None


def producer(value: ir.Value, name: str) -> ir.Operation | None:
    """The op that defines `value`, if it has this name."""
    if isinstance(value, ir.OpResult) and (op := value.owner.operation).name == name:
        return op
    return None


def before_any(names: Collection[str], value: ir.Value) -> ir.Value:
    """The value as it was before any ops of these names, each of which passes on its operand."""
    while (op := definition(value)) and op.name in names:
        value = op.operands[0]
    return value


def users(value: ir.Value) -> list[ir.Operation]:
    return [use.owner.operation for use in value.uses]


def is_used(value: ir.Value) -> bool:
    return next(iter(value.uses), None) is not None


def outermost_reader(loops: Sequence[ir.Operation], value: ir.Value) -> ir.Operation | None:
    """The outermost of these nested loops that does not contain the definition of `value`.

    The loops are given from the outside in.
    """
    if not loops:
        return None
    home = value.owner.operation.parent if isinstance(value, ir.OpResult) else value.owner.owner
    around = []
    while home is not None:
        around.append(home.operation)
        home = home.operation.parent
    return next((loop for loop in loops if loop not in around), None)


def find_all(op: ir.Operation, *names: str) -> list[ir.Operation]:
    """The nested ops with one of these names, each after those nested in it."""
    found: list[ir.Operation] = []
    visit_named(op, names, lambda inner, _: found.append(inner.operation))
    return found


def called_body(op: ir.Operation) -> ir.Block:
    """The body of the one function that a custom call names, such as its comparator."""
    (name,) = op.attributes["called_computations"]
    return body(ir.SymbolTable(enclosing_function(op).parent)[name.value])


def enclosing_function(op: ir.Operation) -> ir.Operation:
    while op.name != "func.func":
        op = op.parent.operation
    return op
