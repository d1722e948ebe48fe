"""The program that serves one call of a dynamic function, as `check` and `simulate` need it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from systile.dynamic.ladder import Rungs
from systile.frontend.routes.plans import Plan
from systile.program import Program
from systile_dialect.target import Target


class Served(Program):
    """The `?` module of a call. It is tiled for that call's bucket, as the function tiles it."""

    def __init__(self, plan: Plan, exact: Program) -> None:
        super().__init__(plan.variant.program.module)
        self._plan = plan
        self.prepared = plan.variant.program.prepared
        self.inputs = plan.inputs
        """What it takes after the call's own arguments."""
        self.exact = exact
        """The exact trace of the call, which takes the call's own arguments alone."""

    def tile(
        self,
        target: str | Target | None = None,
        *,
        strict: bool = False,
        buckets: Rungs | None = None,
    ) -> Program:
        own = self._plan.variant.options
        options = replace(own, target=target or own.target, strict=strict)
        return self.tiled_with(options, self._plan.bucket)

    def for_arguments(self, *arrays: Any) -> Program:
        return self.tile()
