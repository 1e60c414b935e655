/* Settling tasks from outside, wherever they are. */
#include "executor/pool.h"

bool pool_settle_locked(struct pool *pool, struct task *task, luapool_task_status status,
                        enum reason reason) {
    unsigned stopped = task->place == PLACE_NONE ? TASK_STOPPED : 0;
    if (!task_settled(task)) poke(&task->moment, os_ticks());
    if (word_settled(task_advance(task, status | (unsigned)reason << TASK_REASON_SHIFT | stopped)))
        return false;
    if (!task->silent) pool->tally.settled[status]++;
    pool->imposed[status] += reason != REASON_NONE && reason != REASON_PARENT;
    task_announce(task);
    return true;
}

void pool_drop_locked(struct pool *pool, struct task *task, luapool_task_status status, enum reason reason) {
    timer_forget_locked(pool, task);
    pool_vacate(pool, task);
    pool_settle_locked(pool, task, status, reason);
    condition_broadcast(&pool->room);
    task->next_dropped = pool->dropped;
    pool->dropped = task;
}

bool pool_withdraw_locked(struct pool *pool, struct task *task) {
    lock_acquire(&pool->queue.take_lock);
    bool queued = task_is_queued(task), held = task->place == PLACE_HELD;
    if (queued) queue_remove(&pool->queue, task);
    lock_release(&pool->queue.take_lock);
    if (held) timer_unhold_locked(pool, task);
    return queued || held;
}

int64_t pool_drop_queued_locked(struct pool *pool, luapool_task_status status, enum reason reason,
                                void (*unstarted)(struct task *, void *), void *context) {
    int64_t count = 0;
    lock_acquire(&pool->queue.take_lock);
    for (struct task *task; (task = queue_take(&pool->queue)); count++) {
        if (unstarted) unstarted(task, context);
        pool_drop_locked(pool, task, status, reason);
    }
    lock_release(&pool->queue.take_lock);
    return count;
}

static struct task *held_task(struct link *link) { return container_of(link, struct schedule, held)->task; }

void pool_end_periodic_locked(struct pool *pool) {
    lock_acquire(&pool->queue.take_lock);
    struct task *due = queue_take_periodic(&pool->queue);
    lock_release(&pool->queue.take_lock);
    for (struct task *next; due; due = next) {
        next = due->next_dropped;
        pool_drop_locked(pool, due, LUAPOOL_CANCELLED, REASON_SHUTDOWN);
    }
    list_each(link, &pool->held) {
        struct task *task = held_task(link);
        if (!task->schedule->period) continue;
        timer_unhold_locked(pool, task);
        pool_drop_locked(pool, task, LUAPOOL_CANCELLED, REASON_SHUTDOWN);
    }
}

/* Cancels the runner's task, if it is `only` or that is NULL. */
static bool cancel_running(struct runner *runner, const struct task *only, enum reason reason,
                           bool interrupt) {
    lock_acquire(&runner->lock);
    struct task *task = atomic_load(&runner->task);
    bool aimed = task && (!only || task == only);
    bool cancelled =
        aimed && pool_settle_locked(runner->pool, task, LUAPOOL_CANCELLED, reason) && !task->silent;
    if (aimed && interrupt) interrupt_start_locked(runner);
    lock_release(&runner->lock);
    return cancelled;
}

bool task_cancel(struct task *task, bool interrupt) {
    struct pool *pool = task->pool;
    if ((task_word(task) & TASK_STOPPED) || pool_forked(pool)) return false;
    lock_acquire(&pool->lock);
    bool cancelled = pool_withdraw_locked(pool, task);
    if (cancelled) {
        pool_drop_locked(pool, task, LUAPOOL_CANCELLED, REASON_CANCEL);
    } else {
        list_each(link, &pool->runners) {
            cancelled |=
                cancel_running(container_of(link, struct runner, link), task, REASON_CANCEL, interrupt);
        }
    }
    pool_unlock(pool);
    return cancelled;
}

int64_t pool_cancel_all(struct pool *pool, bool stop, void (*unstarted)(struct task *, void *),
                        void *context) {
    enum reason reason = stop ? REASON_SHUTDOWN : REASON_CANCEL;
    lock_acquire(&pool->lock);
    if (stop && peek(&pool->state) < LUAPOOL_POOL_STOP) atomic_store(&pool->state, LUAPOOL_POOL_STOP);
    int64_t count = pool_drop_queued_locked(pool, LUAPOOL_CANCELLED, reason, unstarted, context);
    while (pool->held_count > 0) {
        struct rank *due = ranking_first(&pool->alarms);
        struct task *task = due ? container_of(due, struct schedule, alarm)->task : NULL;
        if (task && task->place != PLACE_HELD) { /* a start_within that has outlived the queue */
            timer_forget_locked(pool, task);
            continue;
        }
        if (!task) task = held_task(pool->held.next);
        if (unstarted) unstarted(task, context);
        timer_unhold_locked(pool, task);
        pool_drop_locked(pool, task, LUAPOOL_CANCELLED, reason);
        count++;
    }
    list_each(link, &pool->runners) {
        count += cancel_running(container_of(link, struct runner, link), NULL, reason, true);
    }
    condition_broadcast(&pool->room);
    pool_unlock(pool);
    return count;
}
