"""`cudabench nvcc`: nvcc's command line, and the programs that it gives."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import needs_nvcc

from cudabench import cli
from cudabench.compiler import command_line, nvcc
from cudabench.executables import architectures

pytestmark = [pytest.mark.slow, needs_nvcc]

LINKED = pytest.mark.hardware("the program is linked to the real runtime")
PROGRAM = r"""
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <unistd.h>
__global__ void twice(int* value, long at) { value[at] *= 2; }
int main(int count, char** words) {
    std::string what = words[1];
    int value = 0, *on_device;
    if (what == "read" && scanf("%d", &value) != 1) return 9;
    cudaMalloc(&on_device, 4), cudaMemcpy(on_device, &value, 4, cudaMemcpyHostToDevice);
    twice<<<1, what == "wide" ? 2048 : 1>>>(on_device, what == "stray" || what == "asked" ? 1L << 32 : 0);
    cudaError_t error = cudaMemcpy(&value, on_device, 4, cudaMemcpyDeviceToHost);
    if (what == "asked") puts(cudaGetErrorName(error));
    if (what == "read") return printf("%d %s", value, words[2]), 3;
    if (what == "again") return system((std::string("'") + words[0] + "' wide").c_str()) != 0;
    if (what == "touch") return *on_device;
    if (what == "wait") signal(SIGUSR1, [](int) { _exit(42); }), puts("ready"), fflush(stdout), sleep(60);
}
"""


def build(*words):
    assert cli.main(["nvcc", *map(str, words)]) == 0


def run(*words, **options):
    return subprocess.run(words, capture_output=True, text=True, timeout=100, **options)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """One build serves both kinds of machine."""
    folder = tmp_path_factory.mktemp("a folder")
    (folder / "my twice.cu").write_text(PROGRAM)
    build(folder / "my twice.cu", "-o", folder / "twice", "-lcudart", "-arch=native")
    return str(folder / "twice")


@pytest.fixture(params=[pytest.param("runtime", marks=[pytest.mark.gpu, LINKED]), "cpu"])
def where(request, monkeypatch):
    monkeypatch.setenv("CUDABENCH_PATH", request.param)
    return request.param


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_program_keeps_its_input_arguments_and_status(program, where, tmp_path):
    (tmp_path / "random.py").write_text("raise SystemExit('hid the standard module')")
    done = run(program, "read", "two 'words'", input="21\n", env={"CUDABENCH_PATH": where, **_libraries()})
    assert (done.stdout, done.stderr, done.returncode) == ("42 two 'words'", "", 3)


def _libraries():
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


def test_an_error_that_the_program_ignores_is_told(program, where):
    stray, wide, asked = (run(program, what) for what in ("stray", "wide", "asked"))
    assert (stray.returncode, wide.returncode, asked.returncode) == (1, 0, 0)
    assert "did not check" in wide.stderr and asked.stdout == "cudaErrorIllegalAddress\n"
    assert ("my twice.cu, line 7" if where == "cpu" else "illegal memory access") in stray.stderr


def test_variables_may_hide_the_c_librarys_functions(monkeypatch):
    monkeypatch.setenv("CUDABENCH_PATH", "cpu")
    Path("names.cu").write_text("""#include <cstdio>
        #include <thread>
        float signal[4], stat, raise, shutdown;
        __global__ void fill(int* data) { *data = 7; }
        int main(int count, char**) {
            int *data, value;
            std::thread([&] { cudaMalloc(&data, 4), fill<<<1, 1>>>(data); }).join();
            cudaMemcpy(&value, data, 4, cudaMemcpyDeviceToHost);
            printf("%d\\n", count > 1 ? *data : value);
        }""")
    build("names.cu", "-o", "names")
    done, touched = run("./names"), run("./names", "touch")
    assert (done.stdout, done.stderr, done.returncode) == ("7\n", "", 0)
    assert touched.returncode == -signal.SIGSEGV and "device pointer in host code" in touched.stderr


def test_signals_reach_the_program_and_come_back(program, monkeypatch):
    monkeypatch.setenv("CUDABENCH_PATH", "cpu")
    touched = run(program, "touch")
    assert touched.returncode == -signal.SIGSEGV and "device pointer in host code" in touched.stderr
    for sent, status in ((signal.SIGUSR1, 42), (signal.SIGKILL, -signal.SIGKILL)):
        with subprocess.Popen([program, "wait"], stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == b"ready\n"
            assert psutil.Process(process.pid).children()
            process.send_signal(sent)
            # The pipe closes only when the build for the CPU has gone too.
            assert process.communicate(timeout=30)[0] == b"" and process.returncode == status


def test_a_program_can_start_itself(program, monkeypatch):
    monkeypatch.setenv("CUDABENCH_PATH", "cpu")
    done = run(program, "again")
    assert done.returncode == 0 and done.stderr.count("never launched") == 1


@pytest.mark.no_gpu
def test_asking_for_a_gpu_that_is_not_there(program):
    for path, message in (("driver", "there is no GPU"), ("gpu", "set CUDABENCH_PATH to auto")):
        done = run(program, "read", env={"CUDABENCH_PATH": path})
        assert done.returncode == 1 and message in done.stderr


def test_a_makefile_with_separate_compilation(where, tmp_path):
    files = {
        "scale.cu": "static __device__ int by = 6;\n__device__ int scale(int x) { return by * x; }",
        "main.cu": """#include <cstdio>
            static __device__ int by = 7;
            __device__ int scale(int);
            extern "C" int one();
            __global__ void show(int x) { printf("%d\\n", scale(by * x)); }
            int main() { show<<<1, 1>>>(one()); return cudaThreadSynchronize(); }""",
        "one.c": "int one(void) { return ONE; }",
        "Makefile": """
