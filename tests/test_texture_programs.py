"""Mistakes with textures in whole programs on the cpu path. tests/programs has the ones that are right."""

import pytest
from IPython.utils.capture import capture_output
from support import needs_nvcc

from cudabench import KernelError

pytestmark = [pytest.mark.slow, needs_nvcc]

PROGRAM = """#include <cstdio>
__global__ void show(cudaTextureObject_t t, float* out) { *out = tex2D<float>(t, 1, 3); }
int main(int, char** arguments) {
    float host[4][4] = {}, *out;
    cudaMalloc(&out, 4);
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaResourceDesc resource = {cudaResourceTypeArray};
    cudaMallocArray(&resource.res.array.array, &format, 4, 4);
    cudaMemcpy2DToArray(resource.res.array.array, 0, 0, host, 16, 16, 3, cudaMemcpyHostToDevice);
    cudaTextureDesc sampling = {};
    cudaTextureObject_t texture;
    cudaCreateTextureObject(&texture, &resource, &sampling, nullptr);
    if (*arguments[1] == 'f') cudaFreeArray(resource.res.array.array);
    if (*arguments[1] == 'd') cudaDestroyTextureObject(texture);
    show<<<1, 1>>>(texture, out);
    cudaDeviceSynchronize();
}"""


@pytest.fixture(autouse=True)
def _on_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDABENCH_PATH", "cpu")


@pytest.mark.parametrize(
    ("mistake", "words"), [("free", "whose texels have been freed"), ("destroy", "which has been destroyed")]
)
def test_a_fetch_after_a_release_is_named(shell, mistake, words):
    with capture_output(), pytest.raises(KernelError, match=f"texture object 1, {words}") as raised:
        shell.run_cell_magic("cuda", f"--args {mistake}", PROGRAM)
    assert raised.value.line == 3


def test_check_finds_a_row_that_was_not_copied(shell):
    with capture_output() as shown:
        shell.run_cell_magic("cuda", "--args keep --check", PROGRAM)
    report = "\n".join(each.data["text/plain"] for each in shown.outputs)
    assert "uninitialized cell.cu, line 3" in report
    assert "CUDA array 1" in report
