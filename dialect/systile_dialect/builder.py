"""Creating and editing ops, at the current insertion point and location."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile_dialect.attributes import qualified
from systile_dialect.constants import dense_attribute, is_constant
from systile_dialect.lattice_type import dtype_of, logical_type, with_dtype
from systile_dialect.traversal import body, operations, terminator, walk

METADATA = "mhlo.frontend_attributes"


def attribute(value: Any) -> ir.Attribute:
    """The attribute that StableHLO uses for a Python value of this type."""
    if isinstance(value, ir.Attribute):
        return value
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    if isinstance(value, np.ndarray):
        return dense_attribute(value, logical_type(value.shape, value.dtype))
    if isinstance(value, Mapping):
        return ir.DictAttr.get({name: attribute(item) for name, item in value.items()})
    return ir.DenseI64ArrayAttr.get(list(value))


def create_op(
    name: str,
    results: Sequence[ir.Type],
    operands: Sequence[ir.Value] = (),
    regions: int = 0,
    /,
    **attributes: Any,
) -> ir.Operation:
    """An op of the dialect that `name` gives, or else of StableHLO."""
    return ir.Operation.create(
        qualified(name),
        results=list(results),
        operands=list(operands),
        attributes={key: attribute(value) for key, value in attributes.items()},
        regions=regions,
    ).operation


def create(name: str, result: ir.Type, /, *operands: ir.Value, **attributes: Any) -> ir.Value:
    """The result of a new op that has just one."""
    return create_op(name, [result], operands, 0, **attributes).result


def apply(name: str, *operands: ir.Value) -> ir.Value:
    """An elementwise op whose result has the type of its last operand."""
    return create(name, operands[-1].type, *operands)


def constant(value: Any, tensor: ir.Type | None = None) -> ir.Value:
    """A constant from a NumPy array or scalar. With a type, a scalar makes a splat."""
    array = np.asarray(value)
    tensor = logical_type(array.shape, array.dtype) if tensor is None else tensor
    return create("constant", tensor, value=dense_attribute(array, tensor))


def direction(name: str) -> ir.Attribute:
    return ir.Attribute.parse(f"#stablehlo<comparison_direction {name}>")


def compare(left: ir.Value, name: str, right: ir.Value, total: bool = False) -> ir.Value:
    """Compares two tensors element by element; with `total`, by the total order of floats."""
    attributes = {"comparison_direction": direction(name)}
    if total:
        attributes["compare_type"] = ir.Attribute.parse("#stablehlo<comparison_type TOTALORDER>")
    return create("compare", with_dtype(left, np.dtype(bool)), left, right, **attributes)


def fold(name: str, value: ir.Value, neutral: Any) -> ir.Value:
    """All the elements of a tensor, combined by one op."""
    init, axes = constant(dtype_of(value).type(neutral)), range(value.type.rank)
    op = create_op("reduce", [init.type], [value, init], 1, dimensions=axes)
    write_region(op.regions[0], [init.type] * 2, lambda a, b: [apply(name, a, b)])
    return op.result


def pass_on_metadata(op: ir.Operation, values: Sequence[ir.Value]) -> None:
    """Gives the XLA metadata of `op` to the ops that compute `values` from its operands."""
    if (metadata := op.attributes.get(METADATA)) is None:
        return
    pending, seen = list(values), set(op.operands)
    for value in pending:
        if value not in seen and isinstance(value, ir.OpResult):
            seen.add(value)
            pending += (new := value.owner).operands
            if not (new.name.startswith("systile.") or is_constant(value)):
                new.attributes[METADATA] = metadata


def barrier(value: ir.Value) -> ir.Value:
    """The same value, across which XLA neither simplifies nor fuses."""
    return create("optimization_barrier", value.type, value)


def after(value: ir.Value) -> ir.InsertionPoint:
    """Just after the definition of `value`: outside every loop that merely reads it."""
    if isinstance(value, ir.OpResult):
        return ir.InsertionPoint.after(value.owner.operation)
    return ir.InsertionPoint.at_block_begin(value.owner)


def attributes_of(op: ir.Operation) -> dict[str, ir.Attribute]:
    attributes = op.attributes
    return {name: attributes[name] for name in attributes}


def rebuild(
    op: ir.Operation, results: Sequence[ir.Type], operands: Sequence[ir.Value]
) -> ir.Operation:
    """An op like `op` with other operands and results. It takes the regions of `op` away."""
    new = create_op(op.name, results, operands, len(op.regions), **attributes_of(op))
    for source, target in zip(op.regions, new.regions, strict=True):
        source.blocks[0].append_to(target)
    return new


def write_region(
    region: ir.Region, types: Sequence[ir.Type], write: Callable[..., Sequence[ir.Value]]
) -> None:
    """Gives a region a block with arguments of these types, which returns what `write` builds."""
    block = region.blocks.append(*types)
    with ir.InsertionPoint(block):
        create_op("return", [], write(*block.arguments))


def set_returned(block: ir.Block, values: Sequence[ir.Value]) -> None:
    """Makes a block return these values instead."""
    end, is_function = terminator(block), block.owner.operation.name == "func.func"
    with ir.InsertionPoint(end), end.location:
        create_op("func.return" if is_function else "return", [], values)
    end.erase()


def copy_block(source: ir.Block, arguments: Sequence[ir.Value]) -> list[ir.Value]:
    """Copies a block's ops, applied to `arguments`, and returns what the block would return."""
    copies = dict(zip(source.arguments, arguments, strict=True))
    *ops, end = operations(source)
    for op in ops:
        copy = op.clone().operation
        for user in (copy, *walk(copy)):
            for index, value in enumerate(user.operands):
                user.operands[index] = copies.get(value, value)
        copies.update(zip(op.results, copy.results, strict=True))
    return [copies.get(value, value) for value in end.operands]


def replace(op: ir.Operation, values: Sequence[ir.Value]) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def update_function_type(function: ir.Operation) -> None:
    """Makes a function's type agree with its arguments and with what it returns."""
    block = body(function)
    inputs = [argument.type for argument in block.arguments]
    results = [value.type for value in terminator(block).operands]
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))


def set_results(
    function: ir.Operation, values: Sequence[ir.Value], marks: Iterable[ir.Attribute] = ()
) -> None:
    """Makes a function return these values. The first of them get the attributes in `marks`."""
    each = list(marks)
    each += [ir.DictAttr.get({})] * (len(values) - len(each))
    function.attributes["res_attrs"] = ir.ArrayAttr.get(each)
    set_returned(body(function), values)
    update_function_type(function)


def replace_arguments(function: ir.Operation, values: Mapping[int, ir.Value]) -> None:
    """Removes the arguments at these positions, and has their readers read these values."""
    if not values:
        return
    block, each = body(function), argument_attributes(function)
    for index in sorted(values, reverse=True):
        block.arguments[index].replace_all_uses_with(values[index])
        block.erase_argument(index)
        del each[index]
    set_argument_attributes(function, each)
    update_function_type(function)


def argument_attributes(function: ir.Operation) -> list[dict[str, ir.Attribute]]:
    """The attributes of each argument. One that was just added has none."""
    each = [{x.name: x.attr for x in marks} for marks in function.attributes.get("arg_attrs", ())]
    return each + [{} for _ in range(len(each), len(body(function).arguments))]


def set_argument_attributes(function: ir.Operation, each: Sequence[Mapping[str, Any]]) -> None:
    function.attributes["arg_attrs"] = ir.ArrayAttr.get([attribute(d) for d in each])
