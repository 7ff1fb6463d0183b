"""Machine code as text."""

import subprocess
import tempfile
from pathlib import Path

from cudabench import settings, toolkit
from cudabench.errors import CompileError, UnavailableError


def disassemble(cubin: bytes, inlined: bool = False) -> str:
    """The SASS of a CUBIN, with source lines as comments, and if wanted the calls that were `inlined`."""
    if not (nvdisasm := toolkit.find_program("nvdisasm")):
        raise UnavailableError("SASS needs nvdisasm. Install it with: pip install nvidia-cuda-nvdisasm")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.cubin").write_bytes(cubin)
        command = [nvdisasm, "-gi" if inlined else "-g", "-c", "module.cubin"]
        try:
            done = subprocess.run(
                command, cwd=folder, capture_output=True, timeout=settings.compile_seconds()
            )
        except subprocess.TimeoutExpired:
            raise CompileError("nvdisasm passed the time limit. Raise CUDABENCH_COMPILE_SECONDS.") from None
        except OSError as error:
            raise UnavailableError(f"{command[0]} cannot run: {error.strerror}. Reinstall it.") from None
    if done.returncode:
        raise UnavailableError(
            f"nvdisasm cannot read this CUBIN ({done.stderr.decode(errors='replace').strip()}). "
            "It knows sm_75 and later, up to its own version: pip install --upgrade nvidia-cuda-nvdisasm"
        )
    return done.stdout.decode(errors="replace").replace("\r\n", "\n").replace('File "/', 'File "')
