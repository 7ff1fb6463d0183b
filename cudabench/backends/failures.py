"""CUDA's error numbers as errors that say what happened and what to do."""

from cudabench.backends.protocol import CallError
from cudabench.errors import CudabenchError, KernelError, LaunchError, UnavailableError

OUT_OF_MEMORY = 2
NOT_FOUND = 500
PTX_REFUSED = (221, 222, 223)

_CUDA_12 = 'Update the NVIDIA driver or, for a CUDA 12 driver, install with: pip install ".[cu12]"'
_BAD_ADDRESS = (
    "used an illegal address. Check each index against its array's length, and that no pointer is None."
)
_FAULTS = {
    700: ("out-of-bounds", _BAD_ADDRESS),
    717: ("out-of-bounds", _BAD_ADDRESS),
    716: (
        "misaligned",
        "used a misaligned address. An N-byte access needs an address that is a multiple of N.",
    ),
    710: ("assert", "failed an assertion."),
    714: ("stack-overflow", "overflowed its stack. Recurse less deeply, or keep less in local arrays."),
    702: ("timeout", "was stopped by the display driver's watchdog. Split the work into shorter launches."),
    715: ("trap", "ran a trap or an illegal instruction."),
    719: ("trap", "stopped at a trap or an unspecified fault."),
    718: ("other", "jumped to an invalid address. Check its function pointers and virtual calls."),
}


def starting(error: CallError, path: str) -> CudabenchError:
    fix = _CUDA_12 if error.code in (35, 36, 803) else "Check nvidia-smi: the GPU may be full or reserved."
    return UnavailableError(f"The {path} path cannot start: {error}. {fix}")


def loading(error: CallError, image: str) -> CudabenchError:
    fix = "Free some device memory." if error.code == OUT_OF_MEMORY else _CUDA_12
    return UnavailableError(f"The driver did not load the {image}: {error}. {fix}")


def running(error: CallError, kernel: str, accepted: bool) -> CudabenchError:
    """`accepted` says whether the launch call itself had succeeded."""
    if error.code in _FAULTS or accepted:
        kind, what = _FAULTS.get(error.code, ("other", "failed."))
        return KernelError(f"{kernel} {what}\n{error}.", kind)
    return LaunchError(f"{kernel} could not be launched: {error}.")
