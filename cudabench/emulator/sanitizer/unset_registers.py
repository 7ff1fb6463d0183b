"""Finding the variables that live in registers, and that may be read before they have been set."""

from collections import defaultdict
from typing import NamedTuple

from cudabench.emulator.ops import Op, Source
from cudabench.emulator.sanitizer.control_flow import FlowGraph
from cudabench.emulator.sanitizer.dataflow import is_move
from cudabench.ptx.outline import Place
from cudabench.ptx.syntax import Register


class UnsetRegister(NamedTuple):
    register: Register
    place: Place  # where its value is first used for more than a move
    variable: str | None


def unset_registers(
    graph: FlowGraph, ops: list[Op], files: dict[int, str], names: dict[str, str]
) -> list[UnsetRegister]:
    """Those that the code of the user's own `files` may use. `names` gives the variable in a register."""
    candidates = graph.read_before_written()
    if not candidates:
        return []
    users: dict[Source, list[int]] = defaultdict(list)
    for index, op in enumerate(ops):
        for each in op.ins:
            users[each].append(index)
    found = []
    for register in candidates:
        copies = [register]
        uses = []
        for copy in copies:
            for index in users[copy]:
                if is_move(ops[index]):
                    copies += [each for each in ops[index].outs if each not in copies]
                else:
                    uses.append(index)
        sources = (ops[index].source for index in sorted(uses))
        locations = (each.location[0] for each in sources if each and each.location)
        if place := next(((files[file], line) for file, line in locations if file in files and line), None):
            variable = next((names[each.name] for each in copies if each.name in names), None)
            found.append(UnsetRegister(register, place, variable))
    return found
