"""`check` and `profile` beside a plain run on the cpu path, which has all the cores. Needs no GPU."""

import sys
from functools import partial

import numpy as np
from problems import SOURCE, problems
from timing import medians, peak_memory, report

import cudabench


def million_threads(program: cudabench.Program) -> bool:
    count = 2**20
    data, sums = np.ones(count, np.float32), np.zeros(count // 256, np.float32)
    assert program["vector_add"][count // 256, 256].check(
        data, data.copy(), cudabench.out(data.copy()), count
    )
    assert program["reduce"][count // 256, 256].check(data, cudabench.out(sums), count)
    return peak_memory("checking a million threads")


def main() -> int:
    program = cudabench.compile(SOURCE)
    met = [million_threads(program)]
    for name, (grid, block, args) in problems().items():
        launch = program[name][grid, block]
        assert launch.check(*args) and launch.profile(*args).totals["global_store_requests"]
        contenders = {"check": launch.check, "profile": launch.profile, "plain": partial(launch, path="cpu")}
        times = medians({label: partial(call, *args) for label, call in contenders.items()}, rounds=7)
        ratios = {label: times[label] / times["plain"] for label in ("check", "profile")}
        figures = ", ".join(f"{label} {ratio:.1f}×" for label, ratio in ratios.items())
        figures = f"plain {times['plain'] * 1e3:.0f} ms, {figures}"
        met.append(report(name, figures, max(ratios.values()) <= 15, "at most 15×"))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
