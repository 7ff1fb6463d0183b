"""Which devices there are, and which path a launch takes."""

import sys
import threading
import time

from cudabench import settings
from cudabench.devices.cuda.inventory import Inventory
from cudabench.devices.process.client import Session
from cudabench.devices.protocol import Device
from cudabench.errors import CudabenchError, LaunchError, UnavailableError
from cudabench.launching.geometry import whole
from cudabench.worker import Worker, WorkerDiedError, after_fork

PATHS = ("runtime", "driver", "cpu")
SURVEYOR = "cudabench.devices.cuda.inventory:Surveyor"
_SURVEY_SECONDS = 60
_CPU = Device(
    -1, "CPU", "", 0, "", 1, 1024, 0, 0, 0, cooperative=True, l2_bytes=0
)  # each launch's target sets the limits
_NOTICE = (
    "Note: there is no GPU here, so kernels run on the CPU, and far more slowly. cudabench.probe() says why."
)


class _State:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.inventory: Inventory | None = None
        self.sessions: dict[int, Session] = {}
        self.cpu = Session(_CPU)
        self.told = False


_state = _State()
after_fork(lambda: _State.__init__(_state))


def inventory(refresh: bool = False) -> Inventory:
    """The driver and its devices, as found when first asked or last refreshed."""
    if _state.inventory is None or refresh:
        with _state.lock:
            if _state.inventory is None or refresh:
                _state.inventory = _survey()
                for index, session in list(_state.sessions.items()):
                    if session.device not in _state.inventory.devices:
                        _state.sessions.pop(index).close()
    return _state.inventory


def _survey() -> Inventory:
    worker = Worker(SURVEYOR)
    end = time.monotonic() + _SURVEY_SECONDS

    def tick() -> None:
        if time.monotonic() > end:
            raise UnavailableError(f"no answer in {_SURVEY_SECONDS} s")

    try:
        worker.send("inventory")
        found: Inventory = worker.receive(tick)
    except (WorkerDiedError, CudabenchError) as error:
        return Inventory(problem=f"Asking the NVIDIA driver for its GPUs failed ({error}). Check nvidia-smi.")
    finally:
        worker.close()
    return found


def default_capability() -> int | None:
    """That of the first GPU, as in sm_XX."""
    devices = inventory().devices
    return devices[0]._sm if devices else None


def check_name(path: object) -> str:
    if not isinstance(path, str) or path not in PATHS:
        raise LaunchError(
            f"There is no path {path!r}. The paths are runtime, driver and cpu, or auto for a call."
        )
    return path


def choose(path: str | None, device: int | None) -> tuple[str, Session]:
    """The path that a launch takes, and the session that runs it."""
    if path is None or path == "auto":
        path = settings.default_path()
        if path != "auto" and path not in PATHS:
            raise LaunchError(f"CUDABENCH_PATH is {path!r}. Set it to auto, runtime, driver or cpu.")
    if path == "auto":
        path = "driver" if inventory().devices or device else "cpu"
        if path == "cpu" and not _state.told:
            _state.told = True
            print(_NOTICE, file=sys.stderr)
    if check_name(path) == "cpu":
        return path, _state.cpu
    index = 0 if device is None else whole(device, "device")
    return path, _state.sessions.get(index) or _open(path, index)


def _open(path: str, index: int) -> Session:
    found = inventory()
    if not found.devices:
        raise UnavailableError(f"The {path} path needs a GPU. {found.problem}")
    if index >= len(found.devices):
        known = ", ".join(f"{each.index} ({each.name})" for each in found.devices)
        raise UnavailableError(f"There is no device {index}. The devices are: {known}.")
    return _state.sessions.setdefault(index, Session(found.devices[index]))
