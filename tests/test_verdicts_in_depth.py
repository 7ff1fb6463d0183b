"""What compare, tune and Exercise notice beyond the values, and their arguments that hold several arrays."""

import functools

import numpy as np
import pytest

import cudabench
from cudabench import ArgumentError, out
from cudabench.analysis.compare import spot_check

# Every case gives y = 2 x, if it is lucky.
SOURCE = """#ifndef CASE
#define CASE 0
#endif
__global__ void k(const float* x, float* y, int n) {
    __shared__ float s[64];
    int t = threadIdx.x, b = blockIdx.x, i = b * 64 + t;
    if (i >= n) return;
    s[t] = x[i];
    if (CASE == 1 && b == 37) s[t ^ 1] = s[t ^ 1] + 0 * x[0];
    float parts[2], spare[2] = {};
    for (int j = 0; j < (CASE == 2 ? 3 : 2); ++j) parts[j] = x[i];
    y[i] = parts[0] + parts[1] + spare[0] + 0 * s[t];
    if (CASE == 3) const_cast<float*>(x)[i] = 0;
}
__global__ void rows(const float* const* from, float** to) {
    to[blockIdx.x][threadIdx.x] = 2 * from[blockIdx.x][threadIdx.x];
}
__global__ void root(const float* x, float* y) { y[threadIdx.x] = sqrtf(x[threadIdx.x]); }
"""
N = 100 * 64
X = np.arange(1, N + 1, dtype="f4")


@functools.cache
def program(case=0):
    return cudabench.compile(SOURCE, defines={"CASE": case})


def compare(case):
    return program(case)["k"][100, 64].compare(X, out(X.copy()), N, expected={"y": 2 * X}, paths=["cpu"])


def tune(**options):
    options = {"expected": {"y": 2 * X}, "block": 64, "size": N, "path": "cpu"} | options
    return cudabench.tune(program()["k"], X, out(X.copy()), N, **options)


@pytest.mark.slow
def test_a_sweep_ranks_no_variant_with_a_bug_that_the_values_hide():
    right, race, overrun, cast = tune(defines={"CASE": [0, 1, 2, 3]}).results
    assert (right.status, right.notes) == ("ok", ())
    assert {race.status, overrun.status, cast.status} == {"wrong"}
    assert "race" in race.reason and "block (37, 0, 0)" in race.reason
    assert "parts[2]" in overrun.reason
    assert "changes its input x[0]" in cast.reason


@pytest.mark.parametrize(("case", "words"), [(1, "race"), (2, "parts[2]"), (3, "casts away const")])
def test_a_comparison_notes_a_bug_that_the_values_hide(case, words):
    comparison = compare(case)
    assert comparison and [words in each for each in comparison.notes] == [True]
    assert list(comparison.results["cpu"].outputs) == ["y"]


def test_blocks_that_were_left_out_are_a_note(monkeypatch):
    assert compare(0).notes == ()
    monkeypatch.setattr(spot_check, "_WORK", 3000)
    assert "Only some blocks" in compare(0).notes[0]


def test_a_match_that_shows_little_has_a_note():
    launch = program()["root"][1, 8]
    y = out(np.empty(8, "f4"))
    assert "is NaN" in launch.compare(-X[:8], y, expected={"y": np.full(8, np.nan)}, paths=["cpu"]).notes[0]
    x = np.array([1] + [1e-8] * 7, "f4")
    wrong = launch.compare(x, y, expected={"y": [1] + [3e-4] * 7}, atol=1e-3, paths=["cpu"])
    assert "off by over 10%" in wrong.notes[0]
    assert not launch.compare(x, y, expected={"y": np.sqrt(x)}, atol=1e-3, paths=["cpu"]).notes


def test_a_list_of_arrays_is_compared_item_by_item():
    given = [X[:8], X[8:16]]

    def compared(expected):
        results = out([np.empty(8, "f4"), np.empty(8, "f4")])
        return program()["rows"][2, 8].compare(given, results, expected={"to": expected}, paths=["cpu"])

    assert compared([2 * X[:8], 2 * X[8:16]])
    assert compared(2 * X[:16].reshape(2, 8))
    assert compared([None, 2 * X[8:16]])
    wrong = compared([2 * X[:8], X[8:16]]).results["cpu"].against_expected
    assert (wrong["to[0]"].count, wrong["to[1]"].count) == (0, 8)
    with pytest.raises(ArgumentError, match=r"nothing for to\[1\]"):
        compared([2 * X[:8]])


def test_an_exercise_takes_lists():
    def exercise(factor):
        return cudabench.Exercise(
            lambda a: [factor * each for each in a],
            lambda rng, n: {"a": list(rng.random((2, n), "f4")), "b": [out(np.empty(n, "f4")) for _ in "ab"]},
            launch=lambda n: (2, n),
            sizes=[5],
        )

    assert exercise(2).attempt(program()["rows"])
    assert "to[0][0] is" in exercise(3).attempt(program()["rows"]).message


def inputs(rng, n):
    return {"x": rng.random(n, "f4"), "y": out(np.empty(n, "f4")), "n": n}


def test_an_exercise_tries_a_size_that_fills_its_blocks():
    source = """__global__ void k(const float* x, float* y, int n) { int i = blockIdx.x * 128 + threadIdx.x;
        if (blockIdx.x + 1 < gridDim.x || threadIdx.x < n % 128) y[i] = x[i]; }"""
    exercise = cudabench.Exercise(lambda x: x, inputs, launch=lambda n: ((n + 127) // 128, 128))
    assert "never written" in exercise.attempt(cudabench.compile(source)["k"]).message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": lambda n: {}}, r"inputs takes \(n\), and is called with \(rng, size\)"),
        ({"launch": lambda: (1, 1)}, r"launch takes \(\)"),
        ({"limits": {"atomics": lambda a, b: 0}}, "The limit on atomics takes"),
        ({"limits": {"atomics": lambda n: None}}, "gave None at size 1"),
        ({"limits": {"atomics": float("nan")}}, "Give a number"),
        ({}, "An answer that is a function takes"),
    ],
)
def test_an_exercises_functions_must_fit(options, words):
    answer = (lambda n: program()["k"][16, 64]) if options else (lambda: None)
    with pytest.raises(ArgumentError, match=words):
        cudabench.Exercise(**{"reference": lambda x: 2 * x, "inputs": inputs} | options).attempt(answer)


def test_a_sweeps_functions_must_fit():
    assert tune(size=lambda block, /: N, check=False).best
    for options, words in [({"size": max}, "no names"), ({"where": "CASE > 1"}, "Give a function")]:
        with pytest.raises(ArgumentError, match=words):
            tune(**options)
