#include "executor/wait.h"

#include "executor/runner.h"

OS_THREAD_LOCAL struct thread this_thread;

/* Longer than a wake-up, so that two threads that have been parking can get back to spinning. */
#define SPIN_TIME (100 * MICROSECONDS)

enum { NO_PERMIT, PERMIT, PARKED };

void thread_park(nanos deadline) {
    atomic_uint *permit = &this_thread.permit;
    unsigned expected = NO_PERMIT;
    nanos start = os_now();
    if (atomic_compare_exchange_strong(permit, &expected, PARKED)) os_sleep_on(permit, PARKED, deadline);
    atomic_exchange(permit, NO_PERMIT);
    this_thread.slept_long = os_now() - start > 2 * SPIN_TIME;
}

atomic_uint *thread_permit(struct thread *thread) {
    return atomic_exchange(&thread->permit, PERMIT) == PARKED ? &thread->permit : NULL;
}

nanos nanos_from_seconds(double seconds) {
    if (!(seconds > 0)) return 0;
    return seconds < 9e9 ? (nanos)(seconds * SECONDS) + 1 : NANOS_NEVER;
}

nanos deadline_after(double seconds) {
    nanos duration = nanos_from_seconds(seconds);
    return duration == 0 || duration == NANOS_NEVER ? duration : nanos_add(os_now(), duration);
}

luapool_status wait_park(const struct wait *wait, nanos until) {
    nanos now = os_now();
    if (now >= wait->deadline) return LUAPOOL_TIMEOUT;
    if (runner_must_stop(this_thread.runner)) return LUAPOOL_INTERRUPTED;
    if (wait->interrupted) until = nanos_min(until, now + WAIT_POLL);
    thread_park(nanos_min(until, wait->deadline));
    return wait->interrupted && wait->interrupted(wait->context) ? LUAPOOL_INTERRUPTED : LUAPOOL_OK;
}

luapool_status wait_sleep(const struct wait *wait) {
    luapool_status status = LUAPOOL_OK;
    while (status == LUAPOOL_OK) status = wait_park(wait, NANOS_NEVER);
    return status == LUAPOOL_TIMEOUT ? LUAPOOL_OK : status;
}

/* ---- Spinning ---- */

enum { MISSES_FORGIVEN = 2, RETRY_EVERY = 32 };

static atomic_bool spinning_allowed;

void spin_allow(bool allowed) { poke(&spinning_allowed, allowed); }

bool spin_has_time(struct spin *spin) {
    unsigned misses = this_thread.spin_misses;
    if (spin->until == 0 && peek(&spinning_allowed) &&
        (misses < MISSES_FORGIVEN || (misses % RETRY_EVERY == 0 && !this_thread.slept_long)))
        spin->until = os_now() + SPIN_TIME;
    if (spin->until != 0 && os_now() < spin->until) return true;
    this_thread.spin_misses++;
    return false;
}

/* ---- Conditions ---- */

struct sleeper {
    struct link link;
    struct thread *thread;
};

luapool_status condition_wait(struct link *condition, struct lock *lock, const struct wait *wait,
                              nanos until) {
    struct sleeper sleeper = {.thread = &this_thread};
    list_append(condition, &sleeper.link);
    lock_release(lock);
    luapool_status status = wait_park(wait, until);
    lock_acquire(lock);
    /* A signal that this thread will not act on goes to the next in line. */
    if (list_empty(&sleeper.link) && status != LUAPOOL_OK) condition_signal(condition);
    list_remove(&sleeper.link);
    return status;
}

void condition_signal(struct link *condition) {
    if (list_empty(condition)) return;
    struct sleeper *sleeper = container_of(condition->next, struct sleeper, link);
    list_remove(&sleeper->link);
    thread_unpark(sleeper->thread);
}

void condition_broadcast(struct link *condition) {
    while (!list_empty(condition)) condition_signal(condition);
}
