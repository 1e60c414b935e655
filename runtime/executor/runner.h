/* A runner takes tasks from start to settlement on one thread, and is what an interrupt aims at.
 * Each worker has one. A thread that runs a task itself (caller-runs, or a task that waits on its own
 * pool) has a guest runner for that task alone. */
#ifndef LUAPOOL_RUNNER_H
#define LUAPOOL_RUNNER_H

#include "executor/tally.h"
#include "executor/task.h"

/* NONE -> RAISE -> GRACE -> FORCE -> NONE. Only a task that has settled under its runner is interrupted,
 * and only under pool->lock. Its runner sees that it lost the race to settle, takes that lock and drains
 * the signal, so an interrupt cannot reach the next task. */
enum interrupt {
    INTERRUPT_NONE,
    INTERRUPT_RAISE, /* the task should get one error */
    INTERRUPT_GRACE, /* it got that, and may clean up */
    INTERRUPT_FORCE, /* the grace is over */
};

#define RUNNER_GRACE (250 * MILLISECONDS)
#define RUNNER_STUCK_AFTER (2 * RUNNER_GRACE)
enum { RUNNER_MAX_DEPTH = 200 };
/* The C stack that one task can use before Lua's own limit on nested calls stops it. */
#define RUNNER_STACK ((size_t)(OS_THREAD_SANITIZER || OS_ADDRESS_SANITIZER ? 1536 : 640) << 10)

struct runner {
    struct link link; /* in pool->runners */
    struct pool *pool;
    struct thread *thread;
    pthread_t id;
    struct runner *outer; /* the one that this interrupted on the same thread */
    int worker_id, depth;
    bool guest;   /* its `context` is borrowed for one task */
    bool counted; /* among pool->workers; guarded by pool->lock */

    /* Holding `lock` keeps `task` from being cleared, and so alive. It also guards *tally. */
    struct lock lock;
    struct task *_Atomic task;
    struct tally *tally; /* NULL for a guest, which counts straight into the pool's */
    int64_t started_at;  /* ticks */
    _Atomic nanos deadline;

    atomic_int interrupt;
    atomic_bool covered;  /* a guest is running on top of it, which a signal would disturb */
    nanos interrupted_at; /* guarded by pool->lock, as is `stuck` */
    bool stuck;
    const struct wait *caller; /* a guest's: the task is cancelled if this wait ends */

    /* The driver's. */
    void *context;
    void *volatile target;          /* what the signal handler is to stop, or NULL */
    int64_t run_ticks, reset_ticks; /* of the current task, if the driver measured them; else 0 */
};

OS_SIGNAL_SAFE static inline bool runner_must_stop(const struct runner *runner) {
    int interrupt = runner ? atomic_load(&runner->interrupt) : INTERRUPT_NONE;
    return interrupt == INTERRUPT_RAISE || interrupt == INTERRUPT_FORCE;
}

static inline bool runner_was_interrupted(const struct runner *runner) {
    return runner && atomic_load(&runner->interrupt) != INTERRUPT_NONE;
}

/* For the driver, on the runner's thread. */

/* Starts the task's time limit, again if it has started. */
void runner_start_clock(struct runner *runner);
/* The interrupt has been raised in the task. */
void runner_acknowledge(struct runner *runner);
/* Gives an interrupted task's hooks a grace of their own. */
void runner_renew_grace(struct runner *runner);
bool runner_cancelled(const struct runner *runner);

/* For the executor. */

void runner_init(struct runner *runner, struct pool *pool);
/* Gives the runner a task. Needs pool->lock or the take lock, so that a canceller finds every task. */
static inline void runner_assign(struct runner *runner, struct task *task) {
    task->place = PLACE_RUNNER;
    atomic_store_explicit(&runner->task, task, memory_order_release);
}
/* Runs and settles the assigned task, and drops the pool's reference to it. */
void runner_run(struct runner *runner);
/* This thread's innermost runner in `pool`, or NULL. */
struct runner *runner_in(const struct pool *pool);

#endif
