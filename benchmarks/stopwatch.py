"""`bench` beside Nsight Compute's durations. Needs a GPU and ncu."""

import csv
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from problems import SOURCE
from timing import report

import cudabench

REPEATS = 5


def launches() -> dict[str, tuple[cudabench.Launch, list[Any]]]:
    program, rng, found = cudabench.compile(SOURCE), np.random.default_rng(0), {}
    data = rng.random(2**26, np.float32)
    for power in (12, 18, 20, 22, 24, 26):
        arrays = [data[: 2**power], data[: 2**power].copy(), cudabench.out(np.empty(2**power, np.float32))]
        found[f"vector add, 2^{power}"] = program["vector_add"][2**power // 256, 256], [*arrays, 2**power]
    for power in (14, 22):
        arrays = [data[: 2**power], cudabench.out(np.empty(2**power // 256, np.float32))]
        found[f"reduction, 2^{power}"] = program["reduce"][2**power // 256, 256], [*arrays, 2**power]
    for side in (64, 256, 1024, 3456):
        tiles, square = ((side // 16, side // 16), (16, 16)), data[: side * side]
        arrays = [square, square.copy(), cudabench.out(np.empty_like(square))]
        found[f"matmul, {side}"] = program["matmul"][tiles], [*arrays, side]
    found["Mandelbrot, 512²"] = (
        program["mandelbrot"][(32, 32), (16, 16)],
        [cudabench.out(np.empty(512**2, "i4")), 512],
    )
    return found


def profiled_us() -> list[float]:
    """With the caches emptied, as is ncu's default, and the clocks left alone."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        options = ["--csv", "--page=raw", "--print-units=base", "--clock-control=none", "--log-file", log]
        command = ["ncu", *options, "--metrics=gpu__time_duration.sum", sys.executable, __file__, "launch"]
        subprocess.run(command, check=True)
        _, *rows = csv.DictReader(line for line in log.read_text().splitlines() if line.startswith('"'))
    times = [float(row["gpu__time_duration.sum"].replace(",", "")) / 1000 for row in rows]
    return [statistics.median(times[start : start + REPEATS]) for start in range(0, len(times), REPEATS)]


def main() -> int:
    met = []
    for (name, (launch, args)), theirs in zip(launches().items(), profiled_us(), strict=True):
        ours = launch.bench(*args)
        apart = ours.median_us - theirs
        figures = f"{ours.median_us:,.2f} µs against {theirs:,.2f}; {apart:+.2f} µs, {apart / theirs:+.1%}"
        met.append(report(name, figures, abs(apart) <= max(1, 0.05 * theirs), "within 5% or 1 µs"))
    print(f"{ours.device}: ceilings {ours.ceiling_gbps:,.0f} GB/s and {ours.ceiling_gflops:,.0f} GFLOP/s")
    return 0 if all(met) else 1


if __name__ == "__main__" and sys.argv[1:] == ["launch"]:
    for launch, args in launches().values():
        moved = [
            each if isinstance(each, int) else cudabench.to_device(getattr(each, "_array", each))
            for each in args
        ]
        for _ in range(REPEATS):
            launch(*moved)
        cudabench.synchronize()
elif __name__ == "__main__":
    sys.exit(main())
