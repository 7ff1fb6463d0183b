"""Notebooks that were written for nvcc, nvcc4jupyter or CUDA 12, with only our extension added."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from IPython.core.error import UsageError
from IPython.utils.capture import capture_output
from support import needs_nvcc, python

from cudabench import CompileError
from cudabench.magics import flags
from cudabench.magics.colab import ColabCells

slow = pytest.mark.slow
LINKED = pytest.mark.hardware("the program is linked to the real runtime")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[pytest.param("runtime", marks=[pytest.mark.gpu, LINKED]), "cpu"])
def where(request, monkeypatch):
    monkeypatch.setenv("CUDABENCH_PATH", request.param)
    return request.param


def cells(shell, *texts):
    """What the cells print. Errors are raised."""
    with capture_output() as shown:
        for text in texts:
            shell.run_cell(text).raise_error()
    return shown


@pytest.mark.parametrize(
    ("line", "flag", "value"),
    [
        ('-c "$options -DN={n + 1:03}"', "compiler_args", '-DS="a b" -DN=008'),
        ("$whole", "compiler_args", "-O3"),
        (
            '-c "-DA={1,2} -DB={{0}} -DC={x,y} $HOME \\$n"',
            "compiler_args",
            "-DA={1,2} -DB={{0}} -DC={x,y} $HOME \\$n",
        ),
        ("--args '$n {n}'", "args", "$n 7"),
        ("--args -${n}", "args", "-7"),
        ("--name $n.cu", "name", "7.cu"),
        (r'--input "1\n$text"', "input", '1\n\\n"it\'s"'),
    ],
)
def test_variables_in_flags(line, flag, value):
    namespace = {"options": '-DS="a b"', "n": 7, "whole": '-c "-O3"', "text": '\\n"it\'s"'}
    assert getattr(flags.parse(flags.PROGRAM, line, namespace), flag) == value


def test_an_expression_that_fails_is_named():
    with pytest.raises(UsageError, match=r"\{n / 0\} failed with ZeroDivisionError"):
        flags.parse(flags.PROGRAM, "--args {n / 0}", {"n": 1})


def test_the_old_extensions_leave_our_magics(shell, tmp_path, monkeypatch):
    (tmp_path / "nvcc_plugin.py").write_text("raise ImportError('the installed one was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    ours = shell.find_cell_magic("cuda")
    cells(shell, "%load_ext nvcc_plugin", "%load_ext nvcc4jupyter", "%reload_ext nvcc4jupyter")
    assert shell.find_cell_magic("cuda") == ours


def test_a_name_stays_in_its_folder(shell):
    with pytest.raises(UsageError, match="leads out of the folder"):
        shell.run_cell_magic("cuda", "--name ../a.cu", "int x;")
    with pytest.raises(UsageError, match="has no .cu file"):
        shell.run_cell_magic("cuda_run", "", "# nothing")
    assert os.listdir() == []


def test_a_source_is_written_as_colab_writes_it(shell):
    source = "int main() { k<<<1, 1\n>>>(); }\n"
    cells(shell, f"# from the book\n%%writefile a.cu\n{source}")
    assert Path("a.cu").read_text() == source


@pytest.mark.skipif(
    sys.platform != "linux" or os.path.exists("/content"), reason="needs Linux with no /content"
)
def test_colabs_folder_is_the_notebooks_for_building_and_running_only(tmp_path, monkeypatch):
    transform = ColabCells()
    (tmp_path / "below").mkdir()
    monkeypatch.chdir("below")
    line = "!nvcc {0}/a.cu /content/drive/b.cu -o {0}/a && {0}/a > {0}/log; rm /content/a\n"
    assert transform([line.format("/content")]) == [line.format("..")]
    for kept in ("!rm -r /content/src\n", "print('; /content/a')\n"):
        assert transform([kept]) == [kept]


@slow
@needs_nvcc
def test_arguments_and_input(shell):
    source = """#include <cstdio>
    int main(int n, char** words) {
        for (int x; scanf("%d", &x) == 1;) printf("%d,", x);
        for (int i = 1; i < n; i++) printf("[%s]", words[i]);
    }"""
    shell.user_ns["last"] = 3
    line = r"""%%cu --args "-n 'a b' $last" --input "1\n2 {last}" """
    assert cells(shell, f"# a comment\n{line}\n{source}").stdout == "1,2,3,[-n][a b][3]"
    assert "standard input, which is empty" in cells(shell, f"%%cuda\n{source}").stderr


@slow
@needs_nvcc
def test_the_old_plugins_files_and_cpp_in_a_group(shell):
    shown = cells(
        shell,
        "%%cuda --name n.h\n#define N 40",
        '%%cuda_group_save -n "more and more.cpp" -g shared\n'
        "#ifndef __CUDACC__\nint more() { return 2; }\n#endif",
        '%%cuda -n main.cu -c false\n#include <cstdio>\n#include "n.h"\n'
        'int more(); int main() { printf("=%d", N + more()); }',
        "%%cuda_run\n# any text",
        "%cuda_group_delete -g shared",
    )
    assert shown.stdout.endswith("=42") and Path("src/n.h").read_text().strip() == "#define N 40"
    with pytest.raises(CompileError, match="undefined reference to `more"):
        shell.run_cell_magic("cuda", "--name main.cu --compile true", Path("src/main.cu").read_text())


@slow
@needs_nvcc
def test_cuda_12s_signatures_and_a_retired_target(shell, where):
    source = """#include <cstdio>
    int main() {
        cudaDeviceProp found;
        int *data, clock, overlaps, mode, errors = cudaGetDeviceProperties(&found, 0);
        cudaDeviceGetAttribute(&clock, cudaDevAttrClockRate, 0);
        cudaDeviceGetAttribute(&overlaps, cudaDevAttrGpuOverlap, 0);
        cudaDeviceGetAttribute(&mode, cudaDevAttrComputeMode, 0);
        bool same = found.clockRate == clock && found.deviceOverlap == overlaps && found.computeMode == mode;
        cudaMallocManaged(&data, 4096);
        errors += cudaMemPrefetchAsync(data, 4096, 0);
        errors += cudaMemPrefetchAsync(data, 4096, cudaCpuDeviceId, NULL);
        errors += cudaMemAdvise(data, 4096, cudaMemAdviseSetPreferredLocation, 0) + cudaThreadSynchronize();
        cudaGraph_t graph;
        cudaGraphExec_t ready;
        cudaGraphNode_t nodes[2];
        size_t edges;
        cudaGraphCreate(&graph, 0);
        for (auto& node : nodes) cudaGraphAddEmptyNode(&node, graph, NULL, 0);
        errors += cudaGraphAddDependencies(graph, nodes, nodes + 1, 1);
        errors += cudaGraphGetEdges(graph, NULL, NULL, &edges);
        errors += cudaGraphInstantiate(&ready, graph, NULL, NULL, 0);
        printf("%d %d %zu %d", same, found.warpSize, edges, errors);
    }"""
    shown = cells(shell, f'%%cuda -c "-arch=sm_30 -lcudart"\n{source}')
    assert shown.stdout == "1 32 1 0" and "no longer builds for sm_30" in shown.stderr


@slow
@needs_nvcc
def test_a_kernel_that_launches_kernels_gets_rdc(shell, where):
    source = """#include <cstdio>
    __global__ void child(int n) { printf("%d", n); }
    __global__ void parent() { child<<<1, 1>>>(42); }
    int main() { parent<<<1, 1>>>(); return cudaDeviceSynchronize(); }"""
    shown = cells(shell, f"%%cuda\n{source}")
    assert shown.stdout == "42" and "-rdc=true" in shown.stderr


@slow
@needs_nvcc
def test_a_newer_gpu_lost_output_and_a_missing_library_are_explained(shell):
    source = """#include <cstdio>
    __global__ void k() {
    #if __CUDA_ARCH__ >= 900
        printf("new");
    #endif
        printf("never shown");
    }
    extern "C" int cufftPlan1d();
    int main(int count, char**) { k<<<1, 1>>>(); return count > 1 ? cufftPlan1d() : 0; }"""
    shown = cells(shell, f"%%cuda --path cpu\n{source}")
    assert "-arch=sm_90" in shown.stderr and "cudaDeviceSynchronize" in shown.stderr
    assert "lacks cufftPlan1d" in shown.stderr


@slow
@needs_nvcc
def test_shell_commands_with_no_gpu():
    notebook = [
        "%load_ext cudabench",
        "import os; os.environ['PATH'] = '/usr/local/cuda/bin:' + os.environ['PATH']",
        '%%writefile k.cu\n#include <cstdio>\n__global__ void k(int n) { printf("=%d\\n", n); }\n'
        "int main(int n, char**) { k<<<1, 1>>>(n); cudaDeviceSynchronize(); }",
        "!/usr/local/cuda-11.2/bin/nvcc k.cu -o k && nsys profile --stats true -o k ./k a b",
        "%%shell\nnvcc --version; nvprof --version; ls $(dirname $(which nvcc))",
    ]
    script = f"""from IPython import InteractiveShell
for cell in {notebook!r}: InteractiveShell.instance().run_cell(cell).raise_error()"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"CUDABENCH_PATH": "cpu"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
    )
    assert "=3" in done.stdout and done.stdout.count("nvcc means `cudabench nvcc`") == 1
    assert "nsys needs a GPU" in done.stdout and "nvprof needs a GPU" in done.stdout
    assert "Cuda compilation tools" in done.stdout and "nvidia-smi" not in done.stdout


@pytest.mark.gpu
@pytest.mark.hardware("nvcc's own program asks the driver")
@pytest.mark.skipif(sys.platform != "linux", reason="shell commands are replaced on Linux only")
def test_a_gpu_is_not_asked_about_until_a_cell_runs_a_command(tmp_path):
    (tmp_path / "sh").symlink_to("/bin/sh")
    script = """import os, shutil
from IPython import InteractiveShell
for cell in "%load_ext cudabench", "x = 1", "!true":
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
    print("cudabench-commands" in (shutil.which("nvcc") or ""))"""
    assert python(script, PATH=str(tmp_path), SHELL="/bin/sh").split() == ["False", "False", "True"]
