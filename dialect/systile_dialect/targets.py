"""The targets that have names."""

import re
from typing import Any, NamedTuple

from systile_dialect import dtypes
from systile_dialect.block_limits import BlockLimits, TransferLimit
from systile_dialect.errors import InputError
from systile_dialect.hardware import Hardware, MatrixUnit, jax_tpu_table
from systile_dialect.target import Target
from systile_dialect.tilings import InstructionTiling, TpuTiling, VectorTiling

DEFAULT_TARGET = "tpu-v5e"
"""For whatever needs a named target, and is given none."""


class _Tpu(NamedTuple):
    """What compiling needs to know of a TPU device. The other figures stay in JAX's table."""

    generation: int
    sublanes: int
    side: int
    units: int
    megahertz: float
    narrow_types: tuple[str, ...] = ()
    memory: tuple[float, int] | None = None
    """What the passes weigh: HBM's GB/s, and the MiB on the chip."""


_INTEGERS = ("s4", "s8", "u4", "u8")
_V5_TYPES = (*_INTEGERS, "f8e4m3b11fnuz", "f8e5m2")
_FP8 = ("f8e4m3fn", "f8e5m2")

# A copy of JAX's geometry, so that tiling need not wait to import it. A test compares the two.
# Clocks are not published from v6e on: those are the ones at which the arrays reach the bf16 peak.
_TPUS = {
    "v2": _Tpu(2, 8, 128, 1, 700, memory=(358, 16)),
    "v3": _Tpu(3, 8, 128, 2, 940, memory=(412.5, 16)),
    "v4i": _Tpu(4, 8, 128, 4, 1050, memory=(614, 16)),
    "v4": _Tpu(4, 8, 128, 8, 1050, memory=(1230, 32)),
    "v5e": _Tpu(5, 8, 128, 4, 1500, _V5_TYPES, memory=(820, 128)),
    "v5p": _Tpu(5, 8, 128, 8, 1750, _V5_TYPES, memory=(2460, 128)),
    "v6e": _Tpu(6, 8, 256, 2, 3510, _V5_TYPES, memory=(1640, 128)),
    "7": _Tpu(7, 8, 256, 2, 4406, _FP8, memory=(3700, 64)),
    "7x": _Tpu(7, 8, 256, 2, 4406, _FP8, memory=(3700, 64)),
    "8i": _Tpu(8, 8, 256, 2, 2100, _FP8, memory=(4300, 192)),
    "8t": _Tpu(8, 16, 256, 2, 3800, _FP8, memory=(6400, 128)),
}

# Versions as `device_kind` and Google's documentation also spell them.
_ALIASES = {"4lite": "4i", "5lite": "5e", "5litepod": "5e", "5": "5p", "6lite": "6e"}


def _tpu_target(version: str, tpu: _Tpu) -> Target:
    types = ("bf16", *tpu.narrow_types)
    unit = MatrixUnit(tpu.side, tpu.side, tpu.units, tpu.megahertz * 1e6, types, "tpu")
    tiling = TpuTiling(tpu.generation)
    return Target(f"tpu-{version}", (tpu.sublanes, 128), unit, tiling=tiling, hardware=version)


def _tpu_from_jax(info: Any) -> _Tpu:
    side = info.mxu_column_size
    return _Tpu(
        info.generation,
        info.num_sublanes,
        side,
        info.num_mxus * info.num_cores,
        info.bf16_ops_per_second / (2e6 * side * side * info.num_mxus),
        tuple(
            dtypes.xla_name(dtype)
            for dtype in dtypes.ALL
            if 4 <= dtypes.bits(dtype) <= 8 and info.is_matmul_supported(dtype, dtype)
        ),
    )


def _tensor_core_target(
    name: str,
    tile: tuple[int, int],
    count: int,
    clock_hz: float,
    memory: tuple[int, float, int],
    *,
    vnni: bool = False,
    limits: BlockLimits | None = None,
) -> Target:
    """A device whose units do 256 bf16 multiply-adds a cycle, and twice that at half the bits."""
    speeds = {"f32": 0.5, "bf16": 1, "f16": 1, "s8": 2, "u8": 2, "s4": 4, "u4": 4}
    unit = MatrixUnit(16, 16, count, clock_hz, tuple(speeds), "tf32")
    rates = {dtype: speed * unit.ops_per_second for dtype, speed in speeds.items()}
    # Both devices publish a sixteenth of the bf16 rate for f32 and f64, and have as many lanes
    # for 32-bit integers. A 64-bit integer product takes four of those.
    wide = unit.ops_per_second / 16
    rates |= dict.fromkeys(("f64", "s16", "u16", "s32", "u32"), wide)
    rates |= dict.fromkeys(("s64", "u64"), wide / 4)
    hardware = Hardware(*memory, ops_per_second=rates, exact_f32_ops_per_second=wide)
    return Target(
        name, tile, unit, tiling=InstructionTiling(vnni), hardware=hardware, limits=limits
    )


