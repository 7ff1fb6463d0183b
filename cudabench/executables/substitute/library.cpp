// A runtime library with no GPU behind it. Each call goes to Python, which may first ask for things here.
// Every thread has a socket of its own, so that one which waits holds up no other.
// It does not call raise, read, recv, shutdown, signal or write, which a program's variables of those names would hide.
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <initializer_list>

using word = uint64_t;
enum { ANSWER, READ, WRITE, KEEP, MAP, UNMAP, PRINT, END, PROTECT, CALL };  // as in channel.py
enum Role { CALLER, MEMORY_HELPER, CALLBACK_HELPER };                       // likewise
constexpr word FIRST_DEVICE_ADDRESS = 1ull << 47, LAST_DEVICE_ADDRESS = 1ull << 60;
constexpr word FIRST_SHARED_ADDRESS = 1ull << 36, LAST_SHARED_ADDRESS = 1ull << 44;  // managed and pinned
static std::atomic<word> protections_changed;  // how often; under --check only

static bool may_be_protected(const void* address) {
    return protections_changed && FIRST_SHARED_ADDRESS <= (word)address && (word)address < LAST_SHARED_ADDRESS;
}

static word page_size() { return sysconf(_SC_PAGESIZE); }
static char* page_of(const void* address) { return (char*)((word)address & -page_size()); }

static int descriptor(const char* name) {
    const char* text = getenv(name);
    if (!text) fputs("This program was built for cudabench's cpu path, and runs only there.\n", stderr), _exit(1);
    return atoi(text);
}

static void move(int channel, bool out, void* data, word size) {
    for (char* at = (char*)data; size;) {
        ssize_t done = syscall(out ? SYS_write : SYS_read, channel, at, size);
        if (done < 0 && errno == EINTR) continue;
        // A call's result may go into managed memory, beside bytes that a kernel uses.
        if (done < 0 && errno == EFAULT && may_be_protected(at) &&
            !mprotect(page_of(at), at + size - page_of(at), PROT_READ | PROT_WRITE))
            continue;
        if (done < 0 && errno == EFAULT) pthread_kill(pthread_self(), SIGSEGV);  // as the real library's own copy would
        if (done <= 0) _exit(1);
        at += done, size -= done;
    }
}

struct Request { word kind, address, size, extra; };

extern "C" __attribute__((weak)) size_t cudabench_block_size(const void*);  // in heap_blocks.cpp, under --check

// This is told at once, since the program may not survive it.
static void tell_overrun(const char* verb, const void* address, word size) {
    static std::atomic<int> told;
    word room = cudabench_block_size ? cudabench_block_size(address) : 0;
    if (room && size > room && told++ < 3)
        fprintf(stderr, "Note: a copy %s %lu bytes of a host array from malloc or new, which has only %lu.\n", verb, size, room);
}

static void obey(int channel, Request request) {
    word kind = request.kind, size = request.size;
    void* address = (void*)request.address;
    if (kind == END) fflush(nullptr), _exit(1);
    if (kind == READ && !size) move(channel, true, &(size = strlen((char*)address)), sizeof size);
    if (kind == READ || kind == WRITE) tell_overrun(kind == READ ? "read" : "wrote", address, size);
    if (kind == READ || kind == WRITE) move(channel, kind == READ, address, size);
    if (kind == UNMAP) munmap(address, size);
    if (kind == PROTECT) protections_changed++, mprotect(address, size, request.extra);
    if (kind == MAP) {
        int flags = MAP_SHARED | MAP_FIXED_NOREPLACE, file = descriptor("CUDABENCH_MEMORY");
        address = mmap(address, size, PROT_READ | PROT_WRITE, flags, file, request.extra);
    }
    if (kind == KEEP || kind == PRINT) move(channel, false, address = calloc(size + 1, 1), size);
    if (kind == PRINT) fwrite(address, 1, size, stdout), fflush(stdout), free(address);
    if (kind == CALL) {
        word arguments[3];
        move(channel, false, arguments, sizeof arguments);
        ((void (*)(word, word, word))address)(arguments[0], arguments[1], arguments[2]);
    }
    // A helper's write is confirmed too, since a wait on another thread's socket could overtake it.
    if (kind != READ && (kind != WRITE || request.extra)) move(channel, true, &address, sizeof address);
}

// Makes a socket for this thread, and sends Python its other end.
static int open_channel(Role role) {
    static int first = descriptor("CUDABENCH_CHANNEL");
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        perror("cudabench needs a socket for each thread that calls CUDA"), _exit(1);
    word greeting[3] = {role, (word)getpid(), (word)syscall(SYS_gettid)};
    iovec text = {greeting, sizeof greeting};
    alignas(cmsghdr) char attachment[CMSG_SPACE(sizeof(int))] = {};
    msghdr message = {};
    message.msg_iov = &text, message.msg_iovlen = 1;
    message.msg_control = attachment, message.msg_controllen = sizeof attachment;
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET, header->cmsg_type = SCM_RIGHTS, header->cmsg_len = CMSG_LEN(sizeof(int));
    memcpy(CMSG_DATA(header), ends + 1, sizeof(int));
    while (sendmsg(first, &message, MSG_NOSIGNAL) < 0)
        if (errno != EINTR) _exit(1);
    close(ends[1]);
    return ends[0];
}

