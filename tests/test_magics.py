"""The magics, in a real IPython shell."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.utils.capture import capture_output
from support import VECTOR_ADD, Page, python

import cudabench
from cudabench import CompileError, LaunchError


def run(shell, cell, **options):
    """The error of a cell, if any, and what it showed."""
    with capture_output() as shown:
        result = shell.run_cell(cell, **options)
    return result.error_in_exec or result.error_before_exec, shown


def ok(shell, cell, **options):
    error, shown = run(shell, cell, **options)
    assert error is None, error
    return shown


def refuses(kernel):
    """Whether a kernel without parameters refuses to launch because its cell is broken."""
    try:
        kernel[1, 1].compare(paths=["driver"])
    except CompileError as error:
        assert "Fix the cell" in str(error)
        return True
    return False


def test_a_cell_binds_its_kernels_and_shows_a_card_and_an_inspector(shell):
    shown = ok(shell, f"%%cuda_kernel add.cu -p program\n{VECTOR_ADD}// <script>\n#warning <b>careful")
    assert shell.user_ns["vector_add"] is shell.user_ns["program"]["vector_add"]
    card, inspector = (each.data for each in shown.outputs)
    text = Page(card["text/html"]).text
    assert "Compiled" in text and "add.cu" in text and "const float* left" in text and "<b>careful" in text
    assert "vector_add(const float* left" in card["text/plain"]
    assert "application/vnd.jupyter.widget-view+json" in inspector and "text/html" not in inspector


def test_flags(shell, tmp_path):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers/disk.h").write_text("#define DISK 1")
    shell.user_ns["text"] = "#define VARIABLE 2"
    ok(shell, "%%cuda_header kept.cuh\n#define KEPT 4")
    shown = ok(
        shell,
        f"""%%cuda_kernel -q -p p -a compute_80 -DT="unsigned int" -D ON -D 'LIST={{1, 2}}' \
            -I "{tmp_path}/my headers" -H v.h=text -t 'k<float, 3>' -- --use_fast_math -std=c++20
        #include "disk.h"
        #include "v.h"
        #include "kept.cuh"
        static_assert(DISK + VARIABLE + KEPT + ON == 8 && (T)-1 > 0 && __cplusplus > 201703L);
        template <class F, int N> __global__ void k(F* x) {{ F list[] = LIST; *x = list[1] / *x; }}""",
    )
    program = shell.user_ns["p"]
    assert not shown.outputs and not shown.stdout
    assert program.arch == "compute_80" and "approx" in program.ptx
    assert shell.user_ns["k"] is program["k<float, 3>"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%cuda_kernel --use_fast_math", "go after --"),
        ("%%cuda_kernel -p 3x", "not a name"),
        ("%%cuda_kernel -H a.h", "FILE=PYTHON_VARIABLE"),
        ("%%cuda_kernel -H a.h=missing", "missing, which is not defined"),
        ("%%cuda_kernel -t 'k<int>", "never closed"),
        ("%%cuda_header", "required: NAME"),
    ],
)
def test_bad_flags(shell, cell, message):
    error, _ = run(shell, f"{cell}\n__global__ void k() {{}}")
    assert isinstance(error, UsageError) and message in str(error)


def test_help_explains_the_flags(shell):
    text = shell.object_inspect("%%cuda_kernel")["docstring"]
    assert "%%cuda_kernel [LABEL]" in text and "instantiate a template now" in text


@pytest.mark.parametrize("blank", [0, 2])
def test_lines_are_the_gutters_and_there_is_no_traceback(shell, blank):
    error, shown = run(shell, "\n" * blank + "%%cuda_kernel\n\n__global__ void k() {\n  nope;\n}")
    assert error.diagnostics[0].line == blank + 4
    assert "nope;" in shown.stdout and "Traceback" not in shown.stdout and ".py" not in shown.stdout
    ok(shell, "\n" * blank + "%%cuda_header bad.h\nnope;")
    error, _ = run(shell, '%%cuda_kernel\n#include "bad.h"')
    assert (error.diagnostics[0].file, error.diagnostics[0].line) == ("bad.h", blank + 2)


def test_lines_that_look_like_prompts_are_kept(shell):
    ok(
        shell,
        """%%cuda_kernel
