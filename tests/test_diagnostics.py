"""What a failed or doubtful compile tells the user, and the limits that keep the notebook alive."""

import pickle
import time

import pytest
from support import VECTOR_ADD, children, later

import cudabench
from cudabench import CompileError

# Its expansion doubles at each of 40 levels.
BOMB = (
    "#define A0 1+\n"
    + "".join(f"#define A{n + 1} A{n} A{n}\n" for n in range(40))
    + "__device__ int x = A40 1;"
)


def failure(source, **options):
    with pytest.raises(CompileError) as caught:
        cudabench.compile(source, **options)
    return caught.value


def test_error_has_its_line_and_a_caret():
    error = failure("__global__ void k(int* x) {\n\t/* é */ *x = nope;\n}", name="mine.cu")
    (found,) = error.diagnostics
    assert (found.severity, found.file, found.line) == ("error", "mine.cu", 2)
    assert found.message == 'identifier "nope" is undefined' and found.message in error.log
    line, caret = str(error).splitlines()[-2:]
    assert caret.index("^") == line.index("nope")


def test_the_caret_allows_for_accents_in_strings_and_comments():
    error = failure('__global__ void k() { printf("é線", /* é線 */ nope); }')
    line, caret = str(error).splitlines()[-2:]
    assert caret.index("^") == line.index("nope")


def test_warning_in_a_header():
    program = cudabench.compile('#include "a.h"', headers={"a.h": "\n\n__global__ void k() { int unused; }"})
    (found,) = program.diagnostics
    assert (found.severity, found.file, found.line) == ("warning", "a.h", 3)
    assert "int unused;" in repr(program)


def test_error_inside_a_library_points_to_the_users_line():
    source = "#include <algorithm>\nstruct S {};\n__global__ void k(S* s) {\n s[0] = std::min(s[0], s[1]);\n}"
    found = failure(source).diagnostics[0]
    assert (found.file, found.line) == ("kernel.cu", 4) and "in algorithm" in found.message


def test_assembler_errors():
    found = failure('__global__ void k() {\n    asm("frobnicate;");\n}').diagnostics[0]
    assert found.line == 2 and "frobnicate" in found.message
    source = "__global__ void k(int* x) { __shared__ int big[99999]; big[*x] = 1; *x = big[1]; }"
    assert "too much shared data" in str(failure(source))


def test_host_code_is_called_that():
    source = "#include <iostream>\nint main() {\n std::cout << 1;\n}"
    assert "contains host code, such as main()" in str(failure(source))
    assert "Mark it __device__" in str(failure("float twice(float x) { return 2 * x; }"))
    assert "host code" not in str(failure("// int main() {}\n__global__ void k() { nope; }"))


def test_errors_survive_pickling():
    fault = cudabench.KernelError("m", "assert", "k.cu", 3, (0, 0, 0), (1, 0, 0))
    others = [
        kind("m") for kind in (cudabench.ArgumentError, cudabench.LaunchError, cudabench.UnavailableError)
    ]
    for error in (failure("nope"), fault, *others):
        copy = pickle.loads(pickle.dumps(error))
        assert isinstance(copy, cudabench.CudabenchError)
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_source_over_16_mib_is_refused(tmp_path):
    (tmp_path / "big.cu").write_text(" " * (2**24 + 1))
    for source in (tmp_path / "big.cu", " " * (2**24 + 1), "//" + "é" * 2**23):
        assert "limit of 16 MiB" in str(failure(source))


def still_compiles():
    return "vector_add" in cudabench.compile(VECTOR_ADD, cache=False)


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("CUDABENCH_COMPILE_SECONDS", "0.3", "time limit of 0.3 s"),
        ("CUDABENCH_COMPILE_GIB", "0.2", "memory limit of 0.2 GiB"),
    ],
)
def test_runaway_compile_is_stopped(monkeypatch, setting, value, message):
    with monkeypatch.context() as patch:
        patch.setenv(setting, value)
        error = failure(BOMB)
    assert message in str(error) and setting in str(error)
    assert still_compiles()


def test_bad_setting(monkeypatch):
    monkeypatch.setenv("CUDABENCH_COMPILE_SECONDS", "soon")
    with pytest.raises(cudabench.CudabenchError, match="CUDABENCH_COMPILE_SECONDS is 'soon'"):
        still_compiles()


def test_interrupt_ends_the_compiler():
    assert still_compiles()
    busy = children("Compiler")
    with later(0.3), pytest.raises(KeyboardInterrupt):
        cudabench.compile(BOMB)
    assert still_compiles()
    assert busy and not set(busy) & set(children("Compiler"))


def test_compiler_crash():
    assert still_compiles()
    with later(0.3, lambda: [child.kill() for child in children("Compiler")]):
        assert "compiler crashed" in str(failure(BOMB))
    assert still_compiles()


def test_idle_compiler_that_died_is_replaced():
    assert still_compiles()
    for child in children("Compiler"):
        child.kill()
    while children("Compiler"):
        time.sleep(0.01)
    time.sleep(0.2)
    assert still_compiles()


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("__global__ void k(int* p) {\n    *p = 1;\n", 1),
        ("__global__ void k(int* p) {\n    if (p) {\n        *p = 1;\n}\n", 2),
        ("__global__ void k(int* p) {\n    if (p &&\n          *p) {\n    }\n    for (;;) {\n}\n", 5),
        ("#define OPEN {\n__global__ void k() OPEN\n", 2),
    ],
    ids=["function", "inner block", "after a long condition", "from a macro"],
)
def test_a_missing_brace_is_cited_at_the_one_that_is_open(source, line):
    with pytest.raises(cudabench.CompileError, match="at the end|never closed") as caught:
        cudabench.compile(source)
    assert [each.line for each in caught.value.diagnostics if '"}"' in each.message] == [line]
