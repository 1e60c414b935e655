/* The executor: Java's ThreadPoolExecutor over opaque tasks. It knows nothing of Lua; a driver runs them.
 *
 * Lock order: pool->lock, the queue's take lock, a runner's lock, pool->listener_lock, an inbox's lock.
 * The driver is never called under any of them, wants_signal aside. */
#ifndef LUAPOOL_POOL_H
#define LUAPOOL_POOL_H

#include "executor/queue.h"
#include "executor/runner.h"

enum { POOL_MAX_WORKERS = 32768, POOL_MAX_STUCK = 64, POOL_MAX_HELPERS = 1024 };

struct driver {
    /* Runs the task, calling runner_start_clock as it begins. False if it failed. */
    bool (*run)(struct runner *runner, struct task *task);
    /* What can wait until the task has settled. */
    void (*after_run)(struct runner *runner);
    /* Whether the signal can stop this task. */
    bool (*wants_signal)(const struct task *task);
    /* A worker's thread starts, is about to sleep, and ends. */
    void (*worker_start)(struct runner *runner);
    void (*worker_idle)(struct runner *runner);
    void (*worker_stop)(struct runner *runner);
    /* The task has settled and stopped; others may be reading it. It may be left out for a task with no
     * schedule that has run. */
    void (*drop_task)(struct task *task);
    void (*destroy_task)(struct task *task);
    void (*terminated)(struct pool *pool);
    void (*destroy_pool)(struct pool *pool);
};

/* Validated by the caller. */
struct sizing {
    int core, max;
    nanos keep_alive;
    bool core_timeout;
    int64_t queue;
    luapool_policy on_full;
};

struct settings {
    const char *name;
    size_t queue_bytes, stack_size;
    bool eager;
    nanos time_limit; /* for a task with no schedule */
    int signal, cpus;
};

/* An occupant is a task that is queued or on a counted worker. Admission compares their number with
 * workers + queue capacity, so a worker that is between tasks counts as room, and a hand-off needs no
 * queue of its own. */
struct pool {
    /* Constant. */
    const struct driver *driver;
    struct settings settings;
    unsigned fork_generation;

    /* Read for every task, and seldom written: under `lock`. */
    _Alignas(OS_CACHE_LINE) _Atomic luapool_pool_state state; /* only moves forward */
    atomic_bool surplus;                                      /* workers > max */
    atomic_bool room_wanted;                                  /* a submitter is waiting on `room` */
    atomic_bool bytes_wanted; /* and for queue_bytes, which a task frees by starting */
    atomic_bool wake_needed;  /* some worker is parked, and none naps */
    _Atomic nanos alarm;      /* when the timer wakes next */
    struct worker *_Atomic napper;

    /* Workers that will look at the queue before they sleep; see worker.c. */
    _Alignas(OS_CACHE_LINE) atomic_int looking;
    /* A hint to them that somebody has begun to wait for a task. */
    _Alignas(OS_CACHE_LINE) atomic_bool awaited;

    _Alignas(OS_CACHE_LINE) atomic_size_t references;
    struct lock lock; /* guards all that follows, up to `listener_lock` */
    struct sizing sizing;
    atomic_uint **to_rouse;          /* if set, the lock's holder will rouse a worker after releasing it */
    int workers;                     /* counted against core and max */
    uint64_t arrived, departed_seen; /* occupants ever, and a lower bound of queue.departed */
    size_t bytes_out_seen;
    int64_t submitted;
    int parked_count, largest, stuck, helpers;
    int dismissals;              /* how many workers above core are to leave as soon as they are idle */
    nanos idle_counts_from;      /* the time-outs were last tightened then */
    int busy_threads;            /* workers and guests that termination waits for */
    bool lenient;                /* shut down, but tasks may still submit */
    struct link runners, parked; /* `parked`: most recently idle last */
    struct link held;
    size_t held_count;
    struct ranking alarms;
    uint64_t alarm_order;
    struct link room, termination; /* conditions */
    struct task *dropped;          /* settled with no runner; pool_unlock releases them */
    enum { TIMER_NONE, TIMER_RUNNING, TIMER_ENDED } timer_state;
    pthread_t timer_id;
    struct link timer_bell; /* a condition */
    const struct thread *tidier;
    bool has_exited, disowned;
    pthread_t last_exited; /* each thread that ends joins the one before it */
    struct tally tally;    /* of workers that have left, guests and cancellers */
    int64_t imposed[LUAPOOL_EXPIRED + 1];

    _Alignas(OS_CACHE_LINE) struct lock listener_lock;
    struct queue queue;
};

/* ---- For the layer above ---- */

/* `pool` is zeroed. The caller owns one reference. References keep the memory, not the threads. */
void pool_init(struct pool *pool, const struct driver *driver, const struct settings *settings,
               const struct sizing *sizing);
static inline void pool_retain(struct pool *pool) {
    atomic_fetch_add_explicit(&pool->references, 1, memory_order_relaxed);
}
void pool_release(struct pool *pool);
static inline bool pool_forked(const struct pool *pool) {
    return pool->fork_generation != os_fork_generation;
}

/* On LUAPOOL_OK the pool has taken over one reference to the task, and has accepted it, run it or settled
 * it as rejected. Otherwise nothing has changed but the count of rejections. */
luapool_status pool_submit(struct pool *pool, struct task *task, const struct wait *wait);
/* Starts a core worker with `task`, a silent one, taking over a reference. False if none is missing. */
bool pool_prestart(struct pool *pool, struct task *task);
/* Calls `change` on a copy of the sizing, under the lock, and applies the copy if that gives LUAPOOL_OK. */
luapool_status pool_configure(struct pool *pool, luapool_status (*change)(struct sizing *, const void *),
                              const void *context);
