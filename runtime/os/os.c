#include "os/os.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

unsigned os_fork_generation;

static nanos origin_time;
static int64_t origin_ticks;

static pthread_mutex_t global_lock = PTHREAD_MUTEX_INITIALIZER;

void os_lock_global(void) { pthread_mutex_lock(&global_lock); }

void os_unlock_global(void) { pthread_mutex_unlock(&global_lock); }

static void count_fork(void) {
    os_fork_generation++;
    os_unlock_global();
}

__attribute__((constructor)) static void os_start(void) {
    os_now(); /* the first call is slow, and would skew the pair below */
    origin_time = os_now();
    origin_ticks = os_ticks();
    pthread_atfork(os_lock_global, os_unlock_global, count_fork);
}

/* ---- Time ---- */

nanos os_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECONDS + now.tv_nsec;
}

double os_tick_seconds(void) {
    return (double)(os_now() - origin_time) / (double)(os_ticks() - origin_ticks) / SECONDS;
}

void os_sleep_on(atomic_uint *word, unsigned expected, nanos deadline) {
    struct timespec until = {deadline / SECONDS, deadline % SECONDS};
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, expected, deadline == NANOS_NEVER ? NULL : &until,
            NULL, FUTEX_BITSET_MATCH_ANY);
}

void os_wake_one(atomic_uint *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, 1); }

/* ---- The machine ---- */

/* Reads up to two numbers from a cgroup file; those that it lacks ("max" included) stay as they are. */
static void read_numbers(const char *root, const char *group, const char *file, long numbers[2]) {
    char text[PATH_MAX + 64];
    snprintf(text, sizeof text, "%s%s/%s", root, group, file);
    FILE *stream = fopen(text, "re");
    if (!stream) return;
    char *next = fgets(text, sizeof text, stream);
    fclose(stream);
    for (int i = 0; next && i < 2; i++) {
        long number = strtol(next, &next, 10);
        if (number > 0) numbers[i] = number;
    }
}

/* The tightest quota from `group` up to the root, in whole processors. */
static long group_quota(char *group, bool unified, long cpus) {
    for (;;) {
        long quota[2] = {0, 0}, period[2] = {0, 0};
        if (unified) {
            read_numbers("/sys/fs/cgroup", group, "cpu.max", quota);
            period[0] = quota[1];
        } else {
            read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", quota);
            read_numbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us", period);
        }
        long allowed = quota[0] && period[0] ? (quota[0] + period[0] - 1) / period[0] : cpus;
        if (allowed < cpus) cpus = allowed;
        char *slash = strrchr(group, '/');
        if (!slash || strcmp(group, "/") == 0) return cpus;
        *slash = '\0';
    }
}

static long cpu_quota = LONG_MAX;

static void read_cpu_quota(void) {
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups) return;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, groups)) {
        line[strcspn(line, "\n")] = '\0';
        bool unified = strncmp(line, "0::", 3) == 0;
        char *group = strchr(line, '/');
        if (group && (unified || strstr(line, ":cpu,") || strstr(line, ":cpu:") || strstr(line, ",cpu:")))
            cpu_quota = group_quota(group, unified, cpu_quota);
    }
    fclose(groups);
}

int os_cpus(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_cpu_quota);
    cpu_set_t set[8]; /* room for 8192 processors */
    long cpus = sched_getaffinity(0, sizeof set, set) == 0 ? CPU_COUNT_S(sizeof set, set) : 1;
    return (int)(cpus < cpu_quota ? cpus : cpu_quota);
}

uint64_t os_entropy(void) {
    uint64_t bits = 0;
    ssize_t got = getrandom(&bits, sizeof bits, GRND_NONBLOCK);
    return bits + (uint64_t)got + (uint64_t)os_now();
}

/* ---- Threads ---- */

/* These are raised by the thread's own doing. */
static bool is_synchronous(int signal) {
    return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL ||
           signal == SIGTRAP || signal == SIGABRT;
}

bool os_thread_start(pthread_t *thread, size_t stack_size, void *(*main)(void *), void *argument) {

    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    sigset_t blocked, saved;
    sigfillset(&blocked);
    for (int signal = 1; signal < NSIG; signal++)
        if (is_synchronous(signal) || signal == SIGPROF) sigdelset(&blocked, signal);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved);
    bool started = (stack_size == 0 || pthread_attr_setstacksize(&attributes, stack_size) == 0) &&
                   pthread_create(thread, &attributes, main, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

void os_thread_name(const char *name, const char *suffix) {
    char text[16]; /* the kernel's limit; the suffix is what tells threads apart, so the name gives way */
    size_t suffix_length = strnlen(suffix, 8), length = strnlen(name, sizeof text - 1 - suffix_length);
    while (length > 0 && (name[length] & 0xC0) == 0x80) length--;
    memcpy(text, name, length);
    memcpy(text + length, suffix, suffix_length);
    text[length + suffix_length] = '\0';
    pthread_setname_np(pthread_self(), text);
}

bool os_thread_nice(int nice) { return setpriority(PRIO_PROCESS, (id_t)syscall(SYS_gettid), nice) == 0; }

size_t os_stack_left(void) {
    static OS_THREAD_LOCAL struct {
        void *lowest;
        size_t size;
    } stack;
    pthread_attr_t attributes;
    if (!stack.lowest && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &stack.lowest, &stack.size);
        pthread_attr_destroy(&attributes);
    }
    size_t left = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack.lowest;
    return left <= stack.size ? left : SIZE_MAX; /* a host may run on stacks of its own */
}

