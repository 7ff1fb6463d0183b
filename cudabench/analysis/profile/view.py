"""A profile's display: totals, advice, and the source with its counts."""

from typing import TYPE_CHECKING

from cudabench.analysis.profile.advice import average, divides, wasteful
from cudabench.display.view import Block, Listing, Table, Text, Title, count
from cudabench.emulator.observations import UNITS

if TYPE_CHECKING:
    from cudabench.analysis.profile.result import Counters, Profile

_ADVICE_SHOWN, _LINES_SHOWN = 6, 150
_TRAFFIC = [(shared, how) for shared in (False, True) for how in ("load", "store")]


def blocks(profile: "Profile") -> list[Block]:
    totals = profile.totals
    if not profile.blocks:
        return [Title("Nothing ran:", "warn", f"the grid of {profile._kernel} has no blocks.")]
    found: list[Block] = [
        Title("Profiled", "", f"{profile._kernel}: {count(profile.blocks, 'block')}, on the CPU.")
    ]
    if profile.sampled:
        found.append(
            Text(f"These are estimates from a sample of {count(profile.blocks_run, 'block')}.", "warn")
        )
    rows = []
    for shared, how in _TRAFFIC:
        space, unit, _ = UNITS[shared]
        if requests := totals[f"{space}_{how}_requests"]:
            cost = totals[f"{space}_{how}_{unit}"]
            figures = (
                f"{count(requests, 'request')}, {count(cost, unit[:-1])} ({average(cost, requests)} each)"
            )
            rows.append([f"{space} {how}s", figures])
    rows.append(
        ["instructions", f"{totals['instructions']:,} by warps, with {_busy(totals)} of the lanes active"]
    )
    if totals["branches"]:
        rows.append(
            ["branches", f"{totals['branches']:,}, of which {totals['divergent_branches']:,} diverge"]
        )
    rows += [[name, f"{totals[name]:,}"] for name in ("atomics", "flops") if totals[name]]
    found.append(Table([], rows))
    found += [Text(each[0].upper() + each[1:], "warn") for each in profile.advice[:_ADVICE_SHOWN]]
    if len(profile.advice) > _ADVICE_SHOWN:
        found.append(Text(f"... and {len(profile.advice) - _ADVICE_SHOWN} more in .advice.", "dim"))
    if not profile.advice:
        found.append(Text("No line wastes sectors, banks or lanes to speak of.", "good"))
    found += [_listing(profile, file, lines) for file, lines in profile.files.items() if lines]
    return [*found, Text("Draw it with .plot(), or step through it with cudabench.explore(profile).", "dim")]


def _busy(counted: "Counters") -> str:
    return f"{counted['active_lanes'] / (32 * counted['instructions']):.0%}"


def _notes(profile: "Profile", file: str, line: int, counted: "Counters") -> list[Text]:
    notes = []
    for shared, how in _TRAFFIC:
        space, unit, _ = UNITS[shared]
        if requests := counted[f"{space}_{how}_requests"]:
            each, waste = (
                average(counted[f"{space}_{how}_{unit}"], requests),
                wasteful(profile, (file, line), shared, how),
            )
            text = f"{count(requests, f'{space} {how}')} × {each} {unit[:-1] if each == '1' else unit}"
            notes.append(Text(text, "warn" if waste else "good"))
    if counted["atomics"]:
        notes.append(Text(count(counted["atomics"], "atomic"), "dim"))
    if divergent := counted["divergent_branches"]:
        text = f"the warp splits at {divergent:,} of {count(counted['branches'], 'branch', 'branches')}"
        notes.append(Text(text, "warn" if divides(counted) else "dim"))
    return notes


def _listing(profile: "Profile", file: str, lines: dict[int, "Counters"]) -> Listing:
    heaviest = sorted(lines, key=lambda line: -lines[line]["instructions"])[:_LINES_SHOWN]
    source, columns = profile._sources[file].split("\n"), 2 + any(each["flops"] for each in lines.values())
    near = {line + step for line in heaviest for step in (-1, 0, 1) if 0 < line + step <= len(source)}
    rows = []
    for line in sorted(near):
        figures, notes = ["", "", ""], []
        if (counted := lines.get(line)) and counted["instructions"]:
            figures = [
                f"{counted['instructions']:,}",
                _busy(counted),
                f"{counted['flops']:,}" * bool(counted["flops"]),
            ]
            notes = _notes(profile, file, line, counted)
        if source[line - 1].strip():
            rows.append((figures[:columns], line, source[line - 1], notes))
    return Listing(file, ["instructions", "lanes", "flops"][:columns], rows)
