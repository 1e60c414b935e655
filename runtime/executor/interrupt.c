/* Stopping a running task: one error, a grace, errors without end, and at last giving up on the thread. */
#include "executor/pool.h"

/* A signal that lands just before a system call does not end it, so it is sent again. */
#define RESIGNAL_EVERY (10 * MILLISECONDS)

static void nudge(struct runner *runner) {
    if (!runner->thread || atomic_load(&runner->covered)) return;
    thread_unpark(runner->thread);
    if (runner->pool->driver->wants_signal(peek(&runner->task)))
        os_signal_send(runner->id, runner->pool->settings.signal);
}

void interrupt_uncover(struct runner *runner) {
    atomic_store(&runner->covered, false);
    if (runner_must_stop(runner) && peek(&runner->task)) nudge(runner);
}

void interrupt_start_locked(struct runner *runner) {
    if (atomic_load(&runner->interrupt) != INTERRUPT_NONE) return;
    struct pool *pool = runner->pool;
    runner->interrupted_at = os_now();
    atomic_store(&runner->interrupt, INTERRUPT_RAISE);
    nudge(runner);
    if (timer_start_locked(pool)) {
        timer_ring_at_locked(pool, runner->interrupted_at + RESIGNAL_EVERY);
    } else { /* nothing would end the grace */
        atomic_store(&runner->interrupt, INTERRUPT_FORCE);
        nudge(runner);
    }
}

/* The thread stops counting, so that it holds up nothing, and another takes its place. */
static void give_up_locked(struct runner *runner) {
    struct pool *pool = runner->pool;
    runner->stuck = true;
    pool->stuck++;
    pool->busy_threads--;
    lock_acquire(&runner->lock);
    if (peek(&runner->task)) pool_vacate(pool, peek(&runner->task));
    lock_release(&runner->lock);
    if (runner->counted) {
        worker_uncount_locked(runner);
        if (peek(&pool->state) == LUAPOOL_POOL_RUNNING) worker_start_locked(pool, NULL);
    }
    struct runner *outer = runner->outer;
    if (outer && outer->pool == pool && !peek(&outer->task)) { /* it lies under this one for good */
        if (!outer->stuck && outer->thread) give_up_locked(outer);
    } else if (outer && outer->pool == pool) {
        pool_settle_locked(pool, peek(&outer->task), LUAPOOL_FAILED, REASON_BURIED);
        interrupt_start_locked(outer);
    }
    if (outer) atomic_store(&outer->covered, false);
    pool_staff_locked(pool);
    condition_broadcast(&pool->room);
}

nanos interrupt_press_locked(struct runner *runner, nanos now) {
    if (atomic_load(&runner->interrupt) == INTERRUPT_NONE) return NANOS_NEVER;
    /* A task beneath a guest cannot answer. Its grace starts when it can get its error, and it is not stuck.
     */
    nanos earliest = atomic_load(&runner->interrupt) == INTERRUPT_RAISE ? now : now - RUNNER_GRACE;
    if (atomic_load(&runner->covered) && runner->interrupted_at < earliest) runner->interrupted_at = earliest;
    nanos age = now - runner->interrupted_at;
    if (age >= RUNNER_GRACE) atomic_store(&runner->interrupt, INTERRUPT_FORCE);
    if (runner_must_stop(runner)) nudge(runner);
    if (age >= RUNNER_STUCK_AFTER && !runner->stuck) give_up_locked(runner);
    return now + (runner->stuck ? RUNNER_STUCK_AFTER : RESIGNAL_EVERY);
}

void runner_acknowledge(struct runner *runner) {
    int expected = INTERRUPT_RAISE;
    if (!atomic_compare_exchange_strong(&runner->interrupt, &expected, INTERRUPT_GRACE)) return;
    /* Signals are sent under the lock. None may be left to fail a system call of the clean-up. */
    lock_acquire(&runner->pool->lock);
    lock_release(&runner->pool->lock);
    os_signal_drain();
}

void runner_renew_grace(struct runner *runner) {
    if (likely(atomic_load(&runner->interrupt) == INTERRUPT_NONE)) return;
    lock_acquire(&runner->pool->lock);
    runner->interrupted_at = os_now();
    atomic_store(&runner->interrupt, INTERRUPT_GRACE);
    lock_release(&runner->pool->lock);
    os_signal_drain();
}
