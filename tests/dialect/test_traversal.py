import pytest
from jaxlib.mlir import ir

from systile_dialect.context import new_context
from systile_dialect.jaxlib_internals import visit_named
from systile_dialect.traversal import find_all

NESTED = """
func.func @main(%x: tensor<f32>, %p: tensor<i1>) -> tensor<f32> {
  %one = stablehlo.constant dense<1.0> : tensor<f32> loc("one")
  %unused = stablehlo.add %one, %one : tensor<f32> loc("unused")
  %y = "stablehlo.if"(%p) ({
    %a = stablehlo.add %x, %x : tensor<f32> loc("first")
    stablehlo.return %a : tensor<f32>
  }, {
    %b = "systile.other"(%x) : (tensor<f32>) -> tensor<f32> loc("second")
    stablehlo.return %b : tensor<f32>
  }) : (tensor<i1>) -> tensor<f32> loc("branch")
  return %y : tensor<f32>
}
"""


def test_find_all_gives_nested_ops_first_and_changes_nothing():
    module = ir.Module.parse(NESTED, new_context())
    before = str(module)
    found = find_all(module.operation, "stablehlo.if", "systile.other", "stablehlo.add")
    assert [op.location.name_str for op in found] == ["unused", "first", "second", "branch"]
    assert find_all(module.operation, "stablehlo.while") == find_all(module.operation) == []
    assert str(module) == before


def test_an_interrupt_passes_through_the_native_search():
    def interrupt(op, rewriter):
        raise KeyboardInterrupt

    module = ir.Module.parse(NESTED, new_context())
    with pytest.raises(KeyboardInterrupt):
        visit_named(module.operation, ["stablehlo.add"], interrupt)
