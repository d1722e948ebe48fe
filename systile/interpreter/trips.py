"""Holds loops to the limit on trips, and refuses at once those that are bound to pass it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from systile.interpreter.limits import LimitError
from systile.interpreter.node import Node
from systile.interpreter.plan import Closure
from systile.interpreter.state import RUN
from systile_dialect import dtypes
from systile_dialect.constants import uniform_value
from systile_dialect.loops import counters, invariants
from systile_dialect.traversal import body, is_used

_LOOK_EVERY = 4099
"""The trips between checks for a stuck loop. A prime, so no loop of a nest is always missed."""


class TripCounter:
    """Counts the trips of one `while` against the run's limit, and spots loops that never end."""

    def __init__(self, node: Node) -> None:
        self.node, self.limit = node, node.decoder.limits.loop_trips
        self.carries = {value: place for place, value in enumerate(body(node.op).arguments)}
        steady = invariants(node.op)
        changing = {value for value, place in self.carries.items() if place not in steady}
        self.endless = not any(map(is_used, changing))
        self.counted = [
            (counter, uniform_value(counter.step), uniform_value(counter.limit))
            for counter in counters(node.op)
            if counter.limit not in changing
        ]

    def foresee(self, condition: Closure, state: Sequence[Any]) -> None:
        """Refuses a counted loop, before its first trip, if it has too many."""
        for counter, step, end in self.counted:
            if end is None:
                place = self.carries.get(counter.limit)
                end = condition.outer_value(counter.limit) if place is None else state[place]
            values: list[Any] = [state[counter.place], end, step]
            if all(_is_whole_number(value) for value in values):
                trips = counter.trips(*map(int, values)) or 0
                if RUN.get().trips + trips > self.limit:
                    raise self._refusal(f"would make {trips:,} trips")

    def count(self) -> None:
        if self.endless:
            raise self.node.error("never ends: nothing that it tests changes", LimitError)
        run = RUN.get()
        run.trips += 1
        if run.trips > self.limit:
            raise self._refusal("has not ended")

    def is_time_to_look(self) -> bool:
        return RUN.get().trips % _LOOK_EVERY == 0

    def unless_stuck(self, before: Sequence[Any], after: list[Any]) -> list[Any]:
        """Returns `after`, or refuses the loop if this trip changed nothing.

        An iteration that cannot meet its tolerance often settles on one state.
        """
        pairs = zip(before, after, strict=True)
        if all(type(a) is np.ndarray and a.tobytes() == b.tobytes() for a, b in pairs):
            raise self.node.error("never ends: a trip leaves every value as it was", LimitError)
        return after

    def _refusal(self, reason: str) -> Exception:
        limit = f"the interpreter's limit is {self.limit:,} loop trips in one run"
        return self.node.error(f"{reason}; {limit}", LimitError)


def _is_whole_number(value: Any) -> bool:
    return value is not None and not value.ndim and dtypes.is_integer(value.dtype)
