"""Masks and their verifier look only at the part of a function where padding can matter."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import systile
from systile_dialect.definitions.table import DEFINITIONS
from systile_dialect.errors import VerifyError
from systile_dialect.needs import relevant_contracts
from systile_dialect.padding import Contract, need
from systile_dialect.traversal import find_all, users
from systile_passes import insert_masks

TINY = systile.Target("tiny", (2, 4))
X = np.ones((3, 3), np.float32)


def tiled(function):
    return systile.capture(function, X).tile(TINY)


def test_a_function_with_no_need_has_no_relevant_contract():
    assert relevant_contracts(tiled(lambda x: (x * 2 + 1).T).main) == {}


def test_only_what_carries_facts_to_a_need_is_relevant_and_it_comes_first():
    program = tiled(lambda x: (-jnp.abs(jnp.tanh(x + x))).sum(1) * 2)
    names = [op.name.partition(".")[2] for op in relevant_contracts(program.main)]
    assert names == ["abs", "negate", "mask", "reduce"]  # Nothing is known after a tanh.


def _loop(x):
    return lax.fori_loop(0, 3, lambda i, carry: carry + carry, x * x)


def _from_zeros(x):
    return lax.fori_loop(0, 3, lambda i, carry: carry * carry, jnp.zeros_like(x))


def _scan(x):
    return lax.scan(lambda carry, _: (abs(carry), None), x + x, length=2)[0]


def _branches(x):
    for limit in (0, 5):
        x = lax.cond(x[0, 0] > limit, lambda y: y * y, lambda y: y + y, x + x)
    return x


@pytest.mark.parametrize("flow", [_loop, _from_zeros, _scan, _branches])
def test_the_verifier_follows_a_mask_through_loops_and_branches(flow):
    def function(x):
        return x.sum(1), flow(x).sum(1)

    program, x = tiled(function), np.arange(9, dtype=np.float32).reshape(3, 3)
    assert len(find_all(program.main, "systile.mask")) == 1
    np.testing.assert_array_equal(program.interpret(x), function(x))


def test_the_readers_of_a_shared_weight_are_listed_once_and_not_once_each(monkeypatch):
    listed = []

    def counting(value):
        listed.extend(found := users(value))
        return found

    def chain(weight):
        x = weight
        for _ in range(50):
            x = jnp.tanh(x) @ weight
        return x

    monkeypatch.setattr(insert_masks, "users", counting)
    program = tiled(chain)
    assert len(find_all(program.main, "systile.mask")) == 51
    assert 50 <= len(listed) <= 2 * 51


def test_a_view_that_states_a_need_is_refused_and_not_passed_over(monkeypatch):
    def contract(op):
        return Contract(need(op, 0, np.float32(0), [0], "for no reason"))

    needy = DEFINITIONS["stablehlo.transpose"]._replace(contract=contract)
    monkeypatch.setitem(DEFINITIONS, "stablehlo.transpose", needy)
    with pytest.raises(VerifyError, match="needs a fill, which an op of its kind may not"):
        tiled(lambda x: x.T)
