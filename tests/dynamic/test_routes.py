"""Which route serves a call, what the user is told, and what is left of it in the process."""

import math
import pickle
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import systile
from systile.dynamic.exact import ExactShapeWarning
from systile.frontend.routes import plans, serving
from systile.frontend.routes.symbolic import observers, route
from systile.jax_internals import SIZE_ALGEBRA, SIZE_CLASS
from systile_dialect.errors import UnsupportedError, VerifyError

pytestmark = pytest.mark.filterwarnings("error::systile.dynamic.exact.ExactShapeWarning")


def ones(*shape):
    return np.ones(shape, np.float32)


def counting(f):
    runs = []

    def counted(x):
        runs.append(None)
        return f(x)

    return counted, runs


def test_the_symbolic_route_does_not_run_the_function_for_a_new_shape():
    f, runs = counting(lambda x: jax.nn.softmax(x[1:]).mean() * x.shape[0])
    g = systile.jit(f, dynamic="n")
    assert [float(g(ones(n))) for n in (5, 9, 33)] == pytest.approx([5 / 4, 9 / 8, 33 / 32])
    assert len(runs) == 2
    assert "symbolic route" in g.explain(ones(70))


def test_the_exact_route_runs_the_function_once_for_a_new_shape():
    f, runs = counting(lambda x: x.sum() / math.sqrt(len(x)))
    g = systile.jit(f, dynamic="n")
    g(ones(4))
    runs.clear()
    assert [float(g(ones(n))) for n in (9, 25, 9)] == [3, 5, 3]
    assert (len(runs), g.compiles) == (2, 1)


def test_explain_names_the_line_the_construct_and_the_bucket_and_compiles_nothing():
    def f(x):
        return x * np.hanning(x.shape[0])

    g = systile.jit(f, dynamic="n", buckets=[40])
    text, line = g.explain(ones(7)), f.__code__.co_firstlineno + 1
    assert "with n = 7, runs in the bucket n = 40" in text
    assert "exact route" in text
    assert f"test_routes.py:{line}:" in text
    assert (repr(text), g.compiles) == (text, 0)


def looping(x):
    for _ in range(x.shape[0]):
        x = jnp.sin(x)
    return x


def drawing(x):
    return jax.random.uniform(jax.random.key(0, impl="rbg"), x.shape)


def factorising(x):
    return jnp.linalg.eigvals(jnp.diag(x))


@pytest.mark.parametrize(
    ("f", "offset", "construct", "remedy"),
    [
        (looping, 2, "other ops for each size", "lax.scan"),
        (drawing, 1, "rbg", "threefry"),
        (factorising, 1, "eig or schur", "use eigh"),
    ],
)
def test_a_fallback_names_the_line_the_construct_and_a_remedy(f, offset, construct, remedy):
    g = systile.jit(lambda x: f(x), dynamic="n")
    with pytest.warns(ExactShapeWarning) as seen:
        for n in (3, 4, 5, 6):
            np.testing.assert_allclose(g(ones(n)), f(ones(n)), rtol=1e-6)
    (warning,) = seen
    line = f"test_routes.py:{f.__code__.co_firstlineno + offset}:"
    for text in (str(warning.message), g.explain(ones(9))):
        assert all(part in text for part in (line, construct, remedy)), text


def test_a_fallback_in_a_library_names_the_library(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "totals.py").write_text(
        "import jax\ndef f(x):\n    return jax.lax.reduce(x, 1.0, jax.lax.add, [0])\n"
    )
    monkeypatch.syspath_prepend(folder)
    import totals

    with pytest.warns(ExactShapeWarning, match="totals.py:3:"):
        systile.jit(lambda x: totals.f(x), dynamic="n")(ones(5))


@pytest.mark.parametrize(("home", "failing"), [(plans, "Bucket"), (serving, "Launcher")])
def test_a_failure_of_systile_itself_falls_back(home, failing, monkeypatch):
    def fail(*_, **__):
        raise VerifyError("a rule is broken")

    monkeypatch.setattr(home, failing, fail)
    with pytest.warns(ExactShapeWarning, match="systile itself failed .* a rule is broken"):
        assert systile.jit(lambda x: x.sum(), dynamic="n")(ones(3)) == 3
    with pytest.raises(UnsupportedError, match="a rule is broken"):
        systile.jit(lambda x: x.sum(), dynamic="n", strict=True)(ones(3))


def test_the_observers_pass_their_own_test():
    assert observers._unobserved_use() is None


def test_the_exact_route_serves_if_an_observer_fails_its_test(monkeypatch):
    monkeypatch.delitem(observers._METHODS, "__bool__")
    for cached in ("_patches", "_unobserved_use"):
        monkeypatch.setattr(observers, cached, getattr(observers, cached).__wrapped__)
    g = systile.jit(lambda x: x.mean(), dynamic="n")
    assert [float(g(ones(n))) for n in (3, 5)] == [1, 1]
    assert "cannot observe `bool(n % 2)`" in g.explain(ones(5))
    assert g.compiles == 1


