/* The interrupt signal, beside the host's own use of signals. */
#include <signal.h>

#include "harness.h"

static atomic_int handled;

static void count_signal(int signal) { handled += signal > 0; }

static void add_signal_value(int signal, siginfo_t *info, void *context) {
    if (context && info->si_signo == signal) handled += info->si_value.sival_int;
}

static struct sigaction action_for(int signal) {
    struct sigaction action;
    EQUAL(sigaction(signal, NULL, &action), 0);
    return action;
}

static luapool_pool *open_with_signal(int signal) {
    luapool_options options = sized(1);
    options.host.signal = signal;
    return open_pool(options);
}

/* The loop makes a library call because ThreadSanitizer delivers most signals only at one. */
static void expect_interruptible(luapool_pool *pool) {
    luapool_task_options options = task_defaults();
    options.time_limit = 0.02;
    luapool_future *future = evaluate_with(pool, "while true do os.time() end", &options);
    OK(luapool_future_wait_stopped(future, PATIENCE));
    EQUAL(outcome_of(future), LUAPOOL_EXPIRED);
}

TEST("interrupts with the chosen signal, and handles no other") {
    struct sigaction before[32];
    for (int signal = 1; signal < LENGTH(before); signal++) before[signal] = action_for(signal);
    luapool_pool *pool = open_with_signal(SIGUSR2);
    expect_interruptible(pool);
    for (int signal = 1; signal < LENGTH(before); signal++)
        EQUAL(action_for(signal).sa_handler != before[signal].sa_handler, signal == SIGUSR2);
    finish(pool);
}

TEST("lets two pools use different signals") {
    luapool_pool *first = open_with_signal(0), *second = open_with_signal(SIGRTMIN + 1);
    expect_interruptible(first);
    expect_interruptible(second);
    finish(first);
    finish(second);
}

TEST("refuses a signal that cannot be handled, or that reports a crash") {
    static const int refused[] = {SIGKILL, SIGSTOP, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    luapool_options options = sized(1);
    luapool_pool *pool;
    for (int i = 0; i < LENGTH(refused); i++) {
        options.host.signal = refused[i];
        INVALID(luapool_pool_new(&options, &pool), "signal");
    }
}

TEST("passes the host's signals to its handler, and none of its own") {
    EQUAL(sigaction(SIGURG, &(struct sigaction){.sa_handler = count_signal}, NULL), 0);
    luapool_pool *pool = open_with_signal(SIGURG);
    finish(open_with_signal(SIGURG));
    expect_interruptible(pool);
    EQUAL(handled, 0);
    raise(SIGURG);
    EVENTUALLY(handled == 1);
    finish(pool);
    raise(SIGURG);
    EVENTUALLY(handled == 2);
}

TEST("passes a signal's information to the host's handler") {
    EQUAL(sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = add_signal_value, .sa_flags = SA_SIGINFO},
                    NULL),
          0);
    luapool_pool *pool = open_with_signal(SIGUSR1);
    EQUAL(pthread_sigqueue(pthread_self(), SIGUSR1, (union sigval){.sival_int = 42}), 0);
    EVENTUALLY(handled == 42);
    finish(pool);
}

TEST("keeps the stack and the mask that the host's handler asked for") {
    struct sigaction action = {.sa_handler = count_signal, .sa_flags = SA_ONSTACK};
    sigaddset(&action.sa_mask, SIGUSR2);
    EQUAL(sigaction(SIGURG, &action, NULL), 0);
    luapool_pool *pool = open_with_signal(SIGURG);
    action = action_for(SIGURG);
    CHECK(action.sa_flags & SA_ONSTACK);
    CHECK(sigismember(&action.sa_mask, SIGUSR2));
    finish(pool);
}

TEST("takes the signal back for a new pool after the host has replaced the handler") {
    finish(open_with_signal(SIGURG));
    EQUAL(sigaction(SIGURG, &(struct sigaction){.sa_handler = count_signal}, NULL), 0);
    luapool_pool *pool = open_with_signal(SIGURG);
    expect_interruptible(pool);
    raise(SIGURG);
    EVENTUALLY(handled == 1);
    finish(pool);
}

static void *read_mask(void *mask) {
    EQUAL(pthread_sigmask(SIG_BLOCK, NULL, mask), 0);
    return NULL;
}

TEST("keeps the host's signals off the workers, and leaves the host's mask alone") {
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR2);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    luapool_pool *pool = open_with_signal(SIGUSR2);
    expect_interruptible(pool);
    EQUAL(outcome_of(submit(pool, read_mask, &mask)), LUAPOOL_DONE);
    CHECK(sigismember(&mask, SIGINT) && sigismember(&mask, SIGTERM) && !sigismember(&mask, SIGSEGV));
    read_mask(&mask);
    CHECK(sigismember(&mask, SIGUSR2) && !sigismember(&mask, SIGINT));
    finish(pool);
}

TEST("does not call a default or ignored action that was set with SA_SIGINFO") {
    for (int ignored = 0; ignored < 2; ignored++) {
        struct sigaction action = {.sa_handler = ignored ? SIG_IGN : SIG_DFL, .sa_flags = SA_SIGINFO};
        EQUAL(sigaction(SIGURG, &action, NULL), 0);
        luapool_pool *pool = open_with_signal(SIGURG);
        raise(SIGURG);
        expect_interruptible(pool);
        finish(pool);
    }
}
