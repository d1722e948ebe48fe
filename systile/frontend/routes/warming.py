"""The sizes to warm up with: one for each bucket, on each side of each premise."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import product
from numbers import Integral

from systile.dynamic.ladder import require_covered, rung_for
from systile.frontend.routes.sizes import conditions
from systile_dialect import extent as ex
from systile_dialect.errors import InputError
from systile_dialect.extent import Extent
from systile_dialect.ranges import Ranges


class WarmUpSizes:
    def __init__(
        self,
        example: Mapping[str, int],
        own: Mapping[str, Sequence[int]],
        constraints: Sequence[str],
        up_to: int | Mapping[str, int] | None,
    ) -> None:
        given = up_to if isinstance(up_to, Mapping) else dict.fromkeys(example, up_to)
        for name, top in given.items():
            if name not in example:
                raise InputError(f"up_to names {name!r}, but the symbols are: {', '.join(example)}")
            if top is not None and not (isinstance(top, Integral) and int(top) > 0):
                raise InputError(f"up_to must be a positive size, not {top!r}")
        self._example, self._own = example, own
        self._conditions = [each for constraint in constraints for each in conditions(constraint)]
        ranges = Ranges()
        for condition in self._conditions:
            ranges.assume(condition)
        self._tops = {}
        for name, size in example.items():
            limit = min(own[name][-1] if name in own else math.inf, ranges.of(ex.symbol(name))[1])
            self._tops[name] = given.get(name) or (size if math.isinf(limit) else int(limit))
        require_covered(own, self._tops)

    def samples(self, premises: Callable[[], Collection[Extent]]) -> Iterator[dict[str, int]]:
        """Tracing for a sample can bring more premises, and so more samples."""
        surveyed = None
        while surveyed != (known := premises()):
            each = [self._unlike(name, [*known, *self._conditions]) for name in self._example]
            yield from (dict(zip(self._example, sizes, strict=True)) for sizes in product(*each))
            surveyed = known

    def _unlike(self, name: str, premises: Sequence[Extent]) -> list[int]:
        """Sizes of one symbol that differ in their rung, or in the premises that they meet."""
        others = {other: size for other, size in self._example.items() if other != name}
        each = (ex.substitute(premise, others) for premise in premises)
        own = [premise for premise in each if ex.symbols(premise) == {name}]
        kinds: dict[object, int] = {} if self._example[name] else {"empty": 0}
        for size in range(1, self._tops[name] + 1):
            met = (ex.evaluate(premise, {name: size}) >= 0 for premise in own)
            kinds[rung_for(self._own, name, size), *met] = size
        return list(kinds.values())