template <class T> struct A {};
using B = A<A<A<int
>>> ;
template <class
... T> __device__ int count(T... t) { return sizeof...(t); }
__global__ void k(int* x) { *x = count(1, 2); }""",
    )
    assert ", 2;" in shell.user_ns["k"].ptx


@pytest.mark.parametrize(
    "broken", ["%%cuda_kernel\n__global__ void k( {", "%%cuda_kernel -x\n__global__ void k() {}"]
)
def test_a_failed_cell_stops_its_old_kernels_until_it_compiles(shell, broken):
    good = "%%cuda_kernel\n__global__ void k() {}\n__global__ void twin() {}"
    ok(shell, good)
    ok(shell, "%%cuda_kernel\n__global__ void other() {}")
    old = shell.user_ns["k"]
    assert run(shell, broken)[0]
    assert [refuses(shell.user_ns[name]) for name in ("k", "twin", "other")] == [True, True, False]
    ok(shell, good)
    assert not refuses(shell.user_ns["k"]) and not refuses(old)


def test_cell_ids_tell_cells_apart(shell):
    if "cell_id" not in shell.run_cell.__code__.co_varnames:
        pytest.skip("this IPython does not pass on cell ids")
    ok(shell, "%%cuda_kernel\n__global__ void k() {}", cell_id="first")
    assert run(shell, "%%cuda_kernel\n__global__ void k() { nope; }", cell_id="second")[0]
    assert not refuses(shell.user_ns["k"])
    assert run(shell, "%%cuda_kernel\nall gone", cell_id="first")[0]
    assert refuses(shell.user_ns["k"])


@pytest.mark.parametrize("where", ["cell", "variable", "disk"])
def test_a_changed_header_warns(shell, tmp_path, where):
    def write(text):
        if where == "cell":
            ok(shell, f"%%cuda_header changing.h\n{text}")
        shell.user_ns["text"] = text
        (tmp_path / "on_disk.h").write_text(text)

    flags, name = {"cell": ("", "changing.h"), "variable": ("-H v.h=text", "v.h"), "disk": ("", "on_disk.h")}[
        where
    ]
    write("#define A 1")
    ok(shell, f'%%cuda_kernel {flags} -I "{tmp_path}"\n#include "{name}"\n__global__ void k() {{}}')
    ok(shell, "%%cuda_header unrelated.h\n#define B 1")
    with warnings.catch_warnings(action="error"):
        assert not refuses(shell.user_ns["k"])
    write("#define A 22")
    with pytest.warns(UserWarning, match=f"{name} has changed.*Run its cell again"):
        refuses(shell.user_ns["k"])


def test_names(shell):
    ok(shell, "import copy")
    shown = ok(
        shell,
        """%%cuda_kernel -q
        __global__ void sum() {}
        __global__ void copy() {}
        __global__ void lambda() {}
        namespace a { __global__ void only() {} __global__ void both() {} }
        namespace b { __global__ void both() {} }
        __global__ void over(int) {}
        __global__ void over(float) {}
        // template <class T> __global__ void commented(T) {}
        namespace c { template <class T, int N = (2 > 1)> __global__ void __launch_bounds__(N) scan(T* x) {} }
        """,
    )
    names = shell.user_ns
    assert sorted(line.split()[1] for line in shown.stdout.splitlines()) == ["copy", "lambda", "sum"]
    assert [names[each].name for each in ("sum", "lambda_", "only")] == ["sum", "lambda", "a::only"]
    assert "commented" not in names
    assert names["scan"].of(np.float64, 128).name == "c::scan<double, 128>"
    for name, spelling in (
        ("both", 'program["b::both"]'),
        ("over", 'program["over(int)"]'),
        ("scan", "scan.of("),
    ):
        for use in (lambda k: k(), lambda k: k[1, 1]()):
            with pytest.raises(LaunchError) as caught:
                use(names[name])
            assert spelling in str(caught.value)


def test_probe_magic(shell):
    assert shell.run_line_magic("cuda_probe", "").to_dict() == cudabench.probe().to_dict()


def test_a_terminal_gets_text(tmp_path):
    (tmp_path / "cells.ipy").write_text(f"%%cuda_kernel\n{VECTOR_ADD}")
    command = [sys.executable, "-m", "IPython", "--ext", "cudabench", str(tmp_path / "cells.ipy")]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Compiled kernel.cu" in printed and "registers" in printed and "notebook" not in printed


@pytest.mark.parametrize("comment", ["# One\n#@title Two\n", "// One\n\n", "/* One\n   Two */\n"])
def test_a_comment_may_stand_above_the_magic(shell, comment):
    error, _ = run(shell, f"{comment}%%cuda_kernel\n__global__ void k() {{ nope; }}")
    assert error.diagnostics[0].line == 4


@pytest.mark.parametrize("code", ["import os", "#include <cstdio>", "%load_ext cudabench"])
def test_code_above_the_magic_is_explained(shell, code):
    ok(shell, "%%cuda_kernel -q\n__global__ void k() {}")
    error, _ = run(shell, f"{code}\n%%cuda_kernel\n__global__ void k() {{ }}")
    assert isinstance(error, UsageError) and "must come first in its cell" in str(error)
    assert refuses(shell.user_ns["k"])


def test_a_magic_in_a_string_is_left_alone(shell):
    ok(shell, 'text = """\n%%cuda_kernel\n"""')
    assert shell.user_ns["text"] == "\n%%cuda_kernel\n"


def test_the_whole_log_of_a_failed_cell_can_be_read(shell):
    body = "".join(f"__global__ void k{n}() {{ nope{n} < 1; }}\n" for n in range(40))
    _, shown = run(shell, f"%%cuda_kernel\n{body}")
    (log,) = (each.data for each in shown.outputs)
    ok(shell, "%reload_ext cudabench")
    assert "nope39" not in shown.stdout and "%cuda_log" in log["text/plain"]
    assert "nope39 < 1" in Page(log["text/html"]).text and "nope39" in ok(shell, "%cuda_log").stdout


def test_the_functions_that_messages_name_can_be_called(shell):
    assert shell.ev("cudabench.probe") is cudabench.probe


INTERRUPTED_CALL = """
def interrupt(): raise KeyboardInterrupt
cudabench.compile("", options=(interrupt() for _ in "x"))
"""


def test_an_interrupt_of_our_call_is_one_line_and_any_other_is_as_ever(shell):
    error, shown = run(shell, INTERRUPTED_CALL)
    assert type(error) is KeyboardInterrupt
    assert "KeyboardInterrupt" in shown.stdout and len(shown.stdout.splitlines()) == 1
    assert "Traceback" in run(shell, "interrupt()")[1].stdout


@pytest.mark.slow
def test_an_interrupt_is_one_line_without_the_magics_and_an_earlier_handler_stays(tmp_path):
    script = f"""from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.set_custom_exc((ZeroDivisionError,), lambda *_, **__: print("earlier"))
shell.run_cell("import cudabench" + {INTERRUPTED_CALL!r})
shell.run_cell("1 / 0")"""
    first, second = python(script, tmp_path).splitlines()
    assert "KeyboardInterrupt" in first and second == "earlier"
