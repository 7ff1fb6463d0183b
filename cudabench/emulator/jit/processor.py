"""What this machine's processor can do, where the best code depends on it. Results never do."""

import functools
import platform

from cudabench.emulator.jit.ir import Cells, Value, call, emit, joined, load, scalars, vector


@functools.cache
def has(feature: str) -> bool:
    """Whether it has a feature, by LLVM's name for it, such as "avx512f"."""
    from llvmlite import binding

    return bool(binding.get_host_cpu_features().get(feature))


def converts_halves() -> bool:
    """Whether `from_half` and `to_half` may be used. Elsewhere LLVM would call a library that we lack."""
    return platform.machine().lower() in ("aarch64", "arm64") or has("f16c")


def _type(scalar: str, lanes: int) -> str:
    return f"<{lanes} x {scalar}>" if lanes else scalar


def from_half(pattern: Value) -> Value:
    """The f32 that a u16 stands for as an f16."""
    lanes = pattern.lanes
    half = emit("u16", lanes, f"bitcast {pattern.typed} to {_type('half', lanes)}")
    return emit("f32", lanes, f"fpext {_type('half', lanes)} {half.text} to {_type('float', lanes)}")


def to_half(value: Value) -> Value:
    """Round an f32 to the nearest f16, and give that as a u16."""
    lanes = value.lanes
    half = emit("u16", lanes, f"fptrunc {value.typed} to {_type('half', lanes)}")
    return emit("u16", lanes, f"bitcast {_type('half', lanes)} {half.text} to {_type('i16', lanes)}")


def permute(words: Cells, lanes: Value) -> Value:
    """A vector of those of 32 words that 32 `lanes` name. LLVM's own shuffle takes only constants."""
    if not has("avx512f"):
        return vector([words[each.to("u64")] for each in scalars(lanes)])
    low, high = (load("u32", words.address + offset, 16) for offset in (0, 64))
    halves = (lanes.pick(range(first, first + 16)) for first in (0, 16))
    return joined([call("llvm.x86.avx512.vpermi2var.d.512", "u32", 16, low, each, high) for each in halves])
