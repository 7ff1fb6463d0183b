"""In-memory headers, files on disk, the toolkit's libraries and the standard stand-ins."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support import python

import cudabench
from cudabench import CompileError, toolkit


def holds(condition, before="", **options):
    """Compiles only if the C++ condition is true."""
    program = cudabench.compile(f"{before}\nstatic_assert({condition});", **options)
    return program.diagnostics == ()


def test_in_memory_headers_include_each_other():
    headers = {
        "lib/a.h": '#pragma once\n#include "b.h"\n#include "../c.h"',
        "lib/b.h": '#pragma once\n#include "a.h"\nconstexpr int b = 2;',
        "c.h": "#pragma once\n#include <lib/b.h>\nconstexpr int c = b + 1;",
    }
    assert holds("c == 3", '#include "./lib/a.h"\n#include <c.h>', headers=headers)


def test_files_of_one_name_in_two_folders(tmp_path):
    for folder, value in (("x", 1), ("y", 2)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{folder}.h").write_text('#include "detail.h"')
        (tmp_path / folder / "detail.h").write_text(f"#pragma once\nconstexpr int {folder} = {value};")
    options = {"include_dirs": [tmp_path / "x"], "options": ["-I", str(tmp_path / "y")]}
    assert holds("x + y == 3", "#include <x.h>\n#include <y.h>", **options)


def test_headers_beside_the_source_and_the_notebook(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/math.h").write_text("#include <math.h>\nconstexpr double tau = 2 * M_PI;")
    (tmp_path / "k.cu").write_text('#include "sub\\math.h"\nstatic_assert(tau > 6.28);')
    assert cudabench.compile(tmp_path / "k.cu").name == "k.cu"
    monkeypatch.chdir(tmp_path / "sub")
    assert holds("tau > 6.28", '#include "math.h"')


def test_header_named_by_a_macro_or_an_option(tmp_path):
    (tmp_path / "chosen.h").write_text("constexpr int n = 4;")
    assert holds("n == 4", "#include WHICH", defines={"WHICH": '"chosen.h"'}, include_dirs=[tmp_path])
    assert holds("n == 4", options=[f"--pre-include={tmp_path / 'chosen.h'}"])


def test_a_template_uses_the_headers_as_they_were(tmp_path):
    (tmp_path / "type.h").write_text("typedef float number;")
    source = '#include "type.h"\ntemplate <int N> __global__ void k(number* x) {}'
    program = cudabench.compile(source, include_dirs=[tmp_path])
    (tmp_path / "type.h").write_text("typedef double number;")
    assert program["k<1>"].parameters[0].dtype == "float32"


def test_missing_header_says_what_to_do():
    with pytest.raises(CompileError, match=r"(?s)line 2: .*gone\.h.*%%cuda_header gone\.h"):
        cudabench.compile('\n#include "gone.h"')


def test_a_textbook_preamble():
    names = """stdio.h stdlib.h math.h float.h limits.h stdint.h string.h assert.h time.h stddef.h cstdio
        cstdlib cmath cfloat climits cstdint cstring cassert cstddef algorithm iostream vector cuda.h
        cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h math_constants.h sys/time.h"""
    program = cudabench.compile(
        "".join(f"#include <{name}>\n" for name in names.split())
        + """
        using namespace std;
        __global__ void k(float* x, std::uint8_t* bytes, std::size_t n) {
            uint i = min(threadIdx.x, UINT32_C(3));
            x[0] = std::max(std::sqrt(x[i]), -INFINITY) + std::min(FLT_MAX, NAN);
            x[1] = std::abs(x[1]) + CUDART_PI_F;
            std::swap(x[2], x[3]);
            assert(bytes != NULL && n < SIZE_MAX && !std::isnan(x[4]));
            memset(bytes, 0, n);
            printf("%f", pow(x[0], 2) * M_PI);
        }"""
    )
    assert program.diagnostics == ()


def test_values_of_the_stand_ins():
    assert holds(
        "INT_MAX == 2147483647 && INT_MIN < 0 && INT64_MAX == 9223372036854775807 && UINT8_MAX == 255"
        " && UINT_MAX + 1 == 0 && FLT_MAX == 0x1.fffffep127f && FLT_MIN == 0x1p-126f"
        " && FLT_EPSILON == 0x1p-23f && DBL_EPSILON == 0x1p-52 && M_SQRT2 == 0x1.6a09e667f3bcdp0"
        " && INFINITY > DBL_MAX"
        " && sizeof(uint64_t) == 8 && int8_t(-1) < 0 && sizeof(ushort) == 2 && std::min(1, 2) == 1"
    )


def test_own_definitions_of_well_known_names_win():
    before = (
        "typedef unsigned long uint64_t;\nusing uint = char;\n#define M_PI 3\nconstexpr float FLT_MAX = 1;"
    )
    assert holds("M_PI == 3 && FLT_MAX == 1 && sizeof(uint) == 1", before)


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_stand_ins_agree_with_cccl(order):
    names = [
        "cstdint",
        "climits",
        "cfloat",
        "cmath",
        "algorithm",
        "limits",
        "type_traits",
        "array",
        "complex",
    ]
    names += ["utility", "tuple", "cuda/std/cstdint", "cuda/std/climits", "cuda/std/cmath", "cuda/atomic"]
    before = "".join(f"#include <{name}>\n" for name in names[::order])
    before += "__device__ float f(std::array<float, 2> a) { return std::max(std::exp(a[0]), FLT_MIN); }"
    condition = "std::is_same_v<int64_t, cuda::std::int64_t> && std::numeric_limits<int>::max() == INT_MAX"
    assert holds(condition, before)


@pytest.mark.slow
def test_all_of_cub_in_one_header():
    assert holds("sizeof(cub::BlockReduce<int, 64>::TempStorage) > 0", "#include <cub/cub.cuh>")


@pytest.mark.slow
def test_a_wheel_outside_site_packages_comes_first(tmp_path):
    nvrtc = Path(cudabench.probe().nvrtc.file)
    wheels = next(folder for folder in nvrtc.parents if folder.name == "nvidia")
    moved = tmp_path / "nvidia" / nvrtc.relative_to(wheels)
    shutil.copytree(
        nvrtc.parent,
        moved.parent,
        ignore=lambda _, names: [n for n in names if "nvrtc" not in n],
        copy_function=os.symlink,
    )
    # The other major version, which comes first in the alphabet and which the bindings rule out.
    other = re.sub("1[23]", lambda match: "12" if match[0] == "13" else "13", nvrtc.name, count=1)
    decoy = tmp_path / "nvidia/a" / Path(*moved.relative_to(tmp_path).parts[2:-1]) / other
    decoy.parent.mkdir(parents=True)
    decoy.touch()
    code = (
        f"import sys, cudabench; sys.path.insert(0, {str(tmp_path)!r}); print(cudabench.probe().nvrtc.file)"
    )
    assert python(code) == str(moved)


def test_a_pre_included_header_may_be_spelled_with_backslashes():
    assert holds("N == 3", headers={"sub/n.h": "#define N 3"}, options=["-include", "sub\\n.h"])


def test_a_headers_name_need_not_be_ascii():
    headers = {
        "é/線.h": '#include "µ.h"',
        "é/µ.h": "\n__device__ void f() { int unused; }",
        "ö.h": "#define N 1",
    }
    source = '#include "é/線.h"\nstatic_assert(N == 1);'
    (found,) = cudabench.compile(source, headers=headers, options=["--pre-include=ö.h"]).diagnostics
    assert (found.file, found.line) == ("é/µ.h", 2) and "int unused;" in str(found)
    with pytest.raises(cudabench.CompileError, match='cannot open source file "né.h"'):
        cudabench.compile('#include "né.h"')


def test_the_toolkit_may_be_in_a_folder_whose_name_is_not_ascii(tmp_path, monkeypatch):
    (folder := tmp_path / "José").mkdir()
    (folder / "by_macro.h").write_text("#define N 1")
    usual = toolkit.header_folders
    monkeypatch.setattr(toolkit, "header_folders", lambda *args: [*usual(*args), str(folder)])
    source = "#define HEADER <by_macro.h>\n#include HEADER\n__device__ int n = N;"
    assert cudabench.compile(source).globals["n"] == 1


def test_headers_may_nest_deeper_than_pythons_calls():
    headers = {f"h{depth}.h": f'#include "h{depth + 1}.h"' for depth in range(400)}
    headers["h400.h"] = "__global__ void deepest() {}"
    assert "deepest" in cudabench.compile('#include "h0.h"', headers=headers).ptx
