"""Every padding contract, held to the interpreter. It reads the registries, so none is left out.

At each op on lattices, while a tiled program runs:

1. what the verifier derived of the result's padding must be what the padding holds;
2. with the operands' padding poisoned except for the op's needs, no real element may change;
3. whatever else is then put in the operands' padding, the facts that the contract derives hold.
"""

from functools import reduce
from itertools import product
from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jax import lax

import systile
from systile.checking.elements import unequal_bits
from systile.checking.fuzzing import STEPS, Case, random_case
from systile.checking.running import Runner
from systile.frontend.capture import as_program
from systile.interpreter import POISONS
from systile.loading.inputs import random_arguments
from systile_dialect.attributes import kind_of
from systile_dialect.constants import is_constant
from systile_dialect.definitions import ELEMENTWISE, PASSIVE
from systile_dialect.definitions.linear_algebra import FORMS, takes_no_padding
from systile_dialect.definitions.table import DEFINITIONS, contract_of
from systile_dialect.definitions.untiled import CALLBACK
from systile_dialect.lattice_type import lattice_of, padded_axes, touches_lattice
from systile_dialect.needs import relevant_contracts
from systile_dialect.padding import Contract, Fill
from systile_dialect.traversal import CONTROL_FLOW, TERMINATORS, walk
from systile_passes.tiling.tiler import RULES
from systile_passes.verify_padding import derive_facts

TINY = systile.Target("tiny", (2, 4))
FILLS = (*POISONS.values(), *(lambda t, n=n: np.array(n).astype(t)[()] for n in (0, -0.0, 1, -3)))


class Audit:
    """Watches the run of one tiled program."""

    def __init__(self, case, random):
        tiled = case.program.tile(case.target).for_arguments(*case.arguments)
        self.runner = Runner(tiled, case.arguments, systile.SystolicArray.for_target(case.target))
        ops = (op for op in walk(tiled.main) if op.name not in CONTROL_FLOW)
        self.contracts = {op: contract_of(op) for op in filter(touches_lattice, ops)}
        self.facts = derive_facts(tiled.main, self.contracts)
        assert not any(each.needs for op, each in self.contracts.items() if op.name in PASSIVE)
        relevant = relevant_contracts(tiled.main)
        assert {op for op, each in self.contracts.items() if each.needs} <= relevant.keys()
        assert list(relevant) == [op for op in self.contracts if op in relevant]
        self.random = random
        self.exercised = set(TERMINATORS)  # They compute nothing.
        self.runner.run(self.watch, poison=random.choice(list(POISONS.values())))

    def region(self, value, axes):
        """The elements that are padding along some of `axes`, and real along the others."""
        lattice = lattice_of(value)
        indices = np.indices(lattice.padded, sparse=True)
        beyond = [
            i >= part.stop for i, part in zip(indices, lattice.real(self.runner.sizes), strict=True)
        ]
        nowhere = np.zeros(lattice.padded, bool)
        inside = reduce(np.logical_or, (beyond[axis] for axis in axes), nowhere)
        return inside & ~reduce(
            np.logical_or, (b for a, b in enumerate(beyond) if a not in axes), nowhere
        )

    def assert_hold(self, facts, value, array):
        for fact in facts:
            region = self.region(value, fact.axes)
            if fact.or_nan:
                real_nan = np.isnan(array) & ~self.region(value, range(array.ndim))
                region &= ~real_nan.any(tuple(fact.axes), keepdims=True)
            held = array[region]
            wrong = unequal_bits(held, np.full_like(held, fact.value))
            assert not wrong.any(), f"{value.owner} holds {held[wrong][0]}, not {fact}"

    def watch(self, visit):
        op = visit.op
        for value, array in zip(op.results, visit.results, strict=True):
            self.assert_hold(self.facts.get(value, ()), value, array)
        if op in self.contracts and any(map(padded_axes, (*op.operands, *op.results))):
            self.exercised.add(kind_of(op))
            for _ in range(8 if self.contracts[op].leaves else 2):
                self.try_other_padding(visit, self.contracts[op])

    def try_other_padding(self, visit, contract):
        op, operands, known = visit.op, [], []
        for index, (value, array) in enumerate(zip(op.operands, visit.operands, strict=True)):
            fills = [need.fill for need in contract.needs if need.operand == index]
            axes = sorted(padded_axes(value))
            if axes and not is_constant(value):  # A contract may read a constant itself.
                array = array.copy()
                array[self.region(value, axes)] = self.random.choice(FILLS)(array.dtype)
                some = frozenset(self.random.sample(axes, self.random.randint(1, len(axes))))
                fills = fills or [
                    Fill(array.dtype.type(self.random.choice(FILLS)(array.dtype)), some)
                ]
                for fill in fills:
                    array[self.region(value, fill.axes)] = fill.value
            operands.append(array)
            known.append(self.facts.get(value, ()) if is_constant(value) else tuple(fills))
        results = visit.evaluate(operands)
        for value, before, after in zip(op.results, visit.results, results, strict=True):
            changed = unequal_bits(self.runner.real(value, before), self.runner.real(value, after))
            assert not changed.any(), f"{op} reads padding that it does not declare"
        # A fact that allows for NaN rests on the ops before this one, so `watch` tests it there.
        local = [fact for fact in contract.facts(known) if not fact.or_nan]
        self.assert_hold(local, op.results[0], results[0])


