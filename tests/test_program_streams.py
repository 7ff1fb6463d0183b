"""Whole programs whose work runs beside the host, where no GPU's recording can say what is right.

One program holds all the cases, to share a build. The variable CASE picks one.
"""

import pytest
from IPython.utils.capture import capture_output
from support import needs_nvcc

from cudabench import KernelError

pytestmark = [pytest.mark.slow, needs_nvcc]

PROGRAM = r"""#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
#include <cstdio>
#include <ctime>
#include <string>
#include <thread>
__global__ void hold(volatile int* flag) { while (!*flag) {} }
__global__ void set(int* flag) { *flag = 1; }
__global__ void say() { printf("kernel\n"); }
int main() {
    std::string which = getenv("CASE");
    if (which == "fork" && fork()) return wait(nullptr), puts("parent"), 0;
    int *flag, *pinned, code;
    cudaMalloc(&flag, 4), cudaMemset(flag, 0, 4), cudaMallocHost(&pinned, 8);
    pinned[0] = pinned[1] = 0;
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    if (which == "release") {
        hold<<<1, 1>>>(pinned), set<<<1, 1>>>(pinned + 1);
        *pinned = 1;
        cudaDeviceSynchronize(), printf("%d", pinned[1]);
    }
    if (which == "deadlock") hold<<<1, 1>>>(pinned), set<<<1, 1>>>(pinned), cudaDeviceSynchronize();
    if (which == "fault") {
        set<<<1, 1, 0, stream>>>(nullptr), set<<<1, 1, 0, stream>>>(pinned);
        cudaLaunchHostFunc(stream, [](void*) { puts("skipped"); }, nullptr);
        auto tell = [](cudaStream_t, cudaError_t error, void*) { printf("%d ", error); };
        cudaStreamAddCallback(stream, tell, nullptr, 0);
        pinned[1] = cudaGetLastError(), code = cudaStreamSynchronize(stream);
        printf("%d %d %d %d", pinned[1], code, cudaMalloc(&flag, 4), *pinned);
    }
    if (which == "unawaited fault") set<<<1, 1>>>(nullptr);
    if (which == "lost") say<<<1, 1>>>();
    if (which == "clock") {
        // The wait is for a host function that sleeps, so none of it is time on a core.
        for (int flags : {cudaEventDefault, cudaEventBlockingSync}) {
            cudaEvent_t done;
            cudaEventCreateWithFlags(&done, flags);
            clock_t start = clock();
            cudaLaunchHostFunc(stream, [](void*) { usleep(200000); }, nullptr);
            cudaEventRecord(done, stream), cudaEventSynchronize(done);
            printf("%d", clock() - start > CLOCKS_PER_SEC / 10);
        }
    }
    if (which == "per-thread") {
        hold<<<1, 1>>>(flag);
        std::thread([=] { set<<<1, 1>>>(flag); }).join();
        printf("%d ", cudaStreamSynchronize(0));
        cudaGraph_t graph;
        size_t nodes;
        cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal);
        cudaLaunchConfig_t config = {1, 1};
        cudaMemsetAsync(flag, 0, 4), cudaLaunchKernelEx(&config, set, flag);
        cudaStreamEndCapture(0, &graph), cudaGraphGetNodes(graph, nullptr, &nodes), printf("%zu", nodes);
    }
    if (which == "graph") {
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), set<<<1, 1, 0, stream>>>(pinned);
        cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&executable, graph);
        cudaGraphDebugDotPrint(graph, "graph.dot", 0), cudaGraphLaunch(executable, stream);
        printf("%d", *pinned);
    }
    if (which == "freed")
        cudaMallocAsync(&flag, 4, stream), cudaFreeAsync(flag, stream), set<<<1, 1, 0, stream>>>(flag);
    if (which == "fork" || which == "pthread_exit") {
        cudaLaunchHostFunc(stream, [](void* at) { *(int*)at = 7; }, &code), cudaDeviceSynchronize();
        printf("%d ", code);
        if (which == "pthread_exit") pthread_exit(nullptr);
    }
}"""


@pytest.fixture
def run(shell, monkeypatch):
    def run_case(case, flags="--path cpu"):
        monkeypatch.setenv("CASE", case)
        with capture_output() as shown:
            shell.run_cell_magic("cuda", flags, PROGRAM)
        return shown

    return run_case


def displayed(shown):
    return "\n".join(each.data["text/plain"] for each in shown.outputs)


def test_the_host_releases_a_kernel_also_under_check(run):
    assert run("release").stdout == "1"
    checked = run("release", "--check")
    assert checked.stdout == "1"
    assert "race" not in displayed(checked) and "not checked for missing waits" in displayed(checked)


def test_a_kernel_that_waits_for_the_work_behind_it_is_a_deadlock(run):
    with pytest.raises(KernelError, match="line 9: in hold.*deadlock"):
        run("deadlock")


def test_a_fault_shows_at_the_wait_and_stops_the_stream(shell, monkeypatch, capsys):
    monkeypatch.setenv("CASE", "fault")
    with pytest.raises(KernelError, match="line 10: in set"):
        shell.run_cell_magic("cuda", "--path cpu", PROGRAM)
    assert capsys.readouterr().out == "700 0 700 700 0"


@pytest.mark.parametrize(("case", "message"), [("unawaited fault", "null"), ("freed", "cudaMallocAsync")])
def test_a_fault_is_found_after_the_program_has_ended(run, case, message):
    with pytest.raises(KernelError, match=f"in set.*{message}"):
        run(case)


def test_output_that_no_wait_showed_is_explained(run):
    shown = run("lost")
    assert shown.stdout == "" and "Call cudaDeviceSynchronize() before main() returns" in shown.stderr


def test_clock_counts_a_wait_unless_it_is_a_blocking_one(run):
    assert run("clock").stdout == "10"


def test_each_thread_may_have_a_default_stream(run):
    assert run("per-thread", '--path cpu -c "--default-stream per-thread"').stdout == "0 2"


def test_a_graph_is_checked_and_drawn(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "read flag[0] without waiting for set" in displayed(run("graph", "--check"))
    assert '[label="set"]' in (tmp_path / "graph.dot").read_text()


@pytest.mark.parametrize(("case", "printed"), [("fork", "7 parent\n"), ("pthread_exit", "7 ")])
def test_the_runtime_follows_a_fork_and_ends_with_the_last_thread(run, case, printed):
    assert run(case).stdout == printed
