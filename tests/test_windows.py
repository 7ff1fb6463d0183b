"""Where Windows differs: a 4-byte long, backslashes, code pages, and no whole programs.

Most of these run on every system, each with its own right answer. .ci/windows runs them under Wine.
"""

import ctypes
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support import VECTOR_ADD, kernel, python
from test_magics import ok, run

import cudabench

only_windows = pytest.mark.skipif(sys.platform != "win32", reason="describes Windows")

LONG = np.dtype(ctypes.c_long)
UNSIGNED_LONG = np.dtype(ctypes.c_ulong)
# As a student's home folder might be. \n, \t and \U would all be escapes, and no code page has both letters.
AWKWARD = os.path.join("Users", "new té 線", "tiles")


@pytest.fixture
def folder(tmp_path):
    """A folder with an awkward path, which holds scale.h."""
    (tmp_path / AWKWARD).mkdir(parents=True)
    (tmp_path / AWKWARD / "scale.h").write_text("#define SCALE 3\n")
    return tmp_path / AWKWARD


def command(*words, cwd):
    """Run cudabench with its output in pipes, which on Windows have the local code page."""
    done = subprocess.run([sys.executable, "-m", "cudabench", *words], cwd=cwd, capture_output=True)
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")


def test_a_long_has_the_hosts_size():
    widen = kernel("""#include <climits>
        struct Pair { long first; unsigned long second; };
        __global__ void widen(const long* in, long scalar, Pair pair, long long* out) {
            long long all[] = {sizeof(long), in[1], scalar, pair.first, (long long)pair.second, LONG_MIN};
            for (int i = 0; i < 6; i++) out[i] = all[i];
        }""")
    out = np.zeros(6, np.int64)
    widen[1, 1](np.array([1, -2], LONG), -3, {"first": -4, "second": 5}, out)
    assert out.tolist() == [LONG.itemsize, -2, -3, -4, 5, np.iinfo(LONG).min]
    with pytest.raises(cudabench.ArgumentError):
        widen[1, 1](np.zeros(2, LONG), np.iinfo(LONG).max + 1, {"first": 0, "second": 0}, out)
    with pytest.raises(cudabench.ArgumentError):
        widen[1, 1](np.zeros(2, "i8" if LONG.itemsize == 4 else "i4"), 0, {"first": 0, "second": 0}, out)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.uint64, LONG, UNSIGNED_LONG])
def test_a_templates_dtype_keeps_its_size(shell, dtype):
    ok(shell, "%%cuda_kernel -q\ntemplate <class T> __global__ void size(T* x) { *x = sizeof(T); }")
    data = np.zeros(1, dtype)
    shell.user_ns["size"].of(dtype)[1, 1](data)
    assert data[0] == data.itemsize


def test_printf_reads_a_long_at_its_size(capsys):
    source = r"""__global__ void show(long small, unsigned long large) {
        printf("%ld %lu %lx %lld %d\n", small, large, small, 1LL << 40, 7);
    }"""
    largest = int(np.iinfo(UNSIGNED_LONG).max)
    kernel(source)[1, 1](-1, largest)
    assert capsys.readouterr().out == f"-1 {largest} {largest:x} {2**40} 7\n"


def test_printf_keeps_its_text(capsys):
    kernel(r'__global__ void show() { printf("µs 線\r\nnext\n"); }')[1, 1]()
    assert capsys.readouterr().out.splitlines() == ["µs 線", "next"]


@pytest.mark.parametrize("flags", ['-I "{}"', "-I '{}" + os.sep + "'", '-- "-I{}"', '-- --include-path="{}"'])
def test_a_magic_takes_a_folder_as_the_system_spells_it(shell, folder, flags):
    source = '#include "scale.h"\n__global__ void k(int* x) { *x = SCALE; }'
    ok(shell, f"%%cuda_kernel -q {flags.format(folder)}\n{source}")
    shell.user_ns["k"][1, 1](data := np.zeros(1, np.int32))
    assert data[0] == 3


def test_a_backslash_in_a_flag_is_no_escape(shell):
    source = "__global__ void k(char* x) { x[0] = TEXT[0]; x[1] = TEXT[1]; }"
    ok(shell, r"""%%cuda_kernel -q -D TEXT='"\t\\"'""" + f"\n{source}")
    shell.user_ns["k"][1, 1](data := np.zeros(2, np.int8))
    assert data.tobytes() == b"\t\\"


