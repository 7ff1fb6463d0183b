"""The way out of the compiler's errors for CUDA that is retired, is for the host, or lacks its header."""

import re

_UNDEFINED = 'identifier "{}" is undefined'
_NAMESPACE = 'name followed by "::" must be a class or namespace name'
_SYNCHRONIZE = (
    "Since CUDA 12 a kernel cannot wait for the kernels that it launches. Move the work that needs their "
    "results to another kernel, and launch that with <<<grid, block, 0, cudaStreamTailLaunch>>>: it starts "
    "when this grid and its children have finished."
)
_REFERENCES = (
    r"CUDA 12 removed \1 references. Take a cuda{0}Object_t parameter, as in {1}, and pass "
    "cudabench.{0}(array) for it. In a whole program, make one with cudaCreate{0}Object."
)
# Each pattern is matched with the start of a message, and its advice may use its groups.
_BY_MESSAGE = {
    _UNDEFINED.format("cuda(?:Device|Stream|Event)Synchronize"): _SYNCHRONIZE,
    _UNDEFINED.format(r"(__shfl(?:_up|_down|_xor)?|__ballot|__any|__all)"): (
        r"It was removed for sm_70 and later. Use \1_sync(0xffffffff, ...), whose first argument has a bit "
        "for each lane that takes part."
    ),
    r"Instruction '(?:vote|shfl)' without '.sync'": (
        "Use __ballot_sync, __any_sync, __all_sync or __shfl_sync, with 0xffffffff first for all lanes."
    ),
    "(texture) is not a template": _REFERENCES.format("Texture", "tex2D<float>(image, x, y)"),
    "(surface) is not a template": _REFERENCES.format("Surface", "surf2Dwrite(value, image, bytes, y)"),
    _UNDEFINED.format(r"(cudaMem(?:cpy|set)(?:[23]D)?)"): (
        r"Only the host can call it. Device code has memcpy, memset and \1Async."
    ),
    _UNDEFINED.format(r"cu(?:blas|fft|sparse|solver|dnn)[A-Z]\w*"): (
        "Only the host can call that library. Include its header in a whole program, in a %%cuda cell."
    ),
    _UNDEFINED.format(r"curand(?:State\w*|_\w+)?"): "cuRAND has that in <curand_kernel.h>.",
    _UNDEFINED.format("s?rand") + "$": (
        "Device code has no rand(). Pass random numbers in an array, or use <curand_kernel.h>."
    ),
    _UNDEFINED.format(r"(?:half2?|__float2half\w*|__half2float)"): "It needs #include <cuda_fp16.h>.",
    _UNDEFINED.format(r"(?:nv_bfloat162?|__float2bfloat16\w*)"): "It needs #include <cuda_bf16.h>.",
    _UNDEFINED.format(r"(?:make_)?cu(?:Float|Double)?Complex"): "It needs #include <cuComplex.h>.",
    "C(?:Array|Indexer) is not a template": (
        "Only CuPy can fill that parameter. Take a pointer, or a cuda::std::mdspan, which any array can fill."
    ),
    r'namespace "std" has no member "(vector|string|map|cout|cerr)"': (
        r"Device code cannot use std::\1. It has plain arrays, cuda::std::array and printf."
    ),
}
# The compiler does not say which namespace it misses, so these are looked for on the line.
_BY_NAMESPACE = {
    r"thrust::(?!complex|pair|tuple)": (
        "Thrust's algorithms and containers need nvcc: use a %%cuda cell. In a kernel cell, CUB's block and "
        "warp algorithms work, from <cub/cub.cuh>."
    ),
    r"cub::Device": "CUB's device-wide algorithms are launched by the host: use a %%cuda cell.",
}
_TOO_MUCH = re.compile(
    r"(?:Entry function '(.*)'|File) uses too much (shared|global constant) data \((\w+) bytes, (\w+) max"
)


def way_out(message: str, source_line: str) -> str:
    """Return advice for the compiler's message about this line of the user's, or "" if there is none."""
    for pattern, advice in _BY_MESSAGE.items():
        if match := re.match(pattern, message):
            return match.expand(advice)
    if message.startswith(_NAMESPACE) or re.match(r'namespace "(thrust|cub)" has no member', message):
        return next((advice for use, advice in _BY_NAMESPACE.items() if re.search(use, source_line)), "")
    return ""


def too_much_data(message: str) -> tuple[str | None, str] | None:
    """For a variable too large for its memory, return the symbol of any kernel at fault, and advice."""
    if not (match := _TOO_MUCH.match(message)):
        return None
    kernel, space, used, allowed = match.groups()
    sizes = f"That is {int(used, 0):,} bytes, where {int(allowed, 0):,} fit."
    if space == "shared":
        return kernel, (
            f"{sizes} Use smaller __shared__ arrays, or an extern __shared__ one, which may be larger: "
            "its size in bytes is the third number of a launch."
        )
    return None, f"{sizes} Make the largest __constant__ arrays __device__, or pass them as arguments."
