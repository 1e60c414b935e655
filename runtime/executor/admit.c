/* Admission: a new worker, the queue, or the rejection policy. */
#include "executor/pool.h"

int64_t pool_occupants_locked(struct pool *pool) {
    pool->departed_seen = atomic_load(&pool->queue.departed);
    return (int64_t)(pool->arrived - pool->departed_seen);
}

/* By what was last seen of the workers' side, which errs towards "no". */
static bool seems_to_have_room(const struct pool *pool, const struct task *task) {
    int64_t waiting = (int64_t)(pool->arrived - pool->departed_seen) - pool->workers;
    if (waiting >= pool->sizing.queue) return false;
    return waiting <= 0 || pool->sizing.queue == LUAPOOL_UNBOUNDED ||
           pool->queue.bytes_in - pool->bytes_out_seen + task->bytes <= pool->settings.queue_bytes;
}

static bool has_room(struct pool *pool, const struct task *task) {
    if (likely(seems_to_have_room(pool, task))) return true;
    pool_occupants_locked(pool);
    pool->bytes_out_seen = peek(&pool->queue.bytes_out);
    return seems_to_have_room(pool, task);
}

static void occupy(struct pool *pool, struct task *task) {
    task->occupies = true;
    pool->arrived++;
}

static void unoccupy(struct pool *pool, struct task *task) {
    task->occupies = false;
    pool->arrived--;
}

static bool start_worker_with(struct pool *pool, struct task *task) {
    occupy(pool, task);
    if (worker_start_locked(pool, task)) return true;
    unoccupy(pool, task);
    return false;
}

static luapool_status enqueue(struct pool *pool, struct task *task) {
    bool expires = task->schedule && task->schedule->start_within != NANOS_NEVER;
    occupy(pool, task);
    if (unlikely(expires)) timer_watch_queued_locked(pool, task);
    if (unlikely(!queue_put(&pool->queue, task))) {
        timer_forget_locked(pool, task);
        unoccupy(pool, task);
        return LUAPOOL_NO_MEMORY;
    }
    worker_summon_locked(pool);
    return LUAPOOL_OK;
}

void pool_staff_locked(struct pool *pool) {
    int wanted = pool->settings.eager ? pool->sizing.max : pool->sizing.core ? pool->sizing.core : 1;
    while (pool->workers < wanted && pool_occupants_locked(pool) > pool->workers &&
           worker_start_locked(pool, NULL)) {
    }
    if (pool->workers == 0) pool_drop_queued_locked(pool, LUAPOOL_FAILED, REASON_NO_THREAD, NULL, NULL);
}

void pool_enqueue_promised_locked(struct pool *pool, struct task *task) {
    poke(&task->moment, os_ticks());
    enqueue(pool, task);
    pool_staff_locked(pool);
}

static bool is_open(const struct pool *pool) {
    luapool_pool_state state = peek(&pool->state);
    return likely(state == LUAPOOL_POOL_RUNNING) ||
           (state == LUAPOOL_POOL_SHUTDOWN && pool->lenient && this_thread.runner);
}

/* Core, queue, max: the JDK's order. An eager pool also grows instead of letting a task wait. */
static luapool_status admit(struct pool *pool, struct task *task) {
    if (unlikely(!is_open(pool))) return LUAPOOL_CLOSED;
    if (unlikely(task->schedule || pool->settings.time_limit != NANOS_NEVER)) {
        luapool_status status = timer_prepare_locked(pool, task);
        if (status != LUAPOOL_OK) return status;
        if (task->schedule && task->schedule->promised) return timer_hold_locked(pool, task);
    }
    if (unlikely(pool->workers < pool->sizing.max)) {
        int64_t waiting = pool_occupants_locked(pool) - pool->workers;
        bool grow = pool->workers < pool->sizing.core || pool->workers == 0 || !has_room(pool, task) ||
                    (pool->settings.eager && waiting >= 0);
        bool would_overtake = pool->settings.eager && waiting > 0;
        if (grow && would_overtake) worker_start_locked(pool, NULL);
        if (grow && !would_overtake && start_worker_with(pool, task)) return LUAPOOL_OK;
        if (pool->workers == 0) return LUAPOOL_NO_THREAD;
    }
    return likely(has_room(pool, task)) ? enqueue(pool, task) : LUAPOOL_FULL;
}

