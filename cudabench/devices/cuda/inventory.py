"""Asking the driver and the runtime library what there is, in a child, to keep CUDA out of the caller."""

from dataclasses import dataclass

from cudabench.devices.protocol import CallError, Device
from cudabench.errors import UnavailableError

_NO_DEVICE = 100


@dataclass(frozen=True)
class Inventory:
    """Versions are None where the layer is missing. `problem` says why there is no device."""

    driver: str | None = None
    devices: tuple[Device, ...] = ()
    problem: str = ""


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


class Surveyor:
    def inventory(self) -> Inventory:
        try:
            from cuda.bindings import driver as cu

            from cudabench.devices.cuda import driver
        except ImportError as error:
            return Inventory(
                problem=f"cuda-python cannot be imported ({error}). Run: pip install cuda-python"
            )
        try:
            version = _version(driver.call(cu.cuDriverGetVersion))
        except (RuntimeError, OSError, CallError):
            return Inventory(
                problem="No NVIDIA driver was found. If this machine has an NVIDIA GPU, install its driver; "
                "in Colab, choose a GPU under Runtime > Change runtime type."
            )
        try:
            driver.call(cu.cuInit, 0)
            devices = tuple(map(driver.describe, range(driver.call(cu.cuDeviceGetCount))))
        except CallError as error:
            if error.code != _NO_DEVICE:
                return Inventory(version, problem=f"The driver did not start: {error}. Check nvidia-smi.")
            devices = ()
        problem = "The driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        return Inventory(version, devices, "" if devices else problem)

    def runtime(self) -> tuple[str, str]:
        """The runtime library's version and file."""
        from cudabench.devices.cuda.runtime import Library

        try:
            library = Library()
        except CallError as error:
            raise UnavailableError(f"The runtime library does not answer: {error}.") from None
        return _version(library.version), library.file
