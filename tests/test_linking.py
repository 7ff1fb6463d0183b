"""Device functions and variables from other programs: compile(link=...) and %%cuda_kernel --link."""

import json
import pickle

import numpy as np
import pytest
from support import python
from test_magics import ok, run

import cudabench
from cudabench import CompileError
from cudabench.api import internals

LIBRARY = """__constant__ float weights[2] = {2, 3};
__device__ int calls;
static __device__ int secret = 100;
__device__ float weigh(const float* x, int i) {
    atomicAdd(&calls, 1);
    return weights[i % 2] * x[i] + secret;
}
__device__ float pick(int i) {
    float few[3] = {1, 2, 3}, more[8] = {};
    few[i] = more[i] = 5;
    return few[i / 2] + more[i / 2];
}
__global__ void library_only() { secret++; }
"""
MAIN = """extern __device__ int calls;
static __device__ int secret = 10;
__device__ float weigh(const float* x, int i);
__device__ float pick(int i);
__global__ void apply(const float* x, float* y) { y[threadIdx.x] = weigh(x, threadIdx.x) + secret; }
__global__ void choose(float* y, int i) { *y = pick(i) + calls; secret++; }
template <int N> __global__ void times(const float* x, float* y) { *y = N * weigh(x, 0); }
"""
X = np.arange(1, 5, dtype="f4")
EXPECTED = X * [2, 3, 2, 3] + 110


@pytest.fixture(scope="module")
def library():
    return cudabench.compile(LIBRARY, name="library.cu")


@pytest.fixture
def program(library):
    return cudabench.compile(MAIN, link=[library])


def applied(program, path="cpu"):
    y = np.zeros(4, "f4")
    program["apply"][1, 4](X, y, path=path)
    return y.tolist()


def failure(source, **options):
    with pytest.raises(CompileError) as caught:
        cudabench.compile(source, **options)
    return caught.value


def test_functions_and_variables_come_from_the_library(program, path):
    assert applied(program, path) == EXPECTED.tolist()
    assert program.globals["calls"] == 4
    program.globals["weights"] = [0, 1]
    assert applied(program, path) == (X * [0, 1, 0, 1] + 110).tolist()
    assert set(program.kernels) == {"apply", "choose"}


def test_a_template_is_linked_too(program, path):
    y = np.zeros(1, "f4")
    program["times<3>"][1, 1](X, y, path=path)
    assert y[0] == 3 * 102


def test_variables_start_from_the_librarys_present_values():
    library = cudabench.compile(LIBRARY, name="library.cu")
    library.globals["weights"] = [1, 1]
    library.globals["secret"] = 0
    assert applied(cudabench.compile(MAIN, link=library)) == (X + 10).tolist()
    assert library.globals["calls"] == 0


def test_a_second_compile_comes_from_the_cache(program, library):
    again = cudabench.compile(MAIN, link=[library])
    assert again.cached and again.artifact("cubin") == program.artifact("cubin")


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_resources_include_what_a_kernel_calls(arch):
    library = cudabench.compile(
        "__device__ int swap(int x) { __shared__ int s[64]; s[x] = x; __syncthreads(); return s[x ^ 1]; }"
    )
    source = "__device__ int swap(int); __global__ void k(int* x) { *x = swap(*x); }"
    program = cudabench.compile(source + "__global__ void plain() {}", link=[library], arch=arch)
    used = [internals.function_of(program[name]) for name in ("k", "plain")]
    assert [(each.resources.shared_bytes, each.barriers) for each in used] == [(256, 1), (0, 0)]


def test_check_cites_the_librarys_lines(program):
    (outside,) = program["apply"][1, 5].check(X, np.zeros(5, "f4")).findings
    assert (outside.file, outside.line) == ("library.cu", 6)
    (overrun,) = program["choose"][1, 1].check(np.zeros(1, "f4"), 3).findings
    assert (overrun.file, overrun.line) == ("library.cu", 10) and "few[3]" in overrun.message


def test_profile_counts_the_librarys_lines(program):
    profile = program["apply"][1, 4].profile(X, np.zeros(4, "f4"))
    assert profile.files["library.cu"][5]["atomics"] > 0
    assert profile.lines[5]["global_store_requests"] == 1
    assert "atomicAdd" in repr(profile)


def test_a_library_brings_what_it_links_and_each_only_once():
    base = cudabench.compile("__device__ int one() { return ONE; }", defines={"ONE": 1})
    middle = cudabench.compile(
        "__device__ int one(); __device__ int two() { return 2 * one(); }", link=[base]
    )
    source = "__device__ int one(), two(); __global__ void k(int* x) { *x = 10 * two() + one(); }"
    for link in ([middle], [base, middle, middle]):
        x = np.zeros(1, "i4")
        cudabench.compile(source, link=link)["k"][1, 1](x, path="cpu")
        assert x[0] == 21