def case_of(program):
    return Case(program, random_arguments(program), TINY)


ATTRIBUTES = {
    "stablehlo.compare": "comparison_direction = #stablehlo<comparison_direction LT>",
    "stablehlo.reduce_precision": "exponent_bits = 5 : i32, mantissa_bits = 2 : i32",
    "sdy.sharding_constraint": 'sharding = #sdy.sharding<mesh<["a"=1]>, [{}, {}]>',
    "chlo.constant_like": "value = 2.0 : f32",
}
SIGNATURES = [
    *([element] * (arity + 1) for arity, element in product((1, 2, 3), ("f32", "i32", "i1"))),
    *map(str.split, ("f32 i1", "f32 i32", "i32 f32", "f32 f32 i1", "i1 f32 f32 f32")),
    ["f32", "f32", "complex<f32>"],
]


def elementwise_cases(kind):
    """One program for each signature that the op's own verifier accepts."""
    name, attributes, signatures = kind, ATTRIBUTES.get(kind, ""), SIGNATURES
    if kind.startswith("@"):
        name, attributes = "stablehlo.custom_call", f'call_target_name = "{kind[1:]}"'
        signatures = [("f32", "f32")]
    for signature in signatures:
        *inputs, output = (f"tensor<3x5x{element}>" for element in signature)
        names = [f"%x{index}" for index in range(len(inputs))]
        arguments = ", ".join(map(": ".join, zip(names, inputs, strict=True)))
        call = f'"{name}"({", ".join(names)}) {{{attributes}}} : ({", ".join(inputs)}) -> {output}'
        try:
            program = systile.load(
                f"func.func @main({arguments}) -> {output} {{ %y = {call} return %y : {output} }}"
            )
        except systile.SystileError:
            continue
        yield case_of(program)


# What JAX does not emit on every platform, so that no random program has it.
BY_HAND = """
!batch = tensor<?x3x3xf32>
func.func @main(%p: tensor<i1>, %x: !batch, %rows: tensor<3x4xf32>)
    -> (!batch, !batch, tensor<3x2xi32>) {
  %c = stablehlo.cholesky %x, lower = true : !batch
  %s = "stablehlo.triangular_solve"(%x, %x) {left_side = true, lower = true, unit_diagonal = true,
    transpose_a = #stablehlo<transpose NO_TRANSPOSE>} : (!batch, !batch) -> !batch
  %y = "stablehlo.if"(%p) ({ stablehlo.return %c : !batch }, { stablehlo.return %s : !batch })
    : (tensor<i1>) -> !batch
  %two = "chlo.constant_like"(%x) {value = 2.0 : f32} : (!batch) -> !batch
  %top:2 = chlo.top_k(%rows, k = 2) : tensor<3x4xf32> -> (tensor<3x2xf32>, tensor<3x2xi32>)
  return %y, %two, %top#1 : !batch, !batch, tensor<3x2xi32>
}"""


def rarely_drawn(x):
    signal = x.T[None]
    strided = lax.conv(signal, jnp.ones((2, 4, 3)), [2], "SAME")
    return lax.top_k(x.T, x.shape[0]), jnp.fft.fft(x), strided, jnp.cumsum(x, 0)


def needing_axes_whole(x):
    square, (first, second, *_) = x @ x.T + jnp.eye(len(x)), x.T
    return (
        *(f(square) for f in (jnp.linalg.cholesky, jnp.linalg.inv, jnp.linalg.eigh)),
        *(f(x) for f in (jnp.linalg.qr, jnp.linalg.svd, jnp.fft.rfft2)),
        jax.scipy.linalg.qr(x, pivoting=True),
        lax.linalg.ormqr(square, first, x),
        lax.linalg.tridiagonal(square),
        lax.linalg.tridiagonal_solve(first, second + 9, first, x),
        lax.linalg.hessenberg(x[:, :, None] * x[:, None]),
        jnp.linalg.eigvals(square),
        jnp.correlate(first, second, "full"),
        lax.approx_max_k(first, 2),
    )


