"""A program's kernels and buffers on one target, each with its cost and its place in the source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache, cached_property
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

from systile.reporting.costs.cost import Cost, share, total
from systile.reporting.costs.demand import usage_of
from systile.reporting.costs.memory import MemoryPlan
from systile.reporting.costs.work import Work, work_of
from systile.reporting.dataflow.fusion import Kernel, fuse
from systile.reporting.dataflow.graph import Graph, Tensor, Vertex
from systile.reporting.dataflow.kinds import CONVOLUTIONS
from systile.reporting.dataflow.sites import Site, installed_model, site_of
from systile_dialect import dtypes
from systile_dialect.layout import Layout
from systile_dialect.orders import chosen_layout
from systile_dialect.target import Target
from systile_dialect.timing import fit_of

Key = TypeVar("Key", bound=Hashable)

_LONGEST_CALIBRATED_SIDE = 1 << 14  # Twice the longest that was measured.
NOTABLE = 0.01
"""The least share of a program's time or bytes that is worth a word."""


class Launch(NamedTuple):
    """One kernel, with the work of one run and how many times it runs."""

    site: Site
    kind: str
    work: Work
    trips: int
    cost: Cost
    """Of all its trips."""


class Buffer(NamedTuple):
    """One allocation, with its layout and the steps of the schedule for which it lives."""

    site: Site
    tensor: Tensor
    layout: Layout
    row_major_bytes: int
    """Its size if XLA keeps the axes as they are written."""
    steps: range
    bytes_range: tuple[int, int]
    """The least and the most that it may take, whichever order XLA picks."""

    @property
    def certain(self) -> bool:
        """Whether it must exist, in a size that XLA's known rules fix."""
        order_is_known = self.layout.rank <= 2 or self.tensor.order is not None
        no_order_helps = self.row_major_bytes == self.layout.logical_bytes
        return self.tensor.role in ("argument", "result") and (order_is_known or no_order_helps)

    @property
    def cost(self) -> Cost:
        padded = self.layout.padded_bytes
        logical, certain = self.layout.logical_bytes, padded if self.certain else 0
        return Cost(logical_bytes=logical, padded_bytes=padded, certain_bytes=certain)


Item = TypeVar("Item", bound=Launch | Buffer)


class Row(NamedTuple, Generic[Key, Item]):
    """The launches or buffers that share a key, such as a source line, and their total cost."""

    key: Key
    members: list[Item]
    cost: Cost


def rows_by(items: Iterable[Item], keys: Callable[[Item], Iterable[Key]]) -> list[Row[Key, Item]]:
    """A row for each key, in the order in which they are met. An item counts under all its keys."""
    members = defaultdict(list)
    for item in items:
        for key in keys(item):
            members[key].append(item)
    return [Row(key, each, total(item.cost for item in each)) for key, each in members.items()]


