"""JAX's `Lowered` and `Exported`, as modules that take the function's own flat arguments."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxlib.mlir import ir

from systile.bytecode import as_bytecode, parse_bytecode, parse_trusted
from systile.loading.effects import detach_from_host
from systile.platforms import default_platform
from systile_dialect import builder, dtypes
from systile_dialect.attributes import kind_of
from systile_dialect.context import new_context
from systile_dialect.errors import InputError, UnsupportedError
from systile_dialect.extent import format_extents, parse_extents, symbol
from systile_dialect.ops import ExtentOp
from systile_dialect.traversal import body, find_all, functions, main_function, terminator
from systile_passes.normalise import SHAPE

if TYPE_CHECKING:
    import jax

_GLOBAL = "jax.global_constant"


def from_lowered(lowered: jax.stages.Lowered) -> ir.Module:
    import jax

    from systile.jax_internals import lowered_arguments

    theirs: Any = lowered.compiler_ir("stablehlo")
    module = parse_trusted(as_bytecode(theirs.operation), new_context())
    _name_sizes(main_function(module.operation))
    _tidy_dynamic_windows(module.operation)
    constants, kept = lowered_arguments(lowered)
    _restore_arguments(module, constants, jax.tree.leaves(lowered.args_info), kept)
    return module


def _name_sizes(main: ir.Operation) -> None:
    """Replaces the size arguments that JAX puts first in `main` with `systile.extent` ops."""
    block, marks = body(main), builder.argument_attributes(main)
    names = [mark[_GLOBAL].value for mark in marks if _GLOBAL in mark]
    names = [name for name in names if name and not name.startswith("_")]
    with main.context, main.location, ir.InsertionPoint.at_block_begin(block):
        pairs = zip(names, block.arguments, strict=False)
        sizes = [ExtentOp.build((symbol(name),), size.type) for name, size in pairs]
        builder.replace_arguments(main, dict(enumerate(sizes)))


def _tidy_dynamic_windows(module: ir.Operation) -> None:
    """Does what `jax.export` would, without which XLA cannot give these ops a static shape."""
    for op in find_all(module, "stablehlo.custom_call"):
        if kind_of(op).startswith("@stablehlo.dynamic_"):
            for name in list(op.attributes):
                if str(op.attributes[name]) in ("[]", "false"):
                    del op.attributes[name]
    for block in map(body, functions(module)):
        if terminator(block).name == "stablehlo.return":
            builder.set_returned(block, terminator(block).operands)


def from_exported(exported: jax.export.Exported, platform: str | None = None) -> ir.Module:
    module = parse_trusted(exported.mlir_module_serialized, new_context())
    return _as_called(module, exported, platform)


def parse_export(data: bytes, name: str, platform: str | None = None) -> ir.Module:
    """The module in a file that holds `Exported.serialize()`."""
    import jax

    try:
        exported = jax.export.deserialize(bytearray(data))
    except Exception as error:  # A damaged flatbuffer can fail in any way.
        raise InputError(f"cannot read {name} as a jax.export file: {error}") from None
    module = parse_bytecode(exported.mlir_module_serialized, name, new_context())
    return _as_called(module, exported, platform)


def _as_called(module: ir.Module, exported: jax.export.Exported, platform: str | None) -> ir.Module:
    """Of several platforms, takes the given one, or the default device's, or the first."""
    platform_index = []
    if len(platforms := exported.platforms) > 1:
        wanted = (each for each in (platform, default_platform()) if each in platforms)
        platform_index = [np.int32(platforms.index(next(wanted, platforms[0])))]
    _restore_arguments(module, platform_index, exported.in_avals, exported.module_kept_var_idx)
    return module


def stored_form(value: Any) -> Any:
    """An array or its description as the module sees it: a PRNG key becomes its integers."""
    import jax

    if not jax.numpy.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
        return value
    if isinstance(value, jax.Array):
        return jax.random.key_data(value)
    one = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct((), value.dtype))
    return jax.ShapeDtypeStruct((*value.shape, *one.shape), one.dtype)


def from_stored(data: Any, dtype: Any) -> Any:
    """Undoes `stored_form`: if `dtype` is that of random keys, their integers become keys again."""
    import jax

    from systile.dynamic.resizing import is_key

    return jax.random.wrap_key_data(data, dtype=dtype) if is_key(dtype) else data


def _restore_arguments(
    module: ir.Module, constants: Sequence[Any], arguments: Sequence[Any], kept: Collection[int]
) -> None:
    """Makes `main` take all `arguments`, where JAX's takes `constants` and the `kept` ones."""
    detach_from_host(module.operation)
    main = main_function(module.operation)
    block = body(main)
    if len(block.arguments) != len(constants) + len(kept) or max(kept, default=-1) >= len(
        arguments
    ):
        raise UnsupportedError(
            "the function closes over a jax.Ref, but a program has no state: make it an argument"
        )
    with module.context, main.location, ir.InsertionPoint.at_block_begin(block):
        old = list(zip(block.arguments, builder.argument_attributes(main), strict=True))
        values, attributes, used = [], [], iter(old[len(constants) :])
        for (hidden, _), constant in zip(old, constants, strict=False):
            value = np.asarray(stored_form(constant), dtypes.from_mlir(hidden.type.element_type))
            values.append(builder.constant(value, hidden.type))
        for index, argument in enumerate(map(stored_form, arguments)):
            if index in kept:
                previous, own = next(used)
                values.append(block.add_argument(previous.type, previous.location))
            else:
                own = {}
                block.add_argument(_tensor_type(argument), main.location)
            attributes.append(own | _shape_attribute(argument.shape))
        builder.replace_arguments(main, dict(enumerate(values)))
        builder.set_argument_attributes(main, attributes)
        builder.update_function_type(main)


def _tensor_type(argument: Any) -> ir.Type:
    import jax

    dtype = np.dtype(bool if argument.dtype == jax.dtypes.float0 else argument.dtype)
    sizes = "".join(f"{size if isinstance(size, int) else '?'}x" for size in argument.shape)
    return ir.Type.parse(f"tensor<{sizes}{dtypes.mlir_name(dtype)}>")


def _shape_attribute(shape: Sequence[Any]) -> dict[str, str]:
    """The user's names for the `?` dimensions. Without them, inference invents its own."""
    if not all(isinstance(size, int) for size in shape):
        with suppress(InputError):
            return {SHAPE: format_extents(parse_extents(format_extents(shape)))}
    return {}
