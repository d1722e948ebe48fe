"""From a prepared program to its graph."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from jaxlib.mlir import ir

from systile.frontend.capture import DONATED
from systile.program import Program
from systile.reporting.dataflow.graph import Block, Graph, Role, Tensor, Vertex
from systile.reporting.dataflow.products import LOCAL_PRODUCTS, Sharded
from systile.reporting.dataflow.sharding import local_shape, with_shardings
from systile.reporting.dataflow.trips import TripEstimator
from systile_dialect import extent as ex
from systile_dialect.attributes import text
from systile_dialect.axis_map import resizing
from systile_dialect.builder import METADATA, argument_attributes
from systile_dialect.constants import storage_dtype, uniform_value
from systile_dialect.definitions.table import axes_of
from systile_dialect.errors import UnsupportedError
from systile_dialect.lattice_type import known_extents
from systile_dialect.layout import Shape
from systile_dialect.locations import user_line
from systile_dialect.meshes import SHARDING, Meshes, Splits, manual_axes
from systile_dialect.traversal import (
    CONTROL_FLOW,
    body,
    functions,
    main_function,
    operations,
    terminator,
)
from systile_passes.layouts.groups import Groups
from systile_passes.layouts.minor_axes import minor_axes
from systile_passes.sparsity.marks import GUARD, SHORTCUT

_DONATIONS = ("tf.aliasing_output", "jax.buffer_donor", DONATED)
_ORDER = re.compile(r"\{(\d+(?:,\d+)*)")
_HINTS = {
    *("reshard", "sharding_constraint", "Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape"),
    *("LayoutConstraint", "annotate_device_placement", "shape_assertion"),
}
"""Ops and custom calls that at most change which share of a value a device has."""


def read_graph(prepared: Program, sizes: Mapping[str, int], scalars: Mapping[int, int]) -> Graph:
    """The graph of a prepared program, with its symbols at the given `sizes`.

    `scalars` are the values of integer arguments, by position, where those are known.
    """
    module, devices = with_shardings(prepared)
    sizes = {**prepared.signature.bucket, **sizes}  # A size that is set at run time may be full.
    return Graph(_Reader(module.operation, sizes, scalars).main(), devices, dict(sizes), module)


class _Reader:
    def __init__(
        self, module: ir.Operation, sizes: Mapping[str, int], scalars: Mapping[int, int]
    ) -> None:
        self._function = main_function(module)
        arguments = body(self._function).arguments
        self._counter = TripEstimator(module, sizes, {arguments[i]: n for i, n in scalars.items()})
        self._symbols = ir.SymbolTable(module)
        self._calling = {"main"}
        self._meshes = Meshes(module)
        self._sizes = sizes
        self._tensors: dict[ir.Value, Tensor] = {}
        self._sharded: dict[ir.Value, Sharded] = {}
        chosen = (minor_axes(Groups(function)) for function in functions(module))
        self._minor = {member.value: axes for each in chosen for member, axes in each.items()}

    def main(self) -> Block:
        main, source = Block(), body(self._function)
        described = zip(source.arguments, argument_attributes(self._function), strict=True)
        for index, (value, attributes) in enumerate(described):
            tensor = self._define(value, self._meshes.splits(attributes.get(SHARDING)), "argument")
            place = value.location
            tensor.name = place.name_str if isinstance(place, ir.NameLoc) else f"argument {index}"
            tensor.donated = any(name in attributes for name in _DONATIONS)
            tensor.order = _fixed_order(attributes, tensor)
            main.arguments.append(tensor)
        self._read(source, main)
        self._mark_results(main, terminator(source))
        return main

    def _mark_results(self, main: Block, end: ir.Operation) -> None:
        each = self._function.attributes.get("res_attrs", [()] * len(main.results))
        for index, (tensor, entries) in enumerate(zip(main.results, each, strict=True)):
            if tensor.donated:
                continue
            if tensor.role != "temporary":  # Each result has a buffer of its own.
                main.results[index] = copy = Tensor(tensor.dtype, tensor.shape)
                main.nodes.append(Vertex("copy", end, [tensor], [copy]))
                tensor = copy
            attributes = {entry.name: entry.attr for entry in entries}
            name = attributes["jax.result_info"].value if "jax.result_info" in attributes else ""
            tensor.role, tensor.name = "result", name or f"result {index}"
            tensor.minor = ()  # XLA lays out a result as it does an argument.
            tensor.order = _fixed_order(attributes, tensor) or tensor.order

    def _define(self, value: ir.Value, splits: Splits, role: Role = "temporary") -> Tensor:
        type_ = value.type
        extents: ex.Extents | None
        if not isinstance(type_, ir.RankedTensorType):  # Tokens and tuples hold no data.
            extents, dtype = (0,), np.dtype(bool)
        elif (extents := known_extents(type_)) is None:
            message = f"the size of this {type_} depends on the data, so it cannot be estimated"
            raise UnsupportedError(message, user_line(value.location))
        else:
            dtype = storage_dtype(type_.element_type)
        whole = tuple(ex.evaluate(extent, self._sizes) for extent in extents)
        self._sharded[value] = Sharded(whole, splits)
        tensor = self._tensors[value] = Tensor(dtype, local_shape(whole, splits), role)
        tensor.minor = self._minor.get(value, ())
        return tensor

    def _read(self, source: ir.Block, block: Block) -> None:
        *ops, end = operations(source)
        for op in ops:
            if op.name == "sdy.manual_computation":
                self._read_manual(op, block)
            elif op.name in ("func.call", "stablehlo.composite"):
                self._read_call(op, block)
            else:
                self._read_op(op, block)
        block.results = [self._tensors[value] for value in end.operands]

    def _read_op(self, op: ir.Operation, block: Block) -> None:
        name, kind = op.name, op.name.partition(".")[2]
        splits = self._meshes.result_splits(op)[: len(op.results)]
        results = [self._define(*pair) for pair in zip(op.results, splits, strict=True)]
        if kind == "constant" and not _is_uniform(op, results[0]):
            results[0].role = "constant"
            return
        node = Vertex(
            kind, op, [self._tensors[value] for value in op.operands], results, axes_of(op)
        )
        if name in LOCAL_PRODUCTS:
            self._read_product(node, block)
        elif name in CONTROL_FLOW:
            self._read_control_flow(node, splits)
        elif kind == "optimization_barrier":
            self._alias(op.results, op.operands)
            return
        elif kind in _HINTS or (kind == "custom_call" and text(op, "call_target_name") in _HINTS):
            for value, tensor, wanted in zip(op.results, node.operands, results, strict=False):
                self._tensors[value] = _resharded(tensor, wanted.shape, op, block)
            return
        elif kind == "custom_call":
            _fix_row_major([*node.operands, *results])
        block.nodes.append(node)

    def _read_product(self, node: Vertex, block: Block) -> None:
        values = (*node.op.operands[:2], node.op.result)
        rule = LOCAL_PRODUCTS[node.op.name]
        node.factors, shapes = rule(node.op, *(self._sharded[value] for value in values))
        for index, shape in enumerate(shapes):
            node.operands[index] = _resharded(node.operands[index], shape, node.op, block)

    def _read_control_flow(self, node: Vertex, splits: Sequence[Splits]) -> None:
        is_loop = node.kind == "while"
        for region in [node.op.regions[1]] if is_loop else node.op.regions:
            source = region.blocks[0]
            pairs = zip(source.arguments, splits, strict=False)
            node.blocks.append(inner := Block([self._define(*pair) for pair in pairs]))
            self._read(source, inner)
        marks = node.op.attributes
        node.is_shortcut = GUARD in marks or SHORTCUT in marks.get(METADATA, ())
        node.trips = self._counter.trips(node.op) if is_loop else 1
        node.captures = list(dict.fromkeys(t for inner in node.blocks for t in _captures(inner)))

    def _read_call(self, op: ir.Operation, block: Block) -> None:
        """Reads the callee's body in place of the call.

        Inlining leaves the calls that carry attributes of their own, and the recursive ones.
        """
        name = text(op, "callee") or text(op, "decomposition")
        callee = self._symbols[name]
        if name in self._calling or not len(callee.regions[0].blocks):
            message = f"@{name} calls itself or has no body, so its cost cannot be estimated"
            raise UnsupportedError(message, user_line(op.location))
        self._calling.add(name)
        source = body(callee)
        self._alias(source.arguments, op.operands)
        self._read(source, block)
        self._alias(op.results, terminator(source).operands)
        self._calling.remove(name)

    def _alias(self, values: Iterable[ir.Value], originals: Iterable[ir.Value]) -> None:
        for value, original in zip(values, originals, strict=True):
            self._tensors[value] = self._tensors[original]
            self._sharded[value] = self._sharded[original]

    def _read_manual(self, op: ir.Operation, block: Block) -> None:
        """Reads a `shard_map`, whose body already has each device's shapes along manual axes."""
        source = body(op)
        incoming = self._meshes.splits_of_each(
            op.attributes["in_shardings"], without=manual_axes(op)
        )
        for outer, inner, splits in zip(op.operands, source.arguments, incoming, strict=True):
            shape = self._define(inner, splits).shape
            self._tensors[inner] = _resharded(self._tensors[outer], shape, op, block)
        self._read(source, block)
        outgoing = self._meshes.result_splits(op)
        for value, splits, tensor in zip(op.results, outgoing, block.results, strict=True):
            self._define(value, splits)
            self._tensors[value] = tensor


