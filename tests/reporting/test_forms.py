import json
from html.parser import HTMLParser

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import systile
from systile.reporting.views.pictures import Box, treemap
from tests.reporting.helpers import attention, bf16, f32

MARKUP = '"><script>alert(1)<img src=x>[bold red]\x1b[2J'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), {}, ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report():
    return systile.report(attention, *[bf16(2, 12, 197, 64)] * 3, target=["tpu-v6e", "tpu-v4"])


def test_json_has_a_version_and_adds_up(report):
    document = json.loads(report.to_json())
    assert (document["version"], document["totals"]["seconds"]) == (1, report.seconds)
    for table in ("lines", "kernels"):
        assert sum(row["seconds"] for row in document[table]) == pytest.approx(report.seconds)
    for table in ("lines", "buffers"):
        stored = sum(row["padded_bytes"] for row in document[table])
        assert stored == document["totals"]["padded_bytes"]
    at_peak = [b["padded_bytes"] for b in document["buffers"] if b["live_at_peak"]]
    assert sum(at_peak) == report.peak_bytes


def test_targets_are_compared_as_if_each_stood_alone(report):
    alone = systile.report(attention, *[bf16(2, 12, 197, 64)] * 3, target="tpu-v4").to_dict()
    assert report.to_dict()["comparison"][1] == {"target": "tpu-v4"} | alone["totals"]
    assert "tpu-v4" in str(report)


def test_prints_a_compact_table(report):
    lines = str(report).splitlines()
    assert len(lines) < 40
    assert max(map(len, lines)) <= 100
    assert any(line.startswith("helpers.py:") for line in lines)


def test_the_page_is_self_contained(report):
    page = Page(report.to_html())
    assert not page.tags & {"script", "link", "img"}
    assert not page.attributes.keys() & {"src", "href"}
    assert {"svg", "circle"} <= page.tags
    assert 'scores = jnp.einsum("bhqd,bhkd->bhqk", q, k)' in page.text


def test_a_notebook_gets_the_page_in_a_frame(report):
    assert Page(report._repr_html_()).attributes["srcdoc"] == report.to_html()


def test_names_and_source_stay_text():
    def marked(inputs):
        with jax.named_scope(MARKUP):
            y = inputs[MARKUP] @ inputs[MARKUP]  # </td><script>alert(2)</script>
        return y @ y

    report = systile.report(marked, {MARKUP: f32(9, 9)}, target=systile.Target(MARKUP, (2, 4)))
    page = Page(report.to_html())
    assert not page.tags & {"script", "img"}
    assert "<script>alert(1)" in page.text
    assert "</td><script>alert(2)</script>" in page.text
    assert "[bold red]" in str(report)
    assert "\x1b" not in str(report)


def test_only_source_files_are_quoted(tmp_path):
    (private := tmp_path / "notes.txt").write_text("not for sharing\n")
    program = systile.load(f"""
        func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {{
          %y = stablehlo.tanh %x : tensor<8xf32> loc("{private}":1:1)
          return %y : tensor<8xf32>
        }}""")
    text = Page(systile.report(program).to_html()).text
    assert "notes.txt" in text
    assert "sharing" not in text
    assert str(tmp_path) not in text


@pytest.mark.parametrize("target", ["tpu-v2", "cpu"])
@pytest.mark.parametrize(
    ("function", "args"),
    [
        (lambda: (), ()),
        (lambda x: x + 1, (1.0,)),
        (jnp.matmul, (f32(0, 4), f32(4, 5))),
        (jnp.matmul, (f32(3, 0), f32(0, 5))),
        (lambda x, _: jnp.fft.fft(x) * jnp.array([1j, 2, 3]), (f32(3), f32(7))),
        (lambda key: jax.random.normal(key, (9, 9)), (jax.random.key(0),)),
        (lambda x: (jax.debug.print("{}", x), jnp.linalg.qr(x), x.argmax())[1:], (f32(5, 5),)),
    ],
)
def test_every_form_serves_odd_programs(function, args, target):
    report = systile.report(function, *args, target=target)
    assert json.loads(report.to_json(), parse_constant=pytest.fail)["totals"]["seconds"] >= 0
    assert target in str(report)
    assert "nan" not in Page(report.to_html()).text.split()


def test_a_tiled_program_is_reported_as_written():
    program = systile.capture(jnp.matmul, f32(100, 60), f32(60, 30))
    want = systile.report(program, target="tpu-v4").to_dict()
    assert systile.report(program.tile("tpu-v4")).to_dict() == want


@pytest.mark.parametrize(
    ("args", "target", "message"),
    [
        ((), "tpu-v99", "unknown target"),
        ((), [], "needs a target"),
        ((np.zeros((3, 3), "f4"),), None, r"argument 0 is f32\[3,3\]"),
        (("four",), None, "argument 0 is a str"),
    ],
)
def test_bad_input_is_explained(args, target, message):
    with pytest.raises(systile.SystileError, match=message):
        systile.report(systile.capture(jnp.tanh, f32(4)), *args, target=target)


@pytest.mark.parametrize("number", [2.5, 1 << 40])
def test_a_number_that_its_type_cannot_hold_is_refused(number):
    with pytest.raises(systile.SystileError, match=r"the program takes s32\[\]"):
        systile.report(systile.capture(jnp.negative, np.int32(3)), number)


def test_treemap_areas_follow_the_weights():
    weights = [50, 20, 20, 9, 1]
    areas = [box.width * box.height for box in treemap(weights, Box(0, 0, 20, 5))]
    assert areas == pytest.approx(weights)
