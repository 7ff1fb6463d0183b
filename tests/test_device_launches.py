"""Kernels that launch kernels, on the cpu path."""

import json
import re

import numpy as np
import pytest
from IPython.utils.capture import capture_output
from support import CASES, needs_nvcc

import cudabench

RECORDED = json.loads((CASES / "device_launches" / "recording.json").read_text())
THOUSANDS = ("long_tail", "endless_nesting")  # of launches
# The H200's device runtime stored zeros whatever value a memset was given. These are what it should store.
MEMSETS = {
    1: 0x01010102,
    2: 0x00010101,
    17: 0x01010102,
    28: 0x020202,
    30: 0x020202,
    32: 3,
    34: 3,
    38: 3,
    40: 3,
}

SOURCE = r"""
__global__ void say(int who) { printf("%d.%d ", who, blockIdx.x); }
__global__ void talk(int depth) {
    say<<<1, 1, 0, cudaStreamTailLaunch>>>(90 + blockIdx.x);
    say<<<2, 1>>>(10 + blockIdx.x);
    printf("parent%d ", blockIdx.x);
}
__global__ void store(int* data, int at) {
    data[at + threadIdx.x] = 1;
}
__global__ void middle(int* data, int at) { store<<<1, 4>>>(data, at); }
__global__ void overrun(int* data, int at) { middle<<<1, 1>>>(data, at); }
__global__ void overfill(int* data, int bytes) {
    cudaMemsetAsync(data, 0, bytes, 0);
}
__device__ int* volatile lent;
__global__ void borrow(int* data) { *data = *lent; }
__global__ void lend(int* data, int is_shared) {
    __shared__ int tile[4];
    int mine[4] = {};
    lent = is_shared ? tile : mine + *data;
    borrow<<<1, 1>>>(data);
}
__global__ void lend_to_itself(int* data, int* from) {
    __shared__ int tile[4];
    tile[0] = from ? *from : 5;
    int* volatile hidden = tile;
    if (!from) lend_to_itself<<<1, 1>>>(data, hidden);
    *data = tile[0];
}
__global__ void use_stream(cudaStream_t stream) { say<<<1, 1, 0, stream>>>(1); }
__global__ void pass_stream() {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    use_stream<<<1, 1>>>(stream);
}
__global__ void call_null(void (*kernel)()) { kernel<<<1, 1>>>(); }
__global__ void insist(int n) { assert(n > 0); }
__global__ void doubt() { insist<<<1, 1>>>(0); }
__global__ void forever(int* data) { ++*data; forever<<<1, 1, 0, cudaStreamTailLaunch>>>(data); }
__global__ void await(volatile int* flags, int depth, cudaStream_t stream) {
    if (depth) {
        await<<<1, 1, 0, stream>>>(flags + 1, depth - 1, stream);
        while (!flags[1]) {}
    }
    flags[0] = flags[1] + 1;
}
__global__ void flood(int* data) {
    for (int i = 0; i < 2100; i++) {
        store<<<1, 1, 0, cudaStreamTailLaunch>>>(data, 0);
        data[1] += cudaGetLastError() == cudaErrorLaunchPendingCountExceeded;
    }
}
__global__ void sort(int* data, int low, int high) {
    int pivot = data[(low + high) / 2], i = low, j = high;
    while (i <= j) {
        while (data[i] < pivot) i++;
        while (data[j] > pivot) j--;
        if (i <= j) { int kept = data[i]; data[i++] = data[j]; data[j--] = kept; }
    }
    if (low < j) sort<<<1, 1, 0, cudaStreamFireAndForget>>>(data, low, j);
    if (i < high) sort<<<1, 1, 0, cudaStreamFireAndForget>>>(data, i, high);
}
"""


@pytest.fixture(scope="module")
def recorded():
    return cudabench.compile(CASES / "device_launches" / "kernels.cu", arch="sm_90")


@pytest.fixture(scope="module")
def program():
    return cudabench.compile(SOURCE)


def line_of(text):
    return SOURCE[: SOURCE.index(text)].count("\n") + 1


def failure(launch, *args):
    with pytest.raises(cudabench.KernelError) as caught:
        launch(*args, path="cpu")
    return caught.value


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if name in THOUSANDS else []) for name in RECORDED]
)
def test_gives_what_a_gpu_gave(recorded, name):
    expected = np.zeros(64, np.int32)
    expected[: len(RECORDED[name])] = RECORDED[name]
    if name == "copies":
        expected[list(MEMSETS)] = list(MEMSETS.values())
    out = np.zeros(64, np.int32)
    recorded[name][1, 1](out, path="cpu")
    assert out.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "options", [[], pytest.param(["-G"], marks=pytest.mark.slow)], ids=["plain", "debug"]
)
def test_a_recursive_sort(options, path):
    data = np.random.default_rng(0).integers(0, 1000, 200, np.int32)
    expected = np.sort(data)
    cudabench.compile(SOURCE, options=options)["sort"][1, 1](data, 0, 199, path=path)
    np.testing.assert_array_equal(data, expected)


