"""What other exporters, PyTorch's above all, write where JAX writes plain StableHLO."""

from __future__ import annotations

import re
from collections.abc import Iterator
from math import prod

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from systile.bytecode import as_bytecode, parse_trusted
from systile.loading.formats import ELIDED
from systile_dialect import builder, dtypes
from systile_dialect.attributes import integer
from systile_dialect.constants import read_constant, storage_dtype
from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError
from systile_dialect.locations import user_line
from systile_dialect.traversal import body, find_all, functions, is_used, producer, terminator, walk
from systile_passes.base import run_passes
from systile_passes.legalise_shapes import rewrite_foreign_ops

CONSTANTS = frozenset({"stablehlo.constant", "arith.constant", "chlo.constant", "sdy.constant"})

# A blob is printed as four bytes of alignment and then its data.
_BLOB = re.compile(r'dialect_resources: \{.*?: "0x\w{8}(\w*)"', re.DOTALL)


def as_stablehlo(module: ir.Module) -> ir.Module:
    """Converts a module to StableHLO from its versioned twin VHLO, or its forerunner MHLO."""
    root = module.operation
    dialects = {name.partition(".")[0] for name in {op.name for op in walk(root)}}
    if "vhlo" in dialects:
        upgrade = f"vhlo-to-version{{target={stablehlo.get_current_version()}}}"
        run_passes(root, [upgrade, "vhlo-legalize-to-stablehlo"])
    if "mhlo" not in dialects:
        return module
    with root.context:  # The converter refuses the ops that XLA's optimiser leaves.
        for function in functions(root):
            rewrite_foreign_ops(function)
    from systile.jax_internals import mhlo_to_stablehlo

    try:
        return parse_trusted(mhlo_to_stablehlo(as_bytecode(root)), module.context)
    except RuntimeError:
        return module  # Some of MHLO has no StableHLO form. XLA runs it all the same.


def plain_constant(op: ir.Operation) -> None:
    """Makes a constant tensor a `stablehlo.constant` that holds its own value."""
    tensor = op.result.type
    if not isinstance(tensor, ir.RankedTensorType):
        return
    if _is_in_resource(op):
        value = _resource(op)
    elif op.name != "stablehlo.constant" and dtypes.is_known(tensor.element_type):
        value = read_constant(op)
    else:
        return
    with op.context, op.location, ir.InsertionPoint(op):
        builder.replace(op, [builder.constant(value, tensor)])


def _is_in_resource(op: ir.Operation) -> bool:
    if isinstance(op.result.type.element_type, ir.ComplexType):
        return "dense_resource<" in _text_alone(op)  # The bindings cannot return these values.
    value = op.attributes["value"]
    return not isinstance(value, ir.DenseElementsAttr) and str(value).startswith("dense_resource<")


def _text_alone(op: ir.Operation) -> str:
    """An op's text, with the resources that it uses.

    Only an op without a parent is printed with the resources that it uses.
    """
    copy = op.clone(ip=False)
    text = str(copy.operation.get_asm())
    copy.erase()
    return text


def _resource(op: ir.Operation) -> Array:
    tensor, where = op.result.type, user_line(op.location)
    if not (blob := _BLOB.search(_text_alone(op))):
        raise InputError(ELIDED, where)
    data, dtype = bytes.fromhex(blob[1]), storage_dtype(tensor.element_type)
    if len(data) != (wanted := prod(tensor.shape) * dtype.itemsize):
        raise InputError(f"{tensor} takes {wanted} bytes, but its resource has {len(data)}", where)
    return np.frombuffer(data, dtype)


def flatten_tuples(main: ir.Operation) -> None:
    """Makes `main` take and return the leaves of any tuples, which a function from HLO may have."""
    block, type_ = body(main), main.attributes["function_type"].value
    takes_tuples = any(isinstance(each, ir.TupleType) for each in type_.inputs)
    returns_tuples = any(isinstance(each, ir.TupleType) for each in type_.results)
    with main.context, main.location:
        if takes_tuples:
            with ir.InsertionPoint.at_block_begin(block):
                rebuilt = [_from_new_arguments(each, block) for each in type_.inputs]
            builder.replace_arguments(main, dict(enumerate(rebuilt)))
        if returns_tuples:
            with ir.InsertionPoint(end := terminator(block)), end.location:
                leaves = [leaf for value in end.operands for leaf in _leaves(value)]
            builder.set_results(main, leaves)
    if takes_tuples or returns_tuples:
        _look_through_tuples(main)


def _look_through_tuples(function: ir.Operation) -> None:
    """Replaces each read of a tuple with the value put in, as sizes cannot be followed there."""
    for op in find_all(function, "stablehlo.get_tuple_element"):
        if (made := producer(op.operands[0], "stablehlo.tuple")) is not None:
            builder.replace(op, [made.operands[integer(op, "index")]])
    for op in reversed(find_all(function, "stablehlo.tuple")):
        if not is_used(op.result):
            op.erase()


def _members(tuple_: ir.TupleType) -> list[ir.Type]:
    return [tuple_.get_type(index) for index in range(tuple_.num_types)]


def _from_new_arguments(type_: ir.Type, block: ir.Block) -> ir.Value:
    if not isinstance(type_, ir.TupleType):
        return block.add_argument(type_, ir.Location.current)
    members = [_from_new_arguments(member, block) for member in _members(type_)]
    return builder.create("tuple", type_, *members)


def _leaves(value: ir.Value) -> Iterator[ir.Value]:
    if not isinstance(value.type, ir.TupleType):
        yield value
        return
    for index, member in enumerate(_members(value.type)):
        position = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), index)
        yield from _leaves(builder.create("get_tuple_element", member, value, index=position))
