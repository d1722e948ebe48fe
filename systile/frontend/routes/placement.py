"""Where a call of a dynamic function runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import gcd, lcm
from typing import Any, NamedTuple

import jax
from jax.sharding import NamedSharding, PartitionSpec, make_single_device_sharding

from systile.dynamic.resizing import shard_counts
from systile.frontend.routes.calls import Invocation
from systile.jax_internals import default_device, lowering_platform
from systile_dialect.extent import Extents, as_line


class Whereabouts(NamedTuple):
    """The devices and shardings of a call's arguments, and of its surroundings."""

    leaves: tuple[Any, ...]
    """The sharding of each leaf that is committed to one, or that `in_shardings` gives one."""
    ambient: Any
    """The mesh that is set, or the sharding or device that the options name, or the default."""
    lowered_for: str | None = None
    """A platform in place of the devices' own, for a program that is only checked or simulated."""

    @classmethod
    def of(cls, call: Invocation, options: Mapping[str, Any]) -> Whereabouts:
        """`options` are those of `jax.jit`."""
        leaves = [x.sharding if getattr(x, "_committed", False) else None for x in call.leaves]
        mesh = jax.sharding.get_mesh()
        if "in_shardings" in options:
            asked = call.by_leaf(shardings_by_position(call, options), "in_shardings")
            pairs = zip(leaves, asked, strict=True)
            leaves = [own or _as_sharding(wanted, mesh) for own, wanted in pairs]
        results = (_as_sharding(s, mesh) for s in jax.tree.leaves(options.get("out_shardings")))
        named = next(filter(None, results), None) or options.get("device")
        if not named and (backend := options.get("backend")):
            named = jax.local_devices(backend=backend)[0]
        return cls(tuple(leaves), named or (default_device() if mesh.empty else mesh))

    def home(self, mesh: Any = None) -> Any:
        """Where the arrays go that the caller has not placed; None for the default device.

        `mesh` is one that the function itself names.
        """
        places = [*filter(None, self.leaves), mesh or self.ambient]
        place = max(places, key=lambda each: len(_devices(each)))
        if isinstance(mesh := getattr(place, "mesh", place), jax.sharding.Mesh):
            return NamedSharding(mesh, PartitionSpec())
        if len(devices := _devices(place)) > 1:
            return NamedSharding(jax.sharding.Mesh(devices, "devices"), PartitionSpec())
        is_default = place == default_device()
        return None if is_default else make_single_device_sharding(devices[0])

    @property
    def is_partitioned(self) -> bool:
        return any(len(_devices(each)) > 1 for each in {*self.leaves, self.ambient} if each)

    @property
    def platform(self) -> str:
        """The platform that JAX would lower the call for."""
        device = _devices(next(filter(None, self.leaves), self.ambient))[0]
        return self.lowered_for or lowering_platform(device)

    def units(self, extents: Sequence[Extents]) -> dict[str, int]:
        """For each symbol along a sharded axis, the number that its sizes are multiples of."""
        units: dict[str, int] = {}
        for sharding, shape in zip(self.leaves, extents, strict=True):
            for extent, count in zip(shape, shard_counts(sharding, len(shape)), strict=True):
                match as_line(extent):
                    case name, scale, 0 if scale % count:
                        units[name] = lcm(units.get(name, 1), count // gcd(scale, count))
        return units


def shardings_by_position(call: Invocation, options: Mapping[str, Any]) -> dict[Any, Any]:
    """The option `in_shardings`, which skips the static arguments, for each positional one."""
    given, static = options["in_shardings"], {place for place, _, _ in call.static}
    count = len(call.tree.children()[0].children())
    positions = [position for position in range(count) if position not in static]
    is_listed = type(given) in (tuple, list)
    return dict(zip(positions, given if is_listed else [given] * count, strict=False))


def _as_sharding(given: Any, mesh: Any) -> Any:
    if isinstance(given, PartitionSpec):
        return None if mesh.empty else NamedSharding(mesh, given)
    sharding = getattr(given, "sharding", given)
    return sharding if isinstance(sharding, jax.sharding.Sharding) else None


def _devices(place: Any) -> list[Any]:
    if isinstance(mesh := getattr(place, "mesh", place), jax.sharding.Mesh):
        return list(mesh.devices.flat)
    return sorted(getattr(place, "device_set", [place]), key=lambda device: device.id)
