"""Each fast path does engage. Its results are the same as the slow path's, so no other test would notice."""

import mmap
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from standin import install
from support import VECTOR_ADD, kernel, python, python_calls

import cudabench
from cudabench import out, to_device

pytestmark = pytest.mark.gpu
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="watches memory with Linux's system calls")
X = np.arange(257, dtype=np.float32)
LAST = "__global__ void k(const char* x, char* y, size_t n) { y[n - 1] = x[n - 1] + 1; }"


def test_a_repeated_small_launch_goes_through_shared_memory(gpu_path):
    add, total = kernel(VECTOR_ADD)[3, 128], np.zeros(257, np.float32)
    first = python_calls(add, X, X + 1, total, 257, path=gpu_path)
    for _ in range(3):
        add(X, X + 1, total, 257, path=gpu_path)
    again = python_calls(add, X + 1, X + 2, total, 257, path=gpu_path)
    assert "_pickle.dumps" in first and "_pickle.dumps" not in again
    np.testing.assert_array_equal(total, 2 * X + 3)


def test_a_small_launch_that_keeps_its_scalars_becomes_a_graph(gpu_path, request):
    launch = kernel("__global__ void k(const int* at, int* y, int value) { y[*at] += value; }")[1, 1]
    at, y = np.zeros(1, np.int32), np.zeros(4, np.int32)
    graph_launches = install.graph_launches if request.config.getoption("--stand-in") else None
    before = graph_launches and graph_launches()
    for value in 1, 100:
        for turn in range(40):
            at[0] = turn % 4
            launch(at, y, value, path=gpu_path)
    assert y.tolist() == [1010] * 4
    assert not graph_launches or graph_launches() > before  # a real driver does not tell
    for wrong in 4, 2**30:  # into a guard zone, and then a fault
        at[0] = wrong
        with pytest.raises(cudabench.KernelError, match=f"y\\[{wrong}\\]"):
            launch(at, y, 100, path=gpu_path)
        at[0] = 0
        for _ in range(40):
            launch(at, y, 100, path=gpu_path)
    assert y.tolist() == [9010, 1010, 1010, 1010]


@pytest.mark.parametrize("with_stream", [False, True], ids=["default stream", "own stream"])
def test_a_repeated_launch_on_device_arrays_is_one_generated_function(with_stream, gpu_path):
    add = kernel(VECTOR_ADD)[3, 128, 0, cudabench.Stream() if with_stream else None]
    x, y, total = to_device(X), to_device(2 * X), cudabench.empty(257)
    for _ in range(3):
        add(x, x, out(total), 257, path=gpu_path)
    assert len(python_calls(add, x, y, out(total), 257, path=gpu_path)) <= 12
    np.testing.assert_array_equal(total.numpy(), 3 * X)


@on_linux
def test_other_threads_help_to_stage_a_large_array(gpu_path):
    """The thread that first writes to a page of the output takes its page fault."""
    import resource

    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")

    def faults_on_other_threads():
        process, ours = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_THREAD))
        return process.ru_minflt - ours.ru_minflt

    launch, x = kernel(LAST)[1, 1], np.ones(2**26, np.int8)

    def pages_written_by_others():
        memory = mmap.mmap(-1, x.size, mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        y, before = np.frombuffer(memory, np.int8), faults_on_other_threads()
        launch(x, out(y), x.size, path=gpu_path)
        assert y[-1] == 2
        return faults_on_other_threads() - before

    pages_written_by_others()  # starts the threads
    # On a busy machine the caller may have done it all before another thread gets a turn.
    assert any(pages_written_by_others() * mmap.PAGESIZE > x.size / 16 for _ in range(20))


@on_linux
def test_large_pinned_arrays_are_not_staged(gpu_path):
    """The caller's process loses the right to touch them, so staging them would crash it."""
    printed = python(
        f"""
import ctypes, mmap, cudabench
x, y = cudabench.pinned(2**24, "i1"), cudabench.pinned(2**24, "i1")
x[-1] = 4

def allow(access):
    for each in (x, y):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(each.ctypes.data), each.nbytes, access)

launch = cudabench.compile({LAST!r})["k"][1, 1]
allow(0)
launch(x, y, x.size)
allow(mmap.PROT_READ | mmap.PROT_WRITE)
print(y[-1])
""",
        CUDABENCH_PATH=gpu_path,
    )
    assert printed == "5"


@pytest.mark.parametrize("place", [np.copy, to_device], ids=["NumPy", "device arrays"])
def test_ptx_that_the_driver_refuses_is_assembled_by_nvjitlink(place, gpu_path):
    from cuda.bindings import driver

    add = kernel(VECTOR_ADD, arch="compute_75")
    driver.cuInit(0)
    driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
    status, _ = driver.cuModuleLoadData(add.program.ptx.encode() + b"\0")
    if status == driver.CUresult.CUDA_SUCCESS:
        pytest.skip("needs a driver that is older than NVRTC")
    x = place(X)
    run = add[3, 128](x, x, x, 257, path=gpu_path)
    assert "assembled by nvJitLink from PTX for compute_75" in run.image
    np.testing.assert_array_equal(x, 2 * X)


def test_a_loop_of_changing_shapes_does_not_make_a_fast_launcher_each_turn(gpu_path, monkeypatch):
    add, now = kernel(VECTOR_ADD)[3, 128], [0.0]
    monkeypatch.setattr("cudabench.launching.fast.time", SimpleNamespace(perf_counter=lambda: now[0]))

    def makes_one(size):
        return "builtins.exec" in python_calls(add, X, X + 1, X[:size] + 1, size, path=gpu_path)

    made = [makes_one(size) for size in range(1, 20)]
    now[0] += 1
    assert made[1] and not any(made[10:]) and makes_one(20)
