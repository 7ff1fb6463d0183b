"""CUDA's error numbers as errors that say what happened and what to do."""

from cudabench.compiler.targets import REGISTERS
from cudabench.devices.protocol import CallError, Device
from cudabench.display.view import size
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


def in_process(error: CallError) -> CudabenchError:
    """For a call in the caller's own process, which reports the faults of earlier launches too."""
    if error.code in _FAULTS:
        kind, what = _FAULTS[error.code]
        return KernelError(
            f"A kernel that was launched on device memory {what}\n{error}.\n"
            "This process cannot use the GPU's memory or streams again, nor can CuPy or PyTorch in it: "
            "restart the notebook's kernel. Launches on NumPy arrays still work, and launch.check(...) on "
            "them finds the line.",
            kind,
        )
    if 900 <= error.code <= 908:
        return LaunchError(
            f"That cannot be done while a graph is captured: {error}. Do it before the capture."
        )
    return LaunchError(f"{error}.")


def out_of_memory(wanted: int, free: int, device: Device) -> LaunchError:
    total = f" of {size(device.memory)}" if device.memory else ""
    return LaunchError(
        f"The arrays need {size(wanted)} of device memory, and {device.name} has {size(free)} free{total}. "
        "Use smaller arrays, or free what this and other programs hold."
    )


def too_many_registers(kernel: str, registers: int, threads: int, gpu: str) -> LaunchError:
    return LaunchError(
        f"{kernel} uses {registers} registers a thread on {gpu}. {threads} threads × {registers} = "
        f"{threads * registers:,}, which after rounding is more than a block's {REGISTERS:,}. "
        "Use a smaller block."
    )


def check_resident(blocks: int, each: int, multiprocessors: int, gpu: str) -> None:
    if blocks > each * multiprocessors:
        raise LaunchError(
            f"A cooperative launch needs all {blocks:,} blocks at once, and {gpu} holds {each} × "
            f"{multiprocessors} multiprocessors = {each * multiprocessors:,} of them. "
            "Use fewer blocks and a grid-stride loop."
        )
