"""The PTX linker, on NVRTC's relocatable code. NVIDIA's assembler and the emulator both judge the result."""

import functools

import pytest

from cudabench.analysis.check import debug_info
from cudabench.compiler import jitlink, names, pool
from cudabench.compiler.job import Job
from cudabench.ptx import outline, parser
from cudabench.ptx.link import LinkError, Unit, link
from cudabench.ptx.syntax import PtxError

SHARED = """
template <class T> __device__ __noinline__ T twice(T x) { T pair[2] = {x, x}; return pair[x > 0] + x; }
static __device__ int calls = 1;
"""
MAIN = f"""{SHARED}
extern __device__ int offset;
extern __constant__ float table[];
__device__ int* where = &offset;
__device__ float scale(float x);
__device__ float (*pointer)(float) = scale;
extern "C" __global__ void run(float* x) {{
    float mine[3] = {{x[0], x[1], x[2]}};
    x[0] = scale(mine[calls++]) + twice(*where) + table[1];
    printf("main");
}}
"""
LIBRARY = f"""{SHARED}
__device__ int offset = 7;
__constant__ float table[2] = {{1, 2}};
__device__ int never_defined();
__device__ int never_called() {{ return never_defined(); }}
__device__ float scale(float x) {{
    float theirs[5] = {{x, x, x, x, x}};
    printf("library");
    return theirs[calls++] * twice(offset);
}}
extern "C" __global__ void self_test() {{}}
"""


@functools.cache
def unit(name, source, option="-std=c++17"):
    job = Job(name, {name: source}, (name,), (), (), ("-arch=sm_75", "-rdc=true", option), ())
    (answer,) = pool.run(["code"], job, "", name)
    assert answer["ok"], answer["log"]
    return Unit(name, answer["ptx"])


@pytest.fixture(scope="module", params=["-std=c++17", "-G"])
def linked(request):
    return link([unit("main.cu", MAIN, request.param), unit("library.cu", LIBRARY, request.param)])


def test_the_assembler_takes_the_result(linked):
    assert jitlink.assemble(linked.ptx, "sm_75").cubin.startswith(b"\x7fELF")


def test_only_the_drivers_functions_stay_undefined(linked):
    module = parser.parse(linked.ptx)
    assert [name for name, each in module.functions.items() if each.body is None] == ["vprintf"]
    assert not any(each.extern for each in module.variables.values())
    assert set(outline.entries(linked.ptx)) == {"run", "self_test"}


def test_static_variables_stay_apart(linked):
    (renamed,) = (new for old, new in linked.renamed[1].items() if "calls" in old)
    assert linked.renamed[0] == {}
    assert len({each for each in outline.variables(linked.ptx) if "calls" in each} - {renamed}) == 1


def test_each_function_keeps_its_source_file(linked):
    module = parser.parse(linked.ptx)
    for symbol, file in [("run", "main.cu"), ("_Z5scalef", "library.cu")]:
        locations = [each.location for each in module.functions[symbol].body if hasattr(each, "location")]
        assert module.files[locations[-1][-1][0]].endswith(file)


def test_the_debugging_information_of_both_modules_is_read():
    ptx = link([unit("main.cu", MAIN, "-G"), unit("library.cu", LIBRARY, "-G")], dwarf=True).ptx
    for file, variable, shape in [("main.cu", "mine", (3,)), ("library.cu", "theirs", (5,))]:
        own = [name for name in outline.files(ptx).values() if name.endswith(file)]
        found = {
            each.name: each.shape
            for function in debug_info.read(ptx, own).values()
            for each in function.locals
        }
        found.pop("pair", None)
        assert found == {variable: shape}


def test_a_librarys_kernels_are_left_out():
    library = unit("library.cu", LIBRARY)._replace(library=True)
    assert set(outline.entries(link([unit("main.cu", MAIN), library]).ptx)) == {"run"}


def test_an_undefined_symbol_is_named_with_its_line():
    source = "__device__ int absent(int);\n__global__ void k(int* x) {\n    *x = absent(1);\n}"
    with pytest.raises(LinkError, match="absent is used in k.cu, but is defined nowhere") as caught:
        link([unit("k.cu", source)], names.variable)
    assert (caught.value.kind, caught.value.places[0][1]) == ("undefined", 3)


def test_two_definitions_are_refused():
    with pytest.raises(LinkError, match="defined both in library.cu and in copy.cu"):
        link([unit("library.cu", LIBRARY), unit("copy.cu", LIBRARY)])


@pytest.mark.parametrize("declaration", ["__device__ double offset", "__constant__ int offset"])
def test_a_declaration_must_fit_the_definition(declaration):
    source = f"extern {declaration};\n__global__ void k(double* x) {{ *x = offset; }}"
    with pytest.raises(LinkError, match="offset is declared in k.cu with another type"):
        link([unit("k.cu", source), unit("library.cu", LIBRARY)])


@pytest.mark.parametrize("text", ["", "int main() {}", ".version 8.0\n.target sm_75\n.entry k() {"])
def test_what_is_not_ptx_is_refused(text):
    with pytest.raises(PtxError):
        link([Unit("broken", text)])
