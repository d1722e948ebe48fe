"""`systile simulate`: a program with a target's numerics, or a SCALE-Sim topology's cycles."""

from __future__ import annotations

import argparse
import re
from dataclasses import replace
from typing import Any

from systile.cli.output import print_json, progress, require_apart, write_file
from systile.cli.program_options import (
    add_program_arguments,
    input_files,
    positive_count,
    read_program,
)
from systile.cli.run import require_room, save_results
from systile.platforms import platform_of
from systile.simulation import simulate, tables
from systile.simulation.driver import DEFAULT_TOLERANCE
from systile.simulation.result import JSON_VERSION
from systile.simulator.array import SystolicArray
from systile.simulator.counts import Counts
from systile.simulator.folds import DATAFLOWS
from systile.simulator.scalesim import Config, Layer, format_topology, read_config, read_topology
from systile.simulator.wavefront import wavefront_svg
from systile_dialect.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_program_arguments(parser)
    parser.epilog = "PROGRAM may also be a SCALE-Sim topology, named *.csv, which is only counted."
    add = parser.add_argument
    add("--tiled", action="store_true", help="tile the program first, and count its padding")
    add("--config", metavar="FILE", help="a SCALE-Sim .cfg file, in place of the target's arrays")
    add(
        "--array", metavar="ROWSxCOLS", type=_size, help="one plain array, in place of the target's"
    )
    add("--dataflow", choices=DATAFLOWS, help="weight-, output- or input-stationary")
    add(
        "--tolerance",
        type=float,
        default=DEFAULT_TOLERANCE,
        help="the relative error above which a product gets advice (default: %(default)s)",
    )
    add(
        "--top",
        type=positive_count,
        default=tables.TOP,
        help="products in a table (default: %(default)s)",
    )
    add("-o", "--output", metavar="FILE", help="save the results, as .npz or .npy")
    add("--topology", metavar="FILE", help="write the products as a SCALE-Sim GEMM topology")
    add("--wavefront", metavar="FILE", help="draw the first product crossing a small array, as SVG")


def run(options: argparse.Namespace) -> int:
    outputs = [options.output, options.topology, options.wavefront]
    require_apart([*outputs, "-" * options.json], [*input_files(options), options.config])
    own = SystolicArray.for_target(options.target, stalls=True)
    config = _config(options, own)
    if options.program.lower().endswith(".csv"):
        _count_topology(options, config or Config(own))
        return 0
    with progress("loading") as stage:
        program, arguments = read_program(options, platform=platform_of(options.target))
        if options.output:
            require_room(options.output, len(program.signature.outputs))
        if options.tiled:
            stage("tiling")
            program = program.tile(options.target)
        stage("simulating")
        simulation = simulate(
            program,
            *arguments,
            target=options.target,
            array=config.array if config else None,
            tolerance=options.tolerance,
        )
    _write_files(options, simulation.array, simulation.layers())
    if options.output:
        save_results(options.output, simulation.outputs)
    result = simulation.to_dict() if options.json else simulation.summary(options.top)
    _show(options, result, config.notes() if config else [])
    return 0


def _config(options: argparse.Namespace, own: SystolicArray) -> Config | None:
    """The arrays that the options ask for. None if they leave the target's `own` as they are."""
    if not (options.config or options.array or options.dataflow):
        return None
    if options.config:
        config = read_config(options.config)
    else:
        config = Config(SystolicArray() if options.array else own)
    rows, cols = options.array or (config.array.rows, config.array.cols)
    dataflow = options.dataflow or config.array.dataflow
    return replace(config, array=replace(config.array, rows=rows, cols=cols, dataflow=dataflow))


def _count_topology(options: argparse.Namespace, config: Config) -> None:
    if options.files or options.arg or options.size or options.output or options.tiled:
        raise InputError("a topology has only shapes: it takes no inputs, --output or --tiled")
    layers = read_topology(options.program)
    counted = [(layer, config.count(layer)) for layer in layers]
    _write_files(options, config.array, layers)
    describe = _as_json if options.json else tables.describe_layers
    _show(options, describe(config.array, counted), config.notes(layers))


def _as_json(array: SystolicArray, counted: list[tuple[Layer, Counts]]) -> dict[str, Any]:
    total = sum((counts for _, counts in counted), Counts())
    listed = [
        {"name": layer.name, "product": layer.product._asdict(), "counts": counts.to_dict()}
        for layer, counts in counted
    ]
    return {"version": JSON_VERSION, "array": str(array), **total.to_dict(), "products": listed}


def _show(options: argparse.Namespace, result: dict[str, Any] | str, notes: list[str]) -> None:
    """Prints a JSON document or a text with its notes, unless a file has gone to stdout."""
    if isinstance(result, dict):
        print_json(result | {"config_notes": notes} if notes else result)
    elif "-" not in (options.output, options.topology, options.wavefront):
        print(result, *(f"note: {note}" for note in notes), sep="\n")


def _write_files(options: argparse.Namespace, array: SystolicArray, layers: list[Layer]) -> None:
    texts = {}
    if options.topology:
        texts[options.topology] = format_topology(layers)
    if options.wavefront:
        if not layers:
            raise InputError("the program ran no matrix product to draw")
        texts[options.wavefront] = wavefront_svg(array, *layers[0].product[1:])
    for path, text in texts.items():
        write_file(path, text.encode())


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)[xX,](\d+)", text)):
        raise argparse.ArgumentTypeError(f"expected a size such as 32x32, not {text!r}")
    return positive_count(match[1]), positive_count(match[2])
