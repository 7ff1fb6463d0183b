// Runs before the rest of a program from `cudabench nvcc`. With a GPU it returns, and the program goes on.
// With none, it runs the build for the CPU that lies inside this file, beside the Python process that serves it.
// It does not call raise, shutdown, signal or stat, which a program's variables of those names would hide.
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cuda_runtime_api.h>

// portable.py links these in. The words of the server's command each end in a NUL. Of the reasons why one of
// the two builds could not be made, at least one is empty.
extern "C" const char cudabench_cpu_program[], cudabench_cpu_program_end[], cudabench_server[], cudabench_server_end[];
extern "C" const char cudabench_why_not_on_cpu[], cudabench_why_not_on_gpu[];

enum Gpu { USABLE, NONE, DRIVER_TOO_OLD };

[[noreturn]] static void fail(const char* why, const char* more = "") {
    fprintf(stderr, "cudabench: %s%s\n", why, more);
    _exit(1);
}

// A child asks, since a program that has started CUDA can neither fork nor choose its GPUs.
static Gpu find_gpu() {
    pid_t child = fork();
    if (!child) {
        void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
        int count = 0, version = 0;
        if (!driver || ((int (*)(unsigned))dlsym(driver, "cuInit"))(0)) _exit(NONE);
        ((int (*)(int*))dlsym(driver, "cuDeviceGetCount"))(&count);
        ((int (*)(int*))dlsym(driver, "cuDriverGetVersion"))(&version);
        _exit(!count ? NONE : version / 1000 < CUDART_VERSION / 1000 ? DRIVER_TOO_OLD : USABLE);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) ? (Gpu)WEXITSTATUS(status) : NONE;
}

// Moves a descriptor out of the way of the standard streams, in case the caller has closed one of them.
static int apart(int descriptor) {
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, 3);
    if (moved < 0) fail("this system gave no file or socket for running the program on the CPU.");
    close(descriptor);
    return moved;
}

static void hand_down(const char* name, int descriptor) {
    char number[16];
    snprintf(number, sizeof number, "%d", descriptor);
    setenv(name, number, 1);
    fcntl(descriptor, F_SETFD, 0);
}

static int cpu_program_file() {
    int file = apart(memfd_create("cudabench-cpu-program", 0));
    for (const char* at = cudabench_cpu_program; at < cudabench_cpu_program_end;) {
        ssize_t done = write(file, at, cudabench_cpu_program_end - at);
        if (done < 0) fail("there is no memory for the program's build for the CPU.");
        at += done;
    }
    return file;
}

// Forks a child that cannot outlive this process, and that has the signals as the caller gave them to us.
static pid_t start_child(const sigset_t& mask, const struct sigaction& on_child) {
    pid_t parent = getpid(), child = fork();
    if (child < 0) fail("this system gave no process for running the program on the CPU.");
    if (child) return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    sigaction(SIGCHLD, &on_child, nullptr);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    return 0;
}

[[noreturn]] static void become_server() {
    setsid();  // Ctrl-C is for the program
    int nothing = open("/dev/null", O_RDWR);
    dup2(nothing, 0), dup2(nothing, 1);
    const char* words[256] = {};
    int count = 0;
    for (const char* at = cudabench_server; at < cudabench_server_end && count < 255; at += strlen(at) + 1)
        words[count++] = at;
    execv(words[0], (char**)words);
    fail("with no GPU, this program needs the Python that built it, which is gone: ", words[0]);
}

// Waits for the program, and passes on the signals that are sent to this process in its place.
static int wait_for_program(pid_t program, const sigset_t& passed_on) {
    for (int status;;) {
        siginfo_t sent;
        if (sigwaitinfo(&passed_on, &sent) < 0) continue;
        if (sent.si_signo == SIGCHLD) {
            if (waitpid(program, &status, WNOHANG) == program) return status;
        } else if (sent.si_code != SI_KERNEL && sent.si_pid != program) {  // a terminal signals both of us
            kill(program, sent.si_signo);
        }
    }
}

[[noreturn]] static void end_by_signal(int number) {
    struct rlimit no_core = {};
    setrlimit(RLIMIT_CORE, &no_core);  // the program has left its own
    struct sigaction by_default = {};
    sigaction(number, &by_default, nullptr);
    sigset_t only;
    sigemptyset(&only), sigaddset(&only, number);
    sigprocmask(SIG_UNBLOCK, &only, nullptr);
    kill(getpid(), number);
    _exit(128 + number);
}

