"""`systile.vmap` against the Python loop over the rows."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import systile
from systile import Ragged
from systile.dynamic.exact import ExactShapeWarning
from systile_dialect.errors import InputError, UnsupportedError
from tests.ragged.helpers import arrays, assert_close, assert_rows, rows

pytestmark = pytest.mark.filterwarnings("error::systile.dynamic.exact.ExactShapeWarning")
W = arrays((24, 24))[0] - 0.75


def attention(w, x):
    q = x @ w
    scores = jnp.where(jnp.tri(x.shape[0], dtype=bool), q @ x.T, -jnp.inf)
    y = jax.nn.standardize(jax.nn.softmax(scores) @ x @ w + x)
    return y, y.mean(0)


def strided(w, x):
    y = jax.lax.conv_general_dilated(x.T[None], jnp.stack([w] * 3, -1), [2], "SAME")[0]
    return y, jnp.tanh(y.T @ w).max(0)


def scans(w, x):
    def step(h, row):
        return (h := jnp.tanh(h @ w + row)), h

    return [jax.lax.scan(step, x[0], x @ w, reverse=back) for back in (False, True)]


FUNCTIONS = {
    "attention": attention,
    "strided": strided,
    "scans": scans,
    "positions": lambda w, x: (jnp.sort(x[:, 0]) * jnp.arange(x.shape[0]), x[-1], x.shape[0]),
    "longer": lambda w, x: jnp.concatenate([w[:1], x, x[::-1]]) @ w,
    "square": lambda w, x: x @ x.T,
    "question": lambda w, x: (x @ w).sum(0) if x.shape[0] > 4 else x[0],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_row_gets_its_own_answer(name):
    f = FUNCTIONS[name]
    mapped, plain = systile.vmap(f, (None, 0), strict=True), jax.jit(f)
    for lengths in ([40, 3, 1, 17], [2, 17, 17, 1, 3, 40]):
        each = rows(lengths, 24)
        assert_rows(mapped(W, Ragged.from_rows(each)), [plain(W, x) for x in each])
    assert mapped.compiles == 1


def test_empty_rows_and_a_row_that_the_function_rejects():
    each = rows([0, 3, 0, 5], 24)
    f = lambda x: (jnp.cumsum(x @ W, 0), x.sum(0))  # noqa: E731
    mapped = systile.vmap(f)
    assert_rows(mapped(Ragged.from_rows(each[1::2])), list(map(f, each[1::2])))
    assert_rows(mapped(Ragged.from_rows(each)), list(map(f, each)))
    assert_rows(mapped(Ragged.from_rows(each[::2])), list(map(f, each[::2])))
    with pytest.raises(ValueError, match="zero-size"):
        systile.vmap(jnp.max)(Ragged.from_rows(each))


def test_a_later_row_that_only_one_of_two_functions_rejects():
    def lenient(x):
        return x.sum(0) if x.shape[0] > 4 else -x.sum(0)

    def demanding(x):
        return x.max(0) * lenient(x)

    both = systile.jit(lambda batch: [systile.vmap(f)(batch) for f in (demanding, lenient)])
    both(Ragged.from_rows(rows([1, 3, 9], 2)))
    with pytest.raises(ValueError, match="zero-size"):
        both(Ragged.from_rows(rows([0, 3, 9], 2)))


def test_two_lengths_that_cancel_in_a_result():
    def f(x, y):
        return jnp.full(x.shape[0] - y.shape[0] + 2, x.sum())

    each = rows([2, 5, 3])
    batch, mapped = Ragged.from_rows(each), systile.vmap(f, dynamic=("n", "m"))
    assert_rows(mapped(batch, batch), [f(x, x) for x in each])
    summed = systile.jit(lambda a, b: systile.vmap(jnp.sum, buckets=[4])(mapped(a, b)))
    assert_rows(summed(batch, batch), [2 * x.sum() for x in each])


def test_a_nan_stays_in_its_row():
    each = rows([5, 3, 9], 24)
    each[1][:] = np.nan
    mapped = systile.vmap(attention, (None, 0))
    assert_rows(mapped(W, Ragged.from_rows(each)), [attention(W, x) for x in each])


def test_a_graph_with_a_key_for_each_row():
    def layer(nodes, senders, receivers, key):
        messages = jnp.tanh(nodes[senders] @ W) * jax.random.uniform(key, senders.shape)[:, None]
        return jax.ops.segment_sum(messages, receivers, nodes.shape[0]) @ W

    random, keys = np.random.default_rng(0), jax.random.split(jax.random.key(0), 3)
    graphs = [
        (x, *random.integers(0, len(x), (2, e)))
        for x, e in zip(rows([4, 9, 2], 24), [7, 0, 20], strict=True)
    ]
    mapped = systile.vmap(layer, dynamic=("n, _", "e", "e", None))
    wanted = [layer(*map(jnp.asarray, graph), key) for graph, key in zip(graphs, keys, strict=True)]
    assert_rows(mapped(*Ragged.from_rows(graphs), keys), wanted)


def test_images_with_two_ragged_axes():
    def f(image):
        return image[::2] - image.mean((0, 1)), image.max(0)

    mapped = systile.vmap(f, dynamic="h, w, _")
    for shapes in ([(5, 4, 3), (2, 7, 3)], [(4, 7, 3), (5, 7, 3)]):
        assert_rows(mapped(Ragged.from_rows(arrays(*shapes))), list(map(f, arrays(*shapes))))
    assert mapped.compiles == 1


def loss(params, ids, x, label):
    y, pooled = attention(
        params["w"], jnp.log(x) + params["table"][ids] + params["places"][: ids.shape[0]]
    )
    return (y**3).mean() + jax.nn.log_softmax(pooled @ params["w"])[label]


def batch(lengths):
    ids = [np.arange(n) % 5 for n in lengths]
    return ids, rows(lengths, 24), np.arange(len(lengths))


PARAMS = {"w": W, "table": arrays((5, 24))[0], "places": arrays((32, 24))[0]}


def mean_loss(params, x, ids, labels):
    return systile.vmap(loss, (None, 0, 0, 0))(params, ids, x, labels).mean()


@jax.jit
def plain_gradients(params, xs, ids, labels):
    def mean(params, xs):
        return jnp.stack([loss(params, *row) for row in zip(ids, xs, labels, strict=True)]).mean()

    return jax.value_and_grad(mean, (0, 1))(params, xs)


@pytest.mark.parametrize("wrap", [systile.jit, jax.jit, lambda f: f])
def test_gradients_of_weights_and_rows(wrap):
    step = wrap(jax.value_and_grad(mean_loss, (0, 1)))
    for lengths in ([9, 2, 20], [7, 20, 3, 4]) if wrap is systile.jit else ([9, 2, 20],):
        ids, xs, labels = batch(lengths)
        value, (weights, of_rows) = step(
            PARAMS, Ragged.from_rows(xs), Ragged.from_rows(ids), labels
        )
        assert_close(
            (value, (weights, of_rows.to_rows())), plain_gradients(PARAMS, xs, ids, labels)
        )
    assert getattr(step, "compiles", 1) == 1


def test_traced_lengths_and_an_export_for_a_tpu():
    def f(x, lengths):
        return systile.vmap(attention, (None, 0))(W, Ragged.from_padded(x, lengths))

    x, jitted = arrays((3, 8, 24))[0], jax.jit(f)
    for lengths in (np.int32([8, 1, 3]), np.int32([2, 5, 7])):
        assert_rows(
            jitted(x, lengths), [attention(W, row[:n]) for row, n in zip(x, lengths, strict=True)]
        )
    exported = jax.export.export(jitted, platforms=["tpu"])(x, lengths)
    assert jax.export.deserialize(exported.serialize()).platforms == ("tpu",)


def test_what_cannot_be_packed_is_right_and_names_its_line():
    def f(x):
        return x * np.hanning(len(x))

    each = rows([3, 5, 3])
    for call in (systile.vmap(f), systile.jit(lambda batch: systile.vmap(lambda x: f(x))(batch))):
        with pytest.warns(ExactShapeWarning, match=r"test_vmap.py:\d+.*np.hanning"):
            assert_rows(call(Ragged.from_rows(each)), list(map(f, each)))
    with pytest.raises(UnsupportedError, match="cannot be packed"):
        systile.vmap(f, strict=True)(Ragged.from_rows(each))


def test_check_poisons_the_packed_program_and_compares_it_with_the_loop():
    mapped, batch = systile.vmap(attention, (None, 0)), Ragged.from_rows(rows([20, 3, 9], 24))
    for target in (None, "tpu-v5e"):
        verdict = systile.check(mapped, W, batch, target=target)
        assert verdict.ok, verdict


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Ragged.from_rows(arrays((2, 3), (2,))), r"row 1 is float32\[2\].*one rank"),
        (lambda: Ragged.from_rows([np.ones(2, "f4"), np.ones(2, "i4")]), "row 1 is int32"),
        (lambda: Ragged.from_rows([]), "at least one row"),
        (lambda: Ragged.from_rows(arrays((2, 3), (2, 4)), axes=0), "axis 1 is not ragged"),
        (lambda: Ragged.from_padded(np.ones((2, 3)), [1, 4]), "row 1 has the length 4"),
        (lambda: Ragged.from_padded(np.ones((2, 3)), [1]), "there are 2 rows"),
        (lambda: systile.vmap(jnp.sum)(Ragged.from_rows(arrays((2, 3), (4, 5)))), "axis 1.*static"),
        (lambda: systile.vmap(jnp.add)(ragged(2, 3), ragged(2, 4)), r"row 1 of args\[1\].*n = 3"),
        (lambda: systile.vmap(jnp.add)(ragged(2, 3), np.ones(3)), "has 3 rows, but .* has 2"),
        (lambda: systile.vmap(jnp.add, (0, None))(ragged(2), ragged(2)), "in_axes must be 0"),
        (lambda: systile.vmap(jnp.sum, buckets=[4])(ragged(2, 5)), "above the top bucket, 4"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def ragged(*lengths):
    return Ragged.from_rows(rows(lengths))


def test_the_forms_of_a_batch():
    batch = Ragged.from_rows([[1, 2, 3], [], [4]])
    assert (batch.lengths.tolist(), len(batch)) == ([3, 0, 1], 3)
    assert batch.to_padded().tolist() == [[1, 2, 3], [0, 0, 0], [4, 0, 0]]
    again = Ragged.from_padded(batch.to_padded(5), batch.lengths)
    assert [row.tolist() for row in again.to_rows()] == [[1, 2, 3], [], [4]]
    assert systile.jit(lambda b: b.to_padded(3) + b.lengths[:, None])(batch)[:, 0].tolist() == [
        4,
        0,
        5,
    ]


def test_an_index_outside_its_row_reaches_no_other():
    def f(x, places):
        return x[places], x.at[places].get(mode="fill"), (x @ W).at[places].add(1.0)

    each = list(
        zip(rows([3, 6, 2], 24), map(np.int32, ([0, 3, -4, 7], [5, 6], [-1, 2, 1])), strict=True)
    )
    found = systile.vmap(f, dynamic=("n, _", "e"))(*Ragged.from_rows(each))
    assert_rows(found, [jax.jit(f)(*row) for row in each])


def test_one_long_row_does_not_cost_memory_for_every_row():
    batch = Ragged.from_rows(rows([1024] + [8] * 63, 24))
    compiled = systile.vmap(attention, (None, 0)).lower(W, batch).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * 1024**2 * 4


def test_a_report_shows_what_packing_saves():
    def f(w, x):
        return jnp.tanh(jnp.tanh(x @ w) @ w).mean(0)

    w, batch = (
        jax.ShapeDtypeStruct((1024, 1024), "f4"),
        Ragged.from_rows(rows([400] + [20] * 15, 1024)),
    )
    found = systile.report(systile.vmap(f, (None, 0)), w, batch, target="tpu-v5e")
    assert found.padded.seconds > 2 * found.seconds
    assert "Padded to its longest row" in found.notes[0]
    assert not any("counted once" in note for note in found.notes)


@pytest.mark.parametrize("name", ["attention", "strided", "scans"])
def test_rows_in_groups_as_for_an_accelerator(name):
    f, each = FUNCTIONS[name], rows([30, 3, 17, 17, 9], 24)
    mapped = systile.vmap(f, (None, 0), target="tpu-v5e", strict=True)
    assert_rows(mapped(W, Ragged.from_rows(each)), [jax.jit(f)(W, x) for x in each])
    text = jax.export.export(mapped, platforms=["tpu"])(W, Ragged.from_rows(each)).mlir_module()
    assert re.search("tensor<5x(30x24|24x30)xf32>", text)


def test_each_new_wrapper_sees_what_the_function_closes_over_now():
    state, batch = {"w": jnp.float32(1), "scale": 1.0}, ragged(2, 3)

    def f(x):
        return x.sum() * state["w"] * state["scale"]

    def total(w):
        state["w"] = w
        return systile.vmap(f, strict=True)(batch).sum()

    whole, compiles = sum(map(np.sum, rows([2, 3]))), []
    for change in ({}, {"w": jnp.float32(2)}, {"scale": 3.0}):
        state.update(change)
        mapped, padded = systile.vmap(f), systile.masked(f, "n")
        assert_close(mapped(batch).sum(), whole * state["w"] * state["scale"])
        assert_close(padded(np.ones(4, "f4"), sizes={"n": 2}), 2 * state["w"] * state["scale"])
        compiles.append(mapped.compiles)
    assert compiles == [1, 0, 1]
    assert_close([jax.grad(total)(1.0), jax.jit(jax.grad(total))(1.0)], [3 * whole] * 2)


def test_shared_python_values_and_an_outer_vmap():
    mapped = systile.vmap(lambda w, x, twice: x * w * (2 if twice else 1), (None, 0, None))
    batch, ws = ragged(2, 3), np.float32([1, 2])
    found = jax.vmap(lambda w: mapped(w, batch, True).to_padded())(ws)
    assert_close(found, 2 * ws[:, None, None] * batch.to_padded())
    with pytest.raises(InputError, match="another axis"):
        jax.vmap(lambda w: mapped(w, batch, True))(ws).to_rows()


def test_traced_lengths_that_disagree_give_nan():
    def f(x, first, second):
        return systile.vmap(jnp.dot)(Ragged.from_padded(x, first), Ragged.from_padded(x, second))

    assert np.isnan(jax.jit(f)(np.ones((2, 4), "f4"), np.int32([4, 1]), np.int32([2, 1]))).all()


def test_one_result_feeds_another_map():
    def f(batch):
        return systile.vmap(jnp.sum)(systile.vmap(lambda x: x[:3])(batch))

    assert_close(systile.jit(f)(ragged(2, 5)), np.float32([x[:3].sum() for x in rows([2, 5])]))


def test_nnx_updates_are_kept_beside_a_batch_and_refused_inside_a_row():
    nnx = pytest.importorskip("flax.nnx", exc_type=(ImportError, AttributeError))

    def count(counter, batch):
        counter[...] += 1
        return systile.vmap(jnp.sum)(batch)

    counter, step = nnx.Variable(jnp.int32(0)), systile.jit(count)
    step(counter, ragged(2, 3)), step(counter, ragged(0, 0))
    assert counter[...] == 2
    with pytest.raises(InputError, match=r"changes .* of an NNX object"):
        systile.vmap(lambda m, x: m(x), (None, 0))(nnx.Dropout(0.5, rngs=nnx.Rngs(0)), ragged(2, 3))


def test_top_k_whose_guard_has_a_number_beyond_32_bits():
    def two_best(x):
        return jax.lax.top_k(x, 2)[0]

    def from_traced(padded, lengths):
        return systile.vmap(two_best)(Ragged.from_padded(padded, lengths))

    padded, lengths = np.tile(np.arange(20.0, dtype=np.float32), (3, 1)), np.array([4, 9, 17])
    for run in (from_traced, jax.jit(from_traced)):
        np.testing.assert_array_equal(run(padded, lengths), [[3, 2], [8, 7], [16, 15]])


def test_a_question_about_sizes_whose_arithmetic_outgrows_32_bits():
    def signed(x):
        return x.sum() if x.shape[0] ** 3 > 10**9 else -x.sum()

    batch = Ragged.from_rows([np.ones(n, np.float32) for n in (5, 1400, 2000)])
    for run in (systile.vmap(signed), systile.jit(systile.vmap(signed))):
        np.testing.assert_array_equal(run(batch), [-5, 1400, 2000])
    masked = jax.jit(lambda x, n: systile.masked(signed, dynamic="n")(x, sizes={"n": n}))
    ones = np.ones(2000, np.float32)
    assert [float(masked(ones, n)) for n in (5, 1000, 1001, 2000)] == [-5, -1000, 1001, 2000]


def test_such_a_question_about_two_traced_sizes_is_refused():
    def signed(x, y):
        return x.sum() if (x.shape[0] * y.shape[0]) ** 2 > 10**5 else -y.sum()

    ones, masked = np.ones(256, np.float32), systile.masked(signed, dynamic=("n", "m"))
    with pytest.raises(UnsupportedError, match="overflows 32 bits by n = 256 and m = 256"):
        jax.jit(lambda n, m: masked(ones, ones, sizes={"n": n, "m": m}))(3, 4)


def test_a_batch_with_no_rows_is_named():
    batch = Ragged.from_padded(np.zeros((0, 5), np.float32), np.zeros(0, int))
    for run in (systile.vmap(jnp.sum), systile.jit(systile.vmap(jnp.sum))):
        with pytest.raises(InputError, match=r"args\[0\] has no rows"):
            run(batch)
