"""Finding in a kernel's PTX how it uses a texture or a surface."""

import collections
import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cudabench.emulator.texture_uses import Use, use_of
from cudabench.ptx import outline
from cudabench.ptx.parser import parse
from cudabench.ptx.syntax import Address, Function, Group, Instruction, Name, Operand, Variable


class HandleUses(NamedTuple):
    uses: tuple[Use, ...]
    channels: int  # up to the last one that some fetch's result is used for
    are_its_own: bool  # otherwise they are those of all the handles that cannot be followed


@functools.lru_cache(64)
def handle_uses(ptx: str, symbol: str, position: int) -> HandleUses:
    """`position` is the handle's in the parameter block. A list's handles lie beyond the block's end."""
    functions = parse(ptx).functions
    kernel = functions[symbol]
    starts = dict(zip(kernel.parameters, outline.entries(ptx)[symbol].offsets, strict=True))
    named = {operand for each in _instructions(kernel) for operand in _members(each.operands)}
    if any(0 <= position - start < (each.size or 0) and each not in named for each, start in starts.items()):
        return HandleUses((), 0, True)

    positions = _positions(kernel, starts)
    reached = _reached(kernel, functions)
    by_position: dict[int | None, list[Instruction]] = {}
    for each in (each for function in reached for each in _instructions(function) if use_of(each.opcode)):
        handle = next(_members(operand for operand in each.operands if isinstance(operand, Address)), None)
        by_position.setdefault(positions.get(handle), []).append(each)
    found = by_position.get(position) or by_position.get(None, [])
    uses = dict.fromkeys(use for each in found if (use := use_of(each.opcode)) and use.geometry)
    return HandleUses(tuple(uses), _channels_used(found, reached), position in by_position)


def _instructions(function: Function) -> list[Instruction]:
    return [each for each in function.body or () if isinstance(each, Instruction)]


def _reached(kernel: Function, functions: dict[str, Function]) -> list[Function]:
    """A kernel, and the device functions that it names, directly or not."""
    reached = [kernel]
    for function in reached:
        for each in _instructions(function):
            for operand in _members(each.operands):
                callee = functions.get(operand.text) if isinstance(operand, Name) else None
                if callee and not callee.is_kernel and callee not in reached:
                    reached.append(callee)
    return reached


def _positions(kernel: Function, starts: dict[Variable, int]) -> dict[Operand | None, int]:
    """For each register that only ever holds one 64-bit parameter, its position in the parameter block."""
    found: dict[Operand | None, int] = {}
    written = collections.Counter(each for item in _instructions(kernel) for each in _results(item))
    for each in _instructions(kernel):
        if not each.opcode.startswith(("ld.param.", "mov.")) or not each.opcode.endswith("64"):
            continue
        source = each.operands[1]
        for number, register in enumerate(_results(each)):
            if written[register] > 1:
                continue
            if isinstance(source, Address) and isinstance(source.base, Variable) and source.base in starts:
                found[register] = starts[source.base] + source.offset + 8 * number
            elif source in found:
                found[register] = found[source]
    return found


def _results(instruction: Instruction) -> list[Operand]:
    return list(_members(each for each in instruction.operands[:1] if not isinstance(each, Address)))


def _members(operands: Iterable[Operand]) -> Iterator[Operand]:
    for each in operands:
        if isinstance(each, Address):
            yield from _members([each.base])
        elif isinstance(each, Group):
            yield from _members(each.items)
        else:
            yield each


def _channels_used(instructions: list[Instruction], functions: list[Function]) -> int:
    """A tex gives four channels whatever its C++ type, so this goes by which of them are read afterwards."""
    bodies = (each for function in functions for each in _instructions(function))
    read = {operand for each in bodies for operand in _members(each.operands[1:])}
    results = (enumerate(_results(each)[:4], 1) for each in instructions if each.opcode.startswith("tex."))
    return max((count for each in results for count, register in each if register in read), default=0)
