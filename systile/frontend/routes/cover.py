"""Programs that between them serve every size of a range, with no Python at the time of a call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from systile.frontend.routes.routing import Router
from systile.frontend.routes.survey import samples
from systile.frontend.routes.symbolic.route import Way
from systile.frontend.routes.symbolic.tracing import Pinned, equal_to
from systile.frontend.routes.traces import Results, Sizes, Trace
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent


class Piece(NamedTuple):
    """What serves the sizes at which no guard is negative, unless an earlier piece takes them."""

    guards: tuple[Extent, ...]
    sample: Sizes
    """Some sizes that it serves."""
    served_by: Way | Trace | Exception
    """A symbolic trace; the exact trace, for one shape; or the error that the function raises."""

    @property
    def freedom(self) -> int:
        """How many symbols it leaves free. A piece is an exception to those that leave more."""
        by = self.served_by
        return by.freedom if isinstance(by, Way) else 0

    @property
    def results(self) -> Results:
        """What the function returns at these sizes. Raises the function's error, if it has one."""
        if isinstance(by := self.served_by, Exception):
            raise by
        return by.symbolic.results if isinstance(by, Way) else by.results


class Cover:
    """The pieces of one function, found as sizes call for them."""

    def __init__(self, router: Router) -> None:
        self.router = router
        self._pieces: dict[object, Piece] = {}

    @property
    def pieces(self) -> list[Piece]:
        """In the order in which their guards are to be tried."""
        return sorted(self._pieces.values(), key=lambda piece: piece.freedom)

    def complete(self, spans: Mapping[str, range]) -> None:
        """Finds the pieces for all sizes in these ranges. Some may need the exact route."""
        for sizes in samples(spans, lambda: self.router.classes):
            try:
                self.piece_for(sizes)
            except UnsupportedError as reason:
                self._pieces[tuple(sizes.items())] = Piece(self._like(sizes), sizes, reason)

    def piece_for(self, sizes: Sizes) -> Piece:
        """The piece that serves these sizes, which is made now if need be.

        Raises UnsupportedError if these sizes need the exact route.
        """
        if piece := self._pieces.get(key := tuple(sizes.items())):
            return piece
        try:
            way = self.router.symbolic_way(sizes)
        except Pinned:
            trace = self.router.subject.trace(sizes)
            return self._pieces.setdefault(key, Piece(equal_to(sizes), sizes, trace))
        except UnsupportedError:
            raise
        except Exception as error:
            return self._pieces.setdefault(key, Piece(self._like(sizes), sizes, error))
        return self._pieces.setdefault(way, Piece(way.guards, sizes, way))

    def _like(self, sizes: Sizes) -> tuple[Extent, ...]:
        """Guards for the sizes that a symbolic trace would take as it takes these."""
        way = next((each for each in self.router.ways if each.takes(sizes)), None)
        if way is None:
            return equal_to(sizes)
        return (*way.guards, *(-doubt - 1 for doubt in way.failing(sizes)))
