"""Asking the driver and the runtime library what there is. A child asks, to keep CUDA out of the caller."""

import os
import time
from dataclasses import dataclass
from typing import Any

from cudabench import settings
from cudabench.devices.cuda.errors import NO_DEVICE, CudaError
from cudabench.devices.device import DeviceInfo
from cudabench.errors import CudabenchError, UnavailableError
from cudabench.worker import Worker, WorkerDiedError

_SECONDS = 60
# CUDA reads these once in each process, and they decide which GPU an index means.
NUMBERING = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
Numbering = tuple[str | None, ...]


@dataclass(frozen=True)
class Inventory:
    """`driver` is the driver's CUDA version, if there is a driver. `problem` says why there is no GPU."""

    driver: str | None = None
    devices: tuple[DeviceInfo, ...] = ()
    problem: str = ""


def numbering() -> Numbering:
    return tuple(map(os.environ.get, NUMBERING))


def numbering_stamp() -> list[object]:
    """Something that changes when `numbering()` does, and is far quicker to read."""
    return [environment.get(key) for environment, key in map(settings.raw_environment, NUMBERING)]


def adopt(chosen: Numbering) -> None:
    """Make a child that has not yet started CUDA number the GPUs in this way."""
    for name, value in zip(NUMBERING, chosen, strict=True):
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def take(chosen: Numbering) -> Inventory:
    try:
        found: Inventory = _ask("inventory", chosen)
    except (WorkerDiedError, CudabenchError) as error:
        return Inventory(problem=f"Asking the NVIDIA driver for its GPUs failed ({error}). Check nvidia-smi.")
    return found


def runtime_library() -> tuple[str | None, str]:
    """The runtime library's version, unless it needs a driver to tell that, and its file."""
    version, file = _ask("runtime_library")
    return version, file


def _ask(method: str, *args: object) -> Any:
    worker = Worker(f"{__name__}:Surveyor")
    end = time.monotonic() + _SECONDS

    def give_up_in_time() -> None:
        if time.monotonic() > end:
            raise UnavailableError(f"no answer in {_SECONDS} s")

    try:
        worker.send(method, *args)
        return worker.receive(give_up_in_time)
    finally:
        worker.close()


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"


class Surveyor:
    """What the child does."""

    def inventory(self, chosen: Numbering) -> Inventory:
        adopt(chosen)
        try:
            from cuda.bindings import driver as cu

            from cudabench.devices.cuda import driver
        except ImportError as error:
            return Inventory(
                problem=f"cuda-python cannot be imported ({error}). Run: pip install cuda-python"
            )
        try:
            version = _version(driver.call(cu.cuDriverGetVersion))
        except (RuntimeError, OSError, CudaError):
            return Inventory(
                problem="No NVIDIA driver was found. If this machine has an NVIDIA GPU, install its driver; "
                "in Colab, choose a GPU under Runtime > Change runtime type."
            )
        try:
            driver.call(cu.cuInit, 0)
            devices = tuple(map(driver.describe, range(driver.call(cu.cuDeviceGetCount))))
        except CudaError as error:
            if error.code != NO_DEVICE:
                return Inventory(version, problem=f"The driver did not start: {error}. Check nvidia-smi.")
            devices = ()
        problem = "The driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        return Inventory(version, devices, "" if devices else problem)

    def runtime_library(self) -> tuple[str | None, str]:
        from cudabench.devices.cuda.runtime import Library

        library = Library()
        try:
            return _version(library.version), library.file
        except CudaError:
            return None, library.file
