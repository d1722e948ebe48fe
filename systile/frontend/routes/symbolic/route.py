"""Serves a call with no trace of its own, by a symbolic trace that an exact one has confirmed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from systile.frontend.routes.explaining import as_unsupported
from systile.frontend.routes.plans import Building, Plan, Variant
from systile.frontend.routes.symbolic.comparing import compute_the_same
from systile.frontend.routes.symbolic.tracing import Pinned, SymbolicTrace, trace_symbolically
from systile.frontend.routes.traces import Sizes, Subject, Trace
from systile.loading.stages import stored_form
from systile_dialect.errors import UnsupportedError
from systile_dialect.extent import Extent, evaluate

_MOST_PATHS = 16


@dataclass
class _Path:
    """One symbolic trace: one way through the function's questions."""

    symbolic: SymbolicTrace
    variant: Variant
    is_confirmed: bool = False
    """Whether it has been the same as an exact trace."""

    def takes(self, sizes: Sizes) -> bool:
        required = (each.non_negative for each in self.variant.signature.requirements)
        return all(evaluate(each, sizes) >= 0 for each in (*self.symbolic.premises, *required))

    def is_in_doubt(self, sizes: Sizes) -> bool:
        return any(evaluate(doubt, sizes) < 0 for doubt in self.symbolic.doubts)


class SymbolicRoute:
    """The symbolic traces of one function, for one kind of arguments."""

    def __init__(self, subject: Subject, building: Building) -> None:
        self._subject, self._building = subject, building
        self._paths: list[_Path] = []
        self.refusal: UnsupportedError | None = None
        """Why no more symbolic traces are tried."""

    @property
    def classes(self) -> set[Extent]:
        """Extents whose sign tells apart the sizes that may need different programs."""
        return {e for path in self._paths for e in (*path.symbolic.premises, *path.symbolic.doubts)}

    def plan(self, sizes: Sizes, exact: Callable[[], Trace]) -> Plan:
        """Raises UnsupportedError, with the reason, if the exact route must serve the call.

        `exact` gives the call's exact trace. It is asked before the function is run in any other
        way, so that its side effects are those of the first run.
        """
        path = next((each for each in self._paths if each.takes(sizes)), None)
        if not (path and path.is_confirmed and not path.is_in_doubt(sizes)):
            if self.refusal and not path:
                raise self.refusal
            trace = exact()
            path = path or self._new_path(trace, sizes)
            self._confirm(path, trace, sizes)
        return Plan(path.variant, path.symbolic.results, sizes, path.variant.ladder.bucket(sizes))

    def _new_path(self, exact: Trace, sizes: Sizes) -> _Path:
        try:
            exact.require_self_contained()
            if len(self._paths) == _MOST_PATHS:
                raise UnsupportedError("its questions about sizes have too many answers")
            symbolic = trace_symbolically(self._subject, sizes)
            path = _Path(symbolic, Variant(symbolic.program, self._subject, self._building))
        except Pinned:
            raise UnsupportedError("the function singles out these sizes") from None
        except Exception as error:
            self.refusal = as_unsupported(error)
            raise self.refusal from None
        self._paths.append(path)
        return path

    def _confirm(self, path: _Path, exact: Trace, sizes: Sizes) -> None:
        """Raises unless the symbolic trace is, at these sizes, the exact one."""
        if path.takes(sizes) and self._is_same(path.symbolic, exact, sizes):
            path.is_confirmed = True
            return
        reason = UnsupportedError(
            "its trace with symbolic sizes is not the same as its exact trace"
        )
        if not path.is_in_doubt(sizes):
            self._paths.remove(path)
            self.refusal = reason
        raise reason

    def _is_same(self, symbolic: SymbolicTrace, exact: Trace, sizes: Sizes) -> bool:
        exact.require_self_contained()
        if symbolic.results != exact.results:
            return False
        arguments = list(map(stored_form, self._subject.at(sizes)))
        ours = symbolic.program.prepared.at_shapes_of(arguments)
        return compute_the_same(ours.prepared, exact.program.prepared)
