"""`warm_up`: compiles every bucket that calls like a given one can get."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from math import prod

from rich.console import Console
from rich.progress import track

from systile.dynamic.ladder import fine_rung, own_rungs, rung_for
from systile.frontend.routes.calls import Invocation
from systile.frontend.routes.plans import Plan
from systile.frontend.routes.routing import Route
from systile.frontend.routes.serving import CallType, Server
from systile.frontend.routes.sizes import avals_at, conditions
from systile.frontend.routes.survey import samples, tops_of
from systile.frontend.routes.traces import Sizes
from systile.jax_internals import function_name
from systile_dialect.extent import Extent, substitute, symbol

_Found = list[tuple[CallType, Route]]
_Job = tuple[CallType, Callable[[Invocation], object]]
"""A type of call, and what builds its executable, given a call of that type."""


def warm_up(server: Server, call: Invocation, up_to: int | Mapping[str, int] | None) -> None:
    route = server.route(kind := server.type_of(call))
    if route.is_fallback:
        server.fall_back(route.reason)
    if kind is None or route.is_fallback:
        _compile_exactly(server, call)
        return
    survey = _Survey(server, kind, up_to)
    found = [*survey.routes(partial(rung_for, survey.own)), (kind, route)]
    plans = [route.plan for _, route in found if route.plan]
    if any(plan.variant.ledger.is_worth_fine_buckets(plan.tab) for plan in plans):
        found += survey.routes(survey.fine_rung)
    _fix_ladders(found)

    jobs = _jobs(server, found)
    server.buckets.capacity = max(server.buckets.capacity, len(server.buckets.values()) + len(jobs))
    console = Console(stderr=True, markup=False, highlight=False)
    name, count = function_name(server.request.function), len(jobs)
    console.print(f"Warming up {name}: {count} bucket{'' if count == 1 else 's'} to build")
    for kind, build in track(jobs, "Compiling", console=console, disable=not jobs):
        build(call.like(kind.avals))
    server.warm.clear()


class _Survey:
    """Routes calls like one example, at sample sizes. That traces, but compiles nothing."""

    def __init__(
        self, server: Server, kind: CallType, up_to: int | Mapping[str, int] | None
    ) -> None:
        self._server, self._kind = server, kind
        self._extents, sizes = server.specs(kind).solve(kind.avals)
        self._units = kind.placement.units(self._extents)
        self.own = own_rungs(server.request.buckets, sorted(sizes))
        tops = tops_of(sizes, self.own, server.request.constraints, up_to)
        steps = {name: self._units.get(name, 1) for name in sizes}
        self._spans = {
            name: range(step if sizes[name] else 0, tops[name] + 1, step)
            for name, step in steps.items()
        }

    def fine_rung(self, name: str, size: int) -> int:
        return rung_for(self.own, name, size) if name in self.own else fine_rung(size)

    def routes(self, rung: Callable[[str, int], int]) -> Iterator[tuple[CallType, Route]]:
        """One for each class of sizes that the function takes."""

        def of_size(name: str, size: int) -> int:
            unit = 1 if name in self.own else self._units.get(name, 1)
            return size and rung(name, size // unit)

        for sizes in samples(self._spans, self._questions, of_size):
            avals = avals_at(self._kind.avals, self._extents, sizes)
            kind = self._kind._replace(avals=tuple(avals))
            try:
                yield kind, self._server.route(kind)
            except Exception:  # The function does not take these sizes, and no call will give them.
                continue

    def _questions(self) -> set[Extent]:
        """In the user's sizes. A router counts a sharded symbol in units."""
        asked = {each for _, router in self._server.routers.values() for each in router.classes}
        in_units = {name: symbol(name) // unit for name, unit in self._units.items()}
        converted = {substitute(each, in_units) for each in asked}
        return converted.union(conditions(*self._server.request.constraints))


def _fix_ladders(found: _Found) -> None:
    plans = [route.plan for _, route in found if route.plan]
    for ledger in {plan.variant.ledger for plan in plans}:
        tabs = [plan.tab for plan in plans if plan.variant.ledger is ledger]
        if any(map(ledger.is_worth_fine_buckets, tabs)):
            ledger.add_fine_buckets(sorted(tabs, key=lambda tab: -prod(tab.sizes.values())))
        ledger.fix()


def _jobs(server: Server, found: _Found) -> list[_Job]:
    """A job for each executable that these routes lead to, and that is not built yet."""
    jobs: dict[Hashable, _Job] = {}
    for kind, (plan, reason, is_fallback) in found:
        if is_fallback:
            server.fall_back(reason)
        elif plan is None:
            jobs[kind] = kind, partial(_compile_exactly, server)
        else:
            for bucket in (plan.first_bucket, plan.bucket):
                if not _is_compiled(plan, bucket):
                    key = plan.variant, *bucket.items()
                    jobs[key] = kind, partial(server.launch, plan, bucket, kind.placement)
    return list(jobs.values())


def _is_compiled(plan: Plan, bucket: Sizes) -> bool:
    was_compiled = any(bucket.items() <= each.items() for each in plan.variant.warmed)
    return was_compiled and plan.variant.buckets[bucket].launch is not None


def _compile_exactly(server: Server, call: Invocation) -> None:
    call.flat_function(server.static.lower)(*call.leaves).compile()
