"""The disk cache."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import VECTOR_ADD, python

import cudabench

SOURCE = '#include "n.h"\ntemplate <int M> __global__ void t() {}\n__global__ void k(int* x) { *x = N; }'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDABENCH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_hit_is_the_same_program():
    first, second = (cudabench.compile(VECTOR_ADD + "__global__ void w() { int unused; }") for _ in range(2))
    assert (first.cached, second.cached) == (False, True)
    assert (first.to_dict(), first.log) == (second.to_dict(), second.log)
    assert first.artifact("cubin") == second.artifact("cubin")


@pytest.mark.parametrize(
    "change",
    [
        {"source": SOURCE + " "},
        {"name": "other.cu"},
        {"headers": {"n.h": "#define N 2"}},
        {"defines": {"A": 1}},
        {"options": ["--use_fast_math"]},
        {"arch": "sm_86"},
        {"templates": ["t<1>"]},
        {"cache": False},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_input_is_in_the_key(change):
    base = {"source": SOURCE, "headers": {"n.h": "#define N 1"}, "arch": "sm_80"}
    cudabench.compile(**base)
    assert not cudabench.compile(**base | change).cached
    assert cudabench.compile(**base | {"headers": base["headers"] | {"unused.h": ""}}).cached


def test_files_are_in_the_key_even_nested_or_newly_shadowing(tmp_path):
    folders = [tmp_path / "first", tmp_path / "second"]
    for each in folders:
        each.mkdir()
    (folders[1] / "n.h").write_text("#include <inner.h>")
    for value, place in ((111, folders[1]), (222, folders[1]), (333, folders[0])):
        (place / "inner.h").write_text(f"#define N {value}")
        assert f", {value};" in cudabench.compile(SOURCE, include_dirs=folders).ptx


@pytest.mark.slow
def test_the_compiler_and_its_headers_are_in_the_key(tmp_path, monkeypatch):
    nvrtc = Path(cudabench.probe().nvrtc.file)
    source = "#include <extra.h>\n__global__ void k(int* x) { *x = N; }"
    cudabench.compile(VECTOR_ADD)
    shutil.copytree(
        nvrtc.parent, tmp_path / "lib", ignore=lambda _, names: [n for n in names if "nvrtc" not in n]
    )
    (tmp_path / "include").mkdir()
    (tmp_path / "include/nvrtc.h").touch()
    monkeypatch.setenv("CUDABENCH_NVRTC", str(tmp_path / "lib" / nvrtc.name))
    assert not cudabench.compile(VECTOR_ADD).cached
    for value in (111, 2222):
        (tmp_path / "include/extra.h").write_text(f"#define N {value}")
        assert f", {value};" in cudabench.compile(source).ptx


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"?!" + data[101:]]
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    ptx = cudabench.compile(VECTOR_ADD).ptx
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    rebuilt = cudabench.compile(VECTOR_ADD)
    assert (rebuilt.cached, rebuilt.ptx) == (False, ptx)
    assert cudabench.compile(VECTOR_ADD).cached


def test_it_is_bounded_and_deletes_only_its_own_files(folder, monkeypatch):
    monkeypatch.setenv("CUDABENCH_CACHE_MIB", "0.01")
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    for n in range(8):
        cudabench.compile(VECTOR_ADD, defines={"N": n})
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 0.01 * 2**20
    assert (folder / "notes.txt").exists()
    assert [cudabench.compile(VECTOR_ADD, defines={"N": n}).cached for n in (7, 0)] == [True, False]


def test_a_folder_that_cannot_be_made_does_no_harm(folder):
    folder.write_text("a file is in the way")
    assert "vector_add" in cudabench.compile(VECTOR_ADD)


@pytest.mark.slow
def test_several_processes_at_once(folder):
    code = """if True:
        import cudabench
        for n in list(range(4)) * 3:
            print(cudabench.compile(f"__global__ void k{n}() {{}}").artifact("cubin").sha256)
    """
    with ThreadPoolExecutor(3) as threads:
        assert len(set(threads.map(python, [code] * 3))) == 1
    assert len(list(folder.iterdir())) == 4
