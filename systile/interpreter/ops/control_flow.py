"""Calls, branches and loops, and the values that only pass through ops."""

from typing import Any

import numpy as np

from systile.interpreter.casts import cast
from systile.interpreter.combiners import simple_combiner
from systile.interpreter.node import Body, Consuming, Kernel, Node, evaluator
from systile.interpreter.plan import Closure
from systile.interpreter.trips import TripCounter
from systile_dialect import attributes
from systile_dialect.dtypes import Array

TOKEN = np.empty(0, bool)


@evaluator("func.call", "composite", lanewise=True)
def _call(node: Node) -> Kernel:
    name = attributes.text(node.op, "callee") or attributes.text(node.op, "decomposition")
    return Consuming(node.decoder.callee(node, name).run)


def _choose(index: Array, branches: tuple[Body, ...]) -> list[Any]:
    """An index out of range means the last branch. Inside a combiner each lane has its own."""
    if not index.ndim:
        return branches[int(index) if 0 <= index < len(branches) else -1]([])
    results = branches[-1]([])
    for number, branch in enumerate(branches[:-1]):
        results = [
            np.where(index == number, *pair) for pair in zip(branch([]), results, strict=True)
        ]
    return results


@evaluator("if", lanewise=True)
def _if(node: Node) -> Kernel:
    return lambda then, otherwise, operands: _choose(operands[0], (otherwise, then))


@evaluator("case", lanewise=True)
def _case(node: Node) -> Kernel:
    return lambda *arguments: _choose(arguments[-1][0], arguments[:-1])


@evaluator("while", lanewise=True)
def _while(node: Node) -> Kernel:
    trips = TripCounter(node)

    def run(condition: Closure, step: Body, state: list[Any]) -> list[Any]:
        trips.foresee(condition, state)
        while True:
            (going,) = condition(state.copy())
            if not (going.any() if going.ndim else going):
                return state
            trips.count()
            if going.ndim:  # Inside a combiner, lanes that have finished keep their values.
                pairs = zip(step(state.copy()), state, strict=True)
                state = [np.where(going, *pair) for pair in pairs]
            elif trips.is_time_to_look():
                state = trips.unless_stuck(state, step(state.copy()))
            else:
                state = step(state)

    return run


@evaluator("tuple")
def _tuple(node: Node) -> Kernel:
    return lambda *values: values


@evaluator("get_tuple_element")
def _get_tuple_element(node: Node) -> Kernel:
    index = attributes.integer(node.op, "index")
    return lambda values: values[index]


@evaluator("create_token", "after_all")
def _token(node: Node) -> Kernel:
    return lambda *_: TOKEN


@evaluator("chlo.scan")
def _scan(node: Node) -> Kernel:
    """The body takes a slice of each input and then the carries, and gives the same."""
    axis, simple = attributes.integer(node.op, "dimension"), simple_combiner(node)
    direction = -1 if attributes.flag(node.op, "is_reverse") else 1
    inputs = attributes.integers(node.op, "operandSegmentSizes")[0]
    outputs = attributes.integers(node.op, "resultSegmentSizes")[0]

    def run(step: Body, operands: list[Array]) -> list[Array]:
        sequences, carries = [np.moveaxis(x, axis, 0) for x in operands[:inputs]], operands[inputs:]
        if simple and inputs == outputs == 1:
            rows = np.concatenate([carries[0][None], sequences[0][::direction]])
            totals = cast(simple.ufunc.accumulate(rows, 0, simple.accumulator), node.dtype)
            return [np.moveaxis(totals[1:][::direction], 0, axis), totals[-1, ...]]
        results = [np.empty(each.shape, each.dtype) for each in node.results[:outputs]]
        slices = [np.moveaxis(x, axis, 0) for x in results]
        for index in range(len((sequences + slices)[0]))[::direction]:
            values = step([x[index, ...] for x in sequences] + carries)
            carries = values[outputs:]
            for output, value in zip(slices, values, strict=False):
                output[index] = value
        return results + carries

    return run
