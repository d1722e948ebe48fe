"""The program that serves one call of a dynamic function, as `check` and `simulate` need it."""

from __future__ import annotations

from typing import Any

from systile.dynamic.ladder import Buckets
from systile.dynamic.plans import Plan
from systile.dynamic.program import tile_for
from systile.program import Program
from systile_dialect.target import Target
from systile_dialect.targets import get_target


class Served(Program):
    """The `?` module of a call. It is tiled for that call's bucket, as the function tiles it."""

    def __init__(self, plan: Plan, exact: Program) -> None:
        super().__init__(plan.variant.program.module)
        self._plan = plan
        self.prepared = plan.variant.prepared
        self.inputs = plan.inputs
        """What it takes after the call's own arguments."""
        self.meaning = exact

    def tile(
        self,
        target: str | Target | None = None,
        *,
        strict: bool = False,
        buckets: Buckets | None = None,
    ) -> Program:
        geometry = get_target(target) if target else self._plan.variant.options.target
        return tile_for(self.prepared, geometry, strict, self._plan.bucket)

    def for_arguments(self, *arrays: Any) -> Program:
        return self.tile()