def _resharded(tensor: Tensor, shape: Shape, op: ir.Operation, block: Block) -> Tensor:
    """`tensor` in another share of the whole: cut from what the device has, or gathered."""
    if tensor.shape == shape:
        return tensor
    wanted = replace(tensor, shape=shape, role="temporary", name="", donated=False, order=None)
    kind = "all_gather" if wanted.size > tensor.size else "slice"
    resized = [axis for axis, size in enumerate(shape) if tensor.shape[axis : axis + 1] != (size,)]
    block.nodes.append(Vertex(kind, op, [tensor], [wanted], resizing(len(shape), resized)))
    return wanted


def _captures(block: Block) -> list[Tensor]:
    own = {*block.arguments, *(tensor for node in block.nodes for tensor in node.results)}
    used = [tensor for node in block.nodes for tensor in (*node.operands, *node.captures)]
    return [tensor for tensor in (*used, *block.results) if tensor not in own]


def _is_uniform(constant: ir.Operation, tensor: Tensor) -> bool:
    """Whether a constant is a scalar or a splat, and so part of the code that uses it."""
    if tensor.size <= 1 or tensor.dtype.kind == "c":  # The bindings cannot open a complex one.
        return tensor.size <= 1 or uniform_value(constant.result) is not None
    return bool(getattr(constant.attributes["value"], "is_splat", False))


def _fix_row_major(tensors: Iterable[Tensor]) -> None:
    """Pins a custom call's temporaries to row-major order, as a hand-written kernel expects."""
    for tensor in tensors:
        if tensor.role == "temporary":
            tensor.order = tuple(reversed(range(len(tensor.shape))))


def _fixed_order(attributes: Mapping[str, ir.Attribute], tensor: Tensor) -> Shape | None:
    """The axis order, minor to major, that `mhlo.layout_mode` asks for, if it gives one."""
    mode = attributes.get("mhlo.layout_mode")
    match = mode is not None and _ORDER.match(mode.value)
    order = tuple(map(int, match[1].split(","))) if match else ()
    return order if order and sorted(order) == list(range(len(tensor.shape))) else None
