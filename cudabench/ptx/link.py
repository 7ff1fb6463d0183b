"""A linker that merges relocatable PTX modules into one. NVIDIA's gives only machine code, which the CPU
cannot run.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from cudabench.ptx import debug_sections, outline, statements
from cudabench.ptx.statements import NAME, Statements, Symbol
from cudabench.ptx.syntax import PtxError

# What the driver and the device runtime library define. libcu++ uses an undefined function as an error.
_SYSTEM = re.compile(r"vprintf|malloc|free|__(?!\w*not_supported)\w+|(?:cuda|cnp)[A-Z]\w*")
# The names that the compiler numbers through a whole module, since its debugging information refers to them.
_NUMBERED = re.compile(r"(\$?L__(?:tmp|func_begin|func_end|info_string)|__local_depot)(\d+)")
_FILE_NUMBER = re.compile(r"((?:\.loc|\binlined_at)\s+)(\d+)")


class Unit(NamedTuple):
    """A module to link. `name` is what messages call it."""

    name: str
    ptx: str
    library: bool = False  # whether its kernels are kept only if other code launches them
    clashing: frozenset[str] = frozenset()  # names to change, if they are static, even with no clash in sight


class Linked(NamedTuple):
    ptx: str
    renamed: tuple[dict[str, str], ...]  # for each unit, the new names of its static symbols that clashed


class LinkError(PtxError):
    """A symbol has no definition, has two, or is declared otherwise than it is defined.

    `units` names the one that uses it, or the two that disagree. `places` has the file and line of its use,
    where there is line information: first the line itself, then those of the calls that inlined it.
    """

    def __init__(
        self,
        message: str,
        kind: Literal["undefined", "duplicate", "mismatch"] = "undefined",
        symbol: str = "",
        units: tuple[str, ...] = (),
        places: tuple[tuple[str, int], ...] = (),
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.symbol = symbol
        self.units = units
        self.places = places


@dataclass(frozen=True, eq=False)
class _Item:
    """A symbol's statement, with the names and file numbers that it has in the linked module."""

    symbol: Symbol
    unit: Unit


def link(
    units: Sequence[Unit], spell: Callable[[str], str] = str, *, dwarf: bool = False, partial: bool = False
) -> Linked:
    """Merge one or more modules. Raise LinkError, in whose message `spell` gives a symbol's name.

    Functions that no kernel or variable reaches are left out, so they may use what is defined nowhere.
    With `partial`, any may.

    Line information is always kept. `dwarf` also keeps what -G says of variables and types, which `check`
    reads. ptxas cannot: it takes only one table of abbreviations.
    """
    modules = [statements.split(unit.ptx) for unit in units]
    if not dwarf:
        for module in modules:
            module.target = [each for each in module.target if each != "debug"]
            module.sections = {name: text for name, text in module.sections.items() if name == ".debug_str"}
    renamed = _rename_clashes(units, modules)
    files: dict[str, int] = {}
    numbered: Counter[str] = Counter()
    items = []
    file_numbers = []
    for unit, module, names in zip(units, modules, renamed, strict=True):
        numbers = {old: files.setdefault(file, len(files) + 1) for old, file in sorted(module.files.items())}
        file_numbers.append(numbers)
        _rewrite(module, names | _renumber_labels(module, numbered), numbers)
        items += [_Item(symbol, unit) for symbol in module.symbols]
    file_table = [f"\t.file\t{number} {file}" for file, number in files.items()]

    chosen = _resolve(items, spell)
    kept = _reachable(chosen)
    if not partial:
        _check_defined(kept, outline.files("\n".join(file_table)), spell)
    code = _code(items, kept)
    parts = [_header(modules), *code, *file_table, *_sections(modules, file_numbers, items, kept)]
    return Linked("\n".join(parts) + "\n", renamed)


def kept_apart(name: str, unit: int) -> str:
    """Return the name that a static symbol of the unit with this index gets if its own is taken."""
    return f"{name}${unit}"


def _rename_clashes(units: Sequence[Unit], modules: list[Statements]) -> tuple[dict[str, str], ...]:
    """Give a new name to each static symbol whose name another module also uses."""
    taken = {symbol.name for module in modules for symbol in module.symbols if symbol.linkage}
    renamed = []
    for index, module in enumerate(modules):
        own = {symbol.name for symbol in module.symbols if not symbol.linkage}
        names = {}
        for name in sorted(own & (taken | units[index].clashing)):
            names[name] = kept_apart(name, index)
            while names[name] in taken or names[name] in own:
                names[name] += "$"
        taken |= own | set(names.values())
        renamed.append(names)
    return tuple(renamed)


def _renumber_labels(module: Statements, used: Counter[str]) -> dict[str, str]:
    """Continue the numbering of the modules before this one, which `used` counts."""
    texts = [*(symbol.text for symbol in module.symbols), module.sections.get(".debug_str", "")]
    starts = used.copy()
    names = {}
    for stem, number in {label for text in texts for label in _NUMBERED.findall(text)}:
        names[stem + number] = f"{stem}{starts[stem] + int(number)}"
        used[stem] = max(used[stem], starts[stem] + int(number) + 1)
    return names


def _rewrite(module: Statements, names: dict[str, str], files: dict[int, int]) -> None:
    def rewritten(text: str) -> str:
        text = NAME.sub(lambda name: names.get(name[0], name[0]), text)
        return _FILE_NUMBER.sub(lambda place: f"{place[1]}{files.get(int(place[2]), 0)}", text)

    module.symbols = [
        replace(each, name=rewritten(each.name), head=rewritten(each.head), text=rewritten(each.text))
        for each in module.symbols
    ]
    module.sections = {name: rewritten(text) for name, text in module.sections.items()}


