"""Files as they stand in books and repositories, whose host code is left out."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from support import kernel, python

import cudabench
from cudabench import CompileError
from cudabench.api import internals
from cudabench.compiler import casts

WHOLE = r"""#include <iostream>
#include <omp.h>
#include <torch/extension.h>
#include "cublas_v2.h"
#ifdef _NEVER_DEFINED
#include "not_reached.h"
#endif
#include "helpers.h"
using namespace std;
using std::cout;
using namespace at::native;
namespace py = pybind11;
#define BINDING(name) void name##_cuda(torch::Tensor t) { fill<<<1, 1>>>(t); }
#define HD __host__ __device__

const char* title = "a } in a string";
vector<float> out, n;
const int scale = atoi(getenv("SCALE"));
constexpr int square(int x) { return x * x; }
const int WIDTH = square(2);

struct Point {
    float x, y;
    static int made;
    Point() = default;
    Point(const string& text) : x{1}, y{2} { made++; }
    HD float sum() const { return x + y; }
    void print() const;
    friend ostream& operator<<(ostream& s, const Point& p) { return s << p.x; }
};
int Point::made = 0;
void Point::print() const { cout << *this; }

__global__ void fill(float* out, Point p, int n, int scale) {
    out[threadIdx.x] = twice(p.sum()) * scale + WIDTH + square(n);
}

BINDING(first)
BINDING(second)
TEST(Suite, Fills) { EXPECT_EQ(1, 1); }
TORCH_LIBRARY(ops, m) { m.def("first", &first_cuda); }
REGISTER_DISPATCH(stub, &second_cuda)