def test_it_survives_pickling(program):
    copy = pickle.loads(pickle.dumps(program))
    y = np.zeros(1, "f4")
    copy["times<3>"][1, 1](X, y, path="cpu")
    assert applied(copy) == EXPECTED.tolist() and y[0] == 3 * 102


@pytest.mark.slow
def test_an_exported_package_has_the_library(program, tmp_path):
    program.export(tmp_path / "linked")
    code = (
        "import linked, numpy as np; x = np.ones(4, 'f4')\n"
        "print(linked.apply[1, 5].check(x, np.zeros(5, 'f4')).findings[0].file)"
    )
    assert "library.cu" in python(code, cwd=tmp_path)


@pytest.mark.slow
def test_tuning_keeps_the_library(library):
    source = MAIN + "__global__ void tuned(const float* x, float* y) { *y = weigh(x, 0) + 0 * TILE; }"
    kernel = cudabench.compile(source, defines={"TILE": 1}, link=[library])["tuned"]
    y = np.zeros(1, "f4")
    result = cudabench.tune(
        kernel, X, y, expected={"y": [102]}, defines={"TILE": [1, 2]}, grid=1, block=1, path="cpu"
    )
    result.best(X, y, path="cpu")
    assert y[0] == 102


def test_a_missing_definition_points_to_link():
    error = failure(MAIN)
    (diagnostic,) = error.diagnostics
    assert diagnostic.line in (5, 6) and "declared but not defined" in diagnostic.message
    assert "--link" in str(error)


def test_code_that_is_asked_to_be_relocatable_may_stay_unlinked():
    assert (
        "_Z4picki" in cudabench.compile("__device__ float pick(int) { return 1; }", options=["-rdc=true"]).ptx
    )
    (warning,) = cudabench.compile(MAIN, options=["-rdc=true"]).diagnostics
    assert warning.severity == "warning" and "--link" in warning.message


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("__device__ float pick(long);", "other parameters"),
        ('extern "C" __device__ float pick(int);', 'extern "C"'),
        ("namespace other { __device__ float pick(int); } using other::pick;", "No linked program has it"),
        ("__device__ float pick(int) { return 0; }", "defined both in kernel.cu and in library.cu"),
    ],
)
def test_link_errors_say_what_to_change(library, source, advice):
    error = failure(f"{source}\n__global__ void k(float* y) {{ *y = pick(0); }}", link=[library])
    assert advice in str(error) and error.diagnostics[0].file == "kernel.cu"


@pytest.mark.parametrize("link", ["library", [3], [None], {"a b": None}])
def test_only_programs_can_be_linked(link):
    assert "link" in str(failure(MAIN, link=link))


def library_cell(value):
    return f"%%cuda_kernel -q -p lib\n__device__ int get(int* x) {{\n    return x[1] + {value};\n}}"


USER_CELL = (
    "%%cuda_kernel -q --link lib\n__device__ int get(int*);\n__global__ void use(int* x) { *x = get(x); }"
)


def test_cells_link_and_notice_a_library_that_has_changed(shell):
    ok(shell, library_cell(1))
    ok(shell, USER_CELL)
    launch = shell.user_ns["use"][1, 1]
    x = np.zeros(2, "i4")
    assert [launch(x, path="cpu").notices for _ in range(4)] == [()] * 4
    (finding,) = launch.check(x[:1].copy()).findings
    assert (finding.file, finding.line) == ("lib/kernel.cu", 3)

    ok(shell, library_cell(1))
    assert launch(x, path="cpu").notices == ()
    ok(shell, library_cell(2))
    (notice,) = launch(x, path="cpu").notices
    assert "old code" in notice and x[0] == 1
    ok(shell, USER_CELL)
    assert shell.user_ns["use"][1, 1](x, path="cpu").notices == () and x[0] == 2


def test_the_flag_needs_a_program(shell):
    error, shown = run(shell, USER_CELL)
    assert "--link needs the Python variable lib" in f"{error} {shown.stderr}"
    shell.user_ns["lib"] = 3
    assert "lib is of type int" in str(run(shell, USER_CELL)[0])


@pytest.mark.slow
def test_a_notebook_builds_with_its_links(tmp_path):
    def build(*cells):
        notebook = tmp_path / "cells.ipynb"
        notebook.write_text(json.dumps({"cells": [{"cell_type": "code", "source": each} for each in cells]}))
        cudabench.build(notebook, tmp_path / "built", archs=["sm_75"])

    code = "import built, numpy as np; x = np.zeros(2, 'i4'); built.use[1, 1](x, path='cpu'); print(x[0])"
    build(library_cell(1), USER_CELL)
    build(library_cell(2), USER_CELL)
    assert python(code, cwd=tmp_path).strip() == "2"
    with pytest.raises(CompileError, match="no cell above that has -p lib"):
        build(USER_CELL, library_cell(1))
