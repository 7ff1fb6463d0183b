"""A block slot is the memory in which one block runs: its warps, registers, shared memory and stacks."""

from math import prod
from typing import Any

import numpy as np

from cudabench.emulator.jit.state import BLOCK, LAUNCH, MATRIX_CELLS, WARP, Space
from cudabench.emulator.memory import view, zeros
from cudabench.emulator.ops import Parameter, storage
from cudabench.emulator.plan import Plan
from cudabench.ptx.indices import Dim3


class SlotLayout:
    """Where things lie in each slot of one launch.

    Making it also sets the size of the plan's dynamic shared memory, and the places of its local memory.
    """

    def __init__(
        self, plan: Plan, block: Dim3, shared: int, specials: dict[str, int], parameters: bytes
    ) -> None:
        layout = plan.layout
        self.threads = prod(block)
        self.warps = -(-self.threads // 32)
        dynamic = layout.dynamic_shared
        dynamic.size = shared
        dynamic.parts = [(dynamic.name, 0, shared, 0)]
        end = dynamic.host + shared
        for region in layout.regions:
            if region.space == Space.LOCAL:
                region.host = end + -end % 256
                end = region.host + region.stride * self.threads
        depths = layout.depth_limit + 1
        self.stride = plan.file.size + -plan.file.size % 64
        self.returns = 256 * depths
        self.saved = plan.saved_bytes * depths
        sizes = {
            "block": BLOCK.itemsize,
            "warps": self.warps * WARP.itemsize,
            "registers": self.warps * self.stride,
            "memory": end + 64,
            "returns": self.warps * self.returns,
            "saved": self.warps * self.saved,
            "matrices": 3 * 8 * MATRIX_CELLS,
        }
        self.offsets = {}
        self.size = 0
        for name, size in sizes.items():
            self.offsets[name] = self.size
            self.size += size + -size % 256
        self.constants = self._constants(plan, block, specials, parameters)

    def _constants(self, plan: Plan, block: Dim3, specials: dict[str, int], parameters: bytes) -> Any:
        """The bytes that start each warp's register file: literals, parameters and special registers."""
        thread = np.arange(32 * self.warps).reshape(-1, 32)
        named: dict[Any, Any] = {**specials, "%warpid": thread // 32, "%tid.x": thread % block[0]}
        named |= {"%tid.y": thread // block[0] % block[1], "%tid.z": thread // (block[0] * block[1])}
        data = np.zeros((self.warps, plan.file.state.start), np.uint8)
        for constant in plan.file.constants:
            value = constant.value
            bits = storage(constant)
            start = plan.file.offsets[constant]
            if isinstance(value, Parameter):
                raw = parameters[value.offset : value.offset + value.size]
                value = int.from_bytes(raw, "little", signed=value.signed) % 2**bits
            lanes = data[:, start : start + (4 if bits == 1 else 4 * bits)].view("u8" if bits == 64 else "u4")
            lanes[:] = named[value] if isinstance(value, str) else value
        return data


class BlockSlot:
    """Runs one block after another, as a place on a GPU's multiprocessor does.

    `launch` and `regions` are the addresses of the LAUNCH record and of the table of regions.
    """

    def __init__(self, layout: SlotLayout, launch: int, regions: int) -> None:
        start, self._owner = zeros(layout.size)
        at = {name: start + offset for name, offset in layout.offsets.items()}
        self.address = start
        self.memory = at["memory"]
        self.block = view(BLOCK, start)[0]
        self.warps = view(WARP, at["warps"], layout.warps)
        self.block["launch"] = launch
        self.block["warps"] = at["warps"]
        self.block["matrices"] = at["matrices"]
        warps = self.warps
        numbers = np.arange(layout.warps)
        warps["block"] = start
        warps["launch"] = launch
        warps["regions"] = regions
        warps["memory"] = self.memory
        warps["number"] = numbers
        warps["lanes"] = (1 << np.minimum(layout.threads - 32 * numbers, 32)) - 1
        for name, stride in (
            ("registers", layout.stride),
            ("returns", layout.returns),
            ("saved", layout.saved),
        ):
            warps[name] = at[name] + stride * numbers
        files = view("u1", at["registers"], layout.warps * layout.stride).reshape(layout.warps, -1)
        files[:, : layout.constants.shape[1]] = layout.constants

    def fail(self) -> None:
        """End the whole launch."""
        view(LAUNCH, int(self.block["launch"]))["failed"] = 1
