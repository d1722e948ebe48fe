"""Which tiles a lattice has, which its results get, and which lattices go together."""

from __future__ import annotations

from dataclasses import dataclass, replace

from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError
from systile_dialect.layout import Layout
from systile_dialect.signature import describe
from systile_dialect.target import Role, Target
from systile_dialect.targets import DEFAULT_TARGET, get_target


@dataclass(frozen=True)
class Geometry:
    """A layout, the target that it is meant for, and who chose it."""

    layout: Layout
    target: Target
    role: Role | None
    """The role for which the target chose the layout, or None if the user chose it."""

    @classmethod
    def of(cls, layout: Layout | str, target: str | Target) -> Geometry:
        given = layout if isinstance(layout, Layout) else Layout.parse(layout)
        return cls(given, get_target(target), None)

    @classmethod
    def choose(
        cls,
        dense: Array,
        target: str | Target | Layout,
        role: Role,
        layout: Layout | str | None,
        usual_target: str | Target = DEFAULT_TARGET,
    ) -> Geometry:
        """The geometry for `dense`: `layout` if it is given, else the target's tiles for `role`.

        A layout may also be passed as `target`. The target is then `usual_target`.
        """
        if isinstance(target, Layout) or (isinstance(target, str) and "{" in target):
            return cls.choose(dense, usual_target, role, layout or str(target))
        target = get_target(target)
        if layout is None:
            return cls(target.layout(dense.dtype, dense.shape, role), target, role)
        array = describe(dense.dtype, dense.shape)
        if isinstance(layout, str) and layout.lstrip().startswith("{"):
            layout = array + layout
        geometry = cls.of(layout, target)
        for name in ("shape", "dtype"):
            if getattr(geometry.layout, name) != getattr(dense, name):
                raise InputError(
                    f"the {name}s differ: the array is {array}, and the layout {geometry.layout}"
                )
        return geometry

    def with_same_tiles(self, dense: Array) -> Geometry:
        """This axis order and these tiles, for another array of the same rank."""
        same_type = dense.dtype == self.layout.dtype
        bits = (
            self.layout.element_bits if same_type else self.target.tiling.element_bits(dense.dtype)
        )
        layout = replace(self.layout, dtype=dense.dtype, shape=dense.shape, element_bits=bits)
        role = self.role or "value"
        usual = layout == self.target.layout(dense.dtype, dense.shape, role)
        return Geometry(layout, self.target, role if usual else None)

    def for_result(self, dense: Array) -> Geometry:
        """The geometry of an array derived from one that has this geometry.

        A user's own tiles carry over to results of the same rank. Otherwise the target picks.
        """
        if self.role is None and dense.ndim == self.layout.rank:
            return self.with_same_tiles(dense)
        return self.choose(dense, self.target, self.role or "value", None)

    def require_same(self, other: Geometry) -> None:
        """Raises unless lattices of the two geometries may be combined element by element.

        Tiles may differ only as far as one target varies them by type, shape and rank.
        """
        a, b = self.layout, other.layout
        if (a.minor_to_major, a.tiles) == (b.minor_to_major, b.tiles):
            return
        same_rule = (self.target.tile, self.target.tiling) == (
            other.target.tile,
            other.target.tiling,
        )
        if not (same_rule and (a.rank != b.rank or (self.role and self.role == other.role))):
            raise self._mismatch(other)

    def require_same_target(self, other: Geometry) -> None:
        if self.target != other.target:
            raise self._mismatch(other)

    def _mismatch(self, other: Geometry) -> InputError:
        return InputError(
            f"the geometries differ: {self.layout} on {self.target} and "
            f"{other.layout} on {other.target}; relayout one of them"
        )
