import subprocess
import sys
from pathlib import Path

import pytest

from systile.opt import catalogue
from systile.opt.main import main
from systile.opt.pipeline_text import Element
from systile_dialect.context import new_context
from systile_passes.base import PASSES

ROOT = Path(__file__).parents[2]
PLUGIN = f"--load-pass-plugin={ROOT / 'lit_tests/driver/Inputs/plugin.py'}"
TEXT = """\
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %a = stablehlo.sine %x : tensor<3xf32>
  %b = stablehlo.sine %x : tensor<3xf32>
  %y = stablehlo.add %a, %b : tensor<3xf32>
  return %y : tensor<3xf32>
}
"""


@pytest.fixture
def opt(tmp_path, monkeypatch, capfd):
    """Runs the command on a text, and gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    registered = dict(PASSES)

    def run(*flags, text=TEXT, file="in.mlir"):
        Path("in.mlir").write_bytes(text.encode())
        return main([file, *flags]), *capfd.readouterr()

    yield run
    PASSES.clear()
    PASSES.update(registered)
    catalogue.all_python_passes.cache_clear()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--split-inptu-file"], "did you mean 'split-input-file'?"),
        (["--canonicalise"], "did you mean 'canonicalize'?"),
        (["--stablehlo-aggressive-folder"], "jaxlib is built without it"),
        (["--verify-diagnostics=true", "--sccp=x"], "no such option x"),
        (["-p", "cse"], "wrapped with the anchor operation type"),
        (["-p", "builtin.module(nothing)"], "'nothing' does not refer to a registered pass"),
        (["-p", "builtin.module(cse"], "missing closing ')'"),
        (["-p", "builtin.module(cse)", "--cse"], "can't be used with individual pass options"),
        (["-p", "func.func(cse)"], "can't run 'func.func' pass manager on 'builtin.module' op"),
        (["-p", "builtin.module(chlo-legalize-to-stablehlo)"], "did you intend to nest?"),
        (["-p", "builtin.module(func.func(sdy-import-pipeline))"], "runs on builtin.module"),
        (["--canonicalize=speed=2"], "no such option speed"),
        ([PLUGIN, "--test-label=speed=2"], "no such option speed; its options: text, sizes, is-on"),
        ([PLUGIN, "--test-label=sizes=2,x"], "takes list of int, not '2,x'"),
        ([PLUGIN, "--test-fail=how=oops"], "plugin.py:56:13: error: test-fail raised KeyError"),
        ([PLUGIN, "--test-fail=how=diagnostic"], "in.mlir:5:3: error: does not like this op"),
        ([PLUGIN, "--test-fail=how=invalid"], "in.mlir:4:8: error: block with no terminator"),
        (["--load-pass-plugin=missing.py"], "cannot read missing.py"),
        (["--systile-tile-tensors=target=tpu-v99"], "tpu-v99"),
        (["--mlir-print-ir-after=csee"], "did you mean 'cse'?"),
        (["--emit-bytecode-version=1"], "add --emit-bytecode"),
        (["--emit-bytecode", "--emit-bytecode-version=99"], "cannot write version 99"),
        (["--emit-portable-artifact=9.0.0"], "cannot serialise the module for StableHLO 9.0.0"),
        (["--verify-each=perhaps"], "invalid boolean value"),
        (["--run-reproducer"], "in.mlir is not a reproducer"),
        (["second.mlir"], "unrecognized arguments"),
    ],
)
def test_a_failure_is_status_1_and_leaves_the_output_file_alone(opt, flags, message):
    Path("out.mlir").write_text("old")
    status, out, err = opt(*flags, "-o", "out.mlir")
    assert (status, out) == (1, "")
    assert message in err
    assert Path("out.mlir").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["in.mlir", "out.mlir"]


def test_one_failed_part_is_enough_to_write_no_file(opt):
    assert opt("--split-input-file", "-o=out.mlir", text=f"{TEXT}// -----\nnonsense")[0] == 1
    assert not Path("out.mlir").exists()


def test_a_file_can_be_rewritten_in_place(opt):
    assert opt("-cse", "-o", "in.mlir")[0] == 0
    assert Path("in.mlir").read_text().count("sine") == 1


def test_verification_after_each_pass_can_be_turned_off(opt):
    assert opt(PLUGIN, "--test-fail=how=invalid", "--verify-each=false")[0] == 0


def test_expectations_survive_a_byte_order_mark_and_crlf(opt):
    text = "\ufeff// -----\r\n// expected-error @+1 {{is unknown}} \r\nnonsense\r\n"
    assert opt("-split-input-file", "-verify-diagnostics", text=text) == (
        0,
        "module {\n}\n\n// -----\n",
        "",
    )


def test_only_expected_lets_other_diagnostics_pass(opt):
    assert opt("--verify-diagnostics=only-expected", text="nonsense")[0] == 0
    assert opt("--verify-diagnostics=only-expected", text="// expected-error {{a}}")[0] == 1


def test_markers_can_be_chosen(opt):
    flags = "--split-input-file=// cut", "--output-split-marker=// joined"
    assert opt(*flags, text="// cut")[1] == "module {\n}\n\n// joined\nmodule {\n}\n\n"


@pytest.mark.parametrize("form", ["--emit-bytecode", "--emit-portable-artifact=1.0.0"])
def test_binary_output_reads_back(opt, form):
    assert opt(form, "-o", "out.bin")[0] == 0
    assert Path("out.bin").read_bytes().startswith(b"ML\xefR")
    assert opt(file="out.bin") == opt()


def test_upstreams_pipelines_are_known(opt):
    to_vhlo = "--stablehlo-legalize-to-vhlo", "--vhlo-to-version=target=1.0.0"
    assert opt(*to_vhlo, "--stablehlo-deserialize") == opt()
    text = TEXT.replace("stablehlo.sine %x :", "chlo.tan %x : tensor<3xf32> ->")
    status, out, _ = opt("--chlo-pre-serialization-pipeline", text=text)
    assert (status, "chlo" in out) == (0, False)


def test_without_the_implicit_module_a_function_is_the_anchor(opt):
    status, out, _ = opt("--no-implicit-module", "-p", "func.func(cse)")
    assert (status, out.split()[0], out.count("sine")) == (0, "func.func", 1)


def test_unregistered_ops_pass_if_allowed_but_never_reach_the_inliner(opt):
    text = 'func.func @f() { "a.b"() ({ "a.c"() : () -> () }) : () -> ()\n return }'
    assert '"a.b"' in opt("--allow-unregistered-dialect", "--cse", text=text)[1]
    assert "inline would crash" in opt("--allow-unregistered-dialect", "--inline", text=text)[2]


def test_dumps_can_go_to_a_folder(opt):
    opt("--cse", "--cse", "--mlir-print-ir-after-all", "--mlir-print-ir-tree-dir=dumps")
    assert sorted(path.name for path in Path("dumps").iterdir()) == ["0_cse.mlir", "1_cse.mlir"]


def test_a_local_reproducer_holds_the_failing_pass_and_its_input(opt):
    flags = "--mlir-pass-pipeline-crash-reproducer=r.mlir", "--mlir-pass-pipeline-local-reproducer"
    opt(PLUGIN, "--cse", "--test-fail", *flags)
    saved = Path("r.mlir").read_text()
    assert saved.count("stablehlo.sine") == 1
    assert 'pipeline: "builtin.module(test-fail)"' in saved


@pytest.mark.parametrize(("verify", "status"), [("true", 1), ("false", 0)])
def test_a_reproducer_verifies_as_the_run_that_saved_it_did(opt, verify, status):
    flags = (
        "--test-fail=how=invalid",
        f"--verify-each={verify}",
        "--mlir-generate-reproducer=r.mlir",
    )
    assert opt(PLUGIN, *flags)[0] == status
    assert opt(PLUGIN, "--run-reproducer", file="r.mlir")[0] == status


def test_an_installed_plugin_is_found_by_its_entry_point(opt):
    Path("site/mine-1.dist-info").mkdir(parents=True)
    Path("site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1")
    Path("site/mine-1.dist-info/entry_points.txt").write_text("[systile.passes]\nmine = my_passes")
    Path("site/my_passes.py").write_text((ROOT / "lit_tests/driver/Inputs/plugin.py").read_text())
    sys.path.append(str(Path("site").resolve()))
    catalogue.all_python_passes.cache_clear()
    assert "subtract" in opt("--test-add-to-subtract")[1]


def test_all_that_is_listed_exists(opt):
    listing = opt("--help")[1]
    assert all(f"--{name}" in listing for name in PASSES)
    assert len(list(catalogue.resolve(map(Element, catalogue.NATIVE), nest=True))) > 30
    context = new_context()
    for dialect in set(opt("--show-dialects")[1].split()[-1].split(",")) - {"systile"}:
        assert context.get_dialect_descriptor(dialect).namespace == dialect


def test_the_whole_pipeline_imports_neither_jax_nor_numba(tmp_path):
    (tmp_path / "in.mlir").write_text(TEXT)
    script = (
        "import sys; from systile.opt.main import main\n"
        "assert main(['in.mlir', '--systile-compile']) == 0\n"
        "assert not {'jax', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)


def test_notes_and_remarks_can_be_hidden(opt):
    twice = TEXT + TEXT
    assert "note: see existing symbol" in opt(text=twice)[2]
    assert "note:" not in opt("--mlir-disable-diagnostic-notes", text=twice)[2]
    Path("remarks.py").write_text(
        "from systile_passes.base import Pass, remark\n"
        "from dataclasses import dataclass\n"
        "@dataclass(frozen=True)\n"
        "class Remarks(Pass):\n"
        "    NAME = 'remarks'\n"
        "    def run(self, module): remark(module, 'seen')"
    )
    assert "remark: seen" in opt("--load-pass-plugin=remarks.py", "--remarks")[2]
    assert opt("--remarks", "--mlir-diagnostic-verbosity-level=warnings")[2] == ""
