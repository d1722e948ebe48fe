"""Reading a jaxpr."""

from collections.abc import Iterator
from typing import Any


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation, each before those of the jaxprs that it holds. A shared jaxpr comes once."""
    from jax.extend.core import jaxprs_in_params

    pending, seen = [jaxpr], {id(jaxpr)}
    for each in pending:
        for step in each.eqns:
            yield step
            for inner in jaxprs_in_params(step.params):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    pending.append(inner)
