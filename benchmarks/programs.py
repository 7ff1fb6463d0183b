"""A %%cuda cell beside nvcc4jupyter's, with the same nvcc. It runs on a GPU if there is one."""

import itertools
import os
import sys
import tempfile
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from nvcc4jupyter import NVCCPlugin
from timing import medians, report

from cudabench.compiler import nvcc

PROGRAMS = Path(__file__).parent.parent / "tests" / "programs"
SOURCE = (
    (PROGRAMS / "vector_add.cu").read_text().replace('#include "check.h"', (PROGRAMS / "check.h").read_text())
)


def main() -> int:
    tools, shell, edits = nvcc.find(), InteractiveShell.instance(), itertools.count()
    os.environ["PATH"] = os.path.dirname(tools.nvcc) + os.pathsep + os.environ["PATH"]
    shell.run_line_magic("load_ext", "cudabench")
    with capture_output() as shown:
        peer, flags = NVCCPlugin(shell), "".join(f'-c "{each}"' for each in tools.folders)
        contenders = {
            "changed": lambda: shell.run_cell_magic("cuda", "", f"{SOURCE}// {next(edits)}"),
            "unchanged": lambda: shell.run_cell_magic("cuda", "", SOURCE),
            "nvcc4jupyter": lambda: peer.cuda(flags, f"{SOURCE}// {next(edits)}"),
        }
        times = medians(contenders, rounds=7)
    assert shown.stdout.count("0 2 199998") >= 16 and "nvcc fatal" not in shown.stdout
    ratios = {name: seconds / times["nvcc4jupyter"] for name, seconds in times.items()}
    print(f"nvcc4jupyter: {times['nvcc4jupyter']:.2f} s")
    met = [
        report(f"{name} cell", f"{times[name]:.2f} s, {ratios[name]:.2f}×", ratios[name] <= most, target)
        for name, most, target in (("changed", 1, "at most 1×"), ("unchanged", 0.6, "no build"))
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CUDABENCH_CACHE_DIR"] = folder
        sys.exit(main())
