/* A worker thread: take, run, and when the queue is empty look, nap or park.
 *
 * Waking a thread costs as much as dozens of small tasks, so a submitter wakes one only if nobody else
 * will see the task:
 *   looking  it spins on the queue, or has just been woken. The last one to stop looking wakes another
 *            if work is left, so wake-ups spread as far as the work does.
 *   napping  tiny tasks are streaming past and every processor is taken, so one more worker would only
 *            push the submitter off its core. One worker sleeps for NAP at a time on behalf of all, and
 *            joins in when the stream slows.
 *   parked   it sleeps until woken or until its keep-alive ends. The last to park is the first woken.
 * A worker parks under pool->lock, which a submitter holds while it queues, so no wake-up is lost. */
#include <stdio.h>
#include <stdlib.h>

#include "executor/pool.h"

#define NAP (500 * MICROSECONDS)
#define TINY_TASK (4 * MICROSECONDS)
enum { STREAM_PAUSE_STEPS = 384 };

struct worker {
    struct runner runner;
    struct link parked; /* in pool->parked; guarded by pool->lock, as is `idle_since` */
    nanos idle_since;
    bool looking;
    bool saw_more;    /* its last take left tasks behind, so it need not read the submitters' side */
    bool streaming;   /* it has found a task waiting without looking for one */
    nanos sampled_at; /* when it last read how many tasks had departed */
    uint64_t sampled;
    struct tally tally;
};

/* ---- Waking ---- */

static void update_wake_needed(struct pool *pool) {
    atomic_store(&pool->wake_needed, pool->parked_count > 0 && !peek(&pool->napper));
}

static void unlist(struct pool *pool, struct worker *worker) {
    list_remove(&worker->parked);
    pool->parked_count--;
    if (peek(&pool->napper) == worker) poke(&pool->napper, NULL);
    update_wake_needed(pool);
}

static void start_looking(struct worker *worker) {
    worker->looking = true;
    atomic_fetch_add(&worker->runner.pool->looking, 1);
}

static void wake(struct pool *pool, struct worker *worker) {
    unlist(pool, worker);
    start_looking(worker);
    if (pool->to_rouse && !*pool->to_rouse)
        *pool->to_rouse = thread_permit(worker->runner.thread);
    else
        thread_unpark(worker->runner.thread);
}

static void wake_latest(struct pool *pool) {
    wake(pool, container_of(pool->parked.previous, struct worker, parked));
}

void worker_summon_locked(struct pool *pool) {
    if (!peek(&pool->wake_needed)) return;
    /* A read-modify-write, as in stop_looking: either this sees the looker, or the looker sees the task. */
    if (atomic_fetch_add(&pool->looking, 0) == 0) wake_latest(pool);
}

void worker_wake_all_locked(struct pool *pool) {
    while (pool->parked_count > 0) wake_latest(pool);
}

void worker_end_nap(struct pool *pool) {
    if (!peek(&pool->napper) || !queue_has_work(&pool->queue)) return;
    lock_acquire(&pool->lock);
    struct worker *napper = peek(&pool->napper);
    if (napper) wake(pool, napper);
    lock_release(&pool->lock);
}

/* Returns whether it was the last looker. */
static bool stop_looking(struct worker *worker) {
    if (!worker->looking) return false;
    worker->looking = false;
    return atomic_fetch_sub(&worker->runner.pool->looking, 1) == 1;
}

/* ---- Finding work ---- */

/* For the last looker, once it has a task: submitters woke nobody for those behind it. */
static void hand_on(struct pool *pool) {
    if (!atomic_load(&pool->wake_needed) || !queue_has_work(&pool->queue)) return;
    lock_acquire(&pool->lock);
    worker_summon_locked(pool);
    lock_release(&pool->lock);
}

