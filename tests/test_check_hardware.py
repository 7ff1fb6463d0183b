"""`check` against the PTX memory model, asynchronous copies, and the rules of tensor cores."""

import functools

import numpy as np
import pytest
from support import kernel

import cudabench

# Each body is one case of a switch, on a line of its own. `x` counts up from zero, and `y` is zero.
FRAME = """#define PTX(text, ...) asm volatile(text :: __VA_ARGS__ : "memory")
#define COPY(to, from) PTX("cp.async.ca.shared.global [%0], [%1], 4;", \\
    "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from))
#define COMMIT PTX("cp.async.commit_group;")
#define WAIT(groups) PTX("cp.async.wait_group " #groups ";")
#define RELEASE(to) PTX("st.release.gpu.b32 [%0], 1;", "l"(to))
#define RELAXED(to, value) PTX("st.relaxed.gpu.b32 [%0], " #value ";", "l"(to))
#define CONSUME(value) if (i == 64) { while (*v != value) {} y[9] = x[0]; }
template <int CASE> __global__ void k(int* x, int* y) { __shared__ int s[64], r[64];
    int t = threadIdx.x, b = blockIdx.x, i = b * blockDim.x + t; volatile int* v = y;
"""
CORRECT = {
    "a flag that ends a search": "if (*v) return; if (x[i] % 50 == 7) *v = 1;",
    "a flag that holds an index": "if (*v) return; if (x[i] % 50 == 7) *v = i;",
    "a shared flag": (
        "volatile int* f = s; if (!t) *f = 0; __syncthreads(); "
        "for (int n = 0; n < 4 && !*f; ++n) if (x[i] + n == 9) *f = 1;"
    ),
    "a value that is polled for": "if (i == 64) *v = x[5]; if (!i) { while (!*v) {} x[0] = 1; }",
    "a polled chain": "if (!t) { int sum = 0; while (b && !(sum = v[b - 1])) {} v[b] = sum + x[1]; }",
    "volatile data beside an atomic": "if (!i) *v = x[3]; if (i >= 64) atomicMax(y, t);",
    "an atomic on one byte": (
        "char* c = (char*)y + x[1]; if (!i) atomicOr((int*)((size_t)c & ~3ull), 256); if (i == 64) c[1] = 7;"
    ),
    "__ldg before its own write": "x[i] = __ldg(x + i) + 1;",
    "a release and then a store": "if (!i) { x[0] = 1; RELEASE(y); RELAXED(y, 2); } CONSUME(2)",
    "a relaxed flag": 'if (!i) { x[0] = 1; PTX("fence.acq_rel.gpu;"); RELAXED(y, 1); } CONSUME(1)',
    "a named barrier of two warps": 's[t] = t; PTX("bar.sync 1, 64;"); y[i] = s[63 - t];',
    "a copy that is waited for": "COPY(s + t, x + i); COMMIT; WAIT(0); __syncthreads(); y[i] = s[63 - t];",
    "a thread's own copy": 'COPY(s + t, x + i); PTX("cp.async.wait_all;"); y[i] = s[t];',
    "the older of two groups": (
        "COPY(s + t, x + i); COMMIT; COPY(r + t, x + i); COMMIT; WAIT(1); __syncthreads(); y[i] = s[63 - t];"
    ),
}
BUGS = {
    "a volatile counter": ("if (!t) *v += 1;", "y[0]"),
    "a volatile counter in one warp": ("if (i < 32) *v += 1;", "y[0]"),
    "a volatile maximum": ("if (!t && x[i + 1] > *v) *v = x[i + 1];", "y[0]"),
    "volatile data with no fence": ("if (!t) { v[1 + b] = x[i]; if (atomicAdd(y, 1)) x[1] = v[1]; }", "y[1]"),
    "a volatile broadcast": ("volatile int* f = s; if (!t) *f = x[9]; y[i] = *f;", "s[0]"),
    "the unrolled last warp": (
        "volatile int* w = s; w[t] = x[i]; __syncthreads(); "
        "if (t < 16) { w[t] += w[t + 16]; w[t] += w[t + 8]; } if (!t) y[b] = w[0];",
        "__syncwarp()",
    ),
    "an atomic on the same byte": (
        "char* c = (char*)y + x[1]; if (!i) atomicOr((int*)((size_t)c & ~3ull), 256); if (i == 64) c[0] = 7;",
        "y[0]",
    ),
    "__ldg after a write": ("y[i] = t; __syncthreads(); x[i] = __ldg(y + (i ^ 1));", "read-only cache"),
    "a cluster's fence": (
        'if (!i) { x[0] = 1; PTX("fence.sc.cluster;"); RELAXED(y, 1); } CONSUME(1)',
        "x[0]",
    ),
    "a release elsewhere": ("if (!i) { x[0] = 1; RELEASE(y + 1); RELAXED(y, 1); } CONSUME(1)", "x[0]"),
    "a write after arriving": (
        'if (t < 32) { PTX("bar.arrive 2, 64;"); s[t] = t; } '
        'else { PTX("bar.sync 2, 64;"); y[i] = s[t - 32]; }',
        "s[0]",
    ),
    "a writer outside the barrier": (
        'if (t < 32) s[t] = t; else { PTX("bar.sync 2, 32;"); y[i] = s[t - 32]; }',
        "s[0]",
    ),
    "no wait for a copy": ("COPY(s + t, x + i); COMMIT; __syncthreads(); y[i] = s[63 - t];", "had waited"),
    "no wait for its own copy": ("COPY(s + t, x + i); COMMIT; y[i] = s[t];", "had waited"),
    "a copy that is not committed": ("COPY(s + t, x + i); WAIT(0); y[i] = s[t];", "had waited"),
    "the newer of two groups": (
        "COPY(s + t, x + i); COMMIT; COPY(r + t, x + i); COMMIT; WAIT(1); __syncthreads(); y[i] = r[t];",
        "r[0]",
    ),
    "a wait after the barrier": (
        "COPY(s + t, x + i); COMMIT; __syncthreads(); WAIT(0); y[i] = s[t ^ 1];",
        "nothing to order",
    ),
}
BODIES = CORRECT | {name: body for name, (body, _) in BUGS.items()}


