"""The side-by-side panel of a comparison."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from cudabench.analysis.bench.view import summary
from cudabench.analysis.compare.difference import Difference
from cudabench.analysis.compare.path_result import PathResult, checks, mismatches
from cudabench.display import view
from cudabench.display.view import Block, Code, Picture, Table, Text, Title, Tone

if TYPE_CHECKING:
    from cudabench.display.figure import Figure

_TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "unchecked": "warn", "not run": "dim"}
_NONE = Text("–", "dim")


def blocks(
    kernel: str, paths: Mapping[str, PathResult], ok: bool, draw: Callable[[], "Figure"]
) -> list[Block]:
    results = list(paths.values())
    ran = [each for each in results if each.ran]
    rows: list[list[str | Text]] = []

    def row(label: str, cell: Callable[[PathResult], str | Text | None]) -> None:
        if any(cells := [cell(each) for each in results]):
            rows.append([Text(label, "dim"), *(each or _NONE for each in cells)])

    row("result", lambda each: Text(each.status, _TONES[each.status]))
    row("why", lambda each: each.reason)
    row("device", lambda each: each.device)
    row("image", lambda each: each.image)
    row("load", lambda each: _step(each.loaded))
    row("launch", lambda each: _step(each.launched))
    row("read-back", lambda each: _step(each.ran))
    row("time (one launch)", _time)
    row("time (median)", lambda each: summary(each.timing) if each.timing else None)
    for name in ran[0].outputs if ran else ():
        _output_rows(row, name)
    found: list[Block] = [_title(kernel, paths, ok), Table(["", *paths], rows)]
    if tolerances := _tolerances(paths):
        found.append(Text(tolerances, "dim"))
    if mismatches(paths):
        found.append(Picture(draw, "Where the outputs differ"))
    if printed := next((each for each in results if each.stdout), None):
        found += [Text(f"Printed on the {printed.path} path:", "dim"), Code(printed.stdout[:4000])]
    return found


def _output_rows(row: Callable[[str, Callable[[PathResult], str | Text | None]], None], name: str) -> None:
    def worst_other(result: PathResult) -> Difference | None:
        others = [by_name[name] for by_name in result.against_paths.values()]
        return max(others, key=lambda each: (each.count, each.max_abs_error), default=None)

    row(f"{name}: SHA-256", lambda each: Text(each.sha256[name][:16] + "…", mono=True) if each.ran else None)
    row(f"{name}: against expected", lambda each: _verdict(each.against_expected.get(name)))
    row(f"{name}: between paths", lambda each: _verdict(worst_other(each)))


def _step(done: bool) -> Text:
    return Text("yes") if done else Text("no", "dim")


def _time(result: PathResult) -> str | None:
    if result.time_us is None:
        return None
    return (
        f"{result.time_us / 1000:,.2f} ms on the CPU\n(not a GPU time)"
        if result.path == "cpu"
        else f"{result.time_us:,.1f} µs"
    )


def _verdict(found: Difference | None) -> Text | None:
    if not found:
        return None
    error = f"largest error {found.max_abs_error:.3g}"
    if found.first_index is None:
        return Text(f"{error}\n0 mismatches")
    first = f"first at {list(found.first_index)}: {found._example}"
    return Text(
        f"{error}\n{view.count(found.count, 'mismatch', 'mismatches')} of {found._where.size:,}\n{first}",
        "bad",
    )


def _title(kernel: str, paths: Mapping[str, PathResult], ok: bool) -> Title:
    results = paths.values()

    def having(*statuses: str) -> str:
        return " and ".join(
            ", ".join(each.path for each in results if each.status in statuses).rsplit(", ", 1)
        )

    if ok:
        what = "the expected values" if any(each.against_expected for each in results) else "the same outputs"
        return Title("Passed:", "good", f"{kernel} gives {what} on {having('passed')}.")
    if having("failed"):
        return Title("Failed:", "bad", f"{kernel} on {having('failed')}.")
    if mismatches(paths):
        return Title("Failed:", "bad", f"{kernel} differs between the paths by more than the tolerance.")
    if having("passed"):
        return Title("Incomplete:", "bad", f"{kernel} did not run on {having('not run')}, as was asked.")
    if having("unchecked"):
        fix = "Give expected={name: array}." if any(each.outputs for each in results) else "It has no output."
        return Title("Nothing compared:", "warn", f"{kernel} ran on {having('unchecked')}. {fix}")
    return Title("Nothing compared:", "warn", f"{kernel} ran on no path.")


def _tolerances(paths: Mapping[str, PathResult]) -> str:
    used: dict[str, str] = {}
    for output, _, each in checks(paths):
        rule = "exact"
        if each.tolerance:
            rule = f"rtol {each.tolerance[0]:g}, atol {each.tolerance[1]:g}, NaN equals NaN"
        used.setdefault(output, rule)
    return "Tolerance. " + "; ".join(f"{name}: {rule}" for name, rule in used.items()) + "." if used else ""
