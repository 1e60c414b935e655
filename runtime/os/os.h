/* Every call that is particular to the operating system or the processor. */
#ifndef LUAPOOL_OS_H
#define LUAPOOL_OS_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define OS_CACHE_LINE 64
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#ifndef __has_feature
#define __has_feature(feature) 0
#endif
#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
#define OS_THREAD_SANITIZER 1
#else
#define OS_THREAD_SANITIZER 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define OS_ADDRESS_SANITIZER 1
#else
#define OS_ADDRESS_SANITIZER 0
#endif

/* ThreadSanitizer cannot see glibc's ordering when it frees the thread-locals of a loaded library. */
#if OS_THREAD_SANITIZER
#define OS_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#else
#define OS_THREAD_LOCAL _Thread_local
#endif

/* Marks code that a signal handler runs: it may have interrupted the sanitizer's own runtime. */
#define OS_SIGNAL_SAFE __attribute__((no_sanitize("thread")))

/* Compiles a file, named from the project's root, into the library as the C string `name`. */
#define OS_EMBED(name, path)                                                                                 \
    __asm__(".pushsection .rodata\n.hidden " #name "\n.globl " #name "\n" #name ": .incbin \"" path          \
            "\"\n.byte 0\n.popsection");                                                                     \
    extern const char name[] /* NOLINT(bugprone-macro-parentheses) */

/* Nanoseconds on the monotonic clock. */
typedef int64_t nanos;
#define NANOS_NEVER INT64_MAX
#define MICROSECONDS ((nanos)1000)
#define MILLISECONDS (1000 * MICROSECONDS)
#define SECONDS (1000 * MILLISECONDS)

nanos os_now(void);

/* A counter for statistics, cheaper than the clock. os_tick_seconds gives the length of a tick. */
static inline int64_t os_ticks(void) {
#ifdef __x86_64__
    return (int64_t)__builtin_ia32_rdtsc();
#else
    return os_now();
#endif
}
/* For the start of a short interval: it waits for the instructions before it, which may be slow. */
static inline int64_t os_ticks_in_order(void) {
#ifdef __x86_64__
    __builtin_ia32_lfence();
#endif
    return os_ticks();
}
double os_tick_seconds(void);

/* One step of a spin loop. */
static inline void os_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static inline void os_prefetch_for_write(const void *address) {
#ifdef __x86_64__ /* the builtin gives this only with a compiler flag, though every such processor accepts   \
                     it */
    __asm__("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}

/* A function marked OS_WIDE_VECTORS may be called if os_has_wide_vectors(). */
#ifdef __x86_64__
#define OS_WIDE_VECTORS __attribute__((target("avx2")))
#define os_has_wide_vectors() __builtin_cpu_supports("avx2")
#else
#define OS_WIDE_VECTORS
#define os_has_wide_vectors() false
#endif

/* Sleeps while *word is `expected`, until a wake, a signal or the deadline. */
void os_sleep_on(atomic_uint *word, unsigned expected, nanos deadline);
void os_wake_one(atomic_uint *word);

/* The processors that this process may use, by affinity and cgroup quota. */
int os_cpus(void);
uint64_t os_entropy(void);

/* Counts the forks that led to this process. It changes only in a child, while that has one thread. */
extern unsigned os_fork_generation;

/* For rare, brief work on what the whole process shares. A forked child finds it unlocked. */
void os_lock_global(void);
void os_unlock_global(void);

/* Starts a thread with asynchronous signals blocked. A `stack_size` of 0 is the system's default. */
bool os_thread_start(pthread_t *thread, size_t stack_size, void *(*main)(void *), void *argument);
void os_thread_name(const char *name, const char *suffix);
bool os_thread_nice(int nice);
/* SIZE_MAX if it cannot tell. */
size_t os_stack_left(void);

/* Has `handler` called for os_signal_send; other senders still reach the earlier handler. Returns the
 * signal (the default for 0), or 0 if it cannot be used. */
int os_signal_claim(int signal, void (*handler)(void));
/* Unblocks the signal in this thread. Returns whether it was blocked. */
bool os_signal_allow(int signal);
void os_signal_block(int signal);
void os_signal_send(pthread_t thread, int signal);
/* Returns once the signals already sent to this thread have been handled. */
void os_signal_drain(void);

/* A descriptor that is readable from os_event_set until os_event_clear. -1 after a failure. */
int os_event_open(void);
void os_event_set(int event);
void os_event_clear(int event);

/* The width of stderr, or 0 if that is not a terminal. */
int os_terminal_columns(void);

/* Runs `command` in the shell with no signal blocked. With a `child_end` of 0 or 1, *pipe_end gets a pipe
 * to that descriptor of the child. Returns -1 and sets errno after a failure. */
pid_t os_shell(const char *command, int child_end, int *pipe_end);

/* Kills a child and its descendants. A process group would do, but would take them off the terminal. */
void os_kill_family(pid_t process);

/* A symbol of the shared library that holds `address`, or NULL. */
void *os_symbol_beside(const void *address, const char *name);

#endif