@pytest.mark.parametrize(
    "rest",
    [
        jnp.mean,
        lambda x: x[0],
        lambda x: jnp.fft.fft(x)[0].real / len(x),
        lambda x: lax.associative_scan(lax.max, x)[-1],
    ],
)
def test_the_first_run_is_the_one_that_counts(rest):
    scales = iter(range(7, 1000))
    g = systile.jit(lambda x: rest(x) * next(scales), dynamic="n")
    with warnings.catch_warnings(action="ignore", category=ExactShapeWarning):
        assert g(ones(3)) == pytest.approx(7)


def test_clearing_the_caches_of_jax_clears_ours():
    settings = {"scale": 1}
    g = systile.jit(lambda x: x.sum() * settings["scale"], dynamic="n")
    assert g(ones(3)) == 3
    settings["scale"] = 2
    assert g(ones(3)) == 3
    jax.clear_caches()
    assert g(ones(3)) == 6


def test_clear_cache_forgets_a_trace_that_was_made_inside_another_jit():
    settings = {"scale": 1}
    g = systile.jit(lambda x: x.sum() * settings["scale"], dynamic="n")
    with pytest.warns(ExactShapeWarning, match="inside another jit"):
        assert jax.jit(lambda x: g(x))(ones(3)) == 3
    settings["scale"] = 2
    g.clear_cache()
    assert jax.jit(lambda x: g(x))(ones(3)) == 6


def test_plain_jax_is_as_it_was():
    def state():
        owners = SIZE_ALGEBRA, SIZE_CLASS, jax.lax, jnp
        return [dict(vars(owner)) for owner in owners], sys.gettrace()

    f, runs = counting(lambda x: x + 1)
    plain = jax.jit(f)
    plain(ones(2))
    pickle.dumps(jax.export.symbolic_shape("n"))  # Pickling caches a list on the class.
    before = state()
    systile.jit(lambda x: lax.associative_scan(lax.add, x), dynamic="n")(ones(5))
    assert state() == before
    plain(ones(2))
    assert len(runs) == 1


def test_the_lowering_is_for_the_platform_of_the_arguments(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    x = jax.device_put(np.eye(5, 3, dtype=np.float32), jax.devices("cpu")[0])
    g = systile.jit(lambda x: jnp.linalg.cholesky(x.T @ x), dynamic="n, _", strict=True)
    np.testing.assert_allclose(g(x), np.eye(3))


def test_a_custom_call_that_an_export_would_refuse_keeps_its_buckets():
    def f(x):
        return jax.ffi.ffi_call("my_own_kernel", jax.ShapeDtypeStruct((), x.dtype))(x.sum())

    assert "runs in the bucket" in systile.jit(f, dynamic="n").explain(ones(3))


def test_warm_up_covers_the_exact_route():
    g = systile.jit(lambda x: x[: int(0.8 * len(x))].sum(), dynamic="n", buckets=[16, 40])
    g.warm_up(ones(9))
    compiles = g.compiles
    assert [int(g(ones(n))) for n in range(1, 41)] == [int(0.8 * n) for n in range(1, 41)]
    assert g.compiles == compiles <= 4


@pytest.mark.parametrize("use", [systile.check, systile.simulate, systile.report])
def test_the_tools_take_a_function_of_the_exact_route(use):
    def f(x):
        return (x.T * np.hanning(len(x))) @ x / math.sqrt(len(x)), x[int(0.3 * len(x)) :]

    x = np.random.default_rng(0).standard_normal((11, 4), np.float32)
    result = use(systile.jit(f, dynamic="n, _", buckets=[20]), x, target="cpu")
    if use is systile.check:
        assert (result.ok, result.bucket["n"], result.sizes["n"]) == (True, 20, 11)
    elif use is systile.simulate:
        for got, expected in zip(result.outputs, f(x), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)
    else:
        assert result.seconds > 0


def test_check_compares_with_the_exact_trace(monkeypatch):
    monkeypatch.setattr(route, "compute_the_same", lambda *_: True)
    scales = iter([2.0, 3.0])
    verdict = systile.check(systile.jit(lambda x: x * next(scales), dynamic="n"), ones(5))
    assert not verdict.ok
    assert "jax.jit's trace" in str(verdict)


def test_a_probe_neither_warns_nor_exits():
    def f(x):
        if len(x) > 30:
            warnings.warn("too long", stacklevel=1)
        if len(x) > 60:
            sys.exit()
        return x.sum()

    with warnings.catch_warnings(record=True, action="always") as seen:
        assert systile.jit(f, dynamic="n")(ones(9)) == 9
    assert not seen


def test_warm_up_compiles_a_special_size_of_an_array_of_keys():
    g = systile.jit(lambda k: jax.random.key_data(k) if len(k) > 1 else k, dynamic="n", buckets=[8])
    g.warm_up(jax.random.split(jax.random.key(0), 5))
    assert g.compiles == 2


def test_a_symbolic_capture_says_what_needs_real_sizes():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    with pytest.raises(UnsupportedError, match=r"needed as a Python number.* give real sizes"):
        systile.capture(lambda x: x / len(x), shape)