static bool evict_oldest(struct pool *pool) {
    if (pool_occupants_locked(pool) <= pool->workers) return false;
    lock_acquire(&pool->queue.take_lock);
    struct task *oldest = queue_oldest(&pool->queue);
    if (oldest) queue_remove(&pool->queue, oldest);
    lock_release(&pool->queue.take_lock);
    if (oldest) pool_drop_locked(pool, oldest, LUAPOOL_REJECTED, REASON_EVICTED);
    return oldest != NULL;
}

void pool_signal_room(struct pool *pool) {
    lock_acquire(&pool->lock);
    poke(&pool->room_wanted, false);
    poke(&pool->bytes_wanted, false);
    condition_broadcast(&pool->room);
    lock_release(&pool->lock);
}

static luapool_status admit_when_room(struct pool *pool, struct task *task, const struct wait *wait) {
    atomic_store(&pool->room_wanted, true);
    luapool_status status = admit(pool, task);
    if (status == LUAPOOL_FULL &&
        (int64_t)(pool->arrived - pool->departed_seen) - pool->workers < pool->sizing.queue) {
        lock_acquire(&pool->queue.take_lock); /* a worker that takes after this sees the flag */
        atomic_store(&pool->bytes_wanted, true);
        lock_release(&pool->queue.take_lock);
        status = admit(pool, task);
    }
    if (status != LUAPOOL_FULL) return status;
    if (peek(&pool->napper)) worker_wake_all_locked(pool);
    status = condition_wait(&pool->room, &pool->lock, wait, NANOS_NEVER);
    poke(&task->moment, os_ticks());
    return status == LUAPOOL_OK ? admit(pool, task) : status;
}

static luapool_status run_for_submitter(struct pool *pool, struct task *task, const struct wait *wait,
                                        int worker_id) {
    pool->submitted++;
    task_retain(task);
    /* On a lent thread too, the submitter goes no faster than its tasks. */
    if (guest_run(pool, task, wait, worker_id, false) == HELP_LENT) task_await(task, true, wait);
    task_release(task);
    return LUAPOOL_OK;
}

/* Applies the policy to a task that `admit` refused, and releases the lock. */
static luapool_status refuse(struct pool *pool, struct task *task, luapool_status status,
                             const struct wait *wait) {
    luapool_policy policy;
    for (bool blocks = task->blocks;;) { /* once it is admitted, the task may be gone */
        policy = blocks ? LUAPOOL_BLOCK : pool->sizing.on_full;
        if (status != LUAPOOL_FULL) break;
        if (policy == LUAPOOL_CALLER_RUNS || (policy == LUAPOOL_BLOCK && runner_in(pool))) {
            if (this_thread.runner && this_thread.runner->depth >= RUNNER_MAX_DEPTH) {
                status = LUAPOOL_TOO_DEEP;
                break;
            }
            return run_for_submitter(pool, task, wait,
                                     policy == LUAPOOL_BLOCK ? runner_in(pool)->worker_id : 0);
        }
        if (policy == LUAPOOL_BLOCK)
            status = admit_when_room(pool, task, wait);
        else if (policy == LUAPOOL_DISCARD_OLDEST && evict_oldest(pool))
            status = admit(pool, task);
        else
            break;
    }
    bool rejected = status == LUAPOOL_FULL || status == LUAPOOL_CLOSED;
    pool->submitted += rejected || status == LUAPOOL_OK || status == LUAPOOL_NO_THREAD;
    if (status == LUAPOOL_NO_THREAD || (rejected && (policy == LUAPOOL_ABORT || policy == LUAPOOL_BLOCK))) {
        pool->tally.settled[LUAPOOL_REJECTED]++;
    } else if (rejected) {
        pool_drop_locked(pool, task, LUAPOOL_REJECTED,
                         status == LUAPOOL_FULL ? REASON_FULL : REASON_SHUTDOWN);
        status = LUAPOOL_OK;
    }
    pool_unlock(pool);
    return status;
}

luapool_status pool_submit(struct pool *pool, struct task *task, const struct wait *wait) {
    if (unlikely(pool_forked(pool))) return LUAPOOL_FORKED;
    poke(&task->moment, os_ticks());
    lock_acquire(&pool->lock);
    atomic_uint *sleeper = NULL;
    pool->to_rouse = &sleeper;
    luapool_status status = admit(pool, task);
    pool->to_rouse = NULL;
    if (unlikely(status != LUAPOOL_OK)) return thread_rouse(sleeper), refuse(pool, task, status, wait);
    pool->submitted++;
    if (unlikely(pool->dropped || pool->held_count))
        return thread_rouse(sleeper), pool_unlock(pool), LUAPOOL_OK;
    lock_release(&pool->lock);
    thread_rouse(sleeper);
    return LUAPOOL_OK;
}