@only_windows
def test_a_headers_name_may_have_backslashes(shell):
    shell.user_ns["text"] = "#define B 2"
    ok(shell, "%%cuda_header tiles\\a.h\n#define A 1")
    source = '#include "tiles/a.h"\n#include "new\\b.h"\nstatic_assert(A + B == 3);'
    ok(shell, f"%%cuda_kernel -q -H new\\b.h=text\n{source}")


def test_errors_and_findings_name_a_file_in_such_a_folder(folder):
    (folder / "bad.h").write_text("\nnope;")
    with pytest.raises(cudabench.CompileError) as caught:
        cudabench.compile('#include "bad.h"', include_dirs=[folder])
    assert caught.value.diagnostics[0].line == 2 and "nope;" in str(caught.value)

    (folder / "store.h").write_text("\n\n__device__ void store(int* x) { x[SCALE] = 1; }")
    (folder / "k.cu").write_text(
        '#include "scale.h"\n#include "store.h"\n__global__ void k(int* x) { store(x); }'
    )
    report = kernel(folder / "k.cu")[1, 1].check(np.zeros(2, np.int32))
    assert "store.h" in repr(report) and "x[SCALE] = 1;" in repr(report)


def test_a_cache_in_such_a_folder_is_used(folder, monkeypatch):
    monkeypatch.setenv("CUDABENCH_CACHE_DIR", str(folder / "cache"))
    assert [cudabench.compile(VECTOR_ADD).cached for _ in range(2)] == [False, True]


def test_the_command_builds_a_package_from_such_a_folder(folder, tmp_path):
    (tmp_path / "fill.cu").write_text(
        '#include "scale.h"\n__global__ void fill(int* x) { *x = SCALE; } // µ', "utf-8"
    )
    words = ["build", os.path.join(".", "fill.cu"), "-I", AWKWARD, "-a", "sm_80", "-o", str(folder / "ops")]
    for extra in ([], ["--check"]):
        status, printed = command(*words, *extra, cwd=tmp_path)
        assert status == 0, printed
    assert python("import numpy, ops; ops.fill[1, 1](x := numpy.zeros(1, 'i4')); print(x)", folder) == "[3]"
    # The package may be committed here and checked on another system.
    assert "\\" not in json.dumps(
        json.loads((folder / "ops/cudabench.json").read_bytes()), ensure_ascii=False
    )


def test_the_command_prints_what_its_code_page_cannot_spell(folder):
    status, printed = command("lab", folder, "--copy-only", cwd=folder)
    assert status == 0 and "copied" in printed
    (folder / "bad.cu").write_text("nope; // 線", "utf-8")
    status, printed = command("build", "bad.cu", "-o", "ops", cwd=folder)
    assert status == 1 and "nope;" in printed and "Traceback" not in printed


@only_windows
def test_the_command_expands_wildcards(tmp_path):
    for name in ("first", "second"):
        (tmp_path / f"{name}.cu").write_text(f"__global__ void {name}() {{}}")
    status, printed = command("build", "*.cu", "-a", "sm_80", "-o", "ops", cwd=tmp_path)
    assert status == 0, printed
    assert {"first", "second"} <= set(python("import ops; print(*ops.__all__)", tmp_path).split())


@only_windows
@pytest.mark.parametrize(
    "cell",
    [
        "%%cuda\nint main() {}",
        '%%cuda --check -c "-IC:\\headers\\"\nint main() {}',
        '%cuda_group_run -g mine -p -a "-o C:\\reports\\"',
    ],
)
def test_a_whole_program_says_where_it_can_be_built(shell, cell):
    ok(shell, "%%cuda_group_save -g mine -n main.cu\nint main() {}")
    error, shown = run(shell, cell)
    assert isinstance(error, cudabench.UnavailableError) and "WSL" in str(error)
    assert "Traceback" not in shown.stdout


@only_windows
def test_a_library_says_where_it_can_be_built(tmp_path):
    (tmp_path / "host.cu").write_text('extern "C" int answer() { return 42; }')
    status, printed = command("build", "host.cu", "--lib", "shared", "-o", "ops", cwd=tmp_path)
    assert status == 1 and "WSL" in printed and "Traceback" not in printed
    assert not (tmp_path / "ops").exists()
