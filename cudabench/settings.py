"""Settings from the environment, read at each use so that `%env` takes effect at once."""

import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

from cudabench.errors import CudabenchError

_PATH_KEY = os.environ.encodekey("CUDABENCH_PATH")


def _number(name: str, default: float, zero_allowed: bool = False) -> float:
    text = os.environ.get(name, "").strip()
    try:
        value = float(text) if text else default
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf or (value == 0 and not zero_allowed):
        raise CudabenchError(f"{name} is {text!r}. Set it to a positive number; the default is {default:g}.")
    return value


def compile_seconds() -> float:
    return _number("CUDABENCH_COMPILE_SECONDS", 120)


def compile_bytes() -> int:
    return int(_number("CUDABENCH_COMPILE_GIB", 4) * 2**30)


def cache_bytes() -> int:
    return int(_number("CUDABENCH_CACHE_MIB", 256, zero_allowed=True) * 2**20)


def cache_folder() -> Path:
    if chosen := os.environ.get("CUDABENCH_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return platformdirs.user_cache_path("cudabench", appauthor=False, opinion=False)


def nvrtc_file() -> str:
    chosen = os.environ.get("CUDABENCH_NVRTC")
    return os.path.abspath(os.path.expanduser(chosen)) if chosen else ""


def default_path() -> str:
    # Asked at every launch, and os.environ takes a microsecond to miss a key.
    return (_PATH_KEY in os.environ._data and os.environ["CUDABENCH_PATH"]) or "auto"  # type: ignore[attr-defined]


def path_setting() -> tuple[Callable[[Any], object], object]:
    """A function and its argument, which give another object once CUDABENCH_PATH changes."""
    return os.environ._data.get, _PATH_KEY  # type: ignore[attr-defined]


def cpu_threads() -> int:
    return max(1, int(_number("CUDABENCH_CPU_THREADS", cores())))


def cores() -> int:
    """How many processors this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
