/* What happens by the clock: delays, periods, start_within, time limits and the grace of an interrupt.
 * One thread for each pool that needs it, asleep until the next of these. */
#include "executor/pool.h"

static struct task *alarm_task(struct rank *alarm) {
    return container_of(alarm, struct schedule, alarm)->task;
}

void timer_ring_at_locked(struct pool *pool, nanos time) {
    if (time >= peek(&pool->alarm)) return;
    atomic_store(&pool->alarm, time);
    condition_signal(&pool->timer_bell);
}

static void set_alarm(struct pool *pool, struct task *task, nanos time) {
    struct rank *alarm = &task->schedule->alarm;
    alarm->key = time;
    alarm->order = pool->alarm_order++;
    ranking_add(&pool->alarms, alarm);
    timer_ring_at_locked(pool, time);
}

void timer_forget_locked(struct pool *pool, struct task *task) {
    if (task->schedule) ranking_remove(&pool->alarms, &task->schedule->alarm);
}

void timer_watch_queued_locked(struct pool *pool, struct task *task) {
    set_alarm(pool, task, nanos_add(os_now(), task->schedule->start_within));
}

luapool_status timer_prepare_locked(struct pool *pool, const struct task *task) {
    const struct schedule *schedule = task->schedule;
    bool has_alarm =
        schedule && (schedule->delay || schedule->period || schedule->start_within != NANOS_NEVER);
    if ((!schedule || has_alarm || schedule->time_limit != NANOS_NEVER) && !timer_start_locked(pool))
        return LUAPOOL_NO_THREAD;
    if (!schedule) return LUAPOOL_OK;
    /* Any task that the pool has now may come to need an entry, at a moment when nothing can be refused. */
    size_t others = pool->held_count + (size_t)(pool->busy_threads + pool->stuck) + 1;
    if (others + (pool->arrived - pool->departed_seen) < pool->alarms.capacity) return LUAPOOL_OK;
    size_t tasks = others + (size_t)pool_occupants_locked(pool);
    if (!queue_reserve(&pool->queue, tasks * 2 + 16) || !ranking_reserve(&pool->alarms, tasks))
        return LUAPOOL_NO_MEMORY;
    return LUAPOOL_OK;
}

/* ---- Held tasks ---- */

static void hold(struct pool *pool, struct task *task) {
    task->place = PLACE_HELD;
    list_append(&pool->held, &task->schedule->held);
    pool->held_count++;
}

void timer_unhold_locked(struct pool *pool, struct task *task) {
    timer_forget_locked(pool, task);
    list_remove(&task->schedule->held);
    pool->held_count--;
    task->place = PLACE_NONE;
}

static void parent_settled(struct listener *listener) {
    struct schedule *schedule = container_of(listener, struct schedule, continuation);
    struct task *task = schedule->task;
    struct pool *pool = task->pool;
    lock_acquire(&pool->lock);
    if (task->place == PLACE_HELD && !task_settled(task)) {
        luapool_task_status status = task_status(schedule->parent);
        schedule->origin = task_origin(schedule->parent);
        timer_unhold_locked(pool, task);
        if (status == LUAPOOL_DONE)
            pool_enqueue_promised_locked(pool, task);
        else
            pool_drop_locked(pool, task, status, REASON_PARENT);
    }
    pool_unlock(pool);
    task_release(task);
    pool_release(pool);
}

luapool_status timer_hold_locked(struct pool *pool, struct task *task) {
    struct schedule *schedule = task->schedule;
    if (schedule->period && peek(&pool->state) != LUAPOOL_POOL_RUNNING) return LUAPOOL_CLOSED;
    hold(pool, task);
    if (schedule->parent) {
        task_retain(task);
        pool_retain(pool);
        schedule->continuation = (struct listener){.notify = parent_settled, .deferred = true};
        if (!task_listen(schedule->parent, &schedule->continuation)) listener_defer(&schedule->continuation);
    } else {
        schedule->due = nanos_add(os_now(), schedule->delay);
        set_alarm(pool, task, schedule->due);
    }
    return LUAPOOL_OK;
}

void timer_repeat_locked(struct pool *pool, struct task *task) {
    struct schedule *schedule = task->schedule;
    nanos now = os_now();
    nanos last = schedule->fixed_rate ? now - (now - schedule->due) % schedule->period : now;
    schedule->due = nanos_add(last, schedule->period);
    task_advance(task, LUAPOOL_QUEUED);
    task_retain(task); /* the runner drops the one that it had */
    hold(pool, task);
    set_alarm(pool, task, schedule->due);
}

/* ---- The thread ---- */

static nanos ring_alarms(struct pool *pool, nanos now) {
    struct rank *alarm;
    while ((alarm = ranking_first(&pool->alarms)) && alarm->key <= now) {
        struct task *task = alarm_task(alarm);
        bool due = !list_empty(&task->schedule->held);
        timer_forget_locked(pool, task);
        if (!pool_withdraw_locked(pool, task)) continue;
        if (due)
            pool_enqueue_promised_locked(pool, task);
        else
            pool_drop_locked(pool, task, LUAPOOL_EXPIRED, REASON_START_WITHIN);
    }
    return alarm ? alarm->key : NANOS_NEVER;
}

static nanos check_runner(struct runner *runner, nanos now) {
    nanos next = NANOS_NEVER;
    lock_acquire(&runner->lock);
    struct task *task = atomic_load(&runner->task);
    if (task) {
        nanos deadline = atomic_load(&runner->deadline);
        const struct wait *caller = runner->caller;
        bool abandoned = caller && (caller->deadline <= now ||
                                    (caller->interrupted && caller->interrupted(caller->context)));
        abandoned |= runner_must_stop(runner->outer);
        if (deadline <= now) pool_settle_locked(runner->pool, task, LUAPOOL_EXPIRED, REASON_TIME_LIMIT);
        if (abandoned) pool_settle_locked(runner->pool, task, LUAPOOL_CANCELLED, REASON_CANCEL);
        if (deadline <= now || abandoned)
            interrupt_start_locked(runner);
        else
            next = caller ? nanos_min(deadline, nanos_min(caller->deadline, now + WAIT_POLL)) : deadline;
    }
    lock_release(&runner->lock);
    return nanos_min(next, interrupt_press_locked(runner, now));
}

static void *timer_main(void *argument) {
    struct pool *pool = argument;
    os_thread_name(pool->settings.name, "-timer");
    lock_acquire(&pool->lock);
    while (peek(&pool->state) != LUAPOOL_POOL_TERMINATED) {
        nanos now = os_now();
        if (now < peek(&pool->alarm)) {
            struct wait wait = {.deadline = peek(&pool->alarm)};
            condition_wait(&pool->timer_bell, &pool->lock, &wait, NANOS_NEVER);
            continue;
        }
        atomic_store(&pool->alarm, NANOS_NEVER);
        nanos next = ring_alarms(pool, now);
        list_each(link, &pool->runners) {
            next = nanos_min(next, check_runner(container_of(link, struct runner, link), now));
        }
        timer_ring_at_locked(pool, next);
        pool_unlock(pool);
        lock_acquire(&pool->lock);
    }
    pool->timer_state = TIMER_ENDED;
    condition_broadcast(&pool->termination);
    pool_exit_thread(pool);
    return NULL;
}

bool timer_start_locked(struct pool *pool) {
    if (pool->timer_state == TIMER_NONE && os_thread_start(&pool->timer_id, 0, timer_main, pool)) {
        pool_retain(pool);
        pool->timer_state = TIMER_RUNNING;
    }
    return pool->timer_state == TIMER_RUNNING;
}
