"""Instructions as real code uses them: alloca, f64 wmma, and modifiers in an unusual order."""

import numpy as np
import pytest
from support import kernel

import cudabench

ALLOCA = """
__device__ __noinline__ int reversed_sum(int n, int depth) {
    volatile int* scratch;
    asm volatile("alloca.u64 %0, %1, 16; cvta.local.u64 %0, %0;" : "=l"(scratch) : "l"(4ull * n));
    for (int i = 0; i < n; i++) scratch[i] = i + depth;
    int total = depth ? reversed_sum(n, depth - 1) : 0;
    for (int i = 0; i < n; i++) total += i * scratch[n - 1 - i];
    return total;
}
__global__ void sums(int* out, int n, int turns) {
    for (int turn = 0; turn < turns; turn++) out[threadIdx.x] = reversed_sum(n + threadIdx.x % 5, 2);
}"""


@pytest.mark.parametrize("options", [[], ["-G"]], ids=["optimised", "debug"])
def test_alloca_gives_each_call_its_own_memory_and_takes_it_back(options):
    out = np.zeros(40, np.int32)
    kernel(ALLOCA, options=options)[1, 40](out, 8, 200, path="cpu")
    sizes = 8 + np.arange(40) % 5
    assert out.tolist() == [sum(i * (n - 1 - i + d) for d in range(3) for i in range(n)) for n in sizes]


def test_too_large_an_alloca_overflows_the_stack():
    with pytest.raises(cudabench.KernelError, match="line 4: .* asked alloca for more than") as caught:
        kernel(ALLOCA)[1, 1](np.zeros(1, np.int32), 1000, 1, path="cpu")
    assert caught.value.kind == "stack-overflow"


@pytest.mark.slow
def test_check_follows_the_memory_of_alloca():
    out = np.zeros(40, np.int32)
    assert kernel(ALLOCA)[1, 40].check(out, 8, 2).ok
    (finding,) = (
        kernel(ALLOCA.replace("int i = 0; i < n; i++) s", "int i = 1; i < n; i++) s"))[1, 1]
        .check(out, 8, 1)
        .findings
    )
    assert (finding.kind, finding.line) == ("uninitialized", 7)


@pytest.mark.slow
def test_wmma_multiplies_doubles():
    source = """#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void product(const double* a, const double* b, double* c) {
        fragment<matrix_a, 8, 8, 4, double, row_major> left;
        fragment<matrix_b, 8, 8, 4, double, row_major> right;
        fragment<accumulator, 8, 8, 4, double> total;
        load_matrix_sync(left, a, 4);
        load_matrix_sync(right, b, 8);
        fill_fragment(total, 0.5);
        mma_sync(total, left, right, total);
        store_matrix_sync(c, total, 8, mem_row_major);
    }"""
    a, b = np.random.default_rng(0).normal(size=(2, 8, 4))
    c = np.zeros((8, 8))
    kernel(source, arch="sm_80")[1, 32](a, b.T.copy(), c, path="cpu")
    np.testing.assert_allclose(c, a @ b.T + 0.5, atol=1e-14)


def test_modifiers_may_come_in_any_order(path):
    source = r"""__global__ void k(unsigned* out) {
        unsigned lane = threadIdx.x, *mine = out + 3 * lane;
        asm("{ .reg .pred p; setp.lt.u32 p, %1, 5; vote.ballot.sync.b32 %0, p, -1; }"
            : "=r"(mine[0]) : "r"(lane));
        asm("shfl.bfly.sync.b32 %0, %1, 1, 31, -1;" : "=r"(mine[1]) : "r"(lane));
        asm("add.ftz.rp.f32 %0, 0f3F800000, 0f20000000;" : "=r"(mine[2]));
    }"""
    out = np.zeros((32, 3), np.uint32)
    kernel(source)[1, 32](out, path=path)
    assert out.tolist() == [[31, lane ^ 1, 0x3F800001] for lane in range(32)]
