#include "executor/pool.h"

void runner_init(struct runner *runner, struct pool *pool) {
    *runner = (struct runner){.pool = pool, .deadline = NANOS_NEVER};
    list_append(&pool->runners, &runner->link);
}

struct runner *runner_in(const struct pool *pool) {
    struct runner *runner = this_thread.runner;
    while (runner && runner->pool != pool) runner = runner->outer;
    return runner;
}

bool runner_cancelled(const struct runner *runner) {
    const struct task *task = runner ? peek(&runner->task) : NULL;
    return task && task_settled(task);
}

void runner_start_clock(struct runner *runner) {
    struct pool *pool = runner->pool;
    const struct task *task = peek(&runner->task);
    nanos limit = task_time_limit(task);
    if (likely(limit == NANOS_NEVER) || task->silent) return;
    nanos deadline = nanos_add(os_now(), limit);
    /* The timer clears its alarm before it reads the deadlines, so one of the two sees the other. */
    atomic_store(&runner->deadline, deadline);
    if (deadline >= atomic_load(&pool->alarm)) return;
    lock_acquire(&pool->lock);
    timer_ring_at_locked(pool, deadline);
    lock_release(&pool->lock);
}

static void count_run(const struct runner *runner, struct tally *tally, int64_t waited) {
    histogram_add(&tally->wait, waited);
    histogram_add(&tally->run, runner->run_ticks);
    if (runner->reset_ticks) histogram_add(&tally->reset, runner->reset_ticks);
}

enum ending { ENDING_LOST, ENDING_SETTLED, ENDING_HANDED_OVER };

/* The common end: a worker settles its own task, under its own lock and no shared one. */
static enum ending finish_quickly(struct runner *runner, struct task *task, luapool_task_status status,
                                  int64_t waited) {
    enum ending ending = ENDING_HANDED_OVER;
    if (task->schedule || !task_hand_over(task, status))
        ending = word_settled(task_advance(task, status | TASK_STOPPED)) ? ENDING_LOST : ENDING_SETTLED;
    if (ending != ENDING_LOST) {
        poke(&runner->task, NULL);
        runner->tally->settled[status]++;
        count_run(runner, runner->tally, waited);
    }
    return ending;
}

/* Every other end. `status` is LUAPOOL_QUEUED if the task never started, or is to run again.
 * Returns whether it has settled. */
static bool finish_with_lock(struct runner *runner, struct task *task, luapool_task_status status,
                             const int64_t *waited) {
    struct pool *pool = runner->pool;
    lock_acquire(&pool->lock);
    poke(&runner->task, NULL);
    task->place = PLACE_NONE;
    timer_forget_locked(pool, task);
    if (waited && !task->silent) count_run(runner, &pool->tally, *waited);
    bool repeats =
        status == LUAPOOL_QUEUED && !task_settled(task) && peek(&pool->state) == LUAPOOL_POOL_RUNNING;
    if (repeats) {
        timer_repeat_locked(pool, task);
    } else {
        if (status == LUAPOOL_QUEUED)
            pool_settle_locked(pool, task, LUAPOOL_CANCELLED, REASON_SHUTDOWN);
        else
            pool_settle_locked(pool, task, status, REASON_NONE);
        task_flag(task, TASK_STOPPED);
    }
    bool interrupted = atomic_exchange(&runner->interrupt, INTERRUPT_NONE) != INTERRUPT_NONE;
    lock_release(&pool->lock);
    if (interrupted) os_signal_drain();
    return !repeats;
}

/* For a reset that came after its task had settled. */
static void count_late_reset(struct runner *runner) {
    struct lock *lock = runner->tally ? &runner->lock : &runner->pool->lock;
    lock_acquire(lock);
    histogram_add(runner->tally ? &runner->tally->reset : &runner->pool->tally.reset, runner->reset_ticks);
    lock_release(lock);
    runner->reset_ticks = 0;
}

void runner_run(struct runner *runner) {
    struct pool *pool = runner->pool;
    struct task *task = peek(&runner->task);
    bool started = !word_settled(task_advance(task, LUAPOOL_RUNNING));
    luapool_task_status status = LUAPOOL_QUEUED;
    runner->run_ticks = 0;
    runner->started_at = os_ticks();
    int64_t waited = runner->started_at - peek(&task->moment);
    if (likely(started)) status = pool->driver->run(runner, task) ? LUAPOOL_DONE : LUAPOOL_FAILED;
    if (!runner->run_ticks) runner->run_ticks = os_ticks() - runner->started_at;
    if (likely(!task_settled(task))) poke(&task->moment, runner->started_at + runner->run_ticks);
    atomic_store_explicit(&runner->deadline, NANOS_NEVER, memory_order_release);

    bool ordinary = started && runner->tally && !task->silent;
    if (unlikely(task->schedule)) {
        if (task->schedule->period && status == LUAPOOL_DONE) status = LUAPOOL_QUEUED;
        if (task->schedule->period || task->schedule->start_within != NANOS_NEVER) ordinary = false;
    }
    lock_acquire(&runner->lock);
    pool_vacate(pool, task); /* before the task settles: whoever sees it settle finds the room */
    enum ending ending = likely(ordinary) ? finish_quickly(runner, task, status, waited) : ENDING_LOST;
    lock_release(&runner->lock);
    bool settled =
        likely(ending != ENDING_LOST) || finish_with_lock(runner, task, status, started ? &waited : NULL);
    runner->reset_ticks = 0;
    if (ending != ENDING_HANDED_OVER) {
        task_announce(task);
        if (settled) pool->driver->drop_task(task);
        task_release(task);
    }
    pool_offer_room(pool);
    pool->driver->after_run(runner);
    if (unlikely(runner->reset_ticks)) count_late_reset(runner);
    listeners_run_deferred();
}
