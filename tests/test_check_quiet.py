"""Correct kernels, about which `check` must say nothing."""

import numpy as np
import pytest
from support import cases, kernel, prepare
from test_check import FENCE, LAST, LOCK, check

import cudabench
from cudabench import out

KERNELS = cases("kernels")


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_recorded_kernels(name):
    launch, args, _ = prepare("kernels", KERNELS[name])
    report = launch.check(*args, cooperative=KERNELS[name]["cooperative"])
    assert report.ok and report.findings == [], report


CORRECT = {
    "a warp's barrier": "s[t] = t; __syncwarp(); y[i] = s[t ^ 1];",
    "barriers of half warps": "s[t] = t; __syncwarp(t & 16 ? 0xffff0000 : 0xffff); y[i] = s[t ^ 8];",
    "a chain of partial barriers": (
        "if (t == 0) { s[0] = 1; __syncwarp(3); } if (t == 1) { __syncwarp(3); __syncwarp(6); "
        "} if (t == 2) { __syncwarp(6); y[i] = s[0]; }"
    ),
    "a warp's barrier from two places": (
        "if (t & 1) { s[t] = x[i]; __syncwarp(); y[i] = s[t - 1]; } else { atomicExch(s + t, 2); "
        "__syncwarp(); x[i] = s[t + 1] * 3; }"
    ),
    "a write that a shuffle made wait": (
        "s[t] = t; __syncthreads(); int v = __shfl_xor_sync(~0u, s[t], 1); s[t ^ 1] = v + 1; "
        "__syncthreads(); y[i] = s[t];"
    ),
    "the same value from all": "y[0] = 1; s[0] = x[5]; __syncthreads(); y[1] = s[0];",
    "neighbouring bytes": "((char*)y)[i] = t; ((char*)s)[t] = t; __syncthreads(); x[i] = s[t / 4];",
    "a lock": LOCK.format("y", FENCE, FENCE),
    "a lock with only the fence that releases": LOCK.format("y", "", FENCE),
    "a lock for each thread to take": (
        f"bool done = false; while (!done) if (!atomicCAS(y, 0, 1)) {{ {FENCE} y[9] += t; "
        f"{FENCE} atomicExch(y, 0); done = true; }}"
    ),
    "a block's lock": (
        "if (!t) s[0] = s[1] = 0; __syncthreads(); "
        "while (atomicCAS(s, 0, 1)) {} ++*(volatile int*)(s + 1); __threadfence_block(); "
        "atomicExch(s, 0); __syncthreads(); y[i] = s[1];"
    ),
    "a lock that a block holds": (
        f"if (!t) while (atomicCAS(y, 0, 1)) {{}} __syncthreads(); x[t] += b; __syncthreads(); "
        f"if (!t) {{ {FENCE} atomicExch(y, 0); }}"
    ),
    "a ticket lock": (
        f"volatile int* v = y; if (!t) {{ int mine = atomicAdd(y + 1, 1); "
        f"while (*v != mine) {{}} {FENCE} x[0] += 1; {FENCE} ++*v; }}"
    ),
    "last block": LAST.format("x[b] = 7;" + FENCE),
    "last block, with a fence in each thread": (
        f"x[i] = t; {FENCE} __syncthreads(); if (!t) s[0] = atomicAdd(y, 1); __syncthreads(); "
        "if (s[0]) y[1 + t] = x[t] + x[64 + t];"
    ),
    "last block, with one fence": (
        f"x[i] = t; __syncthreads(); if (!t) {{ {FENCE} s[0] = atomicAdd(y, 1); }} __syncthreads(); "
        "if (s[0]) y[1 + t] = x[t] + x[64 + t];"
    ),
    "last warp": (
        f"x[i] = t; __syncwarp(); int n = 0; if (t % 32 == 0) {{ {FENCE} n = atomicAdd(y, 1); "
        f"}} if (__shfl_sync(~0u, n, 0) == 3) y[1 + t] = x[t % 32];"
    ),
    "a volatile flag with fences": (
        f"volatile int* v = y; if (i == 64) {{ x[0] = 1; {FENCE} *v = 1; "
        f"}} if (i == 0) {{ while (!*v) {{}} {FENCE} y[1] = x[0]; }}"
    ),
    "release and acquire": (
        "int v = 0; if (i == 64) { x[0] = 1; "
        'asm volatile("st.release.gpu.b32 [%0], 1;" :: "l"(y) : "memory"); '
        "} if (i == 0) { while (!v) "
        'asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(v) : "l"(y) : "memory"); '
        "y[1] = x[0]; }"
    ),
    "a first guess for compare-and-swap": (
        "int old = *y, seen; do { seen = old; old = atomicCAS(y, seen, seen * 3 + t); } while (old != seen);"
    ),
    "a producer and a consumer": (
        'if (t < 32) { s[t] = t; asm volatile("bar.arrive 1, 64;" ::: "memory"); '
        '} else { asm volatile("bar.sync 1, 64;" ::: "memory"); y[i] = s[t - 32]; }'
    ),
    "barrier.sync from two places": (
        'if (t < 9) { s[t] = 1; asm volatile("barrier.sync 0;" ::: "memory"); '
        '} else { asm volatile("barrier.sync 0;" ::: "memory"); y[i] = s[t % 9]; }'
    ),
    "threads that left early": (
        "if (t >= 40) return; s[t] = t; __syncthreads(); "
        "y[i] = s[39 - t] + __popc(__ballot_sync(~0u, t & 1));"
    ),
    "a mask from a ballot": (
        "unsigned m = __ballot_sync(~0u, t < 40); int v = t; if (t < 40) v = __shfl_sync(m, v, 0); y[i] = v;"
    ),
    "an unused value from a lane that left": (
        "if (t >= 50) return; int v = __shfl_down_sync(~0u, t, 4); y[i] = t + 4 < 50 ? v : 0;"
    ),
    "garbage that is only copied": (
        "__shared__ int copy[64]; if (t < 9) s[t] = t; __syncthreads(); copy[t] = s[63 - t]; "
        "__syncthreads(); if (t < 9) y[i] = copy[63 - t];"
    ),
    "garbage that is not chosen": (
        "if (t < 9) s[t] = t; int v = ((volatile int*)s)[t] * 3; y[i] = t < 9 ? v : 0;"
    ),
    "garbage that is masked off": (
        "((char*)(s + t))[x[0]] = t; __syncthreads(); y[i] = (s[63 - t] + 1) & 255;"
    ),
    "bit-fields": "struct B { unsigned a : 3, b : 9; }; volatile B* f = (B*)(s + t); f->b = t; y[i] = f->b;",
    "an exchange that initialises": "atomicExch(s + t, t); __syncthreads(); y[i] = s[63 - t];",
    "a widened load": (
        "__shared__ __align__(16) int v[4]; if (t < 3) v[t] = t; __syncthreads(); if (t == 9) v[3] = 1; "
        "y[i] = v[0] + v[1] * v[2]; __syncthreads(); x[i] = v[3];"
    ),
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_patterns(name):
    report = check(CORRECT[name])
    assert report.ok, report


def test_a_last_block_among_thousands():
    source = """__global__ void k(int* parts, unsigned* done, int* total) { __shared__ bool last;
        if (threadIdx.x == 0) { parts[blockIdx.x] = 1; __threadfence();
            last = atomicAdd(done, 1) == gridDim.x - 1; }
        __syncthreads();
        for (int b = threadIdx.x; last && b < gridDim.x; b += blockDim.x) atomicAdd(total, parts[b]); }"""
    args = out(np.zeros(5000, "i4")), np.zeros(1, "u4"), np.zeros(1, "i4")
    assert kernel(source)[5000, 64].check(*args)
    early = source.replace(
        "parts[blockIdx.x] = 1; __threadfence();", "__threadfence(); parts[blockIdx.x] = 1;"
    )
    assert kernel(early)[5000, 64].check(*args).findings[0].kind == "race"


@pytest.mark.parametrize("options", [[], ["-G"]], ids=["plain", "debug"])
def test_copies_of_padded_structs(options):
    source = """struct __align__(16) P { char tag; short id; float w; double sum; bool last; };
        __device__ __noinline__ P made(int t) { P p; p.tag = p.id = t; p.w = p.sum = t; p.last = t & 1;
            return p; }
        __global__ void k(P* y, float* w) { __shared__ P s[32], r[32]; int t = threadIdx.x;
            P local[2]; local[t & 1] = made(t);
            s[t] = local[threadIdx.x % 2]; __syncthreads();
            r[t] = s[31 - t]; __syncthreads();
            P p = r[t ^ 1];
            for (int n = 0; n < 8; ++n) ((int*)&p)[n] = __shfl_xor_sync(~0u, ((int*)&p)[n], 2);
            y[t] = p; w[t] = p.last ? p.w + p.tag : p.id; }"""
    launch = kernel(source, options=options)[1, 32]
    report = launch.check(out(np.zeros(32, launch.kernel.parameters[0].dtype)), out(np.zeros(32, "f4")))
    assert report.ok, report


@pytest.mark.slow
def test_a_tensor_core_tile_with_unused_rows():
    source = """using namespace nvcuda::wmma;
        __global__ void k(float* y, int rows) { __shared__ __align__(32) half a[256], b[256];
            __shared__ __align__(32) float c[256];
            for (int i = threadIdx.x; i < 256; i += 32) { b[i] = 1; if (i < 5 * 16) a[i] = 2; }
            fragment<matrix_a, 16, 16, 16, half, row_major> fa;
                fragment<matrix_b, 16, 16, 16, half, row_major> fb;
            fragment<accumulator, 16, 16, 16, float> fc; fill_fragment(fc, 0);
            load_matrix_sync(fa, a, 16); load_matrix_sync(fb, b, 16); mma_sync(fc, fa, fb, fc);
            store_matrix_sync(c, fc, 16, mem_row_major);
            for (int i = threadIdx.x; i < rows * 16; i += 32) y[i] = c[i]; }"""
    launch, y = kernel("#include <mma.h>\n" + source)[1, 32], np.zeros(256, "f4")
    assert launch.check(y, 5)
    assert [each.kind for each in launch.check(y, 6).findings] == ["uninitialized"]


CUB = """
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
using namespace cub;
struct Pair { char tag; double value; };
struct Add { __device__ Pair operator()(Pair a, Pair b) const { return {b.tag, a.value + b.value}; } };
struct Less { __device__ bool operator()(int a, int b) const { return a < b; } };
#define WITH(...) using Block = __VA_ARGS__; __shared__ typename Block::TempStorage temp; Block block(temp);

template <int THREADS, int ITEMS> __global__ void all(const int* x, int* y, int* more, int n) {
    int t = threadIdx.x, items[ITEMS], flags[ITEMS], total = 0, valid = n / ITEMS;
    constexpr auto LOAD = THREADS % 32 ? BLOCK_LOAD_TRANSPOSE : BLOCK_LOAD_WARP_TRANSPOSE;
    { WITH(BlockLoad<int, THREADS, ITEMS, LOAD>) block.Load(x, items, n, 0); }
    { WITH(BlockReduce<int, THREADS>) total += block.Sum(items[0], valid); }
    { WITH(BlockReduce<int, THREADS, BLOCK_REDUCE_RAKING>) total += block.Sum(items[0], valid); }
    { WITH(BlockReduce<int, THREADS, BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>) total += block.Sum(items); }
    { WITH(BlockReduce<Pair, THREADS>) total += block.Reduce(Pair{1, 1.0 * t}, Add(), valid).value; }
    { WITH(BlockScan<int, THREADS>) block.ExclusiveSum(items, items); }
    { WITH(BlockScan<int, THREADS, BLOCK_SCAN_WARP_SCANS>) block.InclusiveSum(items, items); }
    { WITH(BlockScan<Pair, THREADS, BLOCK_SCAN_RAKING_MEMOIZE>) Pair p{1, 2};
        block.InclusiveScan(p, p, Add()); items[0] += p.value; }
    { WITH(BlockDiscontinuity<int, THREADS>) block.FlagHeads(flags, items, Less()); }
    { WITH(BlockRadixSort<int, THREADS, ITEMS, int>) block.Sort(items, flags); }
    { WITH(BlockMergeSort<int, THREADS, ITEMS>) block.Sort(items, Less(), n, 1 << 30); }
    __shared__ int bins[16];
    for (int& each : flags) each = (each + t) & 15;
    { WITH(BlockHistogram<int, THREADS, ITEMS, 16>) block.Histogram(flags, bins); }
    { WITH(BlockStore<int, THREADS, ITEMS, BLOCK_STORE_TRANSPOSE>) block.Store(y, items, n); }
    __syncthreads();
    if (t < 16) more[t] = bins[t] + (t ? 0 : total);
}
"""


@pytest.mark.slow
def test_cubs_block_algorithms():
    sizes = {f"all<{threads}, {items}>": (threads, items) for threads, items in ((32, 3), (256, 2))}
    program = cudabench.compile(CUB, templates=sizes)
    for name, (threads, items) in sizes.items():
        for n in (threads * items, threads * items - 41):
            x = np.random.default_rng(n).integers(0, 99, n, "i4")
            report = program[name][1, threads].check(x, out(x.copy()), out(np.zeros(16, "i4")), n)
            assert report.ok and "too much library code" in report.caveats[0], report
