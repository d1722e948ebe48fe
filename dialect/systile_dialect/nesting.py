"""An op together with its regions: what they hold, and what they read from outside."""

from jaxlib.mlir import ir

from systile_dialect.traversal import defined_by, walk


def with_nested(op: ir.Operation) -> list[ir.Operation]:
    """The op, and then every op nested in it."""
    return [op, *walk(op)] if len(op.regions) else [op]


def captured_by(op: ir.Operation) -> list[ir.Value]:
    """The outer values that the op's regions read, each once."""
    ops = with_nested(op)
    own = {value for each in ops for value in defined_by(each)}
    return list(dict.fromkeys(v for inner in ops[1:] for v in inner.operands if v not in own))


def read_by(op: ir.Operation) -> list[ir.Value]:
    """The op's operands, and the outer values that its regions read."""
    return [*op.operands, *captured_by(op)]
