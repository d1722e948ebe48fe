"""The way out where a bucket would change the answer: compiling for the exact shape."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile.bytecode import as_bytecode
from systile_dialect import builder
from systile_dialect.context import new_context
from systile_dialect.definitions.transforms import settle_fft_lengths
from systile_dialect.errors import InputError, SystileError
from systile_dialect.extent import shape_at
from systile_dialect.lattice_type import dtype_of, extents_of, is_dynamic, logical_type
from systile_dialect.ops import ExtentOp
from systile_dialect.signature import Signature
from systile_dialect.traversal import body, defined_by, main_function, walk
from systile_passes.dynamic_shards import CloseShards, has_open_shards
from systile_passes.logical import interpose

_NOT_THE_USERS = ("systile", "jax", "contextlib")


class ExactShapeWarning(UserWarning):
    """A dynamic program is compiled again for each shape."""


def warn_of_exact_shapes(
    reason: SystileError, way_out: str = "compiling for each exact shape"
) -> None:
    """Warns at the innermost line that is neither systile's nor JAX's."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    ours = takewhile(lambda name: name.partition(".")[0] in _NOT_THE_USERS, modules)
    message = f"{reason}; {way_out} instead"
    warnings.warn(message, ExactShapeWarning, stacklevel=len(list(ours)) + 1)


def specialise(module: ir.Module, signature: Signature, arrays: Sequence[Any]) -> ir.Module:
    """A static module for the shapes of these arrays. The given `?` module is used up."""
    from systile.jax_internals import refine_shapes

    main = main_function(module.operation)
    scalars, sizes = signature.scalars, signature.bind(arrays)
    with module.context, main.location:
        _forget_extents(main, sizes)
        with ir.InsertionPoint.at_block_begin(body(main)):
            pairs = zip(body(main).arguments, arrays, strict=True)
            for index, (argument, array) in enumerate(pairs):
                if index in scalars:
                    argument.replace_all_uses_with(builder.constant(array))
                elif is_dynamic(argument):
                    interpose(argument, partial(builder.apply, "convert"))
                    argument.set_type(logical_type(array.shape, argument.type.element_type))
        builder.update_function_type(main)
        CloseShards().run(module.operation)
    try:
        refined = refine_shapes(as_bytecode(module.operation))
    except RuntimeError as error:
        shapes = ", ".join(str(list(array.shape)) for array in arrays)
        reason = str(error).partition("\n")[0]
        raise InputError(f"the program does not take the shapes {shapes}: {reason}") from None
    static = ir.Module.parse(refined, new_context())
    settle_fft_lengths(static.operation)
    return static


def _forget_extents(main: ir.Operation, sizes: Mapping[str, int]) -> None:
    """Leaves plain StableHLO: bare `?` dimensions, and a constant for each `systile.extent`."""
    # jaxlib 0.10 crashes if it has to refine the shapes of a `shard_map`.
    settles = has_open_shards(main)
    for op in (main, *walk(main)):
        for value in filter(is_dynamic, defined_by(op)):
            shape = shape_at(extents_of(value), sizes) if settles else value.type.shape
            value.set_type(ir.RankedTensorType.get(shape, value.type.element_type))
        if op.name == ExtentOp.NAME:
            numbers = np.array(shape_at(ExtentOp(op).values, sizes))
            with ir.InsertionPoint(op):
                fixed = builder.constant(numbers.astype(dtype_of(op.result)), op.result.type)
            builder.replace(op, [fixed])
