"""Errors carry their facts as fields, and options have one rule wherever they are given."""

import math
import pickle

import numpy as np
import pytest
from support import VECTOR_ADD, kernel

import cudabench
from cudabench import ArgumentError, KernelError, LaunchError

HUNGRY = """__global__ void k(float* x) {
    float kept[100];
    for (int i = 0; i < 100; ++i) kept[i] = x[i];
    __syncthreads();
    for (int i = 0; i < 100; ++i) x[i] = kept[99 - i];
}"""


@pytest.mark.parametrize(
    ("brackets", "options", "limit", "required"),
    [
        ((1, (32, 33)), {}, "threads", 1056),
        ((1, (1, 1, 65)), {}, "block", 65),
        (((1, 65536), 1), {}, "grid", 65536),
        ((1, 1, 10**6), {}, "shared memory", 10**6),
        ((10**6, 32), {"cooperative": True}, "resident blocks", 10**6),
        ((1, 1024), {}, "registers", None),
    ],
)
def test_a_launch_error_names_its_limit(brackets, options, limit, required, path):
    found = kernel(HUNGRY)
    with pytest.raises(LaunchError) as caught:
        found[brackets](np.zeros(100, "f4"), path=path, **options)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.limit, error.required) == (limit, required or 1024 * found.resources.registers)
    assert 0 < error.allowed < error.required and str(error) == str(caught.value)


def test_a_kernel_error_is_made_of_its_fields(path):
    x = np.ones(1, "f4")
    with pytest.raises(KernelError) as caught:
        kernel(VECTOR_ADD)[1, 1](x, None, x, 1, path=path)
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == error.args[0] == "\n".join([error.summary, *error.details, error.aftermath])
    assert "\n" not in error.summary and "unchanged" in error.aftermath
    assert error.line == 3 and any("output[i] = left[i]" in each for each in error.details)


def with_timeout():
    """Each way to give a timeout, as a function of it."""
    fill = kernel("__global__ void k(int* x) { *x = 1; }")
    x = cudabench.out(np.zeros(1, "i4"))
    launch = fill[1, 1]
    return [
        lambda timeout: launch(x, path="cpu", timeout=timeout),
        lambda timeout: launch.check(x, timeout=timeout),
        lambda timeout: launch.profile(x, timeout=timeout),
        lambda timeout: launch.compare(x, expected={"x": 1}, paths=["cpu"], timeout=timeout),
        lambda timeout: launch.bench(x, path="cpu", seconds=0.001, timeout=timeout),
        lambda timeout: cudabench.panel(launch, x, show=[], timeout=timeout),
        lambda timeout: cudabench.tune(fill, x, expected={"x": 1}, block=1, grid=1, timeout=timeout).best,
        lambda timeout: cudabench.Exercise(lambda: 1, lambda *_: {"x": x}, sizes=[1], timeout=timeout).grade(
            launch
        ),
    ]


@pytest.mark.parametrize("timeout", [None, 30, np.float32(30), math.inf])
def test_every_tool_takes_the_same_timeouts(timeout):
    assert all(call(timeout) for call in with_timeout())


@pytest.mark.parametrize("timeout", [0, -1, math.nan, "3"])
def test_every_tool_refuses_the_same_timeouts(timeout):
    for call in with_timeout():
        with pytest.raises(ArgumentError, match="timeout is .*positive number") as caught:
            call(timeout)
        assert isinstance(caught.value, LaunchError)  # releases raised either, so both must catch it


@pytest.mark.slow
def test_a_programs_error_code_does_not_depend_on_its_kernels_name(shell, capsys):
    names = ("plain", "cooperative", "registers")
    kernels = "".join(f"__global__ void {name}() {{}}\n" for name in names)
    launches = "".join(f'{name}<<<1, 1, 60000>>>(); printf("%d ", cudaGetLastError());\n' for name in names)
    shell.run_cell_magic("cuda", "--path cpu", f"#include <cstdio>\n{kernels}int main() {{ {launches} }}")
    assert capsys.readouterr().out == "1 1 1 "