static bool take(struct worker *worker) {
    struct pool *pool = worker->runner.pool;
    struct queue *queue = &pool->queue;
    lock_acquire(&queue->take_lock);
    struct task *task = queue_take(queue);
    if (task) runner_assign(&worker->runner, task);
    worker->saw_more = peek(&queue->head) != queue->tail_seen || queue->ranked.count > 0;
    lock_release(&queue->take_lock);
    if (!task) return false;
    if (unlikely(atomic_load(&pool->bytes_wanted))) pool_signal_room(pool);
    if (stop_looking(worker)) hand_on(pool);
    return true;
}

/* Reading each task of a stream as it is written would take the cache lines from the submitter. */
static void let_stream_gather(struct pool *pool) {
    for (int i = 0; i < STREAM_PAUSE_STEPS && !peek(&pool->awaited); i++) os_relax();
    if (peek(&pool->awaited)) poke(&pool->awaited, false);
}

static bool look(struct worker *worker) {
    struct pool *pool = worker->runner.pool;
    if (!worker->looking) {
        if (peek(&pool->looking) >= pool->settings.cpus / 2) return false;
        start_looking(worker);
    }
    if (worker->streaming) let_stream_gather(pool);
    worker->streaming = false;
    for (struct spin spin = {0}; !peek(&pool->surplus) && peek(&pool->state) == LUAPOOL_POOL_RUNNING;) {
        if (queue_has_work(&pool->queue)) {
            task_prefetch(peek(&pool->queue.newest));
            if (take(worker)) return spin_won();
        }
        if (!spin_again(&spin)) break;
    }
    return false;
}

/* Whether the other workers have been finishing tiny tasks since the last call, on all spare processors. */
static bool others_are_streaming(struct pool *pool, struct worker *worker, nanos now) {
    uint64_t departed = peek(&pool->queue.departed);
    bool fast = (nanos)(departed - worker->sampled) * TINY_TASK >= now - worker->sampled_at;
    worker->sampled = departed;
    worker->sampled_at = now;
    int awake = pool->workers - pool->parked_count - 1;
    return fast && awake > 0 && awake >= pool->settings.cpus - 1;
}

/* When the worker leaves if no work comes. */
static nanos retirement(const struct pool *pool, const struct worker *worker) {
    if (peek(&pool->state) != LUAPOOL_POOL_RUNNING && pool->held_count == 0) return 0;
    if (pool->workers <= pool->sizing.core && !pool->sizing.core_timeout) return NANOS_NEVER;
    if (pool->workers > pool->sizing.core && pool->dismissals > 0) return 0;
    nanos since = worker->idle_since > pool->idle_counts_from ? worker->idle_since : pool->idle_counts_from;
    return nanos_add(since, pool->sizing.keep_alive);
}

/* Sleeps until there may be work. False if the worker is to leave instead, and no longer counts. */
static bool rest(struct worker *worker, bool was_busy) {
    struct pool *pool = worker->runner.pool;
    stop_looking(worker);
    lock_acquire(&pool->lock);
    if (was_busy) worker->idle_since = os_now();
    for (bool napped = false; worker->runner.counted && !worker->looking;) {
        nanos now = os_now(), until = retirement(pool, worker);
        bool nap = !peek(&pool->napper) && now < until && others_are_streaming(pool, worker, now);
        bool has_work = queue_has_work(&pool->queue);
        if (pool->workers > pool->sizing.max || (!has_work && now >= until)) {
            worker_uncount_locked(&worker->runner);
            worker_summon_locked(pool); /* in case it was woken for a task, or was the napper */
        } else if (has_work && !(nap && napped)) {
            start_looking(worker);
        } else {
            list_append(&pool->parked, &worker->parked);
            pool->parked_count++;
            if (nap) poke(&pool->napper, worker);
            update_wake_needed(pool);
            lock_release(&pool->lock);
            thread_park(nap ? nanos_min(until, now + NAP) : until);
            lock_acquire(&pool->lock);
            if (!list_empty(&worker->parked)) unlist(pool, worker);
            napped = nap;
        }
    }
    bool stays = worker->runner.counted;
    lock_release(&pool->lock);
    return stays;
}

