"""CUDA's error codes, and the errors that say what each one means for the user."""

from cudabench.errors import CudabenchError, KernelError, LaunchError, UnavailableError

# The runtime and the driver use the same numbers for all of these.
INVALID_VALUE = 1
OUT_OF_MEMORY = 2
NO_DEVICE = 100
NOT_FOUND = 500
NOT_READY = 600
OUT_OF_RESOURCES = 701
LAUNCH_FAILED = 719
COOPERATIVE_TOO_LARGE = 720
PTX_REFUSED = (221, 222, 223)
_DRIVER_TOO_OLD = (35, 36, 803)
_CAPTURE_ERRORS = range(900, 909)

_UPDATE = 'Update the NVIDIA driver or, for a CUDA 12 driver, install with: pip install ".[cu12]"'
_BAD_ADDRESS = (
    "used an illegal address. Check each index against its array's length, and that no pointer is None."
)
# Each fault's kind of KernelError, and what the kernel did.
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
    LAUNCH_FAILED: ("trap", "stopped at a trap or an unspecified fault."),
    715: ("trap", "ran a trap or an illegal instruction."),
    718: ("other", "jumped to an invalid address. Check its function pointers and virtual calls."),
}


class CudaError(Exception):
    """A call of the driver or the runtime library failed. Users see it only as one of the errors below."""

    def __init__(self, call: str, code: int, name: str, meaning: str) -> None:
        super().__init__(f"{call} gave {name} ({meaning})")
        self.code = code


class ExclusiveError(UnavailableError):
    """The GPU admits one process, and has one."""


def exclusive(error: CudaError, gpu: str, in_child: bool) -> ExclusiveError:
    holder = "another process has it. nvidia-smi shows which."
    if in_child:
        holder = (
            "NumPy arrays, isolated launches and the tools need a process of their own. This notebook "
            "has the GPU once it uses device arrays, CuPy or PyTorch: launch on device arrays only, or "
            "else restart it."
        )
    return ExclusiveError(
        f"{gpu} is in exclusive-process mode and is taken ({error}): {holder} "
        "An administrator can lift the mode with: nvidia-smi -c DEFAULT"
    )


def renumbered(gpu: str) -> UnavailableError:
    return UnavailableError(
        f"This process started CUDA before CUDA_VISIBLE_DEVICES or CUDA_DEVICE_ORDER changed, so {gpu} "
        "is not the GPU that it knows by that number. Restart the notebook's kernel, and set them first."
    )


def code_of(error: LaunchError | KernelError) -> int:
    """The code with which CUDA reports this failure of a launch."""
    if isinstance(error, KernelError):
        return next(
            (code for code, (kind, _) in _FAULTS.items() if kind == error.kind != "other"), LAUNCH_FAILED
        )
    if error.limit == "registers":
        return OUT_OF_RESOURCES
    return COOPERATIVE_TOO_LARGE if error.limit == "resident blocks" else INVALID_VALUE


def while_starting(error: CudaError) -> CudabenchError:
    fix = _UPDATE if error.code in _DRIVER_TOO_OLD else "Check nvidia-smi: the GPU may be full or reserved."
    return UnavailableError(f"The GPU cannot be used: {error}. {fix}")


def while_loading(error: CudaError, description: str) -> Exception:
    if error.code in _FAULTS or error.code in _CAPTURE_ERRORS:  # these say nothing of the module
        return error
    fix = "Free some device memory." if error.code == OUT_OF_MEMORY else _UPDATE
    return UnavailableError(f"The driver did not load the {description}: {error}. {fix}")


def while_running(error: CudaError, kernel: str, launched: bool) -> LaunchError | KernelError:
    """`launched` says whether the launch call itself had succeeded."""
    if error.code in _FAULTS or launched:
        kind, what = _FAULTS.get(error.code, ("other", "failed."))
        return KernelError(f"{kernel} {what}", kind, details=[f"{error}."])
    return LaunchError(f"{kernel} could not be launched: {error}.")


def in_shared_context(error: CudaError) -> CudabenchError:
    """For a call in the user's own process, which reports the faults of earlier launches too."""
    if error.code in _FAULTS:
        kind, what = _FAULTS[error.code]
        return KernelError(
            f"A kernel that was launched on device memory {what}",
            kind,
            details=[f"{error}."],
            aftermath="This process cannot use the GPU's memory or streams again, nor can CuPy or PyTorch in "
            "it: restart the notebook's kernel. Launches on NumPy arrays still work, and launch.check(...) "
            "on them finds the line. Next time, launch with isolated=True, or set CUDABENCH_ISOLATED=1, "
            "and a fault will cost no restart.",
        )
    if error.code in _CAPTURE_ERRORS:
        return LaunchError(
            f"That cannot be done while a graph is captured: {error}. Do it before the capture."
        )
    return LaunchError(f"{error}.")
