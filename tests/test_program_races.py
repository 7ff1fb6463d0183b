"""%%cuda --check: work on two streams, two names for one memory, and garbage that reaches the host."""

import re

import pytest
from IPython.utils.capture import capture_output
from support import needs_nvcc

pytestmark = [pytest.mark.slow, needs_nvcc]

# Each case has instances of its own, since one report is shown for each kernel.
SOURCE = """#define T threadIdx.x
#define KERNELS(name) \\
    __global__ void name##_fill(int* x) { x[T] = T; } \\
    __global__ void name##_copy(const int* x, int* y) { y[T] = x[T]; }
KERNELS(unordered) KERNELS(ordered) KERNELS(early) KERNELS(upload) KERNELS(download) KERNELS(chunks)
__global__ void count(int* x) { atomicAdd(x, 1); }
__global__ void twice(const int* __restrict__ a, int* __restrict__ b) { b[T] = 2 * a[T]; }
__global__ void halves(const int* __restrict__ a, int* __restrict__ b) { b[T] = 2 * a[T]; }
__global__ void clash(int* y) {
    extern __shared__ int p[]; extern __shared__ int q[];
    p[T] = T; __syncthreads(); q[T] = 2; __syncthreads(); y[T] = p[T ^ 1] * q[T];
}
__global__ void fifth(int* y, int n) { int sum; if (n != 5) sum = 0; y[T] = sum + T; }
int* device(int n = 32) {
    int* x; cudaMalloc(&x, 4 * n); cudaMemset(x, 0, 4 * n); cudaDeviceSynchronize(); return x;
}
cudaStream_t stream(int flags = 0) { cudaStream_t s; cudaStreamCreateWithFlags(&s, flags); return s; }
cudaEvent_t record(cudaStream_t s) { cudaEvent_t e; cudaEventCreate(&e); cudaEventRecord(e, s); return e; }
int main() {
    cudaStream_t a = stream(), b = stream(), apart = stream(cudaStreamNonBlocking);
    int *x, *y = device(64), *pinned, host[50];
    cudaMallocHost(&pinned, 256);
    memset(pinned, 0, 256);

    unordered_fill<<<1, 32, 0, a>>>(x = device());
    unordered_copy<<<1, 32, 0, b>>>(x, y);

    ordered_fill<<<1, 32, 0, a>>>(x = device());
    cudaStreamWaitEvent(b, record(a));
    ordered_copy<<<1, 32, 0, b>>>(x, y);
    cudaMemcpy(host, y, 128, cudaMemcpyDeviceToHost);

    x = device();
    cudaStreamWaitEvent(b, record(a));
    early_fill<<<1, 32, 0, a>>>(x);
    early_copy<<<1, 32, 0, b>>>(x, y);

    cudaMemcpyAsync((x = device()) + 8, pinned, 64, cudaMemcpyHostToDevice, a);
    upload_copy<<<1, 32, 0, b>>>(x, y);

    download_fill<<<1, 32, 0, apart>>>(x = device());
    cudaMemcpy(host, x, 128, cudaMemcpyDeviceToHost);

    x = device(64);
    for (int at : {0, 32}) {
        cudaMemcpyAsync(x + at, pinned + at, 128, cudaMemcpyHostToDevice, at ? a : b);
        chunks_copy<<<1, 32, 0, at ? a : b>>>(x + at, y + at);
        cudaMemcpyAsync(pinned + at, y + at, 128, cudaMemcpyDeviceToHost, at ? a : b);
    }

    count<<<1, 32, 0, a>>>(x = device());
    count<<<1, 32, 0, b>>>(x);

    twice<<<1, 32>>>(y, y + 8);
    halves<<<1, 32>>>(y, y + 32);
    clash<<<1, 32, 256>>>(y);
    for (int n = 1; n <= 6; ++n) fifth<<<1, 32>>>(y, n);

    cudaMalloc(&x, 200);
    chunks_fill<<<50 / 32, 32>>>(x);
    cudaMemcpy(host, x, 200, cudaMemcpyDeviceToHost);
}"""
FINDINGS = {
    "unordered_copy": "read x[0] without waiting for unordered_fill on another stream",
    "early_copy": "without waiting for early_fill",
    "upload_copy": "read x[8] without waiting for an asynchronous copy",
    "download_fill": "A copy read x[0] without waiting for download_fill",
    "twice": "wrote b[0], and thread (8, 0, 0) of block (0, 0, 0) read the same memory as a[8]",
    "clash": "p and q are the same memory",
    "fifth": "used sum, which had not been set",
}


def test_each_bug_is_found_and_nothing_else(shell):
    with capture_output() as shown:
        shell.run_cell_magic("cuda", "--check", "#include <initializer_list>\n" + SOURCE)
    texts = [each.data["text/plain"] for each in shown.outputs]
    reports = {re.search(r" in (\w+),", text)[1]: text for text in texts}
    assert {name for name, text in reports.items() if "No findings" not in text} == set(FINDINGS), texts
    assert [words for name, words in FINDINGS.items() if words not in reports[name]] == [], texts
    assert re.findall(r"gave the host .*? from byte \d+", shown.stderr) == [
        "gave the host 72 bytes that nothing had written, from byte 128"
    ]
