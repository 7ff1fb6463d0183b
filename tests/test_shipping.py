"""Kernels and libraries as packages."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import nbformat
import pytest
from support import needs_nvcc, python

import cudabench
from cudabench import CudabenchError
from cudabench.cli import main

FILL = """#include "value.h"
__constant__ float bias;
namespace ops { __global__ void fill(float* in, int lambda) { in[threadIdx.x] = VALUE * lambda + bias; } }
template <class T> __global__ void twice(T* x) { x[threadIdx.x] *= 2; }
"""
USE = """
import numpy as np, ops
x = np.zeros(4, np.float32)
ops.fill.kernel.program.globals["bias"] = 1
run = ops.fill[1, 4](x, 5, path={path!r}, isolated=None)
ops.twice_float[1, 4](x, path={path!r})
print(x[3], run.path, ".entry" in ops.FILL_PTX, ops.fill[1, 5].check(x, 1).findings[0].line)
"""
LIBRARY = """
__global__ void add(float* x, float by) { x[threadIdx.x] += by; }
extern "C" {
double total(const float* x, size_t n) { double sum = 0; while (n) sum += x[--n]; return sum; }
static int hidden() { return 1; }
}
extern "C" int add_on_device(float* x, int n, float by) {
    add<<<1, n>>>(x, by);
    return cudaDeviceSynchronize();
}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("src").mkdir()
    for name, text in {
        "fill.cu": FILL,
        "value.h": "#define VALUE 3",
        "other.cu": "__global__ void fill() {}",
    }.items():
        Path("src", name).write_text(text)
    return lambda *more, to="ops": main(["build", "src", "-o", to, "-t", "twice<float>", *more])


def contents(folder):
    return {each.name: each.read_bytes() for each in Path(folder).iterdir() if each.is_file()}


def test_a_package_runs_without_a_compiler(project, path, tmp_path):
    assert project("-a", "sm_75", "-a", "sm_90") == 0
    assert python(USE.format(path=path), tmp_path, CUDABENCH_NVRTC="missing") == f"32.0 {path} True 3"


def test_a_package_of_format_1_still_works(path):
    assert python(
        USE.format(path=path), Path(__file__).parent / "format_1", PYTHONDONTWRITEBYTECODE="1"
    ).startswith("32.0")


@pytest.mark.slow
def test_a_package_runs_when_installed_in_a_fresh_venv(project, path, tmp_path):
    venv.create("fresh")
    (site,) = Path("fresh").glob("[Ll]ib/**/site-packages")
    # cudabench and what it needs are borrowed, since a test has no registry.
    borrowed = [str(Path(cudabench.__file__).parent.parent), *map(os.path.abspath, filter(None, sys.path))]
    (site / "borrowed.pth").write_text("\n".join(borrowed))
    assert project(to=str(site / "ops")) == 0
    command = [next(Path("fresh").glob("[bS]*/python*")).absolute(), "-I", "-c", USE.format(path=path)]
    assert subprocess.check_output(command, text=True).strip() == f"32.0 {path} True 3"


def test_only_what_changed_is_built_and_check_tells(project, capsys):
    assert (project("--check"), project(), project("--check"), project(to="again/ops")) == (1, 0, 0, 0)
    assert (
        contents("ops") == contents("again/ops")
        and json.loads(contents("ops")["cudabench.json"])["format"] == 1
    )
    Path("src/value.h").write_text("#define VALUE 4")
    Path("ops/mine.txt").write_text("kept")
    before = contents("ops")
    assert project("--check") == 1 and contents("ops") == before and project() == 0
    assert capsys.readouterr().out.endswith("Stale: ops (fill)\nBuilt ops (fill)\n")
    Path("src/other.cu").unlink()
    assert (
        project() == 0
        and not any("other" in name for name in contents("ops"))
        and contents("ops")["mine.txt"] == b"kept"
    )


def test_a_failure_changes_nothing(project, capsys):
    assert project() == 0
    Path("mine").mkdir()
    Path("mine/__init__.py").write_text("my own")
    Path("src/fill.cu").write_text(FILL + "broken")
    before = contents("ops")
    assert project() == 1 and contents("ops") == before and "fill.cu" in capsys.readouterr().err
    Path("src/fill.cu").write_text(FILL)
    assert project(to="mine") == project(to="my-ops") == 1 and contents("mine") == {"__init__.py": b"my own"}
    assert "not as cudabench wrote it" in capsys.readouterr().err and sorted(os.listdir()) == [
        "mine",
        "ops",
        "src",
    ]
    Path("ops/cudabench.json").write_text('{"format": 2}')
    with pytest.raises(CudabenchError, match="needs a newer cudabench"):
        cudabench.build("src", "ops")


