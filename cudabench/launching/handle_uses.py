"""Finding in a kernel's PTX how it uses a texture or a surface."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cudabench.emulator.texture_uses import Use, use_of
from cudabench.ptx.parser import parse
from cudabench.ptx.syntax import Address, Function, Group, Instruction, Operand


class HandleUses(NamedTuple):
    uses: tuple[Use, ...]
    channels: int  # up to the last one that some fetch's result is used for
    are_its_own: bool  # if the handle cannot be followed, these are the whole module's


@functools.lru_cache(64)
def handle_uses(ptx: str, symbol: str, index: int | None) -> HandleUses:
    """`index` is the number of the parameter, or None if the handle lies inside a struct or a list."""
    functions = parse(ptx).functions
    kernel = functions[symbol]
    own = None if index is None else _instructions_on(kernel, index)
    if own is not None:
        uses = (use_of(each.opcode) for each in own)
        return HandleUses(tuple(dict.fromkeys(filter(None, uses))), _channels_used(own, kernel), True)
    found: list[Use] = []
    channels = 0
    for function in functions.values():
        body = _instructions(function)
        found += (use for each in body if (use := use_of(each.opcode)) and use.geometry)
        channels = max(channels, _channels_used(body, function))
    return HandleUses(tuple(dict.fromkeys(found)), channels, False)


def _instructions(function: Function) -> list[Instruction]:
    return [each for each in function.body or () if isinstance(each, Instruction)]


def _instructions_on(kernel: Function, index: int) -> list[Instruction] | None:
    """The instructions whose handle is a parameter, or None if it is loaded but is used by none of them."""
    holders: set[Operand] = set()  # the registers that have the handle
    found = []
    for each in _instructions(kernel):
        places = [operand.base for operand in each.operands if isinstance(operand, Address)]
        is_copy = each.opcode.startswith("mov.") and each.operands[1] in holders
        if is_copy or kernel.parameters[index] in places:
            holders.add(each.operands[0])
        elif any(isinstance(place, Group) and place.items[0] in holders for place in places):
            found.append(each)
    return None if holders and not found else found


def _members(operands: Iterable[Operand]) -> Iterator[Operand]:
    for each in operands:
        if isinstance(each, Address):
            yield from _members([each.base])
        elif isinstance(each, Group):
            yield from _members(each.items)
        else:
            yield each


def _channels_used(instructions: list[Instruction], function: Function) -> int:
    """A tex gives four channels whatever its C++ type, so this goes by which of them are read afterwards."""
    fetches = [each for each in instructions if each.opcode.startswith("tex.")]
    if not fetches:
        return 0
    read = {operand for each in _instructions(function) for operand in _members(each.operands[1:])}
    results = (enumerate(_members(each.operands[:1]), 1) for each in fetches)
    return max((count for each in results for count, register in each if register in read), default=0)
