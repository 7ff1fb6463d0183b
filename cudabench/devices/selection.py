"""Which devices there are, and which one a launch goes to. This module owns them all."""

import contextlib
import itertools
import socket
import sys
import threading
import time
from collections.abc import Iterator

from cudabench import settings
from cudabench.devices.cuda import inventory as survey
from cudabench.devices.cuda.deferred_release import Releases
from cudabench.devices.cuda.errors import ExclusiveError
from cudabench.devices.cuda.inventory import Inventory
from cudabench.devices.device import Device, DeviceInfo, sm_number
from cudabench.devices.emulated import CPU, EmulatedDevice
from cudabench.devices.process.client import Client
from cudabench.devices.process.proxy import Proxy
from cudabench.errors import LaunchError, UnavailableError
from cudabench.worker import after_fork

PATHS = ("runtime", "driver", "cpu")
_NOTICE = (
    "Note: there is no GPU here, so kernels run on the CPU, and far more slowly. "
    "%cuda_probe, or the command `cudabench probe`, says why."
)
_TOO_LATE = (
    "Note: CUDA_VISIBLE_DEVICES or CUDA_DEVICE_ORDER has changed, but this process has started CUDA already "
    "and keeps its GPUs. Restart the notebook's kernel to change them."
)


class _Devices:
    def __init__(self) -> None:
        self.told_of_cpu = False
        self.emulated = EmulatedDevice()  # its memory is the host's, so a forked child can go on using it
        self._start()

    def disown(self) -> None:
        """A forked child can use neither its parent's child processes nor its GPUs."""
        for client in self.clients.values():
            client.disown()
        self._start()

    def _start(self) -> None:
        self.lock = threading.Lock()
        self.inventory: Inventory | None = None
        self.numbering = survey.numbering()  # the one in force
        self.asked_for = survey.numbering_stamp()  # of the last one seen
        self.clients = {CPU.index: Client(CPU, self.numbering)}  # both paths of a GPU share one child
        self.emulator = Proxy(self.clients[CPU.index], "cpu")
        self.releases = Releases()
        self.gpus: dict[int, Device] = {}  # those that are open in this process


_devices = _Devices()
after_fork(_devices.disown)


def inventory(refresh: bool = False) -> Inventory:
    """The driver and its GPUs. They follow CUDA_VISIBLE_DEVICES until this process has started CUDA."""
    wanted = survey.numbering_stamp()
    if _devices.inventory is None or refresh or wanted != _devices.asked_for:
        with _devices.lock:
            changed = wanted != _devices.asked_for
            _devices.asked_for = wanted
            if changed and _devices.gpus:
                print(_TOO_LATE, file=sys.stderr)
            elif changed:
                _devices.numbering = survey.numbering()
                refresh = True
            if _devices.inventory is None or refresh:
                _devices.inventory = survey.take(_devices.numbering)
                for index, client in list(_devices.clients.items()):
                    if client.info not in (CPU, *_devices.inventory.devices):
                        with client.lock:  # another thread may be launching on it
                            _devices.clients.pop(index).close()
    return _devices.inventory


def default_capability() -> int | None:
    """That of the first GPU, as in sm_XX."""
    devices = inventory().devices
    return sm_number(devices[0]) if devices else None


def check_path(path: object) -> str:
    if not isinstance(path, str) or path not in PATHS:
        raise LaunchError(
            f"There is no path {path!r}. The paths are runtime, driver and cpu, or auto for a call."
        )
    return path


def emulator(number: int = 0) -> Proxy:
    """The cpu path, which can observe a launch. Each `number` is a child of its own, to run side by side."""
    if not number:
        return _devices.emulator
    return Proxy(_devices.clients.setdefault(CPU.index - number, Client(CPU, _devices.numbering)), "cpu")


def choose(path: str | None, index: int | None) -> Proxy:
    """The device that a path and a GPU's index mean, in its child process. None means the default."""
    if path is None or path == "auto":
        path = settings.default_path()
        if path != "auto" and path not in PATHS:
            raise LaunchError(f"CUDABENCH_PATH is {path!r}. Set it to auto, runtime, driver or cpu.")
    found = None
    if path == "auto":
        found = inventory()
        path = "driver" if found.devices or index else "cpu"
        if path == "cpu" and not _devices.told_of_cpu:
            _devices.told_of_cpu = True
            print(_NOTICE, file=sys.stderr)
    if check_path(path) == "cpu":
        return _devices.emulator
    index = index or 0
    info = _gpu(path, index, found or inventory())
    if index not in _devices.clients:
        _devices.clients.setdefault(index, Client(info, _devices.numbering))
    return Proxy(_devices.clients[index], path, rerun_on=_devices.emulator)


def _gpu(path: str, index: int, found: Inventory) -> DeviceInfo:
    if not found.devices:
        raise UnavailableError(f"The {path} path needs a GPU. {found.problem}")
    if index >= len(found.devices):
        known = ", ".join(f"{each.index} ({each.name})" for each in found.devices)
        raise UnavailableError(f"There is no device {index}. The devices are: {known}.")
    return found.devices[index]


def in_this_process(path: str | None, index: int | None) -> Device:
    """The same choice as `choose`, opened in this process, for memory and streams that outlive a launch."""
    info = choose(path, index).info
    if info is CPU:
        return _devices.emulated
    if info.index not in _devices.gpus:
        with _devices.lock:
            if info.index not in _devices.gpus:
                _devices.gpus[info.index] = _open(info)
    return _devices.gpus[info.index]


def _open(info: DeviceInfo) -> Device:
    from cudabench.devices.cuda.gpu import Gpu  # the bindings are slow to import

    try:
        return Gpu(info, _devices.releases)
    except ExclusiveError:
        client = _devices.clients[info.index]
        with client.lock:  # the one process that the GPU admits may be our own child
            client.close(wait=True)
        return Gpu(info, _devices.releases)


@contextlib.contextmanager
def claim(path: str | None, index: int | None) -> Iterator[int | None]:
    """Wait for a GPU that no other process of this machine has claimed, and give its index."""
    from filelock import FileLock, Timeout

    if (info := choose(path, index).info) is CPU:
        yield index
        return
    folder = settings.cache_folder() / "locks"
    for gpu in itertools.cycle(inventory().devices if index is None else [info]):
        lock = FileLock(folder / f"{socket.gethostname()}-{gpu.pci_id.replace(':', '-')}")
        try:
            held = lock.acquire(blocking=False)
        except Timeout:
            time.sleep(0.02)
            continue
        with held:
            yield gpu.index
        return
