"""Which of the headers that the user did not write are left out."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence

from cudabench.compiler.cpp import macros
from cudabench.compiler.cpp.outline import Include, Outline
from cudabench.compiler.cpp.preprocessor import WORD, Directive
from cudabench.compiler.host_code.selection import Selection

# Headers that are known to be for the host. Any other is left out too if it is missing or does not compile,
# but that takes another compile, or earns a warning.
_FOR_THE_HOST = re.compile(
    r"""
    (torch|ATen|c10|THC?|pybind11|nanobind|numpy|tensorflow|gtest|gmock|benchmark|catch2|boost|opencv2?
        |GL|GLUT|GLFW|OpenGL|EGL|vulkan|X11|sys|bits|linux|arpa|netinet|nvtx3|cub/device)/.*
    | (cublas|cudnn|cufft|cusparse|cusolver|cutensor|cupti|nccl|npp|nvjpeg|nvml|nvrtc|nvToolsExt)\w*\.h
    | (curand|cuda_occupancy|cuda_\w+_interop|cudaGL|cuda\w*Typedefs|cudaProfiler|nvJitLink)\.h
    | thrust/(\w+_vector|device_(ptr|malloc|free|new)|copy|count|fill|for_each|generate|inner_product|reduce
        |scan|sequence|sort|transform\w*|unique)\.h
    | helper_(cuda\w*|functions|gl|image|string|timer)\.h
    | (omp|mpi|pthread|strings|getopt|glob|fcntl|dirent|dlfcn|errno|signal|ctype|malloc|memory|stdarg
        |[Ww]indows|conio|io|direct|process|tchar|stdafx|pch|Python|mex|cblas|mkl|\w+intrin)\.h
    | [a-z_]+  # the C++ library
    """,
    re.X,
)
# Host libraries bring these headers along, so files use their names without including them.
_BROUGHT_ALONG = {
    "cuda_fp16.h": r"half2?$|^__.*half|^__h[a-z]+2?$",
    "cuda_bf16.h": r"bfloat16",
    "cuda_fp8.h": r"^__nv_fp8",
    "cuComplex.h": r"cu(Float|Double)?Complex$|^cuC[a-z]+$",
    "type_traits": r"^(std|is_\w+|enable_if\w*|conditional\w*|\w+_type|integral_constant)$",
    "limits": r"^numeric_limits$",
    "algorithm": r"^swap$",
    "cudabench/torch.h": r"^(torch|at|c10)$|^(gpuAtomicAdd|C10_|CUDA_KERNEL_|WARP_SHFL)|TensorAccessor",
    "cudabench/opencv.h": r"^([us]char|CV_PI)$",
    "thrust/tuple.h": r"^(thrust|tuple|make_tuple)$",
}


def is_for_the_host(header: str) -> bool:
    return _FOR_THE_HOST.fullmatch(header) is not None


def exists(header: str, folders: Sequence[str]) -> bool:
    return any(os.path.isfile(os.path.join(folder, header)) for folder in folders)


def brought_along(undefined: Iterable[str]) -> set[str]:
    """Return the headers that declare these names, of those that a host library would have included."""
    return {
        header for name in undefined for header, pattern in _BROUGHT_ALONG.items() if re.search(pattern, name)
    }


def may_configure(include: Include, outline: Outline, selection: Selection) -> bool:
    """Say whether a later #if decides about device code by a macro that only this header could define.

    Without the header such a source would compile, but perhaps to another kernel than its author's.
    """
    file = outline.files[include.file]
    later = [each for each in file.directives if each.start > include.directive.start]
    opened: list[set[str]] = []  # for each open #if, the macros that it tests
    defined = {
        found.name
        for name, other in outline.files.items()
        for each in other.directives
        if (name != include.file or each.start < include.directive.start)
        and (found := macros.definition(each))
    }
    defined |= outline.given_macros
    kept = [each.start for each in selection.fates if outline.file_of[each] == include.file]
    for directive, following in itertools.zip_longest(later, later[1:]):
        found = macros.definition(directive)
        if directive.name.startswith(("if", "elif")):
            tested = _tested(directive) - defined
            opened.append(tested | opened.pop() if opened and directive.name.startswith("el") else tested)
        elif directive.name == "endif" and opened:
            opened.pop()
        elif found and not found.body.strip() and opened and opened[-1] == {found.name}:
            opened[-1] = set()  # an include guard
        if not any(opened):
            defined |= {found.name} if found else set()
            continue
        end = following.start if following else len(file.text)
        lies_in_kept = any(
            each in selection.fates for each in outline.around(include.file, directive.start)[-1:]
        )
        if lies_in_kept or (found and found.name in selection.needed):
            return True
        if any(directive.end <= start < end for start in kept):
            return True
    return False


def _tested(conditional: Directive) -> set[str]:
    """Return the macros in a condition, apart from those of compilers, systems and the C library."""
    reserved = r"_|defined$|CUDA|NDEBUG$|DEBUG$|WIN(32|64)$|M_|(min|max|MIN|MAX|true|false)$"
    return {word for word in WORD.findall(conditional.rest) if not re.match(reserved, word)}
