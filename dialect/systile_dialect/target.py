"""A target: the tiles that a device wants, its matrix unit and its memories."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import cast, get_args

from numpy.typing import DTypeLike

from systile_dialect import dtypes
from systile_dialect.block_limits import BlockLimits
from systile_dialect.dtypes import DType
from systile_dialect.errors import InputError
from systile_dialect.hardware import Hardware, MatrixUnit, tpu_hardware
from systile_dialect.layout import Layout, Shape, element_type, whole_numbers
from systile_dialect.tilings import Role, Tile, Tiling, as_tile

__all__ = ["Hardware", "MatrixUnit", "Role", "Target"]


@dataclass(frozen=True)
class Target:
    """A geometry to compile for, as plain data. `Target("tiny", tile=(2, 4))` is a whole one."""

    name: str
    tile: Tile
    """Rows x columns for 32-bit elements: on a TPU, sublanes x lanes."""
    matrix_unit: MatrixUnit = field(default=cast(MatrixUnit, None))
    """By default, one square array as wide as the tile."""
    tiling: Tiling = field(default_factory=Tiling, kw_only=True)
    """How the tile varies with element type, shape and role. By default it does not."""
    hardware: Hardware | str = field(default_factory=Hardware, kw_only=True)
    """The device's figures, or a TPU version such as `v5e` to look them up in JAX on first use."""
    limits: BlockLimits | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        tile = as_tile(self.tile)
        object.__setattr__(self, "tile", tile)
        if self.matrix_unit is None:
            object.__setattr__(self, "matrix_unit", MatrixUnit(tile[1], tile[1]))
        for name, kinds in _FIELD_TYPES.items():
            if not isinstance(value := getattr(self, name), kinds):
                raise InputError(f"a target's {name} must be a {kinds[0].__name__}, not {value!r}")

    def __str__(self) -> str:
        return self.name

    def layout(self, dtype: DTypeLike, shape: Sequence[int], role: Role = "value") -> Layout:
        """The row-major layout of a plain value, or of a product's operand or accumulator."""
        return _layout(
            self.tiling, self.tile, element_type(dtype), whole_numbers(shape, "the shape"), role
        )

    def contraction_multiple(self, dtype: DTypeLike) -> int:
        """What the contracted axis of a product of `dtype` operands is padded to a multiple of."""
        return self.tiling.contraction_multiple(self.tile, element_type(dtype))

    def verify_product(self, dtype: DTypeLike, m: int, n: int, k: int) -> None:
        """Checks that an [m, k] x [k, n] tile of work is whole steps of the matrix unit."""
        steps = (*self.tile, self.contraction_multiple(dtype))
        for name, size, step in zip("MNK", (m, n, k), steps, strict=True):
            if size < 1 or size % step:
                raise InputError(
                    f"on {self}, {name} of a {element_type(dtype)} product's tile must be "
                    f"a positive multiple of {step}, but is {size}"
                )

    @property
    def figures(self) -> Hardware:
        """Memories and peak rates. For a TPU, the first use imports JAX's table."""
        return tpu_hardware(self.hardware) if isinstance(self.hardware, str) else self.hardware

    @property
    def vector_ops_per_second(self) -> float:
        """Beside each matrix unit, one op on a whole vector register a cycle."""
        return prod(self.tile) * self.matrix_unit.count * self.matrix_unit.clock_hz

    def is_too_wide(self, dtype: DType) -> bool:
        """Whether the matrix unit can neither take this type nor round it to one of its own."""
        parts = 2 if dtypes.kind(dtype) == "complex" else 1
        is_wide = dtypes.bits(dtype) // parts > (8 if dtypes.is_integer(dtype) else 32)
        return is_wide and not self.matrix_unit.is_native(dtype)

    def peak_ops_per_second(self, dtype: DTypeLike) -> float:
        """The peak rate of a product, for one pass.

        A type with no rate of its own runs at bf16's. If it is too wide for that, it runs on the
        vector unit, where 64 bits take four ops.
        """
        dtype, rates = element_type(dtype), dict(self.figures.ops_per_second)
        otherwise = rates.get("bf16", self.matrix_unit.ops_per_second)
        if self.is_too_wide(dtype):
            otherwise = self.vector_ops_per_second / (4 if dtypes.bits(dtype) > 32 else 1)
        return rates.get(dtypes.xla_name(dtype), otherwise)


_FIELD_TYPES: dict[str, tuple[type, ...]] = {
    "name": (str,),
    "matrix_unit": (MatrixUnit,),
    "tiling": (Tiling,),
    "hardware": (Hardware, str),
    "limits": (BlockLimits, type(None)),
}


@lru_cache(maxsize=1 << 14)
def _layout(tiling: Tiling, tile: Tile, dtype: DType, shape: Shape, role: Role) -> Layout:
    if role not in get_args(Role):
        raise InputError(f"a role must be one of {', '.join(get_args(Role))}, but is {role!r}")
    return Layout(
        dtype,
        shape,
        tuple(reversed(range(len(shape)))),
        tiling.tiles(tile, dtype, shape, role),
        element_bits=tiling.element_bits(dtype),
    )