#ifdef _WIN32
int wmain(int argc, wchar_t** argv) {
#else
int main(int argc, char** argv) {
#endif
    dim3 blockDim(4);
    #pragma omp parallel
    CHECK(cudaDeviceSynchronize());
    fill<<<1, blockDim>>>(0, Point("é"), 1, 1);
    auto lambda = [] __device__ (int i) { return i + threadIdx.x; };
}
"""
HELPERS = """#pragma once
#include <windows.h>
#define CHECK(call) do { if (call) exit(1); } while (0)
class Timer { std::chrono::seconds start; public: void stop() { start = now(); } };
inline float cpu_twice(float x) { return 2 * x; }
__device__ inline float twice(float x) { return 2 * x; }
"""
MAIN = "\nint main() {}\n"
TEMPLATES = """
template <class T, int N> __global__ void put(T* x) { x[threadIdx.x] = N; }
template <class T> __global__ void other(T* x) { *x = 1; }
template <class T> void launch(T* x) { other<T><<<1, 1>>>(x); }
int main() {
    const int size = 4;
    int unknown = rand();
    put<float, size * 2><<<1, size>>>(0);
    put<float, unknown><<<1, 1>>>(0);
}
"""


def failure(source, **options):
    with pytest.raises(CompileError) as caught:
        cudabench.compile(source, **options)
    return caught.value


def errors(source, **options):
    return [each for each in failure(source, **options).diagnostics if each.severity == "error"]


def result(source, **options):
    """What a source's only kernel writes to its one float."""
    x = np.zeros(1, "f4")
    kernel(source, **options)[1, 1](x)
    return x[0]


@pytest.fixture(scope="module")
def whole():
    return cudabench.compile(WHOLE, headers={"helpers.h": HELPERS})


def test_a_whole_file_gives_its_kernels(whole, path):
    out = np.zeros(2, "f4")
    whole["fill"][1, 2](out, (1, 2), 3, 10, path=path)
    assert list(whole.kernels) == ["fill"] and out.tolist() == [73, 73] and not whole.diagnostics


def test_the_card_says_what_was_left_out_also_from_the_cache(whole):
    again = cudabench.compile(WHOLE, headers={"helpers.h": HELPERS})
    assert again.cached and again.to_dict() == whole.to_dict()
    for shown in (repr(again), again._repr_html_()):
        for part in ("Host code was left out", "Point::print()", "title", "torch/extension.h", "helpers.h"):
            assert part in shown
        assert "not_reached.h" not in shown
    entry = {"kind": "function", "name": "cpu_twice", "file": "helpers.h", "line": 5}
    assert entry in whole.to_dict()["left_out"] and "cudabench/include" not in whole.log


def test_check_cites_the_files_own_line(whole):
    report = whole["fill"][1, 3].check(np.zeros(2, "f4"), (1, 2), 3, 10)
    assert [each.line for each in report.findings] == [35]


def test_the_code_is_that_of_the_kernel_alone():
    alone = "__global__ void k(float* x) { *x = sqrtf(*x); }"
    assert cudabench.compile(alone + MAIN).ptx == cudabench.compile(alone).ptx


def test_host_code_that_the_preprocessor_removes_is_not_reported():
    program = cudabench.compile("__global__ void k() {}\n#ifdef TESTING\nint main() {}\n#endif")
    assert "left out" not in repr(program)


def test_a_plain_kernel_is_compiled_without_the_parser():
    code = """import sys, cudabench
print(cudabench.compile("__global__ void k() {}").name, [name for name in sys.modules if ".cpp" in name])"""
    assert python(code) == "kernel.cu []"


def test_a_file_saved_on_windows(tmp_path):
    (tmp_path / "helpers.h").write_bytes(HELPERS.replace("\n", "\r\n").encode("utf-16"))
    (tmp_path / "whole.cu").write_bytes(WHOLE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert list(cudabench.compile(tmp_path / "whole.cu").kernels) == ["fill"]


def test_an_error_keeps_its_line_and_column():
    line = 'void f() { puts("é"); } constexpr int one() { return 1; } '
    line += "__global__ void k(int* x) { *x = one() + nope; }"
    error = failure(MAIN + line)
    (found,) = error.diagnostics
    assert (found.line, found.message) == (3, 'identifier "nope" is undefined')
    shown, caret = str(error).splitlines()[-2:]
    assert caret.index("^") == shown.index("nope")


@pytest.mark.parametrize(
    "declarations",
    [
        "float f(float x) { return x; }",
        "float f(float);\n__device__ float f(int x) { return x; }",  # which must not be called instead
        "template <class T> __host__ T f(T x) { return x; }",
        "float f(std::string x) { return 0; }",
        "template <class T> struct S { T get() { return 1; } };\n#define f(x) S<float>().get()",
        "struct f { f(float) {} __device__ operator float() { return 0; } };",
    ],
)
def test_calling_a_host_function_says_to_mark_it(declarations):
    found = errors(f"{declarations}\n__global__ void k(float* x) {{ *x = f(*x); }}{MAIN}")[0]
    assert found.line == declarations.count("\n") + 2
    assert "(line 1) is a host function" in found.message and "Add __device__" in found.message


@pytest.mark.parametrize(
    ("source", "line", "message"),
    [
        ("int n;\n__global__ void k(int* x) { *x = n; }", 1, "Mark it __device__"),
        ("struct S {\n flaot a; };\ntypedef S T;\n__global__ void k(T* x) {}", 2, "flaot"),
        (
            "const int N = 1;\nnamespace a { const int N = oops;\n__global__ void k(int* x) { *x = N; } }",
            2,
            "oops",
        ),
        (
            "template <class T> struct W { static const int n = 1; };\n"
            "template <> struct W<int> { int data[oops]; static const int n = 2; };\n"
            "__global__ void k(int* x) { *x = W<int>::n; }",
            2,
            "oops",
        ),
        ("__global__ void k() {}\nstatic_assert(sizeof(int) == 3);", 2, "static assertion"),
        ("__global__ void k() {}\n__device__ void unused() { oops; }", 2, "oops"),
        ("__global__ void k() {}\n_global_ void lost(int* x) { *x = 1; }", 2, ""),
        ("__global__ void k() {}\nvoid lost(int* x) { x[threadIdx.x] = 1; }", 2, "__global__"),
        ("__global__ void k() {}\nvoid lost() {}\nvoid go() { lost<<<1, 1>>>(); }", 2, "__global__"),
        ("__global__ void k(int* x) {\n if (x) *x = 1; }\n x[1] = 2;\n}", 3, ""),
        ("__global__ void k() {}\nvoid f() {\n__global__ void swallowed() {}", 2, ""),
    ],
    ids=str.split(
        "variable type shadowing specialisation assertion unused misspelt unmarked launched extra open"
    ),
)
def test_a_mistake_in_device_code_is_never_left_out(source, line, message):
    found = errors(source + MAIN)[0]
    assert found.line == line and message in found.message


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ('#include "tile.h"\n__global__ void k(int* x) { *x = TILE; }' + MAIN, "tile.h"),
        ("#include <torch/extension.h>\n__global__ void k(torch::Tensor x) {}" + MAIN, "torch/extension.h"),
        ("#include <lib/maths.h>\n__global__ void k(int* x) { *x = gcd(1, 2); }", "lib/maths.h"),
        ("#include <vectors.h>\n__global__ void k(float3* x) { *x = *x + *x; }" + MAIN, "vectors.h"),
        (
            "#include <opencv2/core.hpp>\nusing namespace cv;\n__global__ void k(Vec3b* x) {}",
            "opencv2/core.hpp",
        ),
        ('#include "lib.h"\n__global__ void k() {}\nLIB_KERNEL void other() {}' + MAIN, "lib.h"),
        ('#include "kernels.cuh"' + MAIN, "kernels.cuh"),
        ('#include "gone.h"\n__global__ void k() {}', "gone.h"),
        (
            '#include "a.h"\n#ifndef N\n#define N 1\n#endif\n__global__ void k(int* x) { *x = N; }' + MAIN,
            "a.h",
        ),
        ('#include "a.h"\n__global__ void k(int* x) {\n#if FAST\n*x = 1;\n#endif\n}' + MAIN, "a.h"),
        ('__global__ void k(int* x) {\n#include "body.inc"\n}' + MAIN, "body.inc"),
    ],
)
def test_a_header_that_device_code_may_need_is_named(source, header):
    assert header in errors(source)[0].message


