"""Launches on device memory that run in the child, so that their failure costs no restart."""

import numpy as np
import pytest
from support import SLOW_ADD, SPIN, VECTOR_ADD, kernel, later, python_calls

import cudabench
from cudabench import KernelError, LaunchError, to_device

pytestmark = pytest.mark.usefixtures("default_path")
X = np.arange(257, dtype=np.float32)


@pytest.fixture(params=["mapped", "copied"])
def memory(request, path, monkeypatch):
    """A function that puts an array in memory that the child can map, or in some that it cannot."""
    if request.param == "mapped":
        return to_device
    if request.config.getoption("--stand-in"):
        monkeypatch.setenv("STANDIN_NO_IPC", "1")
        return to_device
    if path == "cpu":
        pytest.skip("on the CPU all memory is copied, as in the other case")
    cupy = pytest.importorskip("cupy", reason="cupy, which can allocate managed memory, is not installed")

    def managed(array):
        with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
            return cupy.asarray(array)

    return managed


def host(array):
    return to_device(array).numpy()


def test_it_runs_after_queued_work_and_waits(memory):
    x, y, on_host = memory(X), memory(0 * X), np.ones(257, "f4")
    kernel(SLOW_ADD)[1, 1](x, 50)
    for _ in range(3):
        assert kernel(VECTOR_ADD)[3, 128](x[:7], on_host, y[250:], 7, isolated=True).status == "finished"
    assert host(y)[249:].tolist() == [0, 2, 2, 3, 4, 5, 6, 7]


def test_a_fault_leaves_the_arrays_and_the_device_usable(memory):
    add, x = kernel(VECTOR_ADD)[3, 128], memory(X)
    with pytest.raises(KernelError, match="null pointer") as caught:
        add(x, None, x, 257, isolated=True)
    assert (caught.value.kind, caught.value.line) == ("out-of-bounds", 3) and "restart" not in str(
        caught.value
    )
    add(x, x, x, 257)
    add(x, x, x, 257, isolated=True)
    np.testing.assert_array_equal(host(x), 4 * X)


def test_a_timeout_implies_it_and_an_interrupt_is_survived():
    spin, data, x = kernel(SPIN)[1, 1], to_device(np.zeros(1, "i4")), to_device(X)
    with pytest.raises(KernelError, match="timeout"):
        spin(data, timeout=0.2)
    kernel(VECTOR_ADD)[3, 128](x, x, x, 257, timeout=30)
    with later(0.5), pytest.raises(KeyboardInterrupt):
        spin(data, isolated=True)
    np.testing.assert_array_equal(x.numpy(), 2 * X)


def test_memory_that_is_freed_and_allocated_again_is_mapped_anew():
    add = kernel(VECTOR_ADD)[3, 128]
    for turn in range(6):
        x = to_device(np.resize(X + turn, 2**20 if turn % 2 else 257))
        add(x, x, x, 257, isolated=True)
        np.testing.assert_array_equal(x[:257].numpy(), 2 * (X + turn))
        del x
        cudabench.synchronize()


def test_variables_and_printf(capsys):
    launch = kernel('__device__ int n; __global__ void k(int* x) { printf("%d ", *x = ++n); }')[1, 1]
    x = to_device(np.zeros(1, "i4"))
    for isolated in (False, True, False, True):
        launch(x, isolated=isolated)
    assert capsys.readouterr().out == "1 2 3 4 " and launch.kernel.program.globals["n"] == x.numpy()[0] == 4


def test_the_setting_reaches_a_launch_that_has_become_fast(path, monkeypatch):
    add, x = kernel(VECTOR_ADD)[3, 128], to_device(X)
    for _ in range(3):
        add(x, x, x, 0)
    monkeypatch.setenv("CUDABENCH_ISOLATED", "1")
    assert add(x, x, x, 0).status == "finished"
    assert add(x, x, x, 0, isolated=False).status == ("finished" if path == "cpu" else "queued")
    with cudabench.Graph():
        assert add(x, x, x, 0).status == "captured"
    monkeypatch.setenv("CUDABENCH_ISOLATED", "yes")
    if path != "cpu":
        with pytest.raises(cudabench.CudabenchError, match="CUDABENCH_ISOLATED is 'yes'"):
            add(x, x, x, 0)


def test_memory_that_can_be_mapped_is_not_copied(path):
    if path == "cpu":
        pytest.skip("on the CPU all memory is copied")
    add, x = kernel(VECTOR_ADD)[3, 128], to_device(X)
    assert "numpy.empty" not in python_calls(add, x, x, x, 257, isolated=True)
    assert "numpy.empty" in python_calls(add, x, x, x, 257, path="cpu")


def test_what_cannot_be_isolated(path):
    add, x = kernel(VECTOR_ADD)[3, 128], to_device(X)
    with pytest.raises(LaunchError, match="isolated is 'yes'"):
        add(x, x, x, 0, isolated="yes")
    if path != "cpu":
        with pytest.raises(LaunchError, match="Only an isolated launch can be stopped"):
            add(x, x, x, 0, isolated=False, timeout=1)
        with pytest.raises(LaunchError, match="cannot capture an isolated"), cudabench.Graph():
            add(x, x, x, 0, isolated=True)


def test_a_repeated_one_skips_the_check_but_not_the_waiting_or_the_line(path):
    add, slow, x = kernel(VECTOR_ADD)[3, 128], kernel(SLOW_ADD)[1, 1], to_device(0 * X)
    first = python_calls(add, x, x, x, 257, isolated=True)
    for _ in range(3):
        slow(x, 30)
        again = python_calls(add, x, x, y := to_device(X), 257, isolated=True)
    assert y.numpy()[0] == 6 and ("bind" in str(first)) and (("bind" in str(again)) == (path == "cpu"))
    far = kernel("__global__ void k(float* x, long long at) {\n x[at] = 1; }")[1, 1]
    for _ in range(3):
        far(x, 0, timeout=30)
    with pytest.raises(KernelError) as caught:
        far(x, 2**40, timeout=30)
    assert caught.value.line == 2 and x.numpy()[0] == 1


def test_it_comes_after_work_on_one_of_our_streams():
    add, slow = kernel(VECTOR_ADD)[3, 128], kernel(SLOW_ADD)[1, 1, 0, cudabench.Stream()]
    x, y = to_device(0 * X), to_device(0 * X)
    for turn in range(1, 5):
        slow(x, 30)
        add(x, x, y, 257, isolated=True)
        assert y.numpy()[0] == 2 * turn
