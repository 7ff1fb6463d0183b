"""cuBLAS with no GPU, beyond the recording in runtime_calls/: rounding, mistakes, --check and other calls."""

import re

import pytest
from IPython.utils.capture import capture_output
from support import needs_nvcc

from cudabench import KernelError, UnavailableError

pytestmark = [pytest.mark.slow, needs_nvcc]

COMMON = """#include <cublas_v2.h>
#include <cmath>
#include <cstdio>
#include <cstring>
const auto N = CUBLAS_OP_N;
float one = 1, zero = 0;
float* zeros(int n) { float* x; cudaMalloc(&x, 4 * n); cudaMemset(x, 0, 4 * n); return x; }
cublasHandle_t handle() { cublasHandle_t h; cublasCreate(&h); return h; }
"""
MISTAKES = """int main(int, char** arguments) {
    auto is = [=](const char* mistake) { return !strcmp(arguments[1], mistake); };
    float host[24], *b = zeros(is("short") ? 23 : 24);
    if (is("freed")) cudaFree(b);
    cublasSgemm(handle(), N, N, 2, 6, 4, &one, zeros(8), 2, is("host") ? host : b, 4, &zero, zeros(12), 2);
    cudaDeviceSynchronize();
}"""


def run(shell, source, flags=""):
    with capture_output() as shown:
        shell.run_cell_magic("cuda", f"--path cpu -c=-lcublas {flags}", COMMON + source)
    return shown


def test_a_product_keeps_its_place_on_the_stream_and_rounds_to_nearest(shell):
    source = """
    __global__ void count_up(float* x) { x[threadIdx.x] = threadIdx.x; }
    __global__ void show(const float* x) { printf("%g %g %g %g\\n", x[0], x[1], x[2], x[3]); }
    int main() {
        cublasHandle_t h = handle();
        cudaStream_t stream;
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cublasSetStream(h, stream);
        float *a = zeros(4), *c = zeros(4), alpha = 2;
        cudaDeviceSynchronize();
        count_up<<<1, 4, 0, stream>>>(a);
        cublasSgemm(h, N, N, 2, 2, 2, &alpha, a, 2, a, 2, &zero, c, 2);
        alpha = 100;  // a scalar on the host is read at the call
        show<<<1, 1, 0, stream>>>(c);

        // 257, 259 and 261 lie halfway between two bfloat16 numbers.
        __nv_bfloat16* x;
        cudaMallocManaged(&x, 32);
        for (int i = 0; i < 3; i++) x[i] = 256, x[3 + i] = 1 + 2 * i, x[6 + i] = 1;
        cublasGemmEx(h, N, N, 3, 1, 2, &one, x, CUDA_R_16BF, 3, x + 6, CUDA_R_16BF, 2, &zero, x + 10,
                     CUDA_R_16BF, 3, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
        cudaStreamSynchronize(stream);
        printf("%g %g %g\\n", (float)x[10], (float)x[11], (float)x[12]);
    }"""
    assert run(shell, source).stdout == "4 6 12 22\n256 260 260\n"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("host", "cublasSgemm was given a host pointer, 0x[0-9a-f]+, as B"),
        ("short", "cublasSgemm needs 96 bytes of B, and its allocation has 92 .* column-major"),
        ("freed", "cublasSgemm was given freed memory as B"),
    ],
)
def test_a_matrix_that_is_not_there_is_a_fault_that_names_it(shell, mistake, message):
    with pytest.raises(KernelError, match=message):
        run(shell, MISTAKES, f"--args {mistake}")


def test_check_knows_what_a_product_reads_and_writes(shell):
    source = """
    __global__ void print_one(const float* c, int i) { printf("%g ", c[i]); }
    __global__ void print_gap(const float* c) { printf("%g ", c[2]); }
    int main() {
        cublasHandle_t h = handle();
        float *a = zeros(16), *c, *fresh, *managed;
        cudaMalloc(&c, 64), cudaMalloc(&fresh, 64), cudaMallocManaged(&managed, 64);
        cublasSgemm(h, N, N, 2, 2, 2, &one, a, 2, a, 2, &zero, c, 4);
        print_one<<<1, 1>>>(c, 5);
        print_gap<<<1, 1>>>(c);
        cublasSgemmStridedBatched(h, N, N, 2, 2, 2, &one, a, 2, 0, a, 2, 0, &one, fresh, 2, 0, 1);
        cublasSgemm(h, N, N, 2, 2, 2, &one, a, 2, a, 2, &zero, managed, 2);
        printf("%g", managed[3]);
    }"""
    shown = "\n".join(each.data["text/plain"] for each in run(shell, source, "--check").outputs)
    assert len(re.findall(r"^\W*(?:race|uninitialized)", shown, re.M)) == 3, shown
    assert "c[2]" in shown
    assert "C[0] of cublasSgemmStridedBatched" in shown and "Set beta to 0" in shown
    assert "without waiting for cublasSgemm" in shown


def test_any_other_call_is_named(shell):
    source = "int main() { cublasSaxpy(handle(), 4, &one, zeros(4), 1, zeros(4), 1); }"
    with pytest.raises(UnavailableError, match="cublasSaxpy.*needs a GPU"):
        run(shell, source)