def cpu_target(vector_bytes: int = 32) -> Target:
    """A CPU with vectors of 16 bytes (NEON), 32 (AVX2) or 64 (AVX-512)."""
    if vector_bytes < 4 or vector_bytes % 4:
        raise InputError(f"a vector must be a multiple of 4 bytes wide, but is {vector_bytes}")
    name = "cpu" if vector_bytes == 32 else f"cpu-{vector_bytes}"
    return Target(name, (1, vector_bytes // 4), tiling=VectorTiling())


_XE_LIMITS = BlockLimits(
    registers=256,
    register_bytes=64,
    transfers=(
        TransferLimit("load", rows=32, row_bytes=64, total_bytes=2048),
        TransferLimit("transposed_load", rows=32, row_bytes=32, total_bytes=2048),
        TransferLimit("vnni_load", rows=32, row_bytes=64, total_bytes=2048, row_elements=16),
        TransferLimit("store", rows=8, row_bytes=64, total_bytes=512),
    ),
)

_TARGETS = {
    target.name: target
    for target in (
        *(_tpu_target(version, tpu) for version, tpu in _TPUS.items()),
        # The figures are those of an NVIDIA A100 80GB SXM and an Intel Data Center GPU Max 1100.
        _tensor_core_target("gpu", (16, 8), 432, 1.41e9, (80 << 30, 2039e9, 40 << 20)),
        _tensor_core_target(
            "xe",
            (8, 16),
            448,
            1.55e9,
            (48 << 30, 1228.8e9, 108 << 20),
            vnni=True,
            limits=_XE_LIMITS,
        ),
        cpu_target(),
    )
}


class MemoryFigures(NamedTuple):
    bytes_per_second: float | None
    on_chip_bytes: int | None


def memory_figures(target: Target) -> MemoryFigures:
    """Two of `target.figures`, without the wait for JAX's table."""
    tpu = _TPUS.get(target.hardware) if isinstance(target.hardware, str) else None
    if tpu and tpu.memory:
        gigabytes_per_second, mebibytes = tpu.memory
        return MemoryFigures(gigabytes_per_second * 1e9, mebibytes << 20)
    return MemoryFigures(target.figures.hbm_bytes_per_second, target.figures.vmem_bytes)


def target_names() -> tuple[str, ...]:
    return tuple(_TARGETS)


def get_target(name_or_target: str | Target) -> Target:
    """The target of that name, or `jax.Device`. `tpu-7x`, `tpu-v7x` and `TPU7x` are one name."""
    if isinstance(name_or_target, Target):
        return name_or_target
    if hasattr(name_or_target, "device_kind"):
        return target_for_device(name_or_target)
    name = name_or_target.strip().lower() if isinstance(name_or_target, str) else ""
    target = _TARGETS.get(name) or _find_tpu(name)
    if target is None:
        raise InputError(
            f"unknown target {name_or_target!r}; known targets: {', '.join(target_names())}"
        )
    return target


def target_for_device(device: Any) -> Target:
    """The geometry of a `jax.Device`."""
    platform = device.platform.lower()
    if platform == "tpu":
        return get_target(device.device_kind)
    if platform == "cpu":
        return _TARGETS["cpu"]
    is_intel = platform in ("sycl", "xpu", "oneapi") or "intel" in device.device_kind.lower()
    return _TARGETS["xe" if is_intel else "gpu"]


def _find_tpu(name: str) -> Target | None:
    match = re.fullmatch(r"tpuv?(\d\w*)", re.sub(r"[-_ ]", "", name))
    if not match:
        return None
    number = _ALIASES.get(match[1], match[1])
    for version in (number, f"v{number}"):
        if version in _TPUS:
            return _TARGETS[f"tpu-{version}"]
    # The installed JAX may know a chip that is newer than the table above.
    for version, info in jax_tpu_table().items():
        if version.removeprefix("v") == number:
            return _tpu_target(version, _tpu_from_jax(info))
    return None
