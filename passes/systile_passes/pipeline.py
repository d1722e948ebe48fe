"""The order of the passes. Importing this registers them all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from systile_dialect.target import Target
from systile_passes.base import Pass
from systile_passes.cpu_faults import HAS_CPU_FAULTS, AvoidCpuFaults
from systile_passes.find_sharded_axes import FindShardedAxes
from systile_passes.fold_relayouts import FoldRelayouts
from systile_passes.infer_extents import InferExtents
from systile_passes.insert_masks import InsertMasks
from systile_passes.loop_shortcuts import LoopShortcuts
from systile_passes.lower_lattice import LowerLattice
from systile_passes.normalise import Normalise
from systile_passes.outline_shards import OutlineShards
from systile_passes.pack_constants import PackConstants
from systile_passes.skip_dead_tiles import SkipDeadTiles
from systile_passes.tile_tensors import TileTensors
from systile_passes.verify_dead_tiles import VerifyDeadTiles
from systile_passes.verify_padding import VerifyPadding
from systile_passes.widen_products import WidenProducts

Passes = list[Pass | str]


def preparing_passes() -> Passes:
    return [OutlineShards(), Normalise(), InferExtents()]


def tiling_passes(
    target: Target | str | None,
    *,
    strict: bool = False,
    bucket: Mapping[str, int] | None = None,
    origins: bool = False,
    platform: str | None = None,
) -> Passes:
    """From a prepared module to verified tile-lattice form.

    With no target, dead tiles are skipped only on a `platform` whose costs are known.
    """
    sizes = tuple(f"{name}={size}" for name, size in (bucket or {}).items())
    return _around(TileTensors(target or "none", strict, sizes, origins), platform)


def _around(tile: TileTensors, platform: str | None) -> Passes:
    after: Passes = [FoldRelayouts(), InsertMasks(), PackConstants(), *verifying_passes()]
    return [FindShardedAxes(), *_skipping(tile, platform), tile, *after]


def _skipping(tile: TileTensors, platform: str | None) -> Passes:
    if tile.target != "none":
        return [SkipDeadTiles(origins=tile.origins)]
    return [SkipDeadTiles("cpu", origins=tile.origins)] if platform == "cpu" else []


def verifying_passes() -> Passes:
    return [VerifyPadding(), VerifyDeadTiles()]


def lowering_passes(
    platforms: Sequence[str] = (), *, tuned: bool = False, dynamic: bool = False
) -> Passes:
    """From tile-lattice form to StableHLO that is right on each of `platforms`.

    `tuned` is for a module with no target: it gets the forms that run fastest on its platform.
    """
    repairs: Passes = [AvoidCpuFaults()] if HAS_CPU_FAULTS and "cpu" in platforms else []
    if not tuned or tuple(platforms) != ("cpu",):
        return [*repairs, LowerLattice()]
    # Only once it is lowered has a dynamic module shapes that can be cut into strips.
    late: Passes = [LowerLattice(), SkipDeadTiles("cpu"), VerifyDeadTiles()] if dynamic else []
    return [*repairs, *late, LoopShortcuts(), LowerLattice(), WidenProducts()]


def compile_passes(
    target: Target | str | None, *, strict: bool = False, platforms: Sequence[str] = ()
) -> Passes:
    """The whole way, from StableHLO to StableHLO."""
    platform = platforms[0] if len(platforms) == 1 else None
    tiling = tiling_passes(target, strict=strict, platform=platform)
    return [*preparing_passes(), *tiling, *lowering_passes(platforms, tuned=not target)]


@dataclass(frozen=True)
class Tile:
    """From StableHLO to verified tile-lattice form. The options are those of the tiling pass."""

    target: str = "tpu-v5e"
    strict: bool = False
    bucket: tuple[str, ...] = ()

    def passes(self) -> Passes:
        tile = TileTensors(self.target, self.strict, self.bucket)
        return [*preparing_passes(), *_around(tile, None)]


@dataclass(frozen=True)
class Compile(Tile):
    """From StableHLO, through tile-lattice form, to StableHLO with explicit padding."""

    def passes(self) -> Passes:
        return [*super().passes(), *lowering_passes()]


PIPELINES: dict[str, type[Tile]] = {"systile-tile": Tile, "systile-compile": Compile}
