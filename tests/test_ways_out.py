"""What cannot work is an error on the user's own line, with the way out."""

import pytest

import cudabench


def failure(body, before="", **options):
    """The error for a kernel whose body is line 3."""
    with pytest.raises(cudabench.CompileError) as caught:
        cudabench.compile(f"{before}\n__global__ void k(float* x) {{\n{body}\n}}", **options)
    return caught.value


@pytest.mark.parametrize(
    ("before", "body", "line", "advice"),
    [
        ("", "k<<<1, 1>>>(x); cudaDeviceSynchronize();", 3, "cudaStreamTailLaunch"),
        ("", "*x = __shfl_down(*x, 1);", 3, "__shfl_down_sync(0xffffffff"),
        ("", "*x = __ballot(1);", 3, "__ballot_sync"),
        ("texture<float, 1> image;", "*x = tex1Dfetch(image, 0);", 1, "cudaTextureObject_t"),
        ("#include <cublas_v2.h>", "cublasHandle_t handle;", 3, "%%cuda"),
        ("", "thrust::sort(x, x + 2);", 3, "%%cuda"),
        ("", "cudaMemcpy(x, x + 1, 4, cudaMemcpyDeviceToDevice);", 3, "cudaMemcpyAsync"),
        ("", "half h;", 3, "<cuda_fp16.h>"),
        ("", "*x = rand();", 3, "<curand_kernel.h>"),
        ("", "volatile __shared__ float s[20000]; *x = s[int(*x)];", 2, "80,000 bytes, where 49,152 fit"),
        ("__constant__ float c[20000];", "*x = c[int(*x)];", 1, "80,000 bytes, where 65,536 fit"),
    ],
)
def test_the_line_and_the_advice(before, body, line, advice):
    error = failure(body, before)
    first = error.diagnostics[0]
    assert (first.file, first.line) == ("kernel.cu", line) and advice in first.message
    assert "contains host code" not in str(error) and "Add -a" not in str(error)


@pytest.mark.parametrize(
    ("body", "target"),
    [
        ("*x = __reduce_add_sync(~0u, 1);", "sm_80"),
        ("atomicAdd((float4*)x, float4());", "sm_90"),
        ('asm volatile("wgmma.fence.sync.aligned;");', "sm_90a"),
    ],
)
def test_the_oldest_target_that_has_a_feature_is_named(body, target):
    error = failure(body, arch="sm_75")
    assert f"Add -a {target} " in str(error) and error.diagnostics[0].line == 3


def test_a_misspelt_name_is_not_blamed_on_the_target():
    assert "Add -a" not in str(failure("__syncthread();"))


@pytest.mark.slow
def test_an_error_inside_libcudacxx_cites_the_users_line():
    error = failure("cuda::ptx::fence_proxy_async();", "#include <cuda/ptx>", arch="sm_89")
    assert (error.diagnostics[0].file, error.diagnostics[0].line) == ("kernel.cu", 3)
    assert "Add -a sm_90 " in str(error)


def test_an_extern_variable_with_no_link_says_so():
    program = cudabench.compile("extern __device__ int n;\n__global__ void k(int* x) { *x = n; }")
    assert "--link" in program.diagnostics[0].message
