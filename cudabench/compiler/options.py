"""Sorting nvcc-style options into those that cudabench acts on and those that go to NVRTC."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cudabench.errors import CompileError

_INCLUDE_DIR = ("-I", "--include-path")
_PRE_INCLUDE = ("-include", "--pre-include")
_ARCH = ("-arch", "--gpu-architecture")
_DEFINE = ("-D", "--define-macro")
# NVRTC wants these joined to their values; nvcc also takes them apart.
_WITH_VALUE = {
    *_INCLUDE_DIR,
    *_PRE_INCLUDE,
    *_ARCH,
    *_DEFINE,
    *("-U", "-std", "--std", "-maxrregcount", "--maxrregcount", "-Xptxas", "--ptxas-options"),
}
# NVRTC has no need of these: it optimises fully, and cudabench always asks for line information.
_IGNORED = {"-O2", "-O3", "-lineinfo", "--generate-line-info", "--expt-relaxed-constexpr"}


@dataclass
class Options:
    """The values of the options that cudabench acts on, and the other options as NVRTC spells them."""

    include_dirs: list[str] = field(default_factory=list)
    pre_includes: list[str] = field(default_factory=list)
    archs: list[str] = field(default_factory=list)
    defines: list[str] = field(default_factory=list)
    for_nvrtc: list[str] = field(default_factory=list)


def parse_options(given: Iterable[str]) -> Options:
    options = Options()
    words = iter(given)
    for word in words:
        flag, _, value = word.partition("=")
        if word in _WITH_VALUE:
            if not (value := next(words, "")):
                raise CompileError(f"The option {word} needs a value after it.")
            word = f"{flag}={value}"
        elif word.startswith(("-I", "-D")):
            flag = word[:2]
            value = word[2:].removeprefix("=").strip()

        if flag in ("-dlto", "--dlink-time-opt"):
            raise CompileError(f"{flag} leaves nothing to launch. Drop it and use program.artifact('ltoir').")
        if flag in _INCLUDE_DIR:
            options.include_dirs.append(value)
        elif flag in _PRE_INCLUDE:
            options.pre_includes.append(value)
        elif flag in _ARCH:
            options.archs.append(value)
        elif flag in _DEFINE:
            options.defines.append(value)
        elif word not in _IGNORED:
            options.for_nvrtc.append(word)
    return options
