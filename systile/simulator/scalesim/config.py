"""Reads the `.cfg` files of SCALE-Sim 1 to 3."""

import configparser
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from os import PathLike
from pathlib import Path

from systile.simulator.array import SystolicArray
from systile.simulator.counts import Counts
from systile.simulator.folds import DATAFLOWS
from systile.simulator.memory import Memory
from systile.simulator.scalesim.stalls import Links, can_follow, waits
from systile.simulator.scalesim.text import positive, read_text
from systile.simulator.scalesim.topology import Layer
from systile_dialect.errors import InputError, UnsupportedError

_LEFT_OUT = {
    "IfmapCustomLayout": "conflicts between the banks of the input's buffer",
    "FilterCustomLayout": "conflicts between the banks of the filter's buffer",
    "UseRamulatorTrace": "the latencies of a DRAM trace",
}
"""What each switch adds to SCALE-Sim's stalls. None changes a stall-free cycle."""


@dataclass(frozen=True)
class Config:
    """What a `.cfg` file describes: the array, and how its layers are to be counted."""

    array: SystolicArray
    sparse: bool = False
    """Whether the array leaves out the zeros of N:M sparse weights."""
    links: Links | None = None
    """The off-chip bandwidths. None unless the file sets `InterfaceBandwidth` to `USER`."""
    left_out: tuple[str, ...] = ()
    """A sentence for each feature of the file that is not modelled."""

    def count(self, layer: Layer) -> Counts:
        """The counts of one layer on this array. As in SCALE-Sim, an element is a byte."""
        batch, m, n, k = layer.product
        kept, group = layer.sparsity if self.sparse else (1, 1)
        counts = self.array.count(m, n, k // group * kept + min(k % group, kept), batch)
        if not (self.links and self.follows_scalesim(layer)):
            return counts
        stalls, moved = waits(self.array, self.links, layer)
        return replace(counts, stall_cycles=batch * stalls, bytes_moved=batch * moved)

    def follows_scalesim(self, layer: Layer) -> bool:
        """Whether the layer's stalls are SCALE-Sim's own, and not those of the array's `Memory`."""
        is_dense = not self.sparse or layer.sparsity[0] == layer.sparsity[1]
        return bool(self.links) and is_dense and can_follow(self.array, layer)

    def notes(self, layers: Sequence[Layer] | None = None) -> list[str]:
        """What to say beside the counts of these layers, or else of a program."""
        notes, followed = list(self.left_out), sum(map(self.follows_scalesim, layers or ()))
        if followed:
            notes.append("stalls are SCALE-Sim 3.0.0's, which counts each wait for a read twice")
        if self.links and (layers is None or followed < len(layers)):
            what = "a program" if layers is None else "sparse and very large layers"
            notes.append(
                f"the stalls of {what} are by systile's model, often far below SCALE-Sim's"
            )
        return notes


def read_config(path: str | PathLike[str]) -> Config:
    settings = _Settings(Path(path))
    sparse = settings.switch("SparsitySupport")
    if sparse and settings.switch("OptimizedMapping"):
        raise UnsupportedError(
            f"{path}: OptimizedMapping is not modelled, and changes the cycles; set it to false"
        )
    left_out = tuple(
        f"{name} is left out: the stalls do not include {what}"
        for name, what in _LEFT_OUT.items()
        if settings.switch(name)
    )
    rows, cols = settings.number("ArrayHeight"), settings.number("ArrayWidth")
    dataflow = settings.choice("Dataflow", tuple(DATAFLOWS))
    lhs, rhs, result = (settings.buffer(name) for name in ("Ifmap", "Filter", "Ofmap"))
    is_limited = settings.choice("InterfaceBandwidth", ("calc", "user"), "calc") == "user"
    # There is one figure for each memory bank.
    banks = settings.text("Bandwidth").split(",") if is_limited else []
    rates = [positive(bank, f"{path}: Bandwidth") for bank in banks]
    memory = Memory(sum(rates) or inf, lhs, rhs, result, shared_link=False)
    links = None
    if rates:  # SCALE-Sim takes the first, and version 3 has keys of their own for the reads.
        image = settings.number("IfmapSRAMBankBandwidth", rates[0])
        links = Links(image, settings.number("FilterSRAMBankBandwidth", rates[0]), rates[0])
    return Config(SystolicArray(rows, cols, dataflow, memory=memory), sparse, links, left_out)


class _Settings:
    """The keys of all sections together, since versions disagree on where some belong."""

    def __init__(self, path: Path) -> None:
        self.path = path
        parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
        try:
            # An indented line would otherwise continue the value above it.
            parser.read_file(map(str.strip, read_text(path).split("\n")), str(path))
        except configparser.Error as error:
            raise InputError(f"not a SCALE-Sim configuration: {str(error)[:400]}") from None
        self.values = {key: value for part in parser.values() for key, value in part.items()}

    def text(self, name: str, default: str | None = None) -> str:
        value = self.values.get(name.lower(), default)
        if value is None:
            raise InputError(f"{self.path}: {name} is missing")
        return value.rstrip(", ").strip("\"'")

    def number(self, name: str, default: int | None = None) -> int:
        return positive(self.text(name, str(default) if default else None), f"{self.path}: {name}")

    def choice(self, name: str, choices: tuple[str, ...], default: str | None = None) -> str:
        value = self.text(name, default)
        if value.lower() not in choices:
            listed = ", ".join(choices)
            raise InputError(f"{self.path}: {name} must be one of {listed}, but is {value[:40]!r}")
        return value.lower()

    def switch(self, name: str) -> bool:
        states = configparser.ConfigParser.BOOLEAN_STATES
        return states[self.choice(name, tuple(states), "false")]

    def buffer(self, operand: str) -> int:
        """The size of an operand's buffer, in bytes. Version 1 leaves `kB` out of the key."""
        old = f"{operand}SramSz"
        return 1024 * self.number(old if old.lower() in self.values else f"{old}kB")
