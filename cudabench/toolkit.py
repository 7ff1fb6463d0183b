"""Finding NVIDIA's libraries, programs and headers.

The pip wheels come first, and cuda.pathfinder finds whatever they lack in conda or a system toolkit. The
wheels are searched here because pathfinder takes CUDA 13's whenever they are installed, even under CUDA 12
bindings. It also looks only in site-packages, not along sys.path, and it remembers a miss, so a wheel
that a running notebook installs would stay unseen.

pathfinder is imported only when it is needed, since the import takes as long as a small compile.
"""

import os
import re
import shutil
import sys
from pathlib import Path

from cudabench.errors import UnavailableError

# One header from each cuda-toolkit extra that kernels commonly need.
LANDMARKS = {"cudart": "cuda_fp16.h", "cccl": "cub/block/block_reduce.cuh", "crt": "crt/mma.h"}
# A file in the folder of the commands that `%load_ext cudabench` puts on PATH, which are not NVIDIA's.
COMMANDS_MARKER = ".cudabench-commands"

_LINUX_LIBRARIES = {
    "nvrtc": "*/lib/libnvrtc.so.1?",
    "cudart": "*/lib/libcudart.so.1?",
    "nvJitLink": "*/lib/libnvJitLink.so.1?",
}
_WINDOWS_LIBRARIES = {
    "nvrtc": "*/bin/**/nvrtc64_1?0_0.dll",
    "cudart": "*/bin/**/cudart64_1?.dll",
    "nvJitLink": "*/bin/**/nvJitLink_1?0_0.dll",
}
# CUDA 12 has a folder for each wheel, where later versions share one.
_CUDA_12_WHEELS = ("cuda_runtime", "cuda_cccl", "cuda_nvcc", "curand")
_SYSTEM_TOOLKIT = Path("/usr/local/cuda")


def find_library(name: str) -> str:
    """Return the file of "nvrtc", "cudart" or "nvJitLink"."""
    patterns = _WINDOWS_LIBRARIES if sys.platform == "win32" else _LINUX_LIBRARIES
    found = in_wheels(patterns[name])
    if len(found) > 1:
        # Colab has CUDA 12 and 13, as has whoever adds the cu12 extra. The bindings say which is meant.
        from importlib.metadata import version

        major = version("cuda-bindings").partition(".")[0]
        found.sort(key=lambda file: major not in file.name)
    if found:
        return str(found[0])

    from cuda import pathfinder

    try:
        return str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except (RuntimeError, OSError):
        raise UnavailableError(
            f'The {name} library was not found. Install it with: pip install "cuda-toolkit[{name.lower()}]"'
        ) from None


def find_device_runtime(linker: str) -> str | None:
    """Return the file of the static library cudadevrt that belongs with this nvJitLink library, or None."""
    file = "x64/cudadevrt.lib" if sys.platform == "win32" else "libcudadevrt.a"
    # It lies beside the linker, but for Windows and for CUDA 12, whose wheels each have a folder.
    folders = [
        parent / folder for parent in Path(linker).parents[:3] for folder in ("", "lib", "cuda_runtime/lib")
    ]
    return next((str(folder / file) for folder in folders if (folder / file).is_file()), None)


def find_program(name: str) -> str | None:
    """Return the file of a toolkit program such as "nvcc" or "ncu", or None if there is none."""
    file = f"{name}.exe" if sys.platform == "win32" else name
    if installed := in_wheels(f"*/bin/{file}"):
        return str(installed[0])
    # pathfinder searches neither PATH nor the folder that NVIDIA's installer uses.
    folders = [each for each in os.get_exec_path() if not os.path.exists(os.path.join(each, COMMANDS_MARKER))]
    if on_path := shutil.which(name, path=os.pathsep.join([*folders, str(_SYSTEM_TOOLKIT / "bin")])):
        return on_path

    from cuda import pathfinder

    found: str | None = pathfinder.find_nvidia_binary_utility(name)
    return found


def header_folders(nvrtc: str, major: int) -> list[str]:
    """Return the include folders that suit this NVRTC library and its major version, in search order."""
    wheels = _CUDA_12_WHEELS if major == 12 else (f"cu{major}",)
    # An NVRTC from another environment keeps its headers beside it.
    own = [parent / "include" for parent in Path(nvrtc).parents[1:3] if (parent / "include/nvrtc.h").exists()]
    beside = [include.parent.parent / wheel / "include" for include in own for wheel in wheels]
    installed = [include for wheel in wheels for include in in_wheels(f"{wheel}/include")]
    folders = _with_cccl([*own, *beside, *installed])
    if missing_headers(folders):
        folders += _with_cccl([include for include in _system_includes() if _major_of(include) == major])
    return list(dict.fromkeys(folders))


def missing_headers(folders: list[str]) -> list[str]:
    """Return the cuda-toolkit extras whose headers are in none of the folders."""
    return [
        extra
        for extra, header in LANDMARKS.items()
        if not any(Path(folder, header).exists() for folder in folders)
    ]


def in_wheels(pattern: str) -> list[Path]:
    """Return what matches the pattern in each `nvidia` folder on sys.path."""
    return [found for entry in sys.path if entry for found in sorted(Path(entry, "nvidia").glob(pattern))]


def _system_includes() -> list[Path]:
    """Return the include folders in which pathfinder finds the runtime's, CCCL's and nvcc's headers."""
    from cuda import pathfinder

    found = [pathfinder.find_nvidia_header_directory(part) for part in ("cudart", "cccl", "nvcc")]
    folders = [*(Path(folder) for folder in found if folder), _SYSTEM_TOOLKIT / "include"]
    return [folder.parent if folder.name == "cccl" else folder for folder in folders]


def _with_cccl(includes: list[Path]) -> list[str]:
    """Return the folders that exist, each after its `cccl` subfolder, where CUDA 13 keeps CUB and libcu++."""
    return [str(folder) for include in includes for folder in (include / "cccl", include) if folder.is_dir()]


def _major_of(include: Path) -> int | None:
    """Return the major CUDA version of an include folder, or None if it does not say."""
    try:
        header = (include / "cuda_runtime_api.h").read_bytes()
    except OSError:
        return None
    match = re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", header)
    return int(match[1]) // 1000 if match else None
