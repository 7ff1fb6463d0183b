"""Finding NVIDIA's libraries, programs and headers, in pip wheels first."""

import os
import re
import shutil
import sys
from pathlib import Path

from cudabench.errors import UnavailableError

_FILES = {
    "nvrtc": ("libnvrtc.so.1?", "nvrtc64_1?0_0.dll"),
    "cudart": ("libcudart.so.1?", "cudart64_1?.dll"),
    "nvJitLink": ("libnvJitLink.so.1?", "nvJitLink_1?0_0.dll"),
}
_CUDA_12_WHEELS = ("cuda_runtime", "cuda_cccl", "cuda_nvcc", "curand")
# One header from each package that kernels commonly need.
LANDMARKS = {"cudart": "cuda_fp16.h", "cccl": "cub/block/block_reduce.cuh", "crt": "crt/mma.h"}


def in_wheels(pattern: str) -> list[Path]:
    return [found for entry in sys.path if entry for found in sorted(Path(entry, "nvidia").glob(pattern))]


def find_library(name: str) -> str:
    """The file of "nvrtc", "cudart" or "nvJitLink"."""
    linux, windows = _FILES[name]
    found = in_wheels(f"*/bin/**/{windows}" if sys.platform == "win32" else f"*/lib/{linux}")
    if len(found) > 1:
        # Installing the cu12 extra leaves the CUDA 13 wheels behind; the bindings say which is meant.
        from importlib.metadata import version

        major = version("cuda-bindings")[:2]
        found.sort(key=lambda file: major not in file.name)
    if found:
        return str(found[0])
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib(name).abs_path)
    except (ImportError, RuntimeError, OSError):
        raise UnavailableError(
            f'The {name} library was not found. Install it with: pip install "cuda-toolkit[{name.lower()}]"'
        ) from None


def find_nvdisasm() -> str:
    file = "nvdisasm.exe" if sys.platform == "win32" else "nvdisasm"
    found = next(iter(in_wheels(f"*/bin/{file}")), None) or shutil.which(file)
    if not found:
        raise UnavailableError("SASS needs nvdisasm. Install it with: pip install nvidia-cuda-nvdisasm")
    return str(found)


def header_folders(nvrtc: str, major: int) -> list[str]:
    """Where the headers that suit this NVRTC are, in search order."""
    wheels = _CUDA_12_WHEELS if major == 12 else (f"cu{major}",)
    own = [parent / "include" for parent in Path(nvrtc).parents[1:3] if (parent / "include/nvrtc.h").exists()]
    # An NVRTC from another environment keeps its headers beside it.
    beside = [home.parent.parent / wheel / "include" for home in own for wheel in wheels]
    folders = _existing([*own, *beside, *(f for wheel in wheels for f in in_wheels(f"{wheel}/include"))])
    if missing_headers(folders):
        homes = filter(None, [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"])
        system = [Path(home, "include") for home in homes]
        folders += _existing([folder for folder in system if _major_of(folder) == major])
    return list(dict.fromkeys(folders))


def missing_headers(folders: list[str]) -> list[str]:
    """The cuda-toolkit extras whose headers are in none of the folders."""
    return [extra for extra, file in LANDMARKS.items() if not any(Path(f, file).exists() for f in folders)]


def _existing(folders: list[Path]) -> list[str]:
    return [str(inner) for folder in folders for inner in (folder / "cccl", folder) if inner.is_dir()]


def _major_of(folder: Path) -> int | None:
    try:
        match = re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", (folder / "cuda_runtime_api.h").read_bytes())
    except OSError:
        return None
    return int(match[1]) // 1000 if match else None
