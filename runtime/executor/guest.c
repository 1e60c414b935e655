/* Running a task for a thread that would otherwise block: on that thread, or on one lent for it. */
#include "executor/pool.h"

static void run_here(struct pool *pool, struct task *task, const struct wait *wait, int worker_id) {
    static const struct wait forever = {.deadline = NANOS_NEVER};
    struct runner runner, *outer = this_thread.runner, *relative = runner_in(pool);
    runner_init(&runner, pool);
    runner.guest = true;
    runner.thread = &this_thread;
    runner.id = pthread_self();
    runner.outer = outer;
    runner.depth = outer ? outer->depth + 1 : 0;
    runner.worker_id = worker_id;
    /* The timer watches for that; for an outer task of this pool, its interrupt has the timer running. */
    bool may_be_abandoned =
        (wait && (wait->interrupted || wait->deadline != NANOS_NEVER)) || (outer && outer->pool != pool);
    if (may_be_abandoned && timer_start_locked(pool)) {
        runner.caller = wait ? wait : &forever;
        timer_ring_at_locked(pool, nanos_min(runner.caller->deadline, os_now() + WAIT_POLL));
    }
    runner_assign(&runner, task);
    pool->busy_threads++;
    pool_retain(pool);
    pool_unlock(pool);

    bool was_blocked = !relative && os_signal_allow(pool->settings.signal);
    if (outer) atomic_store(&outer->covered, true);
    this_thread.runner = &runner;
    runner_run(&runner);
    this_thread.runner = outer;
    if (outer) interrupt_uncover(outer);
    if (was_blocked) os_signal_block(pool->settings.signal);

    lock_acquire(&pool->lock);
    pool_forget_runner_locked(pool, &runner);
    pool_unlock(pool);
    pool_release(pool);
}

enum help guest_run(struct pool *pool, struct task *task, const struct wait *wait, int worker_id, bool lend) {
    /* A time limit on either task must not take the other down with it. */
    const struct runner *outer = this_thread.runner;
    bool is_limited =
        outer && (atomic_load(&outer->deadline) != NANOS_NEVER || task_time_limit(task) != NANOS_NEVER);
    if ((lend || (is_limited && worker_id) || os_stack_left() < RUNNER_STACK) &&
        worker_start_helper_locked(pool, task, worker_id)) {
        pool_unlock(pool);
        return HELP_LENT;
    }
    run_here(pool, task, wait, worker_id);
    return HELP_RAN;
}
