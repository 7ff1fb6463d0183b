"""Compile targets, such as sm_90a or compute_75."""

import re
from dataclasses import dataclass

from cudabench.errors import CompileError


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
