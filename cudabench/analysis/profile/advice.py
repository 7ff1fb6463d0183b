"""What a profile's counts mean, in plain words."""

from math import prod
from typing import TYPE_CHECKING

from cudabench.analysis.profile.trace import Request
from cudabench.display.view import count
from cudabench.emulator.observations import UNITS
from cudabench.ptx.outline import Place

if TYPE_CHECKING:
    from cudabench.analysis.profile.result import Profile


def where(profile: "Profile", place: Place) -> str:
    if not place[1]:
        return "library code"
    return f"line {place[1]}" + f" of {place[0]}" * (place[0] != profile._main)


def average(total: int, number: int) -> str:
    return f"{total / number:.1f}".removesuffix(".0")


def wasteful(profile: "Profile", place: Place, shared: bool, how: str) -> tuple[int, int, int] | None:
    """A line's requests, their cost and the least that would do, if the waste is worth a word."""
    (space, unit, _), counted = UNITS[shared], profile._trace.seen.counters.get(place, {})
    requests, cost, least = (counted.get(f"{space}_{how}_{name}", 0) for name in ("requests", unit, "least"))
    return (requests, cost, least) if cost > 1.1 * least else None


def divides(counted: dict[str, int]) -> bool:
    return counted.get("divergent_branches", 0) > 0.2 * counted.get("branches", 0)


def advise(profile: "Profile") -> list[str]:
    found: dict[object, tuple[float, str]] = {}
    for request in reversed(profile._trace.worst):
        key, line = (request.place, request.shared, request.how), where(profile, request.place)
        if request.how == "atomic":
            if len(request.addresses) > 8 and len(set(request.addresses.values())) == 1:
                what = f"{line} has a warp's lanes update one element of {request.variable} in turn"
                found[key] = 0, f"{what}. Combine their values first, and let one lane update it."
        elif waste := wasteful(profile, *key):
            requests, cost, least = waste
            verb = "takes" if request.shared else "fetches" if request.how == "load" else "writes"
            unit = f"wavefronts a shared {request.how}" if request.shared else "sectors a request"
            what = f"{line} {verb} {average(cost, requests)} {unit}; {average(least, requests)} would do"
            found[key] = cost - least, f"{what}. {_banks(request) if request.shared else _sectors(request)}"
    counters, totals = profile._trace.seen.counters, profile.totals
    busy = totals["active_lanes"] / (32 * totals["instructions"] or 1)
    for place, counted in counters.items() if busy < 0.75 else ():
        if divides(counted):
            share = counted["divergent_branches"] / counted["branches"]
            what = f"{where(profile, place)} splits the warp at {share:.0%} of its branches"
            found[place] = (
                counted["divergent_branches"] / 2,
                f"{what}. Let neighbouring threads take the same way.",
            )
    if (threads := prod(profile._config.block)) % 32:
        idle = f"a block of {threads} leaves {count(-threads % 32, 'lane')} of its last warp idle"
        found["block"] = -1, f"{idle}. Use a multiple of 32."
    return [text for _, text in sorted(found.values(), key=lambda each: -each[0])]


def _apart(request: Request) -> str:
    assert request.stride
    whole = request.stride % request.width == 0
    distance = (
        count(abs(request.stride) // request.width, "element") if whole else f"{abs(request.stride)} bytes"
    )
    return f"Neighbouring lanes are {distance} apart in {request.variable}"


def _sectors(request: Request) -> str:
    if not request.stride or abs(request.stride) > request.length:
        return f"The lanes are scattered over {request.variable}: let neighbours use neighbouring elements."
    if abs(request.stride) == request.size:
        if (rows := request.stretches) > 1:
            return f"The warp spans {rows} rows of {request.variable}: make the block wider, or pad the rows."
        return (
            f"The lanes are side by side in {request.variable}, but do not start where a 32-byte sector does."
        )
    if request.width > request.size and abs(request.stride) == request.width:
        return (
            f"Each lane uses part of a struct of {request.variable}: keep each field in an array of its own."
        )
    return f"{_apart(request)}: let threadIdx.x step through neighbouring elements."


def _banks(request: Request) -> str:
    if not request.stride or abs(request.stride) <= request.size:
        return f"Several lanes want different words of {request.variable} from one bank."
    fix = "pad each row by one element" if abs(request.stride) >= 64 else "let them use neighbouring elements"
    return f"{_apart(request)}, so they meet in the same banks: {fix}."