FLAGS = -gencode arch=compute_35,code=sm_35 -Xcompiler -Wall,-O1 -L/nowhere
app: main.o one.o libscale.a link.o; $(NVCC) $(FLAGS) -nodlink link.o main.o one.o -L. -lscale -o $@
link.o: main.o libscale.a; $(NVCC) $(FLAGS) -dlink $^ -o $@
libscale.a: scale.o; $(NVCC) $(FLAGS) -lib $^ -o $@
%.o: %.cu; $(NVCC) $(FLAGS) -MMD -dc $<
%.o: %.c; $(NVCC) -DONE=1 -c $<
-include *.d
""",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command = ["make", f"NVCC={shlex.quote(sys.executable)} -m cudabench nvcc"]
    made = run(*command)
    assert made.returncode == 0, made.stderr
    assert "no longer builds for sm_35" in made.stderr or nvcc.find().major < 12
    assert run("./app").stdout == "42\n"
    assert "up to date" in run(*command).stdout


def test_a_shared_library_runs_in_a_program_and_warns_elsewhere(where, tmp_path):
    (tmp_path / "f.cu").write_text(
        '#include <cstdio>\n__global__ void k() { printf("in the library"); }\n'
        'extern "C" int f() { k<<<1, 1>>>(); return cudaDeviceSynchronize(); }'
    )
    (tmp_path / "main.cpp").write_text('extern "C" int f(); int main() { return f(); }')
    build("-shared", "-Xcompiler", "-fPIC", "f.cu", "-o", tmp_path / "libf.so")
    build("main.cpp", tmp_path / "libf.so")
    done = run("./a.out")
    assert (done.stdout, done.stderr, done.returncode) == ("in the library", "", 0)
    loaded = run(sys.executable, "-c", "import ctypes; ctypes.CDLL('./libf.so')")
    assert ("There is no GPU here" in loaded.stderr) != os.path.exists("/dev/nvidiactl")


def test_run_a_newer_target_and_a_library_that_needs_a_gpu(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("CUDABENCH_PATH", "cpu")
    (tmp_path / "sum.txt").write_text(
        """#include <cstdio>
        extern "C" int cufftPlan1d();
        __global__ void k() { int n = __reduce_add_sync(~0u, 1); if (!threadIdx.x) printf("%d ", n); }
        int main(int, char** w) { k<<<1, 32>>>(); cudaDeviceSynchronize(); puts(w[2]); cufftPlan1d(); }"""
    )
    assert cli.main(["nvcc", "-x", "cu", "sum.txt", "-lcufft", "-run", "--run-args", "a,b"]) == 1
    printed, said = capfd.readouterr()
    assert printed == "32 b\n"
    assert "built with -arch=sm_80" in said and said.count("lacks cufftPlan1d") == 2


def test_what_makes_no_program_is_nvccs_own(tmp_path, capfd):
    (tmp_path / "k.cu").write_text("__global__ void k() {}")
    (tmp_path / "bad.cu").write_text("#include <cusparse_none.h>")
    build("--version")
    assert "Cuda compilation tools" in capfd.readouterr().out
    build("--ptx", "--gpu-architecture=compute_80", "k.cu")
    assert ".target sm_80" in (tmp_path / "k.ptx").read_text()
    assert cli.main(["nvcc", "bad.cu"]) != 0 and not (tmp_path / "a.out").exists()
    assert 'pip install "cuda-toolkit[cusparse]' in capfd.readouterr().err


def test_options_are_told_from_input_files(tmp_path):
    (tmp_path / "more").write_text("--output-file 'the app' c.o")
    words = "-include a.h -MF a.d a.cu -lm -lineinfo -Xptxas -v -O3 -std c++17 -DX=1 -optf more"
    assert list(map(str, command_line.parse(words.split(), nvcc.find().nvcc))) == [
        *(
            "-include=a.h",
            "-MF=a.d",
            "a.cu",
            "-l=m",
            "-lineinfo",
            "-Xptxas=-v",
            "-O3",
            "-std=c++17",
            "-D=X=1",
        ),
        *("-o=the app", "c.o"),
    ]


@pytest.mark.parametrize(
    ("options", "added"),
    [
        ("-arch=sm_75", ["-gencode=arch=compute_75,code=sm_90"]),
        ("-gencode arch=compute_80,code=sm_86 -arch=sm_100", ["-gencode=arch=compute_80,code=sm_90"]),
        ("-arch=sm_90a", []),
        ("-arch=sm_100", []),
    ],
)
def test_a_gpu_gets_machine_code_of_its_own(options, added):
    tools = nvcc.find()
    arguments = command_line.parse(options.split(), tools.nvcc)
    assert list(map(str, architectures.machine_code_for(90, arguments, tools))) == added


def test_the_rules_of_a_linked_program_name_it_and_all_its_headers(tmp_path):
    for name, body in {"one": "int main() {}", "two": ""}.items():
        (tmp_path / f"{name}.h").touch()
        (tmp_path / f"{name}.cpp").write_text(f'#include "{name}.h"\n{body}')
    build("-MMD", "one.cpp", "two.cpp", "-o", "app")
    rules = (tmp_path / "app.d").read_text()
    assert rules.count("app :") == 2 and "one.h" in rules and "two.h" in rules
    build("-MMD", "-c", "one.cpp")
    build("-MMD", "one.o", "-o", "one")
    assert "one.h" in (tmp_path / "one.d").read_text()
    assert cli.main(["nvcc", "one.cpp", "-o", "one.cpp"]) != 0
    assert "main()" in (tmp_path / "one.cpp").read_text()


def test_what_runs_on_only_one_kind_of_machine_says_so(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("CUDABENCH_PATH", "cpu")
    (tmp_path / "k.cu").write_text(
        'extern "C" int cuInit(int); __global__ void k() {} int main() { cuInit(0); k<<<1, 1>>>(); }'
    )
    subprocess.run([nvcc.find().nvcc, "-c", "-arch=compute_75", "-code=sm_75", "k.cu"], check=True)
    build("k.o")
    assert "could not be linked for a GPU here. It needs -lcuda." in capfd.readouterr().err
    ran = run("./a.out")
    assert ran.returncode == 1 and "The kernel k is in an object file with no plain PTX" in ran.stderr


def test_ptx_that_no_gpu_could_load_does_not_build(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("CUDABENCH_PATH", "cpu")
    (tmp_path / "k.cu").write_text(
        "__global__ void k(int* y) { __shared__ int s[20000]; s[*y] = 1; *y = s[y[1]]; }"
    )
    assert cli.main(["nvcc", "-c", "-arch=compute_75", "k.cu"]) != 0
    assert "too much shared data" in capfd.readouterr().err
