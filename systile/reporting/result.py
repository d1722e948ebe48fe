"""`report`, and what it returns."""

from __future__ import annotations

import html
import json
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from systile.arguments import as_arrays
from systile.frontend.capture import as_program
from systile.frontend.traced_sizes.batches import has_batches
from systile.loading import inputs
from systile.platforms import platform_of
from systile.program import Program
from systile.reporting import ragged
from systile.reporting.advice import Advice, advise
from systile.reporting.dataflow.reading import read_graph
from systile.reporting.estimate import Estimate, Schedule
from systile.reporting.notes import notes_on
from systile_dialect.attributes import text
from systile_dialect.errors import InputError
from systile_dialect.rows import row_maps
from systile_dialect.target import Target
from systile_dialect.targets import DEFAULT_TARGET, get_target


class Report:
    """A program's estimated memory and time, on one or more targets.

    The figures are the first target's. The others are compared with it.
    """

    def __init__(self, name: str, estimates: Sequence[Estimate]) -> None:
        self.name = name
        self.estimates = tuple(estimates)
        self.estimate = self.estimates[0]
        self.padded: Report | None = None
        """For a ragged call, the report of its batch padded to the longest row."""

    @property
    def seconds(self) -> float:
        """The estimated time of one call, on one device."""
        return self.estimate.cost.seconds

    @property
    def calibrated(self) -> bool:
        """Whether `seconds` is of the kind that was compared with measurements."""
        return self.estimate.mean_error is not None

    @property
    def peak_bytes(self) -> int:
        return self.estimate.peak_bytes

    @property
    def peak_range(self) -> tuple[int, int]:
        """The least and the most that the peak may be, by the layouts that XLA picks."""
        return self.estimate.peak_range

    @property
    def waste(self) -> float:
        """The share of all buffers' bytes that is padding."""
        return self.estimate.cost.waste

    @property
    def utilisation(self) -> float | None:
        """The share of the matrix units' multiply-adds that is on real data, if they do any."""
        return self.estimate.cost.utilisation

    @cached_property
    def advice(self) -> list[Advice]:
        return advise(self.estimate)

    @cached_property
    def notes(self) -> list[str]:
        saving = [ragged.saving(self.estimate, self.padded.estimate)] if self.padded else []
        return [*saving, *notes_on(self.estimate)]

    def to_dict(self) -> dict[str, Any]:
        from systile.reporting.views.document import document

        return document(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def to_html(self) -> str:
        """One page that needs no other file, and holds no script."""
        from systile.reporting.views.page import page

        return page(self)

    def __rich__(self) -> Any:
        from systile.reporting.views.terminal import summary

        return summary(self)

    def __repr__(self) -> str:
        from systile.reporting.views.terminal import plain_text

        return plain_text(self)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        style = "width:100%;height:900px;border:0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'


def report(
    source: Any, *args: Any, target: str | Target | Sequence[str | Target] | None = None
) -> Report:
    """Estimates the memory and time of a function or program, by source line.

    Only shapes and types are read, so `args` may be `jax.ShapeDtypeStruct`s. A `Program` needs
    them only to size its `?` dimensions. Several targets are compared side by side.
    """
    if target is None:
        target = (source.target if isinstance(source, Program) else None) or DEFAULT_TARGET
    named = target if isinstance(target, Sequence) and not isinstance(target, str) else [target]
    targets = list(map(get_target, named))
    if not targets:
        raise InputError("a report needs a target, but the list of targets is empty")
    found = report_on(lambda each: as_program(source, args, platform=each, to_run=False), targets)
    if has_batches(args):
        found.padded = report_on(partial(ragged.padded, source, args), targets[:1])
    return found


def report_on(
    program_for: Callable[[str | None], tuple[Program, list[Any]]], targets: Sequence[Target]
) -> Report:
    """The report of a program on these targets.

    `program_for` gives a platform's own program and arguments. It is asked once for each.
    """
    names, schedules = [], {}
    for platform in dict.fromkeys(map(platform_of, targets)):
        program, arguments = program_for(platform)
        prepared = (program.source or program).prepared
        if is_ragged := bool(row_maps(prepared.module.operation)):
            prepared = ragged.packed(prepared, platform)
        known = _known_integers(arguments, rank=2 if is_ragged else 0)
        graph = read_graph(prepared, _sizes(prepared, arguments), known)
        schedules[platform] = Schedule(graph)
        names.append(text(program.module.operation, "sym_name", "program").removeprefix("jit_"))
    estimates = [Estimate(schedules[platform_of(each)], each) for each in dict.fromkeys(targets)]
    return Report(names[0], estimates)


def _sizes(prepared: Program, arguments: Sequence[Any]) -> dict[str, int]:
    """The size of each symbol: from the arguments, or else the usual choice."""
    arrays = as_arrays(prepared.signature, arguments)
    if arrays and all(isinstance(size, int) for array in arrays for size in np.shape(array)):
        return prepared.signature.bind(arrays)
    return inputs.choose_sizes(prepared, {})


def _known_integers(arguments: Sequence[Any], rank: int) -> dict[int, Any]:
    """The integer arguments of at most this rank whose values are known, by position.

    A scalar may be a loop's limit, and a table the lengths of rows.
    """
    given = {
        i: x for i, x in enumerate(arguments) if hasattr(x, "__index__") and np.ndim(x) <= rank
    }
    return {i: np.asarray(x) for i, x in given.items() if np.asarray(x).dtype.kind in "iu"}