def test_an_unknown_header_that_is_missing_gives_a_warning():
    (found,) = cudabench.compile('\n#include "utils.h"\n__global__ void k() {}' + MAIN).diagnostics
    assert (found.severity, found.line) == ("warning", 2) and "utils.h" in found.message


def test_only_device_codes_own_unused_variables_are_warned_of():
    source = """#include <bits/stdc++.h>
        const int TILE = 4;
        static __device__ int filled_by_the_host;
        static __device__ int helper() { return 1; }
        template <class T> __global__ void k(T* x) { *x = TILE + helper(); }
        __global__ void other() { int unused; }"""
    assert [each.line for each in cudabench.compile(source + MAIN).diagnostics] == [6]


@pytest.mark.slow
def test_a_library_that_nvrtc_refuses_is_left_out_and_others_stay():
    source = "#include <cuda_fp16.h>\n#include <thrust/execution_policy.h>\n__global__ void k(half* x) {}"
    left_out = cudabench.compile(source + MAIN).to_dict()["left_out"]
    assert [each["name"] for each in left_out] == ["thrust/execution_policy.h", "main"]


@pytest.mark.slow
def test_what_a_host_header_brings_along_is_still_there():
    source = "#include <iostream>\n__global__ void k(float* x) { *x = 6 + std::is_same<int, int>::value; }"
    assert result(source + MAIN) == 7


