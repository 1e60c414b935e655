/* Waiting for one task, without deadlock when the waiter is a task of the same pool. */
#include <stdlib.h>

#include "executor/pool.h"

enum { LONGEST_HEAD_START = 48 };

/* The unsettled parent that `task` waits for, or NULL. Under pool->lock. */
static struct task *awaited_parent(const struct task *task) {
    struct task *parent =
        task->schedule && !list_empty(&task->schedule->held) ? task->schedule->parent : NULL;
    return parent && !task_settled(parent) ? parent : NULL;
}

/* References to the ancestors that a task waits for, so that a long chain is walked only once. */
struct ancestors {
    struct task **tasks; /* the eldest last */
    size_t count;
};

static struct ancestors find_ancestors(struct task *task) {
    struct ancestors ancestors = {0};
    size_t count = 0;
    if (!task->schedule) return ancestors;
    lock_acquire(&task->pool->lock);
    for (const struct task *link = task; (link = awaited_parent(link));) count++;
    ancestors.tasks = count ? malloc(count * sizeof(struct task *)) : NULL;
    for (struct task *link = task;
         ancestors.tasks && ancestors.count < count && (link = awaited_parent(link));)
        task_retain(ancestors.tasks[ancestors.count++] = link);
    lock_release(&task->pool->lock);
    return ancestors;
}

static struct task *eldest_unsettled(struct ancestors *ancestors, struct task *task) {
    while (ancestors->count > 0 && task_settled(ancestors->tasks[ancestors->count - 1]))
        task_release(ancestors->tasks[--ancestors->count]);
    return ancestors->count > 0 ? ancestors->tasks[ancestors->count - 1] : task;
}

luapool_status task_help(struct task *task, const struct wait *wait, enum help *help) {
    struct pool *pool = task->pool;
    struct runner *relative = runner_in(pool), *waiter = this_thread.runner;
    *help = HELP_NONE;
    if (!relative || wait->deadline == 0 || task_status(task) != LUAPOOL_QUEUED) return LUAPOOL_OK;
    if (runner_must_stop(waiter)) return LUAPOOL_INTERRUPTED;
    lock_acquire(&pool->lock);
    for (struct task *parent; (parent = awaited_parent(task));) task = parent;
    bool held = task->schedule && !list_empty(&task->schedule->held);
    bool between_tasks =
        relative->counted && !peek(&relative->task); /* in a finalizer: not as free as it seems */
    bool needed = !held && pool_occupants_locked(pool) + between_tasks > pool->workers;
    bool too_deep = needed && waiter->depth >= RUNNER_MAX_DEPTH;
    if (!needed || too_deep || !pool_withdraw_locked(pool, task)) {
        lock_release(&pool->lock);
        return too_deep ? LUAPOOL_TOO_DEEP : LUAPOOL_OK;
    }

    pool_vacate(pool, task);
    condition_broadcast(&pool->room);
    /* A guest could not be left at a deadline, so a waiter that has one lends a thread instead. */
    *help = guest_run(pool, task, NULL, relative->worker_id, wait->deadline != NANOS_NEVER);
    return LUAPOOL_OK;
}

static bool is_over(const struct task *task, bool until_stopped) {
    unsigned word = task_word(task);
    return until_stopped ? word & TASK_STOPPED : word_settled(word);
}

/* Each look takes the task's cache line from its worker, so the first comes when three tasks in four
 * have lately been over, or after about a microsecond. */
static bool spin_until_over(const struct task *task, bool until_stopped) {
    unsigned *head_start = &this_thread.head_start; /* in quarters of a step */
    if (!peek(&task->pool->awaited)) poke(&task->pool->awaited, true);
    for (unsigned i = *head_start / 4; i > 0; i--) os_relax();
    if (is_over(task, until_stopped)) return *head_start -= *head_start > 0, spin_won();
    if (*head_start < 4 * LONGEST_HEAD_START) *head_start += 3;
    for (struct spin spin = {0}; !is_over(task, until_stopped);)
        if (!spin_again(&spin)) return false;
    return spin_won();
}

/* Until the task is over, or else `until`. */
static luapool_status park_for(struct task *task, bool until_stopped, const struct wait *wait, nanos until) {
    struct listener listener = {.sleeper = &this_thread, .until_stopped = until_stopped};
    if (spin_until_over(task, until_stopped) || !task_listen(task, &listener)) return LUAPOOL_OK;
    worker_end_nap(task->pool);
    luapool_status status;
    do status = wait_park(wait, until);
    while (status == LUAPOOL_OK && until == NANOS_NEVER && !is_over(task, until_stopped));
    task_unlisten(task, &listener);
    return status;
}

static luapool_status await_own(struct task *task, bool until_stopped, const struct wait *wait) {
    struct ancestors ancestors = find_ancestors(task);
    luapool_status status = LUAPOOL_OK;
    while (status == LUAPOOL_OK && !is_over(task, until_stopped)) {
        struct task *needed = eldest_unsettled(&ancestors, task);
        enum help help;
        status = task_help(needed, wait, &help);
        if (status == LUAPOOL_OK)
            status = park_for(needed, until_stopped && needed == task, wait,
                              task_status(task) == LUAPOOL_QUEUED ? os_now() + HELP_EVERY : NANOS_NEVER);
    }
    while (ancestors.count > 0) task_release(ancestors.tasks[--ancestors.count]);
    free((void *)ancestors.tasks);
    return status;
}

luapool_status task_await(struct task *task, bool until_stopped, const struct wait *wait) {
    if (is_over(task, until_stopped)) return LUAPOOL_OK;
    if (pool_forked(task->pool)) return LUAPOOL_FORKED;
    if (wait->deadline == 0) return LUAPOOL_TIMEOUT;
    luapool_status status = runner_in(task->pool) ? await_own(task, until_stopped, wait)
                                                  : park_for(task, until_stopped, wait, NANOS_NEVER);
    return status == LUAPOOL_TIMEOUT && is_over(task, until_stopped) ? LUAPOOL_OK : status;
}