static bool find_work(struct worker *worker) {
    struct pool *pool = worker->runner.pool;
    for (bool was_busy = true;; was_busy = false) {
        if (likely(!peek(&pool->surplus))) {
            if ((worker->saw_more || queue_has_work(&pool->queue)) && take(worker)) {
                worker->streaming |= was_busy;
                return true;
            }
            if (look(worker)) return true;
        }
        if (was_busy) {
            /* The driver may take a while, and a looker that does not look would hide new tasks. */
            if (stop_looking(worker)) hand_on(pool);
            if (!peek(&pool->surplus) && take(worker)) return true;
            pool->driver->worker_idle(&worker->runner);
        }
        if (!rest(worker, was_busy)) return false;
    }
}

/* ---- The thread ---- */

void worker_uncount_locked(struct runner *runner) {
    struct pool *pool = runner->pool;
    runner->counted = false;
    pool->workers--;
    pool->dismissals -= pool->dismissals > 0;
    poke(&pool->surplus, pool->workers > pool->sizing.max);
}

static void *worker_main(void *argument) {
    struct worker *worker = argument;
    struct runner *runner = &worker->runner;
    struct pool *pool = runner->pool;
    char suffix[16];
    snprintf(suffix, sizeof suffix, "-%d", runner->worker_id);
    os_thread_name(pool->settings.name, suffix);
    this_thread.runner = runner;
    os_signal_allow(pool->settings.signal);
    lock_acquire(&pool->lock);
    runner->thread = &this_thread;
    lock_release(&pool->lock);

    pool->driver->worker_start(runner);
    if (peek(&runner->task)) runner_run(runner);
    while (!runner->guest && !runner->stuck && find_work(worker)) runner_run(runner);
    pool->driver->worker_stop(runner);

    this_thread.runner = NULL;
    lock_acquire(&pool->lock);
    pool->helpers -= runner->guest;
    pool_forget_runner_locked(pool, runner);
    free(worker);
    pool_exit_thread(pool);
    return NULL;
}

static int lowest_free_id(struct pool *pool) {
    uint64_t taken[POOL_MAX_WORKERS / 32] = {0}; /* twice the most, for those that are leaving or stuck */
    int limit = (int)sizeof taken * 8 - 1, id = 1;
    list_each(link, &pool->runners) {
        int other = container_of(link, struct runner, link)->worker_id;
        taken[other / 64] |= 1ULL << other % 64;
    }
    while (id < limit && taken[id / 64] >> id % 64 & 1) id++;
    return id;
}

/* `lent_as` is the worker id for a helper, or -1 for a worker. */
static bool start_thread(struct pool *pool, struct task *first, int lent_as) {
    struct worker *worker = pool->stuck <= POOL_MAX_STUCK ? calloc(1, sizeof *worker) : NULL;
    if (!worker) return false;
    struct runner *runner = &worker->runner;
    runner_init(runner, pool);
    list_init(&worker->parked);
    runner->tally = &worker->tally;
    runner->guest = lent_as >= 0;
    runner->counted = !runner->guest;
    runner->depth = runner->guest && this_thread.runner ? this_thread.runner->depth + 1 : 0;
    runner->worker_id = runner->guest ? lent_as : lowest_free_id(pool);
    if (!os_thread_start(&runner->id, pool->settings.stack_size, worker_main, worker)) {
        list_remove(&runner->link);
        free(worker);
        return false;
    }
    if (first) runner_assign(runner, first); /* in time: the thread starts by taking the lock */
    pool_retain(pool);
    pool->busy_threads++;
    return true;
}

bool worker_start_locked(struct pool *pool, struct task *first) {
    if (!start_thread(pool, first, -1)) return false;
    pool->dismissals = 0;
    if (++pool->workers > pool->largest) pool->largest = pool->workers;
    return true;
}

bool worker_start_helper_locked(struct pool *pool, struct task *task, int worker_id) {
    if (pool->helpers >= POOL_MAX_HELPERS || !start_thread(pool, task, worker_id)) return false;
    pool->helpers++;
    return true;
}
