"""What `simulate` returns."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from math import isfinite
from pathlib import PurePath
from typing import Any

from systile.simulation import tables
from systile.simulator.array import SystolicArray
from systile.simulator.counts import Counts
from systile.simulator.scalesim import Layer, format_topology
from systile_dialect.dtypes import Array
from systile_dialect.locations import SourceLine
from systile_dialect.products import Product
from systile_dialect.target import Target

JSON_VERSION = 1


@dataclass(frozen=True)
class ProductRun:
    """One dot_general or convolution, over all the times that it ran."""

    op: str
    where: SourceLine | None
    product: Product
    """Its logical sizes."""
    calls: int
    precision: str
    counts: Counts
    error: float
    """The relative error that the rounding of its operands added, in its worst call."""
    mend: str | None
    """The `jax.lax.Precision` that would bring the error within the tolerance."""

    @property
    def cycles(self) -> int:
        return self.counts.cycles

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {
            "where": self.where and self.where._asdict(),
            "product": self.product._asdict(),
            "counts": self.counts.to_dict(),
            "error": self.error if isfinite(self.error) else "Infinity",
        }


@dataclass(frozen=True, repr=False, eq=False)
class Simulation:
    """A program's outputs on a target's matrix units, and what each of its products cost."""

    target: Target
    array: SystolicArray
    outputs: list[Array]
    products: list[ProductRun]
    """In the order in which they first ran."""
    tolerance: float

    @property
    def counts(self) -> Counts:
        return sum((product.counts for product in self.products), Counts())

    @property
    def cycles(self) -> int:
        """The matrix units' cycles, with one product after another and no stalls."""
        return self.counts.cycles

    @property
    def by_error(self) -> list[ProductRun]:
        """The products that add any error, worst first."""
        inexact = (product for product in self.products if product.error)
        return sorted(inexact, key=lambda product: -product.error)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, without the outputs."""
        return {
            "version": JSON_VERSION,
            "target": self.target.name,
            "array": str(self.array),
            "tolerance": self.tolerance,
            **self.counts.to_dict(),
            "products": [product.to_dict() for product in self.products],
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def layers(self) -> list[Layer]:
        """Each product, with its calls as a batch."""
        layers = []
        for index, run in enumerate(self.products):
            place = f"_{PurePath(run.where.file).name}_{run.where.line}" if run.where else ""
            product = run.product._replace(batch=run.product.batch * run.calls)
            layers.append(Layer(f"{run.op}_{index}{place}", product))
        return layers

    def to_topology(self) -> str:
        """The products as a GEMM topology CSV for SCALE-Sim."""
        return format_topology(self.layers())

    def summary(self, top: int = tables.TOP) -> str:
        """The totals, then the `top` products by cycles and by error."""
        return tables.describe_simulation(self, top)

    def __repr__(self) -> str:
        return self.summary()
