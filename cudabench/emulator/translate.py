"""From a kernel's PTX to a table of steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cudabench.emulator import code_order, instructions, registers  # noqa: F401 (instructions registers the rules)
from cudabench.emulator.code_order import Blocks
from cudabench.emulator.jit import engine, scheduler
from cudabench.emulator.jit.step import HEADER
from cudabench.emulator.layout import Layout
from cudabench.emulator.lowering import Lowering
from cudabench.emulator.memory import Loaded
from cudabench.emulator.observer import Observer
from cudabench.emulator.ops import Lowered, Op, UnsupportedError
from cudabench.emulator.registers import RegisterFile
from cudabench.ptx.syntax import Function, Instruction, Label, PtxError

_CLUSTERS = {".reqnctapercluster", ".explicitcluster"}


@dataclass
class Plan:
    """A kernel that is ready to run."""

    layout: Layout
    file: RegisterFile
    code: np.ndarray[Any, np.dtype[np.uint64]]
    entry: int
    functions: np.ndarray[Any, np.dtype[np.uint64]]  # the first step of each, by its number
    saved_bytes: int  # for each warp and depth
    sources: dict[int, Instruction | None]  # by the address of a step
    pauses: dict[int, int]  # from where waiting lanes stand to the step that made them wait


def translate(loaded: Loaded, kernel: Function, observer: Observer | None = None) -> Plan:
    """Translate a kernel and the functions that it calls. Raises UnsupportedError."""
    if _CLUSTERS & set(kernel.directives):
        raise UnsupportedError("thread block clusters")
    layout = Layout(loaded, kernel)
    lowered = {function: _lower(function, layout, observer) for function in layout.functions}
    polls = any(isinstance(op, Op) and op.polls for each in layout.functions[1:] for op in lowered[each])
    bodies = {
        f: code_order.arrange(code_order.split(layout.entries[f.name], ops), polls)
        for f, ops in lowered.items()
    }
    blocks = {label: ops for body in bodies.values() for label, ops in body.items()}
    registers.fold_constants(blocks)
    kept = registers.lasting(blocks)
    own = {function: list(registers.lasting(bodies[function])) for function in layout.recursive}
    saved_bytes = 256 * max(map(len, own.values()), default=0)
    for function, each in own.items():
        registers.keep_across_calls(bodies[function], each, saved_bytes)
    file = registers.allocate(blocks, kept)
    code, starts, addresses = _encode(blocks, file)
    sources = {address: op.source for op, address in addresses.items()}
    pauses = {int(code[(at - code.ctypes.data) // 8 + 1]): at for op, at in addresses.items() if op.pauses}
    functions = np.zeros(len(loaded.numbers), np.uint64)
    for function in layout.functions[1:]:
        functions[loaded.numbers[function.name]] = starts[layout.entries[function.name]]
    return Plan(
        layout, file, code, starts[layout.entries[kernel.name]], functions, saved_bytes, sources, pauses
    )


def _lower(function: Function, layout: Layout, observer: Observer | None) -> list[Op | Label]:
    lower, pieces = Lowering(function, layout, observer is not None), []
    for item in function.body or ():
        if isinstance(item, Label):
            lower.ops.append(item)
            pieces.append(Lowered(None, [item]))
            continue
        start = len(lower.ops)
        try:
            lower.lower(item)
        except UnsupportedError as error:
            raise UnsupportedError(error.feature or f"the instruction {item.opcode}", item) from None
        except PtxError as error:
            raise PtxError(f"PTX line {item.line}: {error}.") from None
        pieces.append(Lowered(item, lower.ops[start:]))
    start = len(lower.ops)
    lower.run("ret")
    return observer.instrument([*pieces, Lowered(None, lower.ops[start:])]) if observer else lower.ops


def _encode(blocks: Blocks, file: RegisterFile) -> tuple[Any, dict[Label, int], dict[Op, int]]:
    steps = [op for ops in blocks.values() for op in ops if op.handler]
    handlers = engine.addresses([scheduler.run_blocks, *(op.handler for op in steps if op.handler)])
    sizes = [HEADER + len(op.outs) + len(op.ins) + len(op.data) for op in steps]
    code = np.zeros(sum(sizes), np.uint64)
    addresses = dict(zip(steps, (code.ctypes.data + 8 * np.cumsum([0, *sizes])).tolist(), strict=False))

    def reach(op: Op) -> int:
        """The step that an operation comes to, through any jumps."""
        while not op.handler:
            assert isinstance(op.data[0], Label)
            op = blocks[op.data[0]][0]
        return int(addresses[op])

    starts = {label: reach(ops[0]) for label, ops in blocks.items()}
    words: list[int] = []
    for ops in blocks.values():
        for op, following in zip(ops, [*ops[1:], None], strict=True):
            if op.handler:
                keeps = op.guarded or not file.lasting.isdisjoint(op.outs)
                words += handlers[op.handler], reach(following) if following else 0, (2**32 - 1) * keeps
                words += (file.offsets[each] for each in (*op.outs, *op.ins))
                words += (starts[each] if isinstance(each, Label) else int(each) % 2**64 for each in op.data)
    code[:] = words
    return code, starts, addresses
