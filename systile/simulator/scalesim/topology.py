"""Reads SCALE-Sim's GEMM and convolution topologies, and writes the GEMM kind."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from systile.simulator.scalesim.text import positive, read_text
from systile_dialect.dtypes import Array
from systile_dialect.errors import InputError
from systile_dialect.layout import ceil_div
from systile_dialect.products import Product

_GEMM = ["m", "n", "k"]
_CONVOLUTION = [
    *("ifmap height", "ifmap width", "filter height", "filter width"),
    *("channels", "num filter", "strides"),
]
_OPTIONAL = ("batch", "sparsity", "stride w")
_MOST_ROWS = 1_000_000


class Sweep(NamedTuple):
    """How a filter moves along one side of an image."""

    size: int
    taps: int
    stride: int

    @property
    def positions(self) -> int:
        """How many windows there are. As in SCALE-Sim, a last one that overhangs counts."""
        return ceil_div(self.size - self.taps, self.stride) + 1

    def pixels(self) -> Array:
        """[position, tap]: the pixel that each tap reads; `size` or more in an overhang."""
        return np.add.outer(np.arange(self.positions) * self.stride, np.arange(self.taps))


@dataclass(frozen=True)
class Layer:
    name: str
    product: Product
    sparsity: tuple[int, int] = (1, 1)
    """N:M. Of each M weights along the contraction, N are not zero."""
    sweeps: tuple[Sweep, Sweep] | None = field(default=None, compare=False)
    """Of a convolution: down its images, and across them."""

    def input_addresses(self) -> Array:
        """[m, k]: where each element of the left operand is stored, or -1 in an overhang."""
        _, m, _, k = self.product
        if self.sweeps is None:
            return np.arange(m * k).reshape(m, k)
        down, across = self.sweeps
        images, channels = m // (down.positions * across.positions), k // (down.taps * across.taps)
        # The axes are the image, two positions, two taps and the channel.
        image = np.arange(images).reshape(-1, 1, 1, 1, 1, 1)
        row, col = down.pixels()[:, None, :, None, None], across.pixels()[:, None, :, None]
        addresses = ((image * down.size + row) * across.size + col) * channels + np.arange(channels)
        return np.where((row < down.size) & (col < across.size), addresses, -1).reshape(m, k)


def read_topology(path: str | PathLike[str]) -> list[Layer]:
    """Reads the layers of a GEMM or a convolution topology.

    The header, or without one the first row's length, tells which kind of file it is.
    """
    layers: list[Layer] = []
    columns = titles = None
    for line, cells in _rows(Path(path)):
        has_numbers = any(cell.lstrip("+-")[:1].isdigit() for cell in cells[1:])
        if not has_numbers and (not layers or cells == titles) and (header := _header(cells)):
            columns, titles = header, cells
        elif has_numbers or layers or (columns and len(cells) > 1):
            columns = columns or ["name", *(_CONVOLUTION if len(cells) > 7 else _GEMM)]
            layers.append(_layer(columns, cells, f"{path}:{line}"))
        # Anything else is a title above the layers.
    if not layers:
        raise InputError(f"{path} has no layers: expected 'Layer, M, N, K,' and a row for each")
    return layers


def format_topology(layers: Iterable[Layer]) -> str:
    """The layers as the text of a GEMM topology.

    Each product of a batch has a row of its own, so that every version of SCALE-Sim can read it.
    """
    lines = ["Layer,M,N,K,"]
    for layer in layers:
        batch, m, n, k = layer.product
        if len(lines) + batch > _MOST_ROWS:
            raise InputError(f"the topology would have more than {_MOST_ROWS:,} rows")
        name = re.sub(r"[^\w.]", "_", layer.name, flags=re.ASCII)
        if m * n * k:
            names = [name] if batch == 1 else [f"{name}_{index}" for index in range(batch)]
            lines += [f"{each},{m},{n},{k}," for each in names]
    return "\n".join(lines) + "\n"


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, without their trailing empty cells."""
    text = read_text(path)
    delimiter = max(",;\t", key=lambda mark: sum(mark in line for line in text.split("\n")))
    reader = csv.reader(text.splitlines(True), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith("#"):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: {error}") from None


def _header(cells: list[str]) -> list[str] | None:
    """What each column holds, or None if this is no header."""
    names = [cell.lower().replace("_", " ") for cell in cells]
    names = [next((key for key in _OPTIONAL if key in name), name) for name in names]
    if any(all(column in names for column in kind) for kind in (_GEMM, _CONVOLUTION)):
        others = [
            i for i, name in enumerate(names) if name not in (*_GEMM, *_CONVOLUTION, *_OPTIONAL)
        ]
        if others and not any(name.startswith("layer") for name in names):
            names[others[0]] = "layer"
        return ["name" if name.startswith("layer") else name for name in names]
    # SCALE-Sim goes by position, so the titles of its users' files vary freely.
    kind = _CONVOLUTION if len(names) > 7 else _GEMM if len(names) > 3 else None
    return ["name", *kind, *names[1 + len(kind) :]] if kind else None


def _layer(columns: list[str], cells: list[str], place: str) -> Layer:
    is_gemm = "m" in columns and "channels" not in columns
    fields = dict(zip(columns, cells, strict=False))
    for cell in cells[len(columns) :]:
        if re.fullmatch(r"\d+ *: *\d+", cell):
            fields["sparsity"] = cell
        elif cell.isdigit() and not is_gemm and "stride w" not in fields:
            fields["stride w"] = cell
        elif cell.isdigit():
            raise InputError(
                f"{place}: {cell[:40]} is in no column; if it is a batch, head it Batch"
            )

    def number(column: str, default: str = "") -> int:
        return positive(fields.get(column) or default, f"{place}: {column.title()}")

    name, batch = fields.get("name", ""), number("batch", "1")
    if name.lower() == "total":
        raise InputError(f"{place}: a row of totals is no layer: remove it, or rename the layer")
    sparsity = _ratio(fields.get("sparsity") or "1:1", place)
    if is_gemm:
        return Layer(name, Product(batch, *map(number, _GEMM)), sparsity)

    height, width, filter_height, filter_width, channels, filters, stride = map(
        number, _CONVOLUTION
    )
    if filter_height > height or filter_width > width:
        raise InputError(
            f"{place}: filter {filter_height}x{filter_width} does not fit input {height}x{width}"
        )
    down = Sweep(height, filter_height, stride)
    across = Sweep(width, filter_width, number("stride w", str(stride)))
    groups = channels if "DP" in name else 1  # SCALE-Sim's mark of a depthwise layer.
    depth = filter_height * filter_width * channels // groups
    product = Product(groups, batch * down.positions * across.positions, filters, depth)
    return Layer(name, product, sparsity, (down, across))


def _ratio(text: str, place: str) -> tuple[int, int]:
    first, _, second = text.partition(":")
    kept, group = (positive(part, f"{place}: each side of Sparsity") for part in (first, second))
    if kept > group:
        raise InputError(f"{place}: Sparsity {text} keeps more weights than there are")
    return kept, group
