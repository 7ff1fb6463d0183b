"""How much of a multiprocessor a kernel can keep busy, from its resources and the target's limits."""

import math
from typing import Any

from cudabench.compiler.targets import Target
from cudabench.devices import limits
from cudabench.devices.config import LaunchConfig
from cudabench.devices.device import KernelInfo
from cudabench.display import view
from cudabench.display.view import Block, Result, Title


class Occupancy(Result, float):
    """The fraction of a multiprocessor's warps that can be resident, as a float with the reasons attached."""

    target: str
    blocks: int
    warps: int
    max_warps: int
    limited_by: str

    def to_dict(self) -> dict[str, Any]:
        """The figures as JSON-ready data."""
        return {"fraction": float(self), **vars(self)}

    def _view(self) -> list[Block]:
        detail = (
            f"on {self.target}: a multiprocessor holds {view.count(self.blocks, 'block')}, which is "
            f"{self.warps} of {self.max_warps} warps. Limited by {self.limited_by}."
        )
        return [Title(f"{self:.0%} occupancy", "", detail)]


def occupancy(kernel: KernelInfo, target: Target, config: LaunchConfig) -> Occupancy:
    """Work out how many blocks of this launch fit on one multiprocessor, and what limits them."""
    hardware = limits.architecture(target)
    fits = hardware.blocks_that_fit(
        config.threads, kernel.registers, kernel.static_shared + config.shared, kernel.barriers
    )
    limit = min(fits, key=fits.__getitem__)
    warps = fits[limit] * math.ceil(config.threads / limits.WARP_SIZE)
    result = Occupancy(warps / hardware.warps)
    result.target = target.named("sm")
    result.blocks = fits[limit]
    result.warps = warps
    result.max_warps = hardware.warps
    result.limited_by = limit
    return result