def _resolve(items: list[_Item], spell: Callable[[str], str]) -> dict[str, _Item]:
    """Choose for each name its one strong definition, or else the first weak one, or else a declaration."""

    def strength(item: _Item) -> int:
        if not item.symbol.defined:
            return 0
        return 1 if item.symbol.linkage in ("weak", "common") else 2

    chosen: dict[str, _Item] = {}
    for item in items:
        name = item.symbol.name
        best = chosen.setdefault(name, item)
        if best is not item and strength(best) == strength(item) == 2:
            raise LinkError(
                f"{spell(name)} is defined both in {best.unit.name} and in {item.unit.name}. Keep one "
                "definition and only declare it in the other, or make it static or inline.",
                "duplicate",
                name,
                (best.unit.name, item.unit.name),
            )
        if strength(item) > strength(best):
            chosen[name] = item
    for item in items:
        name = item.symbol.name
        best = chosen[name]
        if best.symbol.defined and not _agree(item.symbol, best.symbol):
            raise LinkError(
                f"{spell(name)} is declared in {item.unit.name} with another type or memory space than its "
                f"definition in {best.unit.name} has. Make the two agree.",
                "mismatch",
                name,
                (item.unit.name, best.unit.name),
            )
    return chosen


def _agree(declared: Symbol, defined: Symbol) -> bool:
    return declared.kind == defined.kind and declared.sizes in (defined.sizes, [None])


def _reachable(chosen: dict[str, _Item]) -> dict[str, tuple[_Item, _Item]]:
    """Return the kernels, the variables and all that they use, each with the first item that uses it."""
    roots = [
        item
        for item in chosen.values()
        if item.symbol.defined
        and item.symbol.kind != "func"
        and not (item.symbol.kind == "entry" and item.unit.library)
    ]
    kept = {item.symbol.name: (item, item) for item in roots}
    for user in roots:  # which grows meanwhile
        for name in user.symbol.mentions:
            if name in chosen and name not in kept:
                kept[name] = (chosen[name], user)
                roots.append(chosen[name])
    return kept


def _check_defined(
    kept: dict[str, tuple[_Item, _Item]], files: dict[int, str], spell: Callable[[str], str]
) -> None:
    for name, (item, user) in kept.items():
        is_dynamic_shared = item.symbol.kind == "shared" and item.symbol.sizes == [None]
        if item.symbol.defined or is_dynamic_shared or (item.symbol.is_function and _SYSTEM.fullmatch(name)):
            continue
        raise LinkError(
            f"{spell(name)} is used in {user.unit.name}, but is defined nowhere.",
            "undefined",
            name,
            (user.unit.name,),
            _places_of_use(name, user.symbol.text, files),
        )


def _places_of_use(name: str, function: str, files: dict[int, str]) -> tuple[tuple[str, int], ...]:
    """Return the source line at which a function's PTX first uses a symbol, and those that inlined it."""
    use = next((each.start() for each in NAME.finditer(function) if each[0] == name), 0)
    return tuple((files.get(file, ""), line) for file, line in outline.places_before(function, use))


def _header(modules: list[Statements]) -> str:
    version = max(module.version for module in modules)
    targets = [module.target[0] for module in modules]
    target = max(targets, key=lambda each: (int("0" + "".join(filter(str.isdigit, each))), each))
    options = dict.fromkeys(option for module in modules for option in module.target[1:])
    pragmas = dict.fromkeys(pragma for module in modules for pragma in module.pragmas)
    lines = [
        f".version {'.'.join(map(str, version))}",
        f".target {', '.join([target, *options])}",
        ".address_size 64",
        *pragmas,
    ]
    return "\n".join(lines) + "\n"


def _code(items: list[_Item], kept: dict[str, tuple[_Item, _Item]]) -> list[str]:
    """Return the statements in an order in which every name is declared before it is used."""
    chosen = {name: item.symbol for name, (item, _) in kept.items()}
    symbols = [item.symbol for item in items if item.symbol.name in chosen]
    functions = [each for each in symbols if each.is_function]
    prototypes = {
        each.name: f"{chosen[each.name].head}\n;"
        for each in functions
        if not each.defined or each is not chosen[each.name]
    }
    variables = {each.name: chosen[each.name] for each in symbols if not each.is_function}
    bodies = [each.text for each in functions if each.defined and each is chosen[each.name]]
    return [*prototypes.values(), *_in_order_of_use(variables), "", *bodies]


def _in_order_of_use(variables: dict[str, Symbol]) -> Iterable[str]:
    """Return the variables' statements, each after those of the variables whose addresses it holds."""
    ordered: dict[str, str] = {}
    started = set()
    pending = list(reversed(variables))
    while pending:
        name = pending[-1]
        started.add(name)
        needed = [each for each in variables[name].mentions if each in variables and each not in started]
        if needed:
            pending += needed
        else:
            ordered.setdefault(pending.pop(), variables[name].text)
    return ordered.values()


def _sections(
    modules: list[Statements],
    file_numbers: list[dict[int, int]],
    items: list[_Item],
    kept: dict[str, tuple[_Item, _Item]],
) -> list[str]:
    """Return the joined debug sections. As in any linker, what was left out gets the address zero."""
    present = {name for item, _ in kept.values() for name in item.symbol.mentions}
    absent = {name for item in items for name in item.symbol.mentions} - present
    joined: dict[str, str] = {}
    for module, numbers in zip(modules, file_numbers, strict=True):
        sections = {
            section: NAME.sub(lambda name: "0" if name[0] in absent else name[0], text)
            if section != ".debug_str"
            else text
            for section, text in module.sections.items()
        }
        debug_sections.append(joined, sections, numbers)
    return [f"\t.section\t{name}\n\t{{{text}}}" for name, text in joined.items()]