def test_a_notebooks_cells_and_a_programs_export(tmp_path):
    cells = [
        "%%cuda_header v.h\n#define V 7",
        '%%cuda_kernel -D W=2\n#include "v.h"\n__global__ void str(int* x) { *x = V * W; }',
        "1 / 0",
    ]
    nbformat.write(
        nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)]), tmp_path / "a.ipynb"
    )
    assert cudabench.build(tmp_path / "a.ipynb", tmp_path / "cells").written
    program = cudabench.compile("template <int N> __global__ void add(int* x) { *x += N; }", name="'''\".cu")
    assert (
        program["add<3>"]
        and program.export(tmp_path / "one").written
        and not program.export(tmp_path / "one").stale
    )
    use = "import numpy, cells, one\nx = numpy.zeros(1, 'i4')\n"
    use += "cells.str[1, 1](x); one.add_3[1, 1](x); print(x[0], one.PTX[:2])"
    assert python(use, tmp_path) == "17 //"


@pytest.mark.lab
def test_mypy_accepts_a_package_and_catches_wrong_calls(project):
    Path("lib.cu").write_text(LIBRARY)
    assert project() == main(["build", "lib.cu", "-o", "host", "--lib", "shared"]) == 0
    wrong = [
        "ops.fill[1, 4](x)",
        "ops.fill[1, 4](x, 2.5)",
        "wide = np.zeros(4, np.float64); ops.fill[1, 4](wide, 1)",
        "host.total(x, '4')",
    ]
    cudabench.compile("__global__ void k(float** rows, cudaTextureObject_t image) {}").export("lists")
    right = "import cudabench, lists; lists.k[1, 1]([x], cudabench.Texture(x))"
    Path("use.py").write_text("import host" + USE.format(path="cpu") + "\n".join([*wrong, right]))
    environment = (
        os.environ | {"MYPYPATH": str(Path(cudabench.__file__).parent.parent)}
        if "site-packages" not in cudabench.__file__
        else None
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "use.py", "ops", "host"]
    told = subprocess.run(command, capture_output=True, text=True, env=environment).stdout
    assert [line.split(":")[:2] for line in told.splitlines() if ": error" in line] == [
        ["use.py", str(n)] for n in range(8, 12)
    ], told


@pytest.mark.slow
@pytest.mark.hardware("the library is linked to the real runtime")
@pytest.mark.parametrize("launches", [False, pytest.param(True, marks=pytest.mark.gpu)])
@needs_nvcc
def test_a_library_is_called_from_python(tmp_path, launches):
    (tmp_path / "lib.cu").write_text(LIBRARY)
    for folder, kind in (("host", "shared"), ("again/host", "shared"), ("archive", "static")):
        cudabench.build(tmp_path / "lib.cu", tmp_path / folder, lib=kind)
    assert contents(tmp_path / "host") == contents(tmp_path / "again/host")
    assert (tmp_path / "archive/libarchive.a").read_bytes().startswith(b"!<arch>")
    use = f"""
import cudabench, host, numpy as np
x = np.ones(4, np.float32)
if {launches}:
    assert host.add_on_device(moved := cudabench.to_device(x), 4, 0.5) == 0
    x = moved.numpy()
try:
    host.total(np.ones(4), 4)
except cudabench.ArgumentError as error:
    print(host.total(x, 4), host.__all__, "total: argument 1: got an array of float64" in str(error))
    print("needs float32" in str(error))
"""
    assert python(use, tmp_path) == f"{6.0 if launches else 4.0} ['total', 'add_on_device'] True\nTrue"


@pytest.mark.slow
@pytest.mark.parametrize("lib", [None, pytest.param("static", marks=needs_nvcc)])
def test_defines_mean_the_same_in_kernels_and_libraries(tmp_path, lib):
    source = tmp_path / "k.cu"
    source.write_text("""
        #if !FAST || SLOW || BARE != 1 || !defined(NDEBUG)
        #error a define has the wrong value
        #endif
        static_assert(sizeof(T) == 2 && SUM(PAIR) == 3 && sizeof(TEXT) == 4);
        __global__ void k() {}
    """)
    defines = {"FAST": True, "SLOW": False, "BARE": None, "NDEBUG": True, "T": "unsigned short"}
    defines |= {"PAIR": "1, 2", "ADD(a, b)": "a + b", "SUM(pair)": "ADD(pair)", "TEXT": '"a b"'}
    options = {"lib": lib, "archs": ["sm_75"]}
    assert cudabench.build(source, tmp_path / "ops", defines=defines, **options).written
    with pytest.raises(CudabenchError, match="a define has the wrong value"):
        cudabench.build(source, tmp_path / "ops", defines=defines | {"FAST": False}, **options)
    for bad, message in [
        ({"A B": 1}, "name of a macro"),
        ({"A": "1\n2"}, "one line"),
        (["A"], "Give a dict"),
    ]:
        with pytest.raises(CudabenchError, match=message):
            cudabench.build(source, tmp_path / "ops", defines=bad, **options)