@functools.cache
def program():
    lines = [f"if constexpr (CASE == {index}) {{ {body} }}" for index, body in enumerate(BODIES.values())]
    templates = [f"k<{index}>" for index in range(len(BODIES))]
    return cudabench.compile(FRAME + "\n".join(lines) + "}", arch="sm_90", templates=templates)


def check(name):
    launch = program()[f"k<{list(BODIES).index(name)}>"][2, 64]
    return launch.check(np.arange(128, dtype="i4"), np.zeros(128, "i4"), timeout=20)


@pytest.mark.parametrize("name", CORRECT)
def test_what_the_memory_model_allows(name):
    report = check(name)
    assert report.ok, report


@pytest.mark.parametrize("name", BUGS)
def test_races(name):
    report = check(name)
    assert {each.kind for each in report.findings} == {"race"}, report
    assert BUGS[name][1] in report.findings[0].message


@pytest.fixture(scope="module")
def tile():
    return kernel("""#include <mma.h>
        using namespace nvcuda::wmma;
        __global__ void k(const half* a, float* c, int stride, int start, int each_lane, int lanes) {
            if (threadIdx.x >= lanes) return;
            fragment<matrix_a, 16, 16, 16, half, row_major> left;
            fragment<matrix_b, 16, 16, 16, half, row_major> right;
            fragment<accumulator, 16, 16, 16, float> sum; fill_fragment(sum, 0);
            load_matrix_sync(left, a + start + each_lane * threadIdx.x, stride);
            load_matrix_sync(right, a, 16); mma_sync(sum, left, right, sum);
            store_matrix_sync(c, sum, 16, mem_row_major); }""")


@pytest.mark.parametrize(
    ("threads", "numbers", "kind", "words"),
    [
        (32, (20, 0, 0, 32), "misaligned", "stride of 40 bytes"),
        (32, (16, 4, 0, 32), "misaligned", "byte 8 of a"),
        (32, (16, 0, 16, 32), "barrier", "different pointers"),
        (32, (16, 0, 0, 31), "barrier", "only 31 of its 32 lanes"),
        (16, (16, 0, 0, 32), "barrier", "only 16 of its 32 lanes"),
    ],
)
def test_the_rules_of_wmma(tile, threads, numbers, kind, words):
    arrays = np.ones(1024, "f2"), np.zeros(256, "f4")
    assert tile[1, 32].check(*arrays, 24, 16, 0, 32)
    (finding,) = tile[1, threads].check(*arrays, *numbers).findings
    assert (finding.kind, finding.line) == (kind, 8) and words in finding.message
