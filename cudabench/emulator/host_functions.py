"""The external functions that Python answers, and how PTX names them."""

import re

C_LIBRARY = ("vprintf", "__assertfail", "malloc", "free", "__cuda_syscall_aligned_malloc")
# These give the GPU more work.
LAUNCHING = (
    "cudaLaunchDevice",
    "cudaLaunchDeviceV2",
    "cudaMemcpyAsync",
    "cudaMemcpy2DAsync",
    "cudaMemcpy3DAsync",
    "cudaMemsetAsync",
    "cudaMemset2DAsync",
    "cudaMemset3DAsync",
)
HOST_FUNCTIONS = (
    *C_LIBRARY,
    *LAUNCHING,
    "cudaGetParameterBuffer",
    "cudaGetParameterBufferV2",
    "cudaStreamCreateWithFlags",
    "cudaStreamDestroy",
    "cudaStreamWaitEvent",
    "cudaEventCreateWithFlags",
    "cudaEventDestroy",
    "cudaEventRecord",
    "cudaEventRecordWithFlags",
    "cudaMalloc",
    "cudaFree",
    "cudaGetLastError",
    "cudaPeekAtLastError",
    "cudaGetErrorName",
    "cudaGetErrorString",
    "cudaGetDevice",
    "cudaGetDeviceCount",
    "cudaDeviceGetAttribute",
    "cudaDeviceGetLimit",
    "cudaDeviceGetCacheConfig",
    "cudaDeviceGetSharedMemConfig",
    "cudaRuntimeGetVersion",
    "cudaFuncGetAttributes",
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor",
    "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
)


def host_function(symbol: str) -> str | None:
    """Which of the HOST_FUNCTIONS a symbol is, as __cudaCDP2Malloc is cudaMalloc."""
    name = re.sub(r"^__cudaCDP2", "cuda", symbol).removesuffix("_ptsz")
    return name if name in HOST_FUNCTIONS else None
