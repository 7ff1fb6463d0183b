"""The scans of a source that run in the notebook's own process, where no limit could stop them."""

import pytest

from cudabench.compiler import includes, names, shapes, standins, text


# Nothing is timed: a quadratic scan of this much text would take many minutes, and the suite would hang.
@pytest.mark.parametrize(
    "piece",
    [
        *('R"(', '\\"', "\\'", "«", "\\“", "//", " ", "a", "{", "[", "#include <", "typedef ", "const "),
        *("__shared__ ", "__global__ ", "namespace a{", "/* ", "a[", "("),
    ],
)
def test_repeated_text_is_scanned_in_one_pass(piece):
    source = f"__global__ __shared__ uint é {piece * (100_000 // len(piece))}"
    assert len(text.code_only(source)) == len(source)
    assert text.clean(source, "k.cu").startswith("__global__")
    assert text.decode(source.encode("cp1252")) == source
    assert includes.respell_includes(source, lambda *_: None) == source
    assert "uint" in standins.prelude(source)
    assert len(names.declared_kernels(source)) <= 1
    assert not names.kernel_parameters(source)
    assert len(shapes.declared([source + ";"])) <= 2
    assert bool(text.unclosed_brace(source)) == ("{" in piece)


def test_shapes_follow_each_functions_own_constants():
    wide = "".join(f"#define W{level} {' + '.join([f'W{level + 1}'] * 20)}\n" for level in range(7))
    found = shapes.declared(
        [
            wide + "#define W7 1\n__device__ char table[W0];",
            "__global__ void a() { const int n = 8; __shared__ float tile[n][n + 1]; }",
            "__global__ void b() { const int n = 4; __shared__ float2 tile[n], one; }",
        ]
    )
    assert found == (("table", (20**7,)), ("a::tile", (8, 9)), ("b::tile", (4,)), ("b::one", ()))
