/* Waiting for one task, without deadlock when the waiter is a task of the same pool. */
#include "executor/pool.h"

/* Past this many guests on one stack, the next gets a thread. */
enum { GUESTS_PER_THREAD = 16 };

/* The unsettled task at the start of the chain that `task` waits for. */
static struct task *first_needed(struct task *task) {
    while (task->schedule && !list_empty(&task->schedule->held) && task->schedule->parent &&
           !task_settled(task->schedule->parent))
        task = task->schedule->parent;
    return task;
}

luapool_status task_help(struct task *task, const struct wait *wait, bool *helped) {
    struct pool *pool = task->pool;
    struct runner *relative = runner_in(pool), *waiter = this_thread.runner;
    *helped = false;
    if (!relative || wait->deadline == 0 || task_status(task) != LUAPOOL_QUEUED) return LUAPOOL_OK;
    if (runner_must_stop(waiter)) return LUAPOOL_INTERRUPTED;
    lock_acquire(&pool->lock);
    task = first_needed(task);
    bool held = task->schedule && !list_empty(&task->schedule->held);
    bool needed = !held && pool_occupants_locked(pool) > pool->workers;
    bool too_deep = needed && waiter->depth >= RUNNER_MAX_DEPTH;
    if (!needed || too_deep || !pool_withdraw_locked(pool, task)) {
        lock_release(&pool->lock);
        return too_deep ? LUAPOOL_TOO_DEEP : LUAPOOL_OK;
    }
    *helped = true;
    pool_vacate(pool, task);
    condition_broadcast(&pool->room);
    /* A guest could not be left at a deadline, so a waiter that has one lends a thread instead. */
    bool lend = wait->deadline != NANOS_NEVER || atomic_load(&waiter->deadline) != NANOS_NEVER ||
                waiter->depth % GUESTS_PER_THREAD == GUESTS_PER_THREAD - 1;
    if (lend && worker_start_helper_locked(pool, task, waiter))
        pool_unlock(pool);
    else
        runner_run_guest(pool, task, NULL, relative->worker_id);
    return LUAPOOL_OK;
}

struct waiter {
    struct listener listener;
    struct thread *thread;
};

static void wake_waiter(struct listener *listener) {
    thread_unpark(container_of(listener, struct waiter, listener)->thread);
}

static bool is_over(const struct task *task, bool until_stopped) {
    unsigned word = task_word(task);
    return until_stopped ? word & TASK_STOPPED : word_settled(word);
}

luapool_status task_await(struct task *task, bool until_stopped, const struct wait *wait) {
    if (is_over(task, until_stopped)) return LUAPOOL_OK;
    struct pool *pool = task->pool;
    if (pool_forked(pool)) return LUAPOOL_FORKED;
    if (wait->deadline == 0) return LUAPOOL_TIMEOUT;
    bool own_pool = runner_in(pool) != NULL, helped = false;
    luapool_status status = own_pool ? task_help(task, wait, &helped) : LUAPOOL_OK;
    for (struct spin spin = {0}; status == LUAPOOL_OK;) {
        if (is_over(task, until_stopped)) return spin_won(), LUAPOOL_OK;
        if (!spin_again(&spin)) break;
    }
    struct waiter waiter = {{.notify = wake_waiter, .until_stopped = until_stopped}, &this_thread};
    if (status != LUAPOOL_OK || !task_listen(task, &waiter.listener)) return status;
    worker_end_nap(pool);
    while (status == LUAPOOL_OK && !is_over(task, until_stopped)) {
        bool may_need_help = own_pool && task_status(task) == LUAPOOL_QUEUED;
        helped = false;
        if (may_need_help) status = task_help(task, wait, &helped);
        if (status == LUAPOOL_OK && !helped)
            status = wait_park(wait, may_need_help ? os_now() + HELP_EVERY : NANOS_NEVER);
    }
    task_unlisten(task, &waiter.listener);
    return status == LUAPOOL_TIMEOUT && is_over(task, until_stopped) ? LUAPOOL_OK : status;
}
