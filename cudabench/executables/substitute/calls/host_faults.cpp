// Faults of host code: on a device's address, or under --check on a page that unfinished work uses.
#include <execinfo.h>
#include <link.h>
#include <sys/uio.h>
#include <ucontext.h>

// The call stack as addresses in the program's file, from which Python finds the user's line.
struct Frames {
    word addresses[16] = {};

    explicit Frames(word exact = 0) {
        word base;
        dl_iterate_phdr([](dl_phdr_info* first, size_t, void* to) { return *(word*)to = first->dlpi_addr, 1; }, &base);
        void* returns[16];
        for (int i = backtrace(returns, 16); i--;)  // a return address may lie in the line after its call
            addresses[i] = (word)returns[i] - base - ((word)returns[i] != exact);
    }
};

// Under --check, the pages that unfinished work uses are protected: see missing_waits.py. An access to other
// bytes of such a page is let through for one instruction, after which the page is protected again.
struct Harmless { word protection, start, end, writes, generation, steps_left; };
static thread_local Harmless harmless;
static thread_local struct { char* page; int protection; } stepping[2];  // an access can straddle two pages
constexpr word TRAP_FLAG = 0x100, PAGE_FAULT_WRITES = 2, MOST_STEPS = 1 << 14;

static bool allow_access(void* address, ucontext_t* context) {
    word writes = 0, counter = 0, at = (word)address;
#ifdef __x86_64__
    writes = context->uc_mcontext.gregs[REG_ERR] & PAGE_FAULT_WRITES;
    counter = context->uc_mcontext.gregs[REG_RIP];
#elif defined(__aarch64__)
    counter = context->uc_mcontext.pc;
#endif
    bool known = harmless.generation == protections_changed && harmless.start <= at && at < harmless.end;
    if (!known || writes > harmless.writes) {
        Frames frames(counter);
        if (!call("host_fault", address, writes, &frames, &harmless)) return false;
        harmless.writes = writes, harmless.generation = protections_changed, harmless.steps_left = MOST_STEPS;
    }
    if (mprotect(page_of(address), page_size(), PROT_READ | PROT_WRITE)) return false;
#ifdef __x86_64__  // elsewhere, and after many steps, the page stays open
    if (harmless.protection != (PROT_READ | PROT_WRITE) && harmless.steps_left) {
        harmless.steps_left--;
        stepping[stepping[0].page != nullptr] = {page_of(address), (int)harmless.protection};
        context->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
    }
#endif
    return true;
}

static void end_by_signal(int number) {
    struct sigaction by_default = {};
    sigaction(number, &by_default, nullptr);
    pthread_kill(pthread_self(), number);
}

static void on_step(int number, siginfo_t*, void* context) {
    if (!stepping[0].page) end_by_signal(number);
    for (auto& each : stepping) {
        if (each.page) mprotect(each.page, page_size(), each.protection);
        each.page = nullptr;
    }
#ifdef __x86_64__
    ((ucontext_t*)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
#endif
}

// A system call fails on a protected page where an instruction faults, so these stand in front of libc's.
static void before_system_call(const void* buffer, size_t size, bool writes) {
    if (!size || !may_be_protected(buffer)) return;
    Frames frames;
    call("host_system_call", buffer, size, writes, &frames);
}

#define IN_FRONT_OF(name, result, parameters) \
    extern "C" result checked_##name parameters __asm__(#name) __attribute__((weak)); \
    result checked_##name parameters

IN_FRONT_OF(read, ssize_t, (int file, void* buffer, size_t size)) {
    before_system_call(buffer, size, true);
    return syscall(SYS_read, file, buffer, size);
}

IN_FRONT_OF(write, ssize_t, (int file, const void* buffer, size_t size)) {
    before_system_call(buffer, size, false);
    return syscall(SYS_write, file, buffer, size);
}

IN_FRONT_OF(writev, ssize_t, (int file, const iovec* pieces, int count)) {
    for (int i = 0; i < count; i++) before_system_call(pieces[i].iov_base, pieces[i].iov_len, false);
    return syscall(SYS_writev, file, pieces, count);
}

IN_FRONT_OF(fread, size_t, (void* buffer, size_t size, size_t count, FILE* file)) {
    before_system_call(buffer, size * count, true);
    flockfile(file);
    count = fread_unlocked(buffer, size, count, file);
    funlockfile(file);
    return count;
}

IN_FRONT_OF(fwrite, size_t, (const void* buffer, size_t size, size_t count, FILE* file)) {
    before_system_call(buffer, size * count, false);
    flockfile(file);
    count = fwrite_unlocked(buffer, size, count, file);
    funlockfile(file);
    return count;
}

// A device's addresses are beyond any that the host can have, so one in a register explains the fault.
static void on_fault(int number, siginfo_t* details, void* context) {
    bool is_denied = number == SIGSEGV && details->si_code == SEGV_ACCERR && may_be_protected(details->si_addr);
    if (is_denied && allow_access(details->si_addr, (ucontext_t*)context)) return;
    auto is_device = [](word value) { return FIRST_DEVICE_ADDRESS <= value && value < LAST_DEVICE_ADDRESS; };
    word suspects[17] = {(word)details->si_addr};
#ifdef __x86_64__
    if (details->si_code == SI_KERNEL) memcpy(suspects + 1, ((ucontext_t*)context)->uc_mcontext.gregs, 16 * 8);
#endif
    fflush(stdout);
    for (word each : suspects)
        if (is_device(each)) dprintf(descriptor("CUDABENCH_REPORT"), "touched %llu\n", (unsigned long long)each);
    end_by_signal(number);
}

__attribute__((constructor(101))) static void catch_faults() {
    struct sigaction action = {};
    action.sa_sigaction = on_fault, action.sa_flags = SA_SIGINFO | SA_NODEFER;
    sigaction(SIGSEGV, &action, nullptr);
    sigaction(SIGBUS, &action, nullptr);
    action.sa_sigaction = on_step;
    sigaction(SIGTRAP, &action, nullptr);
}
