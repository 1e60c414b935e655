/* A pool's life: creation, live changes, shutdown and termination. */
#include "executor/pool.h"

void pool_init(struct pool *pool, const struct driver *driver, const struct settings *settings,
               const struct sizing *sizing) {
    pool->driver = driver;
    pool->settings = *settings;
    pool->sizing = *sizing;
    pool->fork_generation = os_fork_generation;
    pool->references = 1;
    pool->alarm = NANOS_NEVER;
    struct link *lists[] = {&pool->runners, &pool->parked,      &pool->held,
                            &pool->room,    &pool->termination, &pool->timer_bell};
    for (size_t i = 0; i < sizeof lists / sizeof(struct link *); i++) list_init(lists[i]);
    spin_allow(settings->cpus > 1);
}

void pool_release(struct pool *pool) {
    if (atomic_fetch_sub_explicit(&pool->references, 1, memory_order_acq_rel) != 1 || pool_forked(pool))
        return;
    pool_disown_threads(pool);
    queue_free(&pool->queue);
    ranking_free(&pool->alarms);
    pool->driver->destroy_pool(pool);
}

/* ---- Termination ---- */

static void terminate(struct pool *pool) {
    pool->driver->terminated(pool);
    lock_acquire(&pool->lock);
    atomic_store(&pool->state, LUAPOOL_POOL_TERMINATED);
    condition_broadcast(&pool->termination);
    condition_broadcast(&pool->timer_bell);
    lock_release(&pool->lock);
}

void pool_unlock(struct pool *pool) {
    struct task *dropped = pool->dropped;
    pool->dropped = NULL;
    bool tidying = false;
    if (peek(&pool->state) != LUAPOOL_POOL_RUNNING) {
        bool no_work = pool->held_count == 0 && pool_occupants_locked(pool) == 0;
        if (pool->held_count == 0) worker_wake_all_locked(pool);
        tidying = no_work && pool->busy_threads == 0 && peek(&pool->state) < LUAPOOL_POOL_TIDYING;
        if (tidying) atomic_store(&pool->state, LUAPOOL_POOL_TIDYING);
        if (tidying) pool->tidier = &this_thread;
    }
    if (!dropped && !tidying && !this_thread.deferred) {
        lock_release(&pool->lock);
        return;
    }
    pool_retain(pool);
    lock_release(&pool->lock);
    while (dropped) {
        struct task *task = dropped;
        dropped = task->next_dropped;
        pool->driver->drop_task(task);
        task_release(task);
    }
    listeners_run_deferred();
    if (tidying) terminate(pool);
    pool_release(pool);
}

void pool_forget_runner_locked(struct pool *pool, struct runner *runner) {
    list_remove(&runner->link);
    if (runner->tally) tally_merge(&pool->tally, runner->tally);
    if (runner->stuck)
        pool->stuck--;
    else
        pool->busy_threads--;
}

void pool_exit_thread(struct pool *pool) {
    bool has_earlier = pool->has_exited;
    pthread_t earlier = pool->last_exited;
    pool->has_exited = !pool->disowned;
    pool->last_exited = pthread_self();
    if (pool->disowned) pthread_detach(pool->last_exited);
    pool_unlock(pool);
    if (has_earlier) pthread_join(earlier, NULL);
    pool_release(pool);
}

void pool_disown_threads(struct pool *pool) {
    lock_acquire(&pool->lock);
    if (pool->has_exited) pthread_detach(pool->last_exited);
    pool->has_exited = false;
    pool->disowned = true;
    lock_release(&pool->lock);
}

void pool_shutdown(struct pool *pool, bool lenient) {
    lock_acquire(&pool->lock);
    if (peek(&pool->state) == LUAPOOL_POOL_RUNNING) {
        atomic_store(&pool->state, LUAPOOL_POOL_SHUTDOWN);
        pool->lenient = lenient;
        condition_broadcast(&pool->room);
        pool_end_periodic_locked(pool);
    }
    pool_unlock(pool);
}