class Schedule:
    """What all targets share: the kernels, the lives of the buffers, and where each comes from."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.kernels = fuse(graph.main)
        self.memory = MemoryPlan(graph.main, self.kernels)
        model = installed_model(graph.module.operation)
        self.site: Callable[[Vertex], Site] = cache(lambda node: site_of(node.op.location, model))
        convolutions = [node for node in graph.main.walk() if node.kind in CONVOLUTIONS]
        images = (tensor for node in convolutions for tensor in (node.operands[0], *node.results))
        orders = {tensor.minor for tensor in images if tensor.minor}
        self.convolved = {t for t in self.memory.lives if t.minor in orders and len(t.shape) > 2}
        """The buffers that are laid out for a convolution. TPU logs show their order."""
        self._origins: dict[Tensor, Vertex] = {}
        makers = {tensor: node for node in graph.main.walk() for tensor in node.results}
        for kernel in self.memory.kernels:
            for tensor in kernel.writes:
                self._origins[tensor] = kernel.main if kernel.main.factors else makers[tensor]
            for tensor in () if kernel.bodies else kernel.reads:
                multiplied = kernel.main.operands if kernel.main.factors else ()
                is_operand = any(tensor.size == operand.size for operand in multiplied)
                reader = kernel.main if is_operand else kernel.first_readers[tensor]
                self._origins.setdefault(tensor, reader)

    def site_of_buffer(self, tensor: Tensor) -> Site:
        """The line that writes it; for an argument or a constant, the first that reads it."""
        return self.site(self._origins[tensor]) if tensor in self._origins else Site()


class Estimate:
    """What a schedule costs on one target."""

    def __init__(self, schedule: Schedule, target: Target) -> None:
        self.schedule, self.target = schedule, target
        self.launches = self._launches(schedule.kernels, trips=1)
        self.buffers = [self._buffer(*life) for life in schedule.memory.lives.items()]
        self._items: list[Launch | Buffer] = [*self.launches, *self.buffers]
        self.cost = total(item.cost for item in self._items)

    def _launches(self, kernels: list[Kernel], trips: int) -> list[Launch]:
        schedule, launches = self.schedule, []
        for kernel in kernels:
            node = kernel.main
            if kernel.bodies:
                repeats = trips * (1 if node.trips is None else node.trips)
                bodies = kernel.bodies[:1] if node.is_shortcut else kernel.bodies
                branches = [self._launches(inner, repeats) for inner in bodies]
                launches += max(branches, key=lambda each: sum(x.cost.seconds for x in each))
                continue
            in_place, alone = kernel in schedule.memory.in_place, schedule.kernels == [kernel]
            work = work_of(kernel, self.target, in_place=in_place, alone=alone)
            if trips and (work.reads or work.writes):
                cost = usage_of(work, self.target).cost.times(trips)
                launches.append(Launch(schedule.site(node), node.kind, work, trips, cost))
        return launches

    def _buffer(self, tensor: Tensor, steps: range) -> Buffer:
        layout = tensor.layout(self.target)
        written = self.target.layout(tensor.dtype, tensor.shape).padded_bytes
        least = most = layout.padded_bytes
        if tensor.role == "temporary" and tensor.order is None:
            least = chosen_layout(self.target, tensor.dtype, tensor.shape).padded_bytes
            most = most if tensor in self.schedule.convolved else max(most, written)
        site = self.schedule.site_of_buffer(tensor)
        return Buffer(site, tensor, layout, written, steps, (least, most))

    @cached_property
    def live_bytes(self) -> list[int]:
        """The memory in use at each step of the schedule."""
        return self._live(lambda buffer: buffer.layout.padded_bytes)

    def _live(self, size: Callable[[Buffer], int]) -> list[int]:
        changes = [0] * (len(self.schedule.memory.whole) + 1)
        for buffer in self.buffers:
            if buffer.steps:
                changes[buffer.steps.start] += size(buffer)
                changes[buffer.steps.stop] -= size(buffer)
        return list(accumulate(changes[:-1]))

    @cached_property
    def peak_range(self) -> tuple[int, int]:
        """The peak if every temporary gets its best order, and if all stay as they are written."""
        least = max(self._live(lambda buffer: buffer.bytes_range[0]))
        return least, max(self._live(lambda buffer: buffer.bytes_range[1]))

    @cached_property
    def peak_bytes(self) -> int:
        return max(self.live_bytes)

    @cached_property
    def peak_step(self) -> int:
        return self.live_bytes.index(self.peak_bytes)

    @property
    def capacity_bytes(self) -> int | None:
        return self.target.figures.hbm_bytes

    @property
    def fits(self) -> bool | None:
        """Whether the peak fits in the device's memory.

        None if that depends on XLA's choice of layouts, or the capacity is unknown.
        """
        (least, most), capacity = self.peak_range, self.capacity_bytes
        if capacity is None or least <= capacity < most:
            return None
        return most <= capacity

    @cached_property
    def mean_error(self) -> float | None:
        """The time model's measured error, if the program is what was measured: one product."""
        fit = fit_of(self.target)
        if fit is None or len(self.launches) != 1 or self.launches[0].kind != "dot_general":
            return None
        work = self.launches[0].work
        arrays = (*work.reads, *work.writes)
        is_plain = all(
            dtypes.xla_name(array.dtype) == "bf16"
            and len(array.shape) == 2
            and max(array.shape) <= _LONGEST_CALIBRATED_SIDE
            for array in arrays
        )
        is_alone = work.prefetch and not work.ops_per_element and self.schedule.graph.devices == 1
        return fit.mean_error if is_plain and is_alone else None

    def rows(self, keys: Callable[[Site], Iterable[Key]]) -> list[Row[Key, Launch | Buffer]]:
        """Totals under each of a site's keys: those with notable waste first, then the slowest."""
        rows = rows_by(self._items, lambda item: keys(item.site))
        return sorted(rows, key=lambda row: self._badness(row.cost), reverse=True)

    def waste_share(self, part: Cost) -> float:
        """The part's padding as a share of the program's time, plus as a share of its bytes."""
        time = share(part.padding_seconds, self.cost.seconds)
        return time + share(part.padding_bytes, self.cost.padded_bytes)

    def _badness(self, cost: Cost) -> tuple[float, float, int]:
        waste = self.waste_share(cost)
        return waste if waste >= NOTABLE else 0, cost.seconds, cost.padded_bytes

    @cached_property
    def lines(self) -> list[Row[tuple[str, int], Launch | Buffer]]:
        return self.rows(lambda site: [(site.file, site.line)])

    @cached_property
    def scopes(self) -> list[Row[tuple[str, ...], Launch | Buffer]]:
        """Each scope, with everything inside it."""
        return self.rows(lambda site: (site.scope[: n + 1] for n in range(len(site.scope))))
