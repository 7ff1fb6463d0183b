"""Compile targets, and what each generation of GPU can hold."""

import re
from dataclasses import dataclass

from cudabench.errors import CompileError

MAX_THREADS = 1024
REGISTERS = 65536


@dataclass(frozen=True)
class Limits:
    """Of one multiprocessor."""

    warps: int
    blocks: int
    shared: int
    shared_reserved: int  # for each block
    shared_per_block: int

    def blocks_that_fit(self, threads: int, registers: int, shared: int) -> dict[str, int]:
        """By each resource taken alone."""
        warps = -(-threads // 32)
        fits = {"warps": self.warps // warps, "blocks": self.blocks}
        if registers:
            # Each of four schedulers has a quarter of the registers, and hands them to whole warps.
            fits["registers"] = REGISTERS // 4 // (32 * registers + -32 * registers % 256) * 4 // warps
        if shared := shared + self.shared_reserved:
            fits["shared memory"] = self.shared // (shared + -shared % (128 if self.shared_reserved else 256))
        return fits


# Warps, blocks and KiB of shared memory per multiprocessor, by compute capability.
_TABLE = {
    50: (64, 32, 64),
    52: (64, 32, 96),
    53: (64, 32, 64),
    61: (64, 32, 96),
    62: (64, 32, 64),
    70: (64, 32, 96),
    75: (32, 16, 64),
    80: (64, 32, 164),
    86: (48, 16, 100),
    87: (48, 16, 164),
    88: (48, 16, 100),
    89: (48, 24, 100),
    90: (64, 32, 228),
    101: (48, 24, 228),
    103: (64, 32, 228),
    107: (32, 16, 228),
    110: (48, 24, 228),
    120: (48, 24, 100),
}


@dataclass(frozen=True)
class Target:
    """`virtual` (compute_XX) means that the PTX is what gets loaded."""

    capability: int
    suffix: str = ""
    virtual: bool = False

    def named(self, prefix: str) -> str:
        return f"{prefix}_{self.capability}{self.suffix}"

    def __str__(self) -> str:
        return self.named("compute" if self.virtual else "sm")

    def runs_on(self, capability: int, as_ptx: bool) -> bool:
        if self.suffix == "a":
            return capability == self.capability
        same_family = capability // 10 == self.capability // 10
        return capability >= self.capability and (same_family or (as_ptx and not self.suffix))

    @property
    def multiprocessors(self) -> int:
        """Of a common card: T4, A100, A10, L4, H100 or B200."""
        return {80: 108, 86: 72, 89: 58, 90: 132, 100: 148}.get(self.capability, 40)

    @property
    def limits(self) -> Limits:
        warps, blocks, kib = _TABLE[max(known for known in _TABLE if known <= max(self.capability, 50))]
        reserved = 1024 if self.capability >= 80 else 0
        per_block = kib * 1024 - reserved if self.capability >= 70 else 48 * 1024
        return Limits(warps, blocks, kib * 1024, reserved, per_block)


def parse(arch: object, supported: list[int]) -> Target:
    match = re.fullmatch(r"(sm|compute)_(\d{2,3})([af]?)", arch) if isinstance(arch, str) else None
    if not match or int(match[2]) not in supported:
        raise CompileError(
            f"arch {arch!r} is not a target of this NVRTC. Use sm_XX or compute_XX, where XX is one of "
            f"{', '.join(map(str, supported))}."
        )
    return Target(int(match[2]), match[3], match[1] == "compute")


def default(capability: int | None, supported: list[int]) -> Target:
    """The GPU's own target, or PTX for the nearest one that this NVRTC knows."""
    if capability in supported:
        return Target(capability)
    if capability and capability > min(supported):
        return Target(max(known for known in supported if known < capability), virtual=True)
    return Target(max(75, min(supported)))
