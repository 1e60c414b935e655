/* How a thread waits: spin briefly, then park until woken, interrupted or out of time. */
#ifndef LUAPOOL_WAIT_H
#define LUAPOOL_WAIT_H

#include "executor/list.h"
#include "executor/lock.h"
#include "luapool.h"

/* The executor's data for one thread. Others touch only `permit`, and only while they hold a lock that
 * the thread takes before it leaves: that is what keeps this alive for them. */
struct thread {
    atomic_uint permit;
    struct runner *volatile runner; /* the innermost, or NULL; also read by the signal handler */
    unsigned spin_misses;           /* spins in a row that ended in parking */
    unsigned head_start;            /* await.c */
    bool slept_long;                /* the last time, so no spin would have lasted */
    struct listener *deferred, *last_deferred;
    bool running_deferred;
};

extern OS_THREAD_LOCAL struct thread this_thread;

/* Returns at the deadline, after thread_unpark (an earlier one counts), or for no reason. */
void thread_park(nanos deadline);
/* In two steps, so that the thread need not wake to find the waker's lock still held: the first gives the
 * word to pass to the second, or NULL. The second is harmless even if the thread has gone. */
atomic_uint *thread_permit(struct thread *thread);
static inline void thread_rouse(atomic_uint *word) {
    if (unlikely(word)) os_wake_one(word);
}
static inline void thread_unpark(struct thread *thread) { thread_rouse(thread_permit(thread)); }

/* The terms of one blocking call. A wait inside a task also ends when the task is interrupted. */
struct wait {
    nanos deadline; /* 0 only checks */
    /* Optional: whether the caller wants the wait to end. Asked every WAIT_POLL, from any thread. */
    bool (*interrupted)(void *context);
    void *context;
};

#define WAIT_POLL (100 * MILLISECONDS)

/* `seconds` as a duration, or as a deadline from now. Both round up and saturate at NANOS_NEVER. */
nanos nanos_from_seconds(double seconds);
nanos deadline_after(double seconds);
static inline nanos nanos_add(nanos time, nanos duration) {
    return duration >= NANOS_NEVER - time ? NANOS_NEVER : time + duration;
}
static inline nanos nanos_min(nanos a, nanos b) { return a < b ? a : b; }

/* Parks once, until `until` at the latest. LUAPOOL_OK means that the caller should look again. */
luapool_status wait_park(const struct wait *wait, nanos until);
luapool_status wait_sleep(const struct wait *wait);

/* A bounded spin: `for (struct spin spin = {0}; spin_again(&spin);) if (ready) return spin_won();`.
 * A thread whose spins keep failing (rare work, a shared core) spins for almost no time. */
struct spin {
    unsigned steps;
    nanos until;
};

bool spin_has_time(struct spin *spin);
/* Whether spinning can help at all; the executor says so whenever it counts the processors. */
void spin_allow(bool allowed);

static inline bool spin_again(struct spin *spin) {
    os_relax();
    return likely(++spin->steps % 32 != 0) || spin_has_time(spin);
}

static inline bool spin_won(void) {
    this_thread.spin_misses = 0;
    return true;
}

/* A condition variable for these waits, made with list_init and guarded by `lock`. The wait releases the
 * lock while it is parked, and may return LUAPOOL_OK with no signal. */
luapool_status condition_wait(struct link *condition, struct lock *lock, const struct wait *wait,
                              nanos until);
void condition_signal(struct link *condition);
void condition_broadcast(struct link *condition);

#endif