// Two threads serve the work on streams: one reaches into this process's memory, and one runs host functions.
// They last as long as some other thread has a socket, so that main() may end with pthread_exit().
static pthread_mutex_t helpers_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t helper_started;
static int helper_channels[3], callers;
static thread_local bool is_helper;

static void* help(void* role) {
    is_helper = true;
    int channel = helper_channels[(word)role] = open_channel((Role)(word)role);
    sem_post(&helper_started);
    Request request;
    while (syscall(SYS_recvfrom, channel, &request, sizeof request, MSG_WAITALL, nullptr, nullptr) == sizeof request)
        obey(channel, request);
    return nullptr;
}

static void start_helpers() {
    sigset_t blocked, before;  // the program's signals are for its own threads
    sigfillset(&blocked);
    for (int fault : {SIGSEGV, SIGBUS, SIGTRAP, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    sem_init(&helper_started, 0, 0);
    for (word role : {MEMORY_HELPER, CALLBACK_HELPER}) {
        pthread_t thread;
        if (pthread_create(&thread, nullptr, help, (void*)role)) fputs("cudabench could start no thread.\n", stderr), _exit(1);
        pthread_detach(thread);
        while (sem_wait(&helper_started)) {}
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

static thread_local int own_channel = -1;
static thread_local bool is_calling;

static void leave(void*) {
    close(own_channel), own_channel = -1;
    pthread_mutex_lock(&helpers_lock);
    if (!--callers)
        for (Role role : {MEMORY_HELPER, CALLBACK_HELPER}) syscall(SYS_shutdown, helper_channels[role], SHUT_RD);
    pthread_mutex_unlock(&helpers_lock);
}

static void forget_parent() {
    if (own_channel >= 0) close(own_channel);
    own_channel = -1, callers = 0, is_helper = false;
    pthread_mutex_init(&helpers_lock, nullptr);
}

static void join() {
    // A key's destructor, unlike a thread_local's, does not run before those of static objects.
    static pthread_key_t key;
    static int once = pthread_key_create(&key, leave) + pthread_atfork(nullptr, nullptr, forget_parent);
    (void)once;
    if (!is_helper) {
        pthread_mutex_lock(&helpers_lock);
        if (!callers++) start_helpers();
        pthread_mutex_unlock(&helpers_lock);
        pthread_setspecific(key, &key);
    }
    own_channel = open_channel(CALLER);
}

// The real library spins while it waits, which is why programs can time a kernel with clock(). Here that
// would take a core from the kernel, so the library sleeps and clock() adds the time.
static std::atomic<int64_t> nanoseconds_asleep;

static int64_t nanoseconds(clockid_t which) {
    timespec now;
    clock_gettime(which, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

extern "C" __attribute__((weak)) clock_t clock() noexcept {
    return (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) + nanoseconds_asleep) / (1000000000 / CLOCKS_PER_SEC);
}

static int64_t time_off_core() { return nanoseconds(CLOCK_MONOTONIC) - nanoseconds(CLOCK_THREAD_CPUTIME_ID); }

__thread word cudabench_per_thread;  // set by the variants that library_sources.py defines

extern "C" word cudabench_call(const char* name, const word* arguments) {
    if (own_channel < 0) join();
    // A signal handler may make a call, as by exit(), in the middle of another.
    bool is_nested = is_calling;
    int channel = is_nested ? open_channel(CALLER) : own_channel;
    is_calling = true;
    struct { char name[96]; word per_thread, arguments[10]; } call = {};
    strncpy(call.name, name, sizeof call.name - 1);
    call.per_thread = cudabench_per_thread;
    memcpy(call.arguments, arguments, sizeof call.arguments);
    int64_t start = time_off_core();
    move(channel, true, &call, sizeof call);
    Request request;
    while (move(channel, false, &request, sizeof request), request.kind != ANSWER) obey(channel, request);
    int64_t asleep = time_off_core() - start;
    if (request.extra && asleep > 0) nanoseconds_asleep += asleep;
    if (is_nested) close(channel);
    is_calling = is_nested;
    return request.address;
}

template <class... T> static cudaError_t call(const char* name, T... values) {
    word arguments[10] = {(word)values...};
    return (cudaError_t)cudabench_call(name, arguments);
}

__attribute__((constructor(101))) static void buffer_by_line() { setvbuf(stdout, nullptr, _IOLBF, 0); }

// exit() calls this, perhaps from a watchdog's thread while a checked launch keeps every call waiting.
extern "C" void __cudaUnregisterFatBinary(void**) {}
