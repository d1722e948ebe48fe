"""NumPy's reductions as methods. They see real elements only."""

from collections.abc import Callable
from typing import Any

import numpy as np

from systile_dialect import dtypes
from systile_dialect.errors import InputError


def reduction(
    function: Callable[..., Any], *, sums: bool = False, picks: bool = False
) -> Callable[..., Any]:
    """A lattice's method that applies a NumPy reduction to the real elements.

    A result keeps the element type if it `picks` an element, or `sums` floats. Narrow types are
    widened meanwhile: NumPy would add bf16 in bf16, where 256 + 1 is 256, and let int4 wrap at 8.
    """

    def method(self: Any, axis: Any = None, **options: Any) -> Any:
        if options.pop("out", None) is not None:
            raise InputError(f"a lattice's {function.__name__} does not take out=")
        dense, wanted = self.to_dense(), options.pop("dtype", None)
        working = dtypes.native(dense.dtype)
        if wanted is not None:
            options["dtype"] = dtypes.native(np.dtype(wanted))
        elif picks or (sums and dtypes.kind(dense.dtype) == "float"):
            wanted = dense.dtype
        try:
            result = function(dense.astype(working, copy=False), axis=axis, **options)
        except (TypeError, ValueError) as error:
            raise InputError(f"{function.__name__} of shape {dense.shape}: {error}") from None
        return self.wrap(result if wanted is None else result.astype(wanted))

    method.__name__ = function.__name__
    method.__doc__ = f"`numpy.{function.__name__}` of the real elements: a lattice, or a scalar."
    return method