/* ---- Signals ---- */

/* ThreadSanitizer holds back other signals until the next library call, which a Lua loop never makes. */
#define DEFAULT_SIGNAL (OS_THREAD_SANITIZER ? SIGSYS : SIGURG)

static struct sigaction earlier_actions[NSIG];
static void (*claimed_handler)(void);
static OS_THREAD_LOCAL volatile sig_atomic_t chaining;

OS_SIGNAL_SAFE static void on_signal(int signal, siginfo_t *info, void *context) {
    int saved_errno = errno;
    if (info->si_code == SI_QUEUE && info->si_value.sival_ptr == &global_lock) {
        claimed_handler();
    } else if (!chaining) { /* the earlier handler may itself chain to this one */
        const struct sigaction *earlier = &earlier_actions[signal];
        chaining = 1;
        if (earlier->sa_handler != SIG_DFL && earlier->sa_handler != SIG_IGN)
            earlier->sa_flags &SA_SIGINFO ? earlier->sa_sigaction(signal, info, context)
                                          : earlier->sa_handler(signal);
        chaining = 0;
    }
    errno = saved_errno;
}

int os_signal_claim(int signal, void (*handler)(void)) {
    if (signal == 0) signal = DEFAULT_SIGNAL;
    if (signal < 0 || signal >= NSIG || is_synchronous(signal)) return 0;
    /* No SA_RESTART: a task that is blocked in a system call must come out of it. */
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK}, current;
    os_lock_global();
    if (!claimed_handler) claimed_handler = handler;
    bool claimed = sigaction(signal, NULL, &current) == 0;
    if (claimed && current.sa_sigaction != on_signal) {
        earlier_actions[signal] = current;
        action.sa_mask = current.sa_mask;
        claimed = sigaction(signal, &action, NULL) == 0;
    }
    os_unlock_global();
    return claimed ? signal : 0;
}

static bool change_mask(int how, int signal) {
    sigset_t set, before;
    sigemptyset(&set);
    sigaddset(&set, signal);
    pthread_sigmask(how, &set, &before);
    return sigismember(&before, signal) == 1;
}

bool os_signal_allow(int signal) { return change_mask(SIG_UNBLOCK, signal); }

void os_signal_block(int signal) { change_mask(SIG_BLOCK, signal); }

void os_signal_send(pthread_t thread, int signal) {
    pthread_sigqueue(thread, signal, (union sigval){.sival_ptr = &global_lock});
}

void os_signal_drain(void) {
    sigset_t pending;
    sigpending(&pending); /* any system call would do: pending signals are handled on its way back */
}

/* ---- Descriptors and processes ---- */

int os_event_open(void) { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }

void os_event_set(int event) { eventfd_write(event, 1); }

void os_event_clear(int event) {
    eventfd_t count;
    eventfd_read(event, &count);
}

int os_terminal_columns(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 ? 0 : size.ws_col ? size.ws_col : 80;
}

static int spawn_shell(pid_t *child, const char *command, int from, int to) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    char *arguments[] = {"sh", "-c", (char *)command, NULL};
    int error = from < 0 ? 0 : posix_spawn_file_actions_adddup2(&actions, from, to);
    if (!error) error = posix_spawn(child, "/bin/sh", &actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

pid_t os_shell(const char *command, int child_end, int *pipe_end) {
    int ends[2] = {-1, -1};
    if (pipe_end && pipe2(ends, O_CLOEXEC) != 0) return -1;
    pid_t child = -1;
    int error = spawn_shell(&child, command, pipe_end ? ends[child_end] : -1, child_end);
    if (pipe_end) {
        close(ends[child_end]);
        *pipe_end = ends[1 - child_end];
        if (error) close(*pipe_end);
    }
    errno = error;
    return error ? -1 : child;
}

void os_kill_family(pid_t process) {
    char pattern[64], *word = NULL;
    size_t capacity = 0;
    glob_t lists = {0};
    kill(process, SIGSTOP); /* so that it starts no more */
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/children", process);
    glob(pattern, GLOB_NOSORT, NULL, &lists);
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        FILE *children = fopen(lists.gl_pathv[i], "re");
        for (long child; children && getdelim(&word, &capacity, ' ', children) > 0 &&
                         (child = strtol(word, NULL, 10)) > 0;)
            os_kill_family((pid_t)child);
        if (children) fclose(children);
    }
    free(word);
    globfree(&lists);
    kill(process, SIGKILL);
}

void *os_symbol_beside(const void *address, const char *name) {
    Dl_info info;
    void *library = dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *symbol = dlsym(library ? library : RTLD_DEFAULT, name);
    if (library) dlclose(library);
    return symbol;
}
