/* Ctrl-C. Its handler hooks the script, and wakes a thread that stops the pools: the script may be where no
 * hook runs, such as in C or closing its state. */
#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include "command.h"

#define ECHO_WITHIN (100 * MILLISECONDS)

static pthread_t main_thread, stopper;
static sem_t wake_up; /* posted after each of the next two is set */
static atomic_bool is_over;
static _Atomic nanos interrupted_at; /* 0 until then */

bool signals_interrupted(void) { return interrupted_at != 0; }

/* Returns when that is done, whoever did it: so a pool that the script's clean-up makes is left alone. */
static void stop_pools(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, census_stop_all);
}

static void *await_interrupt(void *unused) {
    os_thread_name("luapool", ":ctrl-c");
    while (!is_over)
        if (sem_wait(&wake_up) == 0 && signals_interrupted()) stop_pools();
    return unused;
}

/* Raises once in each coroutine on the way out to the main one. Those that run after that are clean-up. */
static void on_hook(lua_State *L, lua_Debug *event) {
    bool is_due = lua_gethook(coroutines_main()) == on_hook;
    lua_sethook(L, NULL, 0, 0);
    if (!is_due) return;
    stop_pools();
    if (!script_is_failing(L, event)) luaL_error(L, "interrupted!");
}

/* ---- Handlers ---- */

static void end_now(int number) {
    signal(number, SIG_DFL);
    trace_close_in_haste();
    os_signal_allow(number);
    raise(number);
    _exit(128 + number); /* process 1, as in a container, is deaf to that */
}

/* timeout(1) signals its child and then its whole group, and means that as one signal. */
static bool is_echo(const siginfo_t *info) {
    return info->si_code == SI_USER && info->si_pid == getpgrp() && os_now() - interrupted_at < ECHO_WITHIN;
}

static void on_interrupt(int number, siginfo_t *info, void *context) {
    (void)context;
    int saved_errno = errno;
    if (!pthread_equal(pthread_self(), main_thread)) { /* a thread that a C module started */
        pthread_kill(main_thread, number);
    } else if (!signals_interrupted()) {
        interrupted_at = os_now();
        coroutines_hook_all(on_hook);
        sem_post(&wake_up);
    } else if (!is_echo(info)) {
        end_now(number);
    }
    errno = saved_errno;
}

bool signals_start(void) {
    main_thread = pthread_self();
    sem_init(&wake_up, 0, 0);
    if (!os_thread_start(&stopper, 0, await_interrupt, NULL)) return false;
    /* No SA_RESTART: a script that is blocked in a read must come out of it. */
    sigaction(SIGINT, &(struct sigaction){.sa_sigaction = on_interrupt, .sa_flags = SA_SIGINFO}, NULL);
    return true;
}

void signals_stop(void) {
    is_over = true;
    sem_post(&wake_up);
    pthread_join(stopper, NULL);
}

void signals_guard_trace(void) {
    static const int numbers[] = {SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (signal(numbers[i], end_now) == SIG_IGN) signal(numbers[i], SIG_IGN);
}