void pool_stats(struct pool *pool, luapool_stats *stats);
int64_t pool_waiting(struct pool *pool);
/* How many tasks got that status from the pool, and not from their own run or their parent. */
int64_t pool_imposed(struct pool *pool, luapool_task_status status);
/* Calls `visit`, under the lock, for each task that is running. */
void pool_each_running(struct pool *pool, void (*visit)(struct task *, void *), void *context);

/* If `lenient`, tasks may still submit until the pool has drained. */
void pool_shutdown(struct pool *pool, bool lenient);
/* Cancels every task and returns how many; with `stop`, also shuts down. `unstarted`, if given, is called
 * under the lock for each task that no runner had, in the order that they would have run. */
int64_t pool_cancel_all(struct pool *pool, bool stop, void (*unstarted)(struct task *, void *),
                        void *context);
luapool_status pool_await_termination(struct pool *pool, const struct wait *wait);

/* Nobody will join the pool's threads. */
void pool_disown_threads(struct pool *pool);

static inline nanos task_time_limit(const struct task *task) {
    return task->schedule ? task->schedule->time_limit : task->pool->settings.time_limit;
}
bool task_cancel(struct task *task, bool interrupt);
/* Until it has settled, or stopped. In a task of the same pool, this sees to it that the task runs. */
luapool_status task_await(struct task *task, bool until_stopped, const struct wait *wait);
enum help { HELP_NONE, HELP_RAN, HELP_LENT };
/* In a task of the same pool: runs `task` or what it waits for, if no worker is free to. */
luapool_status task_help(struct task *task, const struct wait *wait, enum help *help);
/* How often a waiting task looks whether help is needed: timers and parents put tasks in the queue. */
#define HELP_EVERY (2 * MILLISECONDS)

/* ---- Within the executor ---- */

/* Releases the lock, then does what could not be done under it, termination included. */
void pool_unlock(struct pool *pool);
void pool_forget_runner_locked(struct pool *pool, struct runner *runner);
/* Ends a pool thread, which holds the lock and a reference. */
void pool_exit_thread(struct pool *pool);

int64_t pool_occupants_locked(struct pool *pool);
/* Queues a task that was accepted earlier. */
void pool_enqueue_promised_locked(struct pool *pool, struct task *task);
/* Starts the workers that the queue needs. If there can be none, fails the queued tasks. */
void pool_staff_locked(struct pool *pool);
void pool_signal_room(struct pool *pool);

/* Ends the task's occupancy, once. Under its runner's lock, or pool->lock if it has no runner. */
static inline void pool_vacate(struct pool *pool, struct task *task) {
    if (task->occupies) atomic_fetch_add(&pool->queue.departed, 1);
    task->occupies = false;
}
/* After pool_vacate. A submitter sets room_wanted before it counts the occupants. */
static inline void pool_offer_room(struct pool *pool) {
    if (unlikely(atomic_load(&pool->room_wanted))) pool_signal_room(pool);
}

/* Settles, counts and announces. False if the task had settled. */
bool pool_settle_locked(struct pool *pool, struct task *task, luapool_task_status status, enum reason reason);
/* Takes the task out of the queue or the held list. False if it is in neither. */
bool pool_withdraw_locked(struct pool *pool, struct task *task);
/* Settles a task that is nowhere, and drops the pool's reference at pool_unlock. */
void pool_drop_locked(struct pool *pool, struct task *task, luapool_task_status status, enum reason reason);
int64_t pool_drop_queued_locked(struct pool *pool, luapool_task_status status, enum reason reason,
                                void (*unstarted)(struct task *, void *), void *context);
void pool_end_periodic_locked(struct pool *pool);

/* Runs a task that is nowhere, outside core and max, and releases the lock. It gets a thread of its own if
 * `lend`, or if it would be unsafe on this one. `wait` may be NULL. */
enum help guest_run(struct pool *pool, struct task *task, const struct wait *wait, int worker_id, bool lend);

void interrupt_start_locked(struct runner *runner);
/* On the runner's thread, as its guest ends: gives it the signal that was held back meanwhile. */
void interrupt_uncover(struct runner *runner);
/* Escalates. Returns when to be called again. */
nanos interrupt_press_locked(struct runner *runner, nanos now);

/* Holds a task that has a delay, a period or a parent until its moment. */
luapool_status timer_hold_locked(struct pool *pool, struct task *task);
void timer_unhold_locked(struct pool *pool, struct task *task);
void timer_repeat_locked(struct pool *pool, struct task *task);
/* Starts the thread and reserves what the task's schedule will need. */
luapool_status timer_prepare_locked(struct pool *pool, const struct task *task);
void timer_watch_queued_locked(struct pool *pool, struct task *task);
void timer_forget_locked(struct pool *pool, struct task *task);
bool timer_start_locked(struct pool *pool);
void timer_ring_at_locked(struct pool *pool, nanos time);

/* `first` may be NULL. */
bool worker_start_locked(struct pool *pool, struct task *first);
/* A thread outside core and max that runs one task for this one. */
bool worker_start_helper_locked(struct pool *pool, struct task *task, int worker_id);
void worker_uncount_locked(struct runner *runner);
/* After queueing a task. */
void worker_summon_locked(struct pool *pool);
void worker_wake_all_locked(struct pool *pool);

/* The caller is about to sleep, which frees a processor for a napping worker. */
void worker_end_nap(struct pool *pool);

#endif
