"""Reading a jaxpr."""

from collections.abc import Iterator
from typing import Any

from systile_dialect.collecting import reachable


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation, each before those of the jaxprs that it holds. A shared jaxpr comes once."""
    from jax.extend.core import jaxprs_in_params

    def held_by(outer: Any) -> Iterator[Any]:
        return (inner for step in outer.eqns for inner in jaxprs_in_params(step.params))

    return (step for each in reachable([jaxpr], held_by) for step in each.eqns)


def mesh_in(jaxpr: Any) -> Any:
    """The first mesh of real devices that a `shard_map` or a sharding in the jaxpr names."""
    import jax

    values = (value for step in equations(jaxpr) for value in step.params.values())
    each = (one for value in values for one in (value if type(value) is tuple else (value,)))
    # Some values are symbolic sizes, which must not be asked anything.
    meshes = (one.mesh if type(one) is jax.sharding.NamedSharding else one for one in each)
    real = (mesh for mesh in meshes if type(mesh) is jax.sharding.Mesh and not mesh.empty)
    return next(real, None)
