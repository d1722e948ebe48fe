"""Constants, between MLIR attributes and NumPy.

The bindings expose the bytes of native types only, and refuse even to return a complex attribute
(jaxlib 0.10 aborts if it is reached by index). Whatever they do not expose is read from its text.
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from systile_dialect import dtypes
from systile_dialect.dtypes import Array, DType
from systile_dialect.errors import InputError
from systile_dialect.lattice_type import decode, remembered
from systile_dialect.locations import user_line

_NUMBER = re.compile(r"0x[0-9A-Fa-f]+|true|false|[-+]?\d[\d.]*(?:[eE][-+]?\d+)?")
_DENSE = re.compile(r"dense<([^>]*)>")
# JAX passes a scalar through these on its way to an init or a padding value.
_SPELLINGS = {f"stablehlo.{name}" for name in ("constant", "broadcast_in_dim", "convert")}
_QUANTISED_STORAGE = re.compile(r"!quant\.uniform<([iu])(\d+)")


def storage_dtype(element_type: ir.Type) -> DType:
    """The dtype of an element type; for a quantised one, that of its integers."""
    if match := _QUANTISED_STORAGE.match(str(element_type)):
        return dtypes.from_mlir(("i" if match[1] == "i" else "ui") + match[2])
    return dtypes.from_mlir(element_type)


def _read_numbers(tokens: list[str], dtype: DType) -> Array:
    kind = dtypes.kind(dtype)
    if kind == "complex":
        return _read_numbers(tokens, np.empty(0, dtype).real.dtype).view(dtype)
    if kind == "bool":
        return np.array([token == "true" for token in tokens], dtype)
    if kind != "float":
        return np.array([int(token) % 2**64 for token in tokens], np.uint64).astype(dtype)
    values = np.array([0.0 if "x" in token else float(token) for token in tokens]).astype(dtype)
    for index, token in enumerate(tokens):
        if "x" in token:  # Infinities and NaNs are printed as their bits.
            values.view(f"u{dtype.itemsize}")[index] = int(token, 16)
    return values


def _read_text(text: str, dtype: DType) -> Array | None:
    match = _DENSE.search(text)
    if not match:
        return None
    if match[1].startswith('"0x'):
        return np.frombuffer(bytes.fromhex(match[1][3:-1]), dtype)
    return _read_numbers(_NUMBER.findall(match[1]), dtype)


def is_constant(value: ir.Value) -> bool:
    return isinstance(value, ir.OpResult) and value.owner.name == "stablehlo.constant"


def read_constant(op: ir.Operation, name: str = "value") -> Array:
    """The value of a constant op: read-only, and for a splat a view of one element."""
    tensor = op.result.type
    dtype = storage_dtype(tensor.element_type)
    if dtypes.kind(dtype) == "complex":
        copy = op.clone(ip=False)  # Printing in place would number every value of the function.
        flat = _read_text(copy.get_asm(use_local_scope=True), dtype)
        copy.erase()
    else:
        attribute = op.attributes[name]
        if (
            isinstance(attribute, ir.DenseElementsAttr)
            and dtype.isbuiltin == 1
            and dtype.kind != "b"
        ):
            flat = np.asarray(attribute).view(dtype)
        else:
            flat = _read_text(str(attribute), dtype)
    if flat is None:
        raise InputError(
            "this constant's value is not in the file (it was elided, or is kept in a resource); "
            "write the module again with its constants in full",
            user_line(op.location),
        )
    shape = tensor.shape
    if not shape:
        return flat.reshape(())
    return np.broadcast_to(flat.reshape(shape if flat.size != 1 else ()), shape)


def uniform_value(value: ir.Value) -> Any | None:
    """The one element of a constant scalar or splat; None for any other value."""
    if not isinstance(value, ir.OpResult):
        return None
    op = value.owner
    if op.name not in _SPELLINGS:
        return None
    tensor = value.type
    if (dtype := decode(tensor).dtype) is None:
        return None
    if op.name != "stablehlo.constant":
        return None if tensor.rank else exactly_as(uniform_value(op.operands[0]), dtype)
    if dtype.kind == "c":
        return _sole_element(read_constant(op))
    attribute = op.attributes["value"]
    if tensor.rank and not getattr(attribute, "is_splat", False):
        return None
    return remembered(("uniform", attribute), lambda: _sole_element(read_constant(op)))


def _sole_element(array: Array) -> Any | None:
    return array.flat[0] if array.size == 1 or (array.size and not any(array.strides)) else None


def exactly_as(values: Any | None, dtype: DType) -> Any | None:
    """An array or a scalar in another type, if every element converts with no rounding."""
    if values is None or values.dtype == dtype:
        return values
    if dtypes.kind(values.dtype) == "complex":
        return None
    # Every type converts to and from float64, and it holds each integer that is this small.
    with np.errstate(all="ignore"):
        wide = np.asarray(values).astype(np.float64)
        result = wide.astype(dtype)
    is_exact = result.astype(np.complex128 if dtype.kind == "c" else np.float64) == wide
    is_small = dtypes.kind(values.dtype) == "float" or bool((abs(wide) < 2**53).all())
    return result[()] if is_small and is_exact.all() else None


def dense_attribute(array: Array, tensor: ir.Type) -> ir.Attribute:
    """`array` as a constant of type `tensor`. An array of one element makes a splat."""
    if array.size == 0 or 0 in tensor.shape:
        return ir.DenseElementsAttr.get(np.empty(0, np.uint8), type=tensor)
    flat = np.ascontiguousarray(array).reshape(-1)
    if flat.dtype == bool:
        return ir.DenseElementsAttr.get(flat, type=tensor)
    return ir.DenseElementsAttr.get(flat.view(np.uint8), type=tensor)


def scalar_attribute(value: Any) -> ir.Attribute:
    """A NumPy scalar as a typed attribute; a complex one as a list of its two parts."""
    kind = dtypes.kind(value.dtype)
    if kind == "complex":
        return ir.ArrayAttr.get([scalar_attribute(value.real), scalar_attribute(value.imag)])
    if kind == "bool":
        return ir.BoolAttr.get(bool(value))
    name = dtypes.mlir_name(value.dtype)
    if kind == "float":
        return ir.FloatAttr.get(ir.Type.parse(name), float(value))
    return ir.Attribute.parse(f"{int(value)} : {name}")


def read_scalar(attribute: ir.Attribute) -> Any | None:
    """The inverse of `scalar_attribute`; None for an attribute of any other form."""
    if isinstance(attribute, ir.ArrayAttr):
        parts = [read_scalar(part) for part in attribute]
        if len(parts) != 2 or not all(isinstance(p, np.float32 | np.float64) for p in parts):
            return None
        pair = np.array(parts)
        return pair.view(f"c{2 * pair.itemsize}")[0]
    if isinstance(attribute, ir.BoolAttr):
        return np.bool_(attribute.value)
    if isinstance(attribute, ir.FloatAttr | ir.IntegerAttr) and dtypes.is_known(attribute.type):
        return _read_number(str(attribute).partition(" ")[0], dtypes.from_mlir(attribute.type))
    return None


@lru_cache(maxsize=256)
def _read_number(token: str, dtype: DType) -> Any:
    return _read_numbers([token], dtype)[0]
