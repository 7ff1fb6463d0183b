"""The substitute's codes, attributes and cuBLAS against what NVIDIA's libraries printed on an H200.

CUDABENCH_RECORD=1 pytest -m gpu records them again, on a machine with one sm_90 card.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import needs_nvcc

FOLDER = Path(__file__).parent / "runtime_calls"
PROGRAMS = {each.stem: "runtime" for each in FOLDER.glob("*.cuh")} | {
    name: name for name in ("cublas", "cublas_legacy")
}

pytestmark = [pytest.mark.slow, needs_nvcc]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @functools.cache
    def build(name):
        program = tmp_path_factory.mktemp(name) / name
        libraries = ["-lcublas"] if name.startswith("cublas") else []
        command = ["nvcc", "-w", "-arch=sm_90", FOLDER / f"{name}.cu", *libraries, "-o", program]
        subprocess.run([sys.executable, "-m", "cudabench", *command], check=True)
        return program

    return build


def printed(program, family, path):
    environment = os.environ | {"CUDABENCH_PATH": path}
    return subprocess.run([program, family], env=environment, capture_output=True, text=True).stdout


@pytest.mark.parametrize("family", sorted(PROGRAMS))
def test_the_substitute_prints_what_a_gpu_did(family, built):
    assert printed(built(PROGRAMS[family]), family, "cpu") == (FOLDER / f"{family}.txt").read_text()


@pytest.mark.gpu
@pytest.mark.hardware("the program is linked to the real libraries")
@pytest.mark.parametrize("family", sorted(PROGRAMS))
def test_a_gpu_still_prints_the_recording(family, built):
    program = built("runtime")
    if "p.major = 9\n" not in printed(program, "attributes", "runtime"):
        pytest.skip("the recording is of an sm_90 card")
    text = printed(built(PROGRAMS[family]), family, "runtime")
    if os.environ.get("CUDABENCH_RECORD"):
        (FOLDER / f"{family}.txt").write_text(text)
    assert text == (FOLDER / f"{family}.txt").read_text()
