"""Cuts a module's ties to the host: the tokens that `main` takes and returns, and callbacks.

JAX writes a callback as an index into a list that only its own executable holds. Given that index
without the list, XLA crashes the process.
"""

from __future__ import annotations

import re

from jaxlib.mlir import ir

from systile_dialect import builder
from systile_dialect.attributes import kind_of
from systile_dialect.errors import UnsupportedError
from systile_dialect.locations import user_line
from systile_dialect.traversal import body, find_all, main_function, terminator

_CALLBACK = re.compile(r"@xla_(?:ffi_)?(?:partitioned_)?python_[cg]pu_callback")
DETACHED = "python_callback"
"""The target of a detached callback. XLA has no such target, so it gives an error."""


def is_callback(op: ir.Operation) -> bool:
    """Whether an op calls Python as JAX's callbacks do on a CPU or a GPU."""
    return bool(_CALLBACK.fullmatch(kind_of(op)))


def detach_from_host(module: ir.Operation) -> None:
    for op in find_all(module, "stablehlo.custom_call", "stablehlo.infeed", "stablehlo.outfeed"):
        if op.name != "stablehlo.custom_call":
            message = f"'{op.name}' would wait for ever on a queue that nothing serves"
            raise UnsupportedError(message, user_line(op.location))
        if is_callback(op):
            detach_callback(op)
    main = main_function(module)
    with main.context, main.location:
        _drop_tokens(main)


def _is_token(value: ir.Value) -> bool:
    return str(value.type) == "!stablehlo.token"


def _new_token(like: ir.Value) -> ir.Value:
    return builder.create("after_all", like.type)


def detach_callback(op: ir.Operation) -> None:
    """Removes a callback that returns nothing, and gives any other a target that XLA refuses.

    One that returns nothing, such as `jax.debug.print`, cannot change a result.
    """
    with op.context, op.location, ir.InsertionPoint(op):
        if all(map(_is_token, op.results)):
            builder.replace(op, list(map(_new_token, op.results)))
        else:
            op.attributes["call_target_name"] = ir.StringAttr.get(DETACHED)


def _drop_tokens(main: ir.Operation) -> None:
    block = body(main)
    with ir.InsertionPoint.at_block_begin(block):
        tokens = {i: _new_token(each) for i, each in enumerate(block.arguments) if _is_token(each)}
    builder.replace_arguments(main, tokens)
    returned = terminator(block).operands
    real = [index for index, value in enumerate(returned) if not _is_token(value)]
    if len(real) < len(returned):
        each = main.attributes.get("res_attrs")
        marks = [each[index] for index in real] if each else []
        builder.set_results(main, [returned[index] for index in real], marks)