@pytest.mark.parametrize(
    "source",
    [
        "#define JOIN(a, b) a##b\nconst int xy = 7;\n__global__ void k(float* x) { *x = JOIN(x, y); }",
        "#define OP(name, n) __global__ void name##_k(float* x) { *x = n; } \\\n"
        "    void name(float* x) { \\\n name##_k<<<1, 1>>>(x); }\nOP(seven, 7)",
        '#define KERNEL(name) extern "C" __global__ void name(float* x)\nKERNEL(k) { *x = 7; }',
        "#include <cublas_v2.h>\n__global__ void k(float* x) { half h = 7; *x = __half2float(h); }",
        "__device__ float f();\nfloat f() { return 7; }\n__global__ void k(float* x) { *x = f(); }",
        "enum { SEVEN = 7 };\nstruct S { S() {} int a; };\n__device__ S s;\n"
        "__global__ void k(float* x) { *x = SEVEN + s.a; }",
        "struct B { virtual void show() { cout << 1; } virtual ~B() { free(0); } char c; };\n"
        "__global__ void k(float* x) { *x = sizeof(B) - 9; }",
        "__host__ __device__ void show() { std::cout << 1; }\n__global__ void k(float* x) { *x = 7; }",
        "#if 0\nit's broken {\n#endif\n__global__ void k(float* x) { *x = 7; }",
        "#define BEGIN namespace a {\n#define END }\nBEGIN\nvoid f() {}\n"
        "__global__ void k(float* x) { *x = 7; }\nEND",
        "__global__ void k(float* x) { *x = 7; }\nk<<<1, 1>>>(x);\ncudaDeviceSynchronize();",
        "template <int KERNEL_SIZE> void go() {}\n__global__ void k(float* x) { *x = 7; }",
        "void f() {\n#define SEVEN 7\n}\n__global__ void k(float* x) { *x = SEVEN; }",
        '__global__ void k(float* x) {\n#include "body.inc"\n}',
        '#define HEADER "seven.h"\n#include <omp.h>\n#include HEADER\n'
        "__global__ void k(float* x) { *x = seven; }",
    ],
    ids=str.split(
        "pasted kernel_and_launcher macro_head half prototype empty_constructor vtable both_sides if_0 "
        "macro_namespace loose_launch capitals inner_define fragment computed_include"
    ),
)
def test_what_device_code_needs_stays(source):
    headers = {"body.inc": "float y = 7;\n*x = y;", "seven.h": "const int seven = 7;\nvoid f() {}"}
    assert result(source + MAIN, headers=headers) == 7


@pytest.mark.parametrize(
    ("extra", "has_cast"),
    [
        ("", False),
        ("void g() {\n#define PUN(x) ((int*)x)\n}", True),
        ("__device__ void f(const int* x) { *(int*)x = 1; }", True),
    ],
)
def test_casts_in_host_code_do_not_make_inputs_suspect(extra, has_cast):
    program = cudabench.compile("__global__ void k() {}\nint main() { (int*)malloc(4); }\n" + extra)
    assert casts.casts_away_const(internals.module_of(program)) == has_cast


def test_default_device_keeps_the_functions_that_kernels_call():
    source = (
        "float f() { return 7; }\n__global__ void k(float* x) { *x = f(); }\nint main() { k<<<1, 1>>>(0); }"
    )
    assert result(source, options=["-default-device"]) == 7


def test_templates_that_launchers_instantiate(shell):
    shell.run_cell("%%cuda_kernel -q -p program" + TEMPLATES).raise_error()
    assert list(shell.user_ns["program"].kernels) == ["put<float, 8>"]
    x = np.zeros(1, "i4")
    shell.user_ns["other"].of("int")[1, 1](x)
    assert x[0] == 1


def test_an_instance_that_fails_shows_its_error_when_asked_for():
    source = (
        "template <int N> __global__ void k() {\n static_assert(N > 1); }\nvoid f() { k<1><<<1, 1>>>(); }"
    )
    program = cudabench.compile(source)
    with pytest.raises(CompileError, match="line 2: .*static assertion"):
        program["k<1>"]


def test_tuning_a_whole_file():
    source = "#ifndef N\n#define N 1\n#endif\n__global__ void k(int* x) { *x = N; }" + MAIN
    tuned = cudabench.tune(
        kernel(source),
        np.zeros(1, "i4"),
        expected={"x": np.array([3], "i4")},
        defines={"N": [2, 3]},
        grid=1,
        block=1,
    )
    assert "1 wrong, 1 ok" in repr(tuned)


def test_a_package_of_a_projects_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("src").mkdir()
    Path("src/put.cu").write_text(TEMPLATES)
    Path("src/driver.cu").write_text("#include <iostream>\nvoid greet() { std::cout << 1; }")
    cudabench.build("src", "whole_project", archs=["sm_75"])
    assert not cudabench.build("src", "whole_project", archs=["sm_75"], check=True).stale
    x = np.zeros(1, "f4")
    put = importlib.import_module("whole_project").put_float_8
    put[1, 1](x)
    assert x[0] == 8


def test_a_kernel_may_use_the_names_that_opencv_gives_to_bytes():
    program = cudabench.compile(
        "#include <opencv2/opencv.hpp>\n__global__ void k(uchar* x) { *x = CV_PI; }\nint main() {}"
    )
    assert program["k"].parameters[0].dtype == "uint8"
