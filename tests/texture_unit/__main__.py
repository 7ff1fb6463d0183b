"""Record the cases on a GPU: PYTHONPATH=tests python -m texture_unit"""

from pathlib import Path

import numpy as np

import cudabench
from texture_unit import on_gpu
from texture_unit.cases import FAMILIES
from texture_unit.kernels import source

recorded = {}
for family, make in FAMILIES.items():
    cases = list(make())
    program = cudabench.compile(source(case.opcode for case in cases))
    recorded[family] = np.concatenate(
        [on_gpu.run(program, case).reshape(-1).view(np.uint8) for case in cases]
    )
np.savez_compressed(Path(__file__).with_name("recording.npz"), **recorded)
