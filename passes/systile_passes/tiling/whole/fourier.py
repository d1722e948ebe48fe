"""Fourier transforms. One of a dynamic length n is a convolution of a static length.

This is Bluestein's algorithm. As `2jk = j² + k² - (k - j)²`, with `w[j] = exp(-πi j² / n)`:

    X[k] = w[k] * sum(x[j] * w[j] * conj(w[k - j]) for j in range(n))
"""

import math

import numpy as np
from jaxlib.mlir import ir

from systile_dialect.custom_calls import configuration
from systile_dialect.definitions.table import axes_of
from systile_dialect.definitions.transforms import DYNAMIC_FFT, static_fft
from systile_dialect.extent import Extent
from systile_dialect.lattice_type import extents_of, logical_type
from systile_passes.logical import INDEX, Values, iota
from systile_passes.tiling.elementwise import by_axes
from systile_passes.tiling.tiler import Declined, Tiler, tiling_rule
from systile_passes.tiling.whole.dense import Dense, as_complex, elementwise, size, where
from systile_passes.tiling.whole.storage import filled, trimmed


@tiling_rule("fft")
def _static_lengths(t: Tiler, op: ir.Operation) -> Values:
    if min(axes_of(op).whole) == 0:  # It has no other axis to pad.
        raise Declined("its result would depend on the padded size")
    return by_axes(t, op)


@tiling_rule(DYNAMIC_FFT)
def _dynamic_lengths(t: Tiler, op: ir.Operation) -> Values:
    """Transforms one axis at a time. The last is the one between real and complex numbers."""
    options, x = configuration(op), filled(t, op.operands[0])
    kind = options["fft_type"]
    lengths = extents_of(op.result if kind == "IRFFT" else op.operands[0])
    steps = [(-1, kind)]
    steps += ((-1 - i, kind.replace("R", "")) for i in range(1, options["rank"]))
    for axis, step in reversed(steps) if kind == "IRFFT" else steps:
        n, x = lengths[axis], x.swapped(axis, -1)
        x = _fft(x, step, n) if isinstance(n, int) else _padded_fft(x, step, n, t.bound(n))
        x = x.swapped(axis, -1)
    return [trimmed(t, x, op.result)]


def _fft(x: Dense, kind: str, length: int) -> Dense:
    dtype = x.real_dtype if kind == "IRFFT" else np.result_type(x.dtype, np.complex64)
    result = logical_type([*x.shape[:-1], length // 2 + 1 if kind == "RFFT" else length], dtype)
    return Dense(static_fft(x.value, result, kind, [length]))


def _padded_fft(x: Dense, kind: str, n: Extent, most: int) -> Dense:
    """Along the last axis, whose padding is zero. `n` is at most `most`."""
    x = x.resized(most)
    # A real signal's constant and fastest terms are real, and all the others come in pairs.
    is_single = x.places(-1).equals(0) | (x.places(-1) * 2).equals(size(n))
    if kind == "RFFT":
        spectrum = _by_chirp(as_complex(x, 0), n, is_inverse=False)
        return where(is_single, as_complex(spectrum.part("real"), 0), spectrum)
    if kind == "IRFFT":
        spectrum = where(is_single, as_complex(x.part("real"), 0), x + x)
        return _by_chirp(spectrum, n, is_inverse=True).part("real")
    return _by_chirp(x, n, is_inverse=kind == "IFFT")


def _by_chirp(x: Dense, n: Extent, is_inverse: bool) -> Dense:
    most = x.shape[-1]
    length = _fast_length(2 * most - 1)
    places = Dense(iota([length]))
    distances = elementwise("minimum", places, places * -1 + length)
    chirp = _chirp(distances, size(n), x.real_dtype)
    chirp = chirp.conj() if is_inverse else chirp
    count = size(n).astype(x.real_dtype)
    kernel = _fft(where(distances < size(n), chirp.conj(), 0), "FFT", length)
    if is_inverse:
        kernel = as_complex(kernel.part("real") / count, kernel.part("imag") / count)
    spectrum = _fft((x * chirp.resized(most)).resized(length), "FFT", length)
    return _fft(spectrum * kernel, "IFFT", length).resized(most) * chirp.resized(most)


def _chirp(places: Dense, n: Dense, dtype: np.dtype[np.floating]) -> Dense:
    """The phase is reduced in integers, as j² outgrows the digits of a float."""
    fits = (places.shape[0] // 2) ** 2 <= np.iinfo(INDEX).max
    places, n = (each.astype(INDEX if fits else np.dtype(np.int64)) for each in (places, n))
    phase = (places * places) % (n * 2)
    phase = where(phase > n, phase - n * 2, phase)
    angle = phase.astype(dtype) / n.astype(dtype) * -math.pi
    return as_complex(elementwise("cosine", angle), elementwise("sine", angle))


def _fast_length(least: int) -> int:
    """The first power of two, or three times one, that is no less."""
    return min(odd << ((max(least, 1) - 1) // odd).bit_length() for odd in (1, 3))