// A copy of this program that it has started itself shares its device, as it would a GPU.
static bool inherits_device() {
    struct stat own = {}, channel;
    fstatat(AT_FDCWD, "/proc/self/exe", &own, 0);
    char identity[48];
    snprintf(identity, sizeof identity, "%llu:%llu", (unsigned long long)own.st_dev, (unsigned long long)own.st_ino);
    const char *served = getenv("CUDABENCH_SERVED"), *number = getenv("CUDABENCH_CHANNEL");
    bool is_copy = served && !strcmp(served, identity);
    setenv("CUDABENCH_SERVED", identity, 1);
    return is_copy && number && !fstat(atoi(number), &channel) && S_ISSOCK(channel.st_mode);
}

[[noreturn]] static void become_program(int file, char** arguments) {
    fexecve(file, arguments, environ);
    fail("this system does not let the program's build for the CPU start.");
}

[[noreturn]] static void run_on_cpu(char** arguments, const struct sigaction& on_child) {
    if (inherits_device()) {
        sigaction(SIGCHLD, &on_child, nullptr);
        become_program(cpu_program_file(), arguments);
    }
    int ends[2] = {-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    int programs_end = apart(ends[0]), servers_end = apart(ends[1]), file = cpu_program_file();
    hand_down("CUDABENCH_MEMORY", apart(memfd_create("cudabench-memory", 0)));
    hand_down("CUDABENCH_REPORT", apart(memfd_create("cudabench-report", 0)));

    sigset_t passed_on, mask;
    sigfillset(&passed_on);
    sigdelset(&passed_on, SIGTSTP), sigdelset(&passed_on, SIGTTIN), sigdelset(&passed_on, SIGTTOU);
    sigprocmask(SIG_BLOCK, &passed_on, &mask);

    pid_t server = start_child(mask, on_child);
    if (!server) {
        hand_down("CUDABENCH_CHANNEL", servers_end), hand_down("CUDABENCH_PROGRAM", file);
        become_server();
    }
    close(servers_end);
    pid_t program = start_child(mask, on_child);
    if (!program) {
        hand_down("CUDABENCH_CHANNEL", programs_end);
        become_program(file, arguments);
    }
    int status = wait_for_program(program, passed_on), verdict = 0;

    // The server now says what went wrong. Its status is not 0 after a fault that the program ignored.
    syscall(SYS_shutdown, programs_end, SHUT_RDWR);
    sigprocmask(SIG_SETMASK, &mask, nullptr);
    waitpid(server, &verdict, 0);
    if (WIFSIGNALED(status)) end_by_signal(WTERMSIG(status));
    if (WIFSIGNALED(verdict)) fail("the process that ran the kernels was ended: ", strsignal(WTERMSIG(verdict)));
    _exit(WEXITSTATUS(status) ? WEXITSTATUS(status) : verdict != 0);
}

__attribute__((constructor(101))) static void choose_device(int, char** arguments) {
    const char* path = getenv("CUDABENCH_PATH");
    auto path_is = [=](const char* name) { return path && !strcmp(path, name); };
    bool needs_gpu = path_is("runtime") || path_is("driver");
    if (path && *path && !needs_gpu && !path_is("cpu") && !path_is("auto"))
        fail("set CUDABENCH_PATH to auto, runtime, driver or cpu. It is ", path);

    struct sigaction on_child, by_default = {};  // where SIGCHLD is ignored, no child can be waited for
    sigaction(SIGCHLD, &by_default, &on_child);
    Gpu gpu = path_is("cpu") ? NONE : find_gpu();
    if (gpu == USABLE) {
        if (*cudabench_why_not_on_gpu) fail(cudabench_why_not_on_gpu);
        sigaction(SIGCHLD, &on_child, nullptr);
        return;
    }
    if (gpu == DRIVER_TOO_OLD)
        fprintf(stderr, "cudabench: this GPU's driver is too old for CUDA %d, so it is not used.\n", CUDART_VERSION / 1000);
    if (needs_gpu) fail("there is no GPU to use, and CUDABENCH_PATH asks for one: it is ", path);
    if (*cudabench_why_not_on_cpu) fail(cudabench_why_not_on_cpu);
    run_on_cpu(arguments, on_child);
}
