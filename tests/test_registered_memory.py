"""Kernels and asynchronous copies on memory from cudaHostRegister, with no GPU."""

import pytest
from IPython.utils.capture import capture_output
from support import needs_nvcc

pytestmark = [pytest.mark.slow, needs_nvcc]

SOURCE = """#include <cstdio>
#include <vector>
struct Mailbox { volatile int *ready, *go; int* out; };
__global__ void answer(Mailbox box) {
    *box.ready = 1;
    while (!*box.go) {}
    *box.out = *box.go + 1;
}
__global__ void number(int* first, int* end) { for (int i = 0; first + i < end; i++) first[i] = i; }
int main() {
    std::vector<int> data(40000);
    volatile int* flags = data.data();
    cudaHostRegister(data.data(), 4 * data.size(), cudaHostRegisterMapped);
    answer<<<1, 1>>>({flags, flags + 100, &data[200]});
    while (!flags[0]) {}
    flags[100] = 41, flags[150] = 7;
    cudaDeviceSynchronize();
    printf("%d %d\\n", data[200], data[150]);

    int* device;
    cudaMalloc(&device, 4 * data.size());
    number<<<1, 1>>>(data.data(), data.data() + data.size());
    cudaMemcpyAsync(device, data.data(), 4 * data.size(), cudaMemcpyHostToDevice);
    cudaMemcpyAsync(data.data(), device + 1, 4 * data.size() - 4, cudaMemcpyDeviceToHost);
    cudaStreamSynchronize(0);
    printf("%d %d\\n", data[39998], data[0]);
}"""


def test_host_and_kernel_see_each_others_writes(shell):
    with capture_output() as shown:
        shell.run_cell_magic("cuda", "--path cpu", SOURCE)
    assert shown.stdout == "42 7\n39999 1\n"