luapool_status pool_await_termination(struct pool *pool, const struct wait *wait) {
    if (runner_in(pool)) return LUAPOOL_DEADLOCK;
    lock_acquire(&pool->lock);
    bool is_timer = pool->timer_state == TIMER_RUNNING && pthread_equal(pool->timer_id, pthread_self());
    luapool_status status = is_timer || pool->tidier == &this_thread ? LUAPOOL_DEADLOCK : LUAPOOL_OK;
    while (status == LUAPOOL_OK && peek(&pool->state) != LUAPOOL_POOL_TERMINATED)
        status = condition_wait(&pool->termination, &pool->lock, wait, NANOS_NEVER);
    bool terminated = peek(&pool->state) == LUAPOOL_POOL_TERMINATED;
    if (terminated) status = LUAPOOL_OK;
    while (terminated && status == LUAPOOL_OK && pool->timer_state == TIMER_RUNNING && !is_timer)
        status = condition_wait(&pool->termination, &pool->lock, wait, NANOS_NEVER);
    bool join = terminated && pool->has_exited && !pthread_equal(pool->last_exited, pthread_self());
    pthread_t last = pool->last_exited;
    if (join) pool->has_exited = false;
    lock_release(&pool->lock);
    if (join) pthread_join(last, NULL);
    return terminated ? LUAPOOL_OK : status;
}

/* ---- Live changes ---- */

bool pool_prestart(struct pool *pool, struct task *task) {
    lock_acquire(&pool->lock);
    bool started = peek(&pool->state) == LUAPOOL_POOL_RUNNING && pool->workers < pool->sizing.core &&
                   worker_start_locked(pool, task);
    if (started) condition_broadcast(&pool->room);
    lock_release(&pool->lock);
    return started;
}

luapool_status pool_configure(struct pool *pool, luapool_status (*change)(struct sizing *, const void *),
                              const void *context) {
    lock_acquire(&pool->lock);
    struct sizing sizing = pool->sizing;
    luapool_status status = change(&sizing, context);
    if (status == LUAPOOL_OK) {
        if (pool->settings.eager && sizing.core < pool->sizing.core)
            pool->dismissals = pool->workers - sizing.core;
        if (sizing.keep_alive < pool->sizing.keep_alive || sizing.core_timeout > pool->sizing.core_timeout)
            pool->idle_counts_from = os_now();
        pool->sizing = sizing;
        poke(&pool->surplus, pool->workers > sizing.max);
        pool_staff_locked(pool);
        worker_wake_all_locked(pool);
        condition_broadcast(&pool->room);
    }
    pool_unlock(pool);
    return status;
}

/* ---- Inspection ---- */

static int64_t waiting_locked(struct pool *pool) {
    int64_t waiting = pool_occupants_locked(pool) - pool->workers;
    return waiting > 0 ? waiting : 0;
}

int64_t pool_waiting(struct pool *pool) {
    lock_acquire(&pool->lock);
    int64_t waiting = waiting_locked(pool);
    lock_release(&pool->lock);
    return waiting;
}

int64_t pool_imposed(struct pool *pool, luapool_task_status status) {
    lock_acquire(&pool->lock);
    int64_t count = pool->imposed[status];
    lock_release(&pool->lock);
    return count;
}

void pool_each_running(struct pool *pool, void (*visit)(struct task *, void *), void *context) {
    lock_acquire(&pool->lock);
    list_each(link, &pool->runners) {
        struct runner *runner = container_of(link, struct runner, link);
        lock_acquire(&runner->lock);
        struct task *task = atomic_load(&runner->task);
        if (task && !runner->stuck) visit(task, context);
        lock_release(&runner->lock);
    }
    lock_release(&pool->lock);
}

void pool_stats(struct pool *pool, luapool_stats *stats) {
    lock_acquire(&pool->lock);
    *stats = (luapool_stats){.state = peek(&pool->state),
                             .core = pool->sizing.core,
                             .max = pool->sizing.max,
                             .workers = pool->workers,
                             .queued = waiting_locked(pool),
                             .scheduled = (int64_t)pool->held_count,
                             .largest = pool->largest,
                             .stuck = pool->stuck,
                             .submitted = pool->submitted};
    struct tally tally = pool->tally;
    list_each(link, &pool->runners) {
        struct runner *runner = container_of(link, struct runner, link);
        lock_acquire(&runner->lock);
        const struct task *task = atomic_load(&runner->task);
        stats->active += runner->counted && task && !task->silent && task_status(task) != LUAPOOL_QUEUED;
        if (runner->tally) tally_merge(&tally, runner->tally);
        lock_release(&runner->lock);
    }
    lock_release(&pool->lock);
    tally_report(&tally, stats);
}