def on_a_gpu(x):
    square = x @ x.T + jnp.eye(x.shape[0])
    updated = lax.linalg.cholesky_update(jnp.linalg.cholesky(square).T, x[:, 0])
    return updated, lax.linalg.lu(x), lax.linalg.symmetric_product(x, square)


# What only some releases of JAX write for a GPU.
SCAN = """
!rows = tensor<?x?xf32>
!row = tensor<?xf32>
func.func @main(%x: !rows, %init: !row) -> (!rows, !row, tensor<3xf32>) {
  %empty = stablehlo.custom_call @AllocateBuffer() : () -> tensor<3xf32>
  %y:2 = "chlo.scan"(%x, %init) ({
  ^bb0(%a: !row, %carry: !row):
    %total = stablehlo.add %a, %carry : !row
    stablehlo.return %total, %total : !row, !row
  }) {dimension = 1, is_reverse = true, operandSegmentSizes = array<i32: 1, 1>,
      resultSegmentSizes = array<i32: 1, 1>} : (!rows, !row) -> (!rows, !row)
  return %y#0, %y#1, %empty : !rows, !row, tensor<3xf32>
}"""


def fixed_cases():
    for kind in (*sorted(ELEMENTWISE), *(kind for kind in RULES if "gamma_ffi" in kind)):
        yield from elementwise_cases(kind)
    for step, dynamic, seed in product(dict.fromkeys(STEPS), (False, True), range(2)):
        random = Random(f"{step.__name__}:{seed}")
        yield random_case(random, dynamic=dynamic, steps=[step], most_steps=2)._replace(target=TINY)
    yield case_of(systile.load(BY_HAND))
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), np.float32)
    yield case_of(systile.capture(rarely_drawn, rows))
    unstable = "cu_cholesky_update_ffi", "cusolver_syrk_ffi"
    allowed = list(map(jax.export.DisabledSafetyCheck.custom_call, unstable))
    export = jax.export.export(jax.jit(on_a_gpu), platforms=["cuda"], disabled_checks=allowed)
    yield case_of(systile.load(export(rows)))
    x = np.ones((3, 5), np.float32)
    yield case_of(systile.capture(lax.composite(jnp.sin, "xla.sine"), x))
    yield case_of(systile.load(SCAN))
    yield case_of(systile.capture(lambda x: lax.approx_max_k(x, x.shape[0], 0), rows))
    x = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    whole = systile.jit(needing_axes_whole, dynamic="n, _", buckets=[8], strict=True)
    yield Case(*as_program(whole, (x,)), TINY)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_every_contract_holds_and_every_rule_is_exercised(monkeypatch):
    contracts, rules = set(), set()

    def recording(kind, rule):
        def recorded(tiler, op):
            values = rule(tiler, op)
            rules.add(kind)
            return values

        return recorded

    for kind, rule in RULES.items():
        monkeypatch.setitem(RULES, kind, recording(kind, rule))

    @settings(
        max_examples=15, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
    )
    @given(st.randoms(use_true_random=False), st.integers(0, 99))
    def of_random_programs(random, seed):
        contracts.update(Audit(random_case(random), Random(seed)).exercised)

    for case in fixed_cases():
        contracts.update(Audit(case, Random(0)).exercised)
    of_random_programs()
    rules.add(CALLBACK)  # Only the runtime can call back: see tests/dynamic/test_callbacks.py.
    for forms in FORMS.values():  # They share one rule.
        rules.update(forms if rules.intersection(forms) else ())
    unpadded = None, takes_no_padding
    defined = {name for name, each in DEFINITIONS.items() if each.contract not in unpadded}
    missed = sorted(set(RULES) - rules), sorted(defined - contracts)
    assert not any(missed), "no program reaches the rules {} and the contracts {}".format(*missed)


@pytest.mark.parametrize(
    ("kind", "lie", "complaint"),
    [
        ("stablehlo.exponential", Contract(leaves=lambda facts: facts[0]), "holds"),
        ("stablehlo.reduce", Contract(), "reads padding that it does not declare"),
    ],
)
def test_a_false_contract_is_found_out(monkeypatch, kind, lie, complaint):
    monkeypatch.setitem(DEFINITIONS, kind, DEFINITIONS[kind]._replace(contract=lambda op: lie))
    x = np.ones((3, 5), np.float32)
    program = systile.capture(lambda x: jnp.sum(lax.exp(x)), x)
    with pytest.raises(AssertionError, match=complaint):
        Audit(Case(program, [x], TINY), Random(0))
