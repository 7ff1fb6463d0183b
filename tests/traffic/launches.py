"""The launches. To record them again on a GPU: PYTHONPATH=tests python -m traffic.launches"""

import csv
import functools
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import cudabench

RECORDING = Path(__file__).with_name("recording.json")
METRICS = {
    "global_load_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "global_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "global_store_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
    "global_store_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "shared_load_requests": "smsp__inst_executed_op_shared_ld.sum",
    "shared_load_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum",
    "shared_store_requests": "smsp__inst_executed_op_shared_st.sum",
    "shared_store_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum",
}
WIDE = ["double", "float4"]
TYPES = ["char", "short", "float", *WIDE]
# Types of up to 32 bits hold few surprises, and get only these patterns.
NARROW = ["stride 0", "stride 1", "stride 2", "stride 32", "shifted", "random half below 1024"]
# Kernel, grid, block, dynamic shared bytes and n.
KERNELS = [
    ("interleaved_sum", 3, 256, 1024, 0),
    ("sequential_sum", 3, 256, 2048, 0),
    *(
        (f"transpose<{kind}, {pad}>", (2, 2), (16, 16), 0, 32)
        for kind in ("__half", "float", "double", "float4")
        for pad in (0, 1)
    ),
    ("naive_matmul", (3, 3), (16, 16), 0, 37),
    ("array_of_structs", 3, 100, 0, 257),
    ("ragged_rows", 2, 48, 0, 13),
    ("histogram", 2, 128, 0, 1000),
    ("two_arrays", 1, 32, 0, 3),
    *(("async_copy", 1, 128, 0, n) for n in (1, 2)),
    *(("load_matrix", 1, 32, 0, n) for n in (1, 2, 8)),
]


def patterns():
    lanes, dice = np.arange(32), random.Random(0)

    def drawn(below):
        return np.array([int(dice.random() * below) for _ in lanes])

    found = {f"stride {n}": lanes * n for n in (0, 1, 2, 3, 4, 8, 16, 17, 32)}
    found |= {f"lane / {n}": lanes // n for n in (2, 3, 4, 8, 16)}
    found |= {f"lane % {n}": lanes % n for n in (2, 3, 4, 8, 16)}
    found |= {f"lane / {n} * 16": lanes // n * 16 for n in (2, 4, 8, 16)}
    found |= {"shifted": lanes + 1, "reversed": 31 - lanes, "twins two apart": lanes // 4 * 2 + lanes % 2}
    for n in (1, 2, 8, 9, 16, 17, 24):
        found[f"first {n}"] = np.where(lanes < n, lanes, -1)
    for n in (2, 3, 4, 8, 16):
        found[f"one in {n}"] = np.where(lanes % n == 0, lanes, -1)
        found[f"one in {n}, packed"] = np.where(lanes % n == 0, lanes // n, -1)
    found["last 8"] = np.where(lanes >= 24, lanes, -1)
    found["twins in one half"] = np.where(lanes < 16, lanes // 2, lanes)
    found["each half its twins"] = np.where(lanes < 16, lanes // 2, lanes // 4 * 2 + lanes % 2)
    for below in (4, 16, 64, 1024):
        found[f"random below {below}"] = drawn(below)
        found[f"random twins below {below}"] = drawn(below)[lanes & ~1]
        found[f"random twins two apart below {below}"] = drawn(below)[lanes & ~2]
        found[f"random half below {below}"] = np.where(drawn(2), drawn(below), -1)
        found[f"random few below {below}"] = np.where(drawn(6), -1, drawn(below))
    return found


@functools.cache
def program():
    instances = [name for name, *_ in KERNELS if "<" in name] + [f"pattern<{kind}>" for kind in TYPES]
    return cudabench.compile(Path(__file__).with_name("kernels.cu"), arch="sm_90", templates=instances)


def launches():
    """Each launch with its arguments, by name."""

    def arrays(kernel):
        return [np.zeros(4096, each.dtype) for each in kernel.parameters if each.name in "xy"]

    found = {}
    for kind in TYPES:
        kernel = program()[f"pattern<{kind}>"]
        for name, index in patterns().items():
            if kind in WIDE or name in NARROW:
                found[f"{kind}, {name}"] = kernel[1, 32], [index.astype(np.int32), *arrays(kernel)]
    for name, grid, block, shared, n in KERNELS:
        found[f"{name}, n = {n}"] = program()[name][grid, block, shared], [*arrays(program()[name]), n]
    return found


def record():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.csv")
        options = ["--csv", "--page=raw", "--clock-control=none", "--target-processes=all", "--log-file", log]
        metrics = [
            "--cache-control=none",
            "--metrics",
            ",".join(METRICS.values()),
        ]
        subprocess.run(["ncu", *options, *metrics, sys.executable, "-m", __spec__.name, "launch"], check=True)
        _, *rows = csv.DictReader(line for line in log.read_text().splitlines() if line.startswith('"'))
    version = subprocess.run(["ncu", "--version"], capture_output=True, text=True).stdout.splitlines()[-1]
    found = {"recorded on": f"{cudabench.probe().devices[0].name}, Nsight Compute {version}"}
    for name, row in zip(launches(), rows, strict=True):
        found[name] = [int(float(row[metric].replace(",", ""))) for metric in METRICS.values()]
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in found.items())
    RECORDING.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__" and sys.argv[1:] == ["launch"]:
    for launch, args in launches().values():
        launch(*args, path="driver")
elif __name__ == "__main__":
    record()
