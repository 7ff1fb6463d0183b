"""`cudabench demo`: the whole chain from source to checked result, a step at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cudabench.analysis.probe import probe
from cudabench.api.program import Program, compile
from cudabench.devices import selection
from cudabench.errors import CompileError, CudabenchError

_HEADERS = {"scale.cuh": "#define SCALE 2.0f\n"}
_VECTOR_ADD = """\
#include "scale.cuh"
extern "C" __global__ void vector_add(const float* left, const float* right, float* output, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) output[i] = (left[i] + right[i]) * SCALE;
}
"""
_TEMPLATE = "template <typename T> __global__ void fill(T* data, T value) { data[threadIdx.x] = value; }\n"
_BROKEN = "__global__ void broken(float* data) {\n    data[0] = undeclared;\n}\n"

# True: passed. False: failed. None: could not run here.
_Verdict = tuple[bool | None, str]


@dataclass(frozen=True)
class Step:
    """One step of the demo. `passed` is None if it could not run here."""

    title: str
    passed: bool | None
    detail: str
    launches: bool


def _build() -> Program:
    return compile(_VECTOR_ADD, name="vector_add.cu", headers=_HEADERS, arch="compute_75", cache=False)


class _Demo:
    @cached_property
    def program(self) -> Program:
        return _build()

    def probe(self) -> _Verdict:
        report = probe()
        return report.nvrtc.ok, str(report)

    def compile(self) -> _Verdict:
        return "vector_add" in self.program and ".target sm_75" in self.program.ptx, str(self.program)

    def template(self) -> _Verdict:
        kernel = compile(_TEMPLATE, arch="compute_75")["fill<float>"]
        return f".entry {kernel.lowered_name}(" in kernel.ptx, f"{kernel.name} is {kernel.lowered_name}"

    def artifacts(self) -> _Verdict:
        found = [self.program.artifact(kind) for kind in ("ptx", "cubin", "ltoir")]
        distinct = {each.sha256 for each in found if each.data}
        return len(distinct) == 3, "\n".join(map(str, found))

    def repeat(self) -> _Verdict:
        hashes = [each.artifact("ptx").sha256 for each in (self.program, _build())]
        return hashes[0] == hashes[1], "\n".join(hashes)

    def launch(self, path: str) -> _Verdict:
        left, right = np.random.default_rng(0).standard_normal((2, 257), np.float32)
        launch = self.program["vector_add"][3, 128]
        expected = {"output": (left + right) * 2}
        comparison = launch.compare(left, right, np.zeros_like(left), 257, expected=expected, paths=[path])
        result = comparison.results[path]
        if not result.ran:
            # Only a path with no device behind it is excused.
            return None if result.device is None else False, result.reason or ""
        return result.max_abs_error == 0, (
            f"loaded {result.image} on {result.device}, launched, read back 257 floats\n"
            f"largest error {result.max_abs_error:g}, output SHA-256 {result.sha256['output']}"
        )

    def broken(self) -> _Verdict:
        try:
            compile(_BROKEN, name="broken.cu", arch="compute_75")
        except CompileError as error:
            return "undeclared" in error.log, error.log
        return False, "It compiled."


def steps() -> Iterator[Step]:
    """Run the steps, and yield each as it ends."""
    demo = _Demo()
    launches = {
        f"Run that PTX through the {path} path": partial(demo.launch, path) for path in selection.PATHS
    }
    plan: dict[str, Callable[[], _Verdict]] = {
        "Probe the machine": demo.probe,
        "Compile vector_add and its in-memory header for compute_75": demo.compile,
        "Find the lowered name of a template": demo.template,
        "Build three kinds of artifact": demo.artifacts,
        "Compile twice without the cache and get one PTX hash": demo.repeat,
        **launches,
        "Refuse a broken source, with a log": demo.broken,
    }
    for title, action in plan.items():
        try:
            passed, detail = action()
        except CudabenchError as error:
            passed, detail = False, str(error)
        yield Step(title, passed, detail, title in launches)