def test_a_parent_prints_first_then_its_children_by_block_then_its_tail_launches(program):
    printed = program["talk"][2, 1](0, path="cpu").stdout
    assert printed == "parent0 parent1 10.0 10.1 11.0 11.1 90.0 91.0 "


def test_a_fault_names_the_child_and_its_launch(program):
    data = np.zeros(8, np.int32)
    error = failure(program["overrun"][1, 1], data, 5)
    assert (error.kind, error.line, error.thread) == ("out-of-bounds", line_of("data[at +"), (3, 0, 0))
    assert "in store, thread (3, 0, 0) of block (0, 0, 0) wrote data[8], which has 8 elements" in str(error)
    assert re.search(f"store was launched by .* of middle on line {line_of('void middle')}", str(error))
    program["overrun"][1, 1](data, 4, path="cpu")
    assert data.tolist() == [0] * 4 + [1] * 4


def test_a_memset_that_is_too_long_cites_its_call(program):
    error = failure(program["overfill"][1, 1], np.zeros(8, np.int32), 36)
    assert (error.kind, error.line) == ("out-of-bounds", line_of("cudaMemsetAsync"))
    assert "in cudaMemsetAsync" in str(error) and "wrote data[8]" in str(error)


@pytest.mark.parametrize(("is_shared", "named"), [(1, "tile, in the shared"), (0, "in the local")])
def test_a_child_cannot_use_its_parents_own_memory(program, is_shared, named):
    error = failure(program["lend"][1, 1], np.zeros(1, np.int32), is_shared)
    assert (error.kind, error.line) == ("out-of-bounds", line_of("void borrow"))
    assert f"{named} memory of lend" in str(error)


def test_nor_can_a_child_that_is_the_same_kernel(program):
    error = failure(program["lend_to_itself"][1, 1], np.zeros(1, np.int32), None)
    assert "read tile, in the shared memory of lend_to_itself" in str(error)


def test_a_stream_belongs_to_the_grid_that_created_it(program):
    error = failure(program["pass_stream"][1, 1])
    assert error.line == line_of("void use_stream") and "a stream that its grid has not created" in str(error)


def test_a_null_kernel_is_a_fault(program):
    assert "took 0x0 for a kernel" in str(failure(program["call_null"][1, 1], None))


def test_a_childs_assert_fails_the_launch(program):
    error = failure(program["doubt"][1, 1])
    assert (error.kind, error.line) == ("assert", line_of("void insist"))


def test_endless_launches_stop_at_the_timeout(program):
    with pytest.raises(cudabench.KernelError) as caught:
        program["forever"][1, 1](np.zeros(1, np.int32), path="cpu", timeout=0.5)
    assert caught.value.kind == "timeout"


def test_a_parent_that_polls_lets_its_children_run(program):
    flags = np.zeros(8, np.int32)
    program["await"][1, 1](flags, 6, None, path="cpu")
    assert flags.tolist() == [7, 6, 5, 4, 3, 2, 1, 0]


def test_polling_for_a_tail_launch_is_a_deadlock():
    source = SOURCE.replace("await<<<1, 1, 0, stream>>>", "await<<<1, 1, 0, cudaStreamTailLaunch>>>")
    error = failure(cudabench.compile(source)["await"][1, 1], np.zeros(3, np.int32), 1, None)
    assert (error.kind, error.line) == ("deadlock", line_of("while (!flags"))


def test_only_so_many_tail_launches_can_be_pending(program):
    data = np.zeros(2, np.int32)
    program["flood"][1, 1](data, path="cpu")
    assert data[1] == 2100 - 2048


def test_a_child_that_cannot_run_is_refused_before_its_parent_starts(capsys):
    source = """__global__ void child(unsigned* x) { asm volatile("mov.u32 %0, %%pm0;" : "=r"(*x)); }
    __global__ void parent(unsigned* x) { printf("ran"); child<<<1, 1>>>(x); }"""
    error = failure(cudabench.compile(source)["parent"][1, 1], np.zeros(1, np.uint32))
    assert (error.kind, error.line, capsys.readouterr().out) == ("unsupported", 1, "")


@pytest.mark.slow
@needs_nvcc
def test_a_whole_program_with_its_own_limit_on_pending_launches(shell, monkeypatch):
    monkeypatch.setenv("CUDABENCH_PATH", "cpu")
    source = r"""#include <cstdio>
    __global__ void descend(int depth) {
        descend<<<1, 1>>>(depth + 1);
        if (cudaError_t error = cudaGetLastError()) printf("%d: %s\n", depth, cudaGetErrorName(error));
    }
    int main() {
        cudaDeviceSetLimit(cudaLimitDevRuntimePendingLaunchCount, 40);
        descend<<<1, 1>>>(0);
        printf("status %d\n", cudaDeviceSynchronize());
    }"""
    with capture_output() as shown:
        shell.run_cell_magic("cuda", "", source)
    assert shown.stdout == "40: cudaErrorLaunchPendingCountExceeded\nstatus 0\n"
