"""What `nvprof ./a.out` and the like do where the tool cannot work: say so, and run the program alone."""

import os
import shutil
import signal
import sys
from collections.abc import Sequence

_INSTEAD_ON_CPU = {
    "compute-sanitizer": "%%cuda --check finds races and bad accesses on the CPU.",
    "cuda-memcheck": "%%cuda --check finds races and bad accesses on the CPU.",
}
_COUNTERS = "%%cuda --counters counts the memory traffic on the CPU."
# The word after one of these is a file for the tool to write, even if a program has that name.
_OUTPUT_FLAGS = ("-o", "--output", "--export", "--export-profile", "--log-file", "--save")


def main(words: Sequence[str]) -> int:
    """Take the tool's name, "gpu" or "cpu" for the machine, and then the tool's own command line."""
    tool, machine, *arguments = words
    if machine == "gpu":
        why = f"{tool} is not installed, and CUDA 13 no longer has it"
        instead = "nsys and ncu take its place."
    else:
        why = f"{tool} needs a GPU, and there is none here"
        instead = _INSTEAD_ON_CPU.get(tool, _COUNTERS)
    command = _program_in(arguments)
    if not command:
        print(f"{why}. Its command line names no program that could run without it.", file=sys.stderr)
        return 1
    print(f"Note: {why}, so the program runs without it. {instead}", file=sys.stderr, flush=True)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it
    try:
        os.execv(command[0], command)
    except OSError as error:
        print(f"{command[0]} cannot be run: {error.strerror}.", file=sys.stderr)
        return 1


def _program_in(arguments: Sequence[str]) -> list[str]:
    """Return the program and its arguments. Options' values, such as `--stats true`, may be commands too."""
    candidates = [
        index
        for index, word in enumerate(arguments)
        if not word.startswith("-") and not (index and arguments[index - 1] in _OUTPUT_FLAGS)
    ]
    for index in candidates:
        word = arguments[index]
        follows_option = (
            index > 0 and arguments[index - 1].startswith("-") and "=" not in arguments[index - 1]
        )
        on_path = None if follows_option and not word.startswith("python") else shutil.which(word)
        if program := shutil.which(word, path=".") or on_path:
            return [program, *arguments[index + 1 :]]
    return []
