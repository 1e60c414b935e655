/* A task as the executor sees it: a status that settles once, and those who listen for that.
 * The layer above embeds this at the start of its own task. */
#ifndef LUAPOOL_TASK_H
#define LUAPOOL_TASK_H

#include "executor/ranking.h"
#include "executor/wait.h"

/* QUEUED  -> RUNNING          by the runner that took it
 * RUNNING -> DONE | FAILED    by that runner, which sets STOPPED in the same step
 * RUNNING -> QUEUED           by that runner, after a periodic run
 * either  -> any but DONE     by whoever holds pool->lock
 *
 * Every step is a compare-and-swap on task->word, so exactly one settles the task. The runner's swap
 * releases the task's results, and task_status acquires them. */
enum {
    TASK_STATUS_MASK = 0x7,
    TASK_REASON_SHIFT = 3,
    TASK_REASON_MASK = 0xF << TASK_REASON_SHIFT,
    TASK_STOPPED = 0x80,  /* settled, and no runner has it */
    TASK_WATCHED = 0x100, /* has had a listener */
    TASK_READ = 0x200,    /* somebody looked at its failure */
    TASK_REPORTED = 0x400,
};

#define TASK_REFERENCE ((uint64_t)1 << 32)

/* Why a task settled other than by running to its end. */
enum reason {
    REASON_NONE,
    REASON_CANCEL,
    REASON_SHUTDOWN,
    REASON_FULL,
    REASON_EVICTED,
    REASON_TIME_LIMIT,
    REASON_START_WITHIN,
    REASON_NO_THREAD,
    REASON_BURIED, /* a guest on its thread is stuck */
    REASON_PARENT, /* it took the status of schedule->parent */
};

/* Where an unstopped task is. Guarded by pool->lock; the queue's take lock covers leaving the queue. */
enum place { PLACE_NONE, PLACE_RING, PLACE_RANKED, PLACE_HELD, PLACE_RUNNER };

struct listener {
    struct listener *next, **back; /* `back` is NULL while it is in no list */
    void (*notify)(struct listener *listener);
    struct thread *sleeper; /* if set, it is unparked in place of `notify` */
    bool until_stopped;     /* wait for TASK_STOPPED, not only for the status */
    /* Otherwise `notify` runs under the pool's listener lock. A deferred one runs under no lock, and
     * cannot be removed. */
    bool deferred;
};

/* What a task with options has besides. */
struct schedule {
    struct task *task;
    struct rank rank; /* among the queue's priorities */
    struct schedule *next_arrival;
    struct rank alarm; /* among the pool's timers: when it is due, or else when it expires */
    struct link held;  /* in pool->held, while it waits for its time or its parent */
    int priority;
    nanos delay, start_within, time_limit; /* NANOS_NEVER for no limit */
    nanos period, due;                     /* `period` is 0 for a task that runs once */
    bool fixed_rate;
    bool promised;       /* it was accepted before it reached the queue, so nothing evicts it */
    struct task *parent; /* a reference */
    struct task *origin; /* with REASON_PARENT: the ancestor whose failure this is */
    struct listener continuation;
};

struct task {
    _Atomic uint64_t word; /* the status and flags, and above them the references */
    struct pool *pool;
    struct listener *listeners;
    struct schedule *schedule; /* or NULL */
    union {
        uint64_t order;            /* its position in the queue's ring */
        struct task *next_dropped; /* in pool->dropped */
    };
    _Atomic int64_t moment; /* in ticks: when it was queued, and at last when it settled */
    size_t bytes;           /* counts against queue_bytes */
    uint8_t place;
    bool occupies; /* counts among the pool's occupants */
    bool silent;   /* housekeeping: in no statistics */
    bool blocks;   /* waits for room, whatever the pool's policy */

    /* The layer above's, here to fill the cache line. */
    uint8_t kind;
    bool detached;   /* it never had a future */
    bool keeps_call; /* shutdown_now is handing it back */
    uint8_t lines;   /* its size, if it is in its pool's pages */
};

static inline luapool_task_status word_status(unsigned word) { return word & TASK_STATUS_MASK; }
static inline bool word_settled(unsigned word) { return word_status(word) >= LUAPOOL_DONE; }
static inline unsigned task_word(const struct task *task) {
    return (unsigned)atomic_load_explicit(&task->word, memory_order_acquire);
}
static inline luapool_task_status task_status(const struct task *task) {
    return word_status(task_word(task));
}
static inline bool task_settled(const struct task *task) { return word_settled(task_word(task)); }
static inline enum reason task_reason(const struct task *task) {
    return (task_word(task) & TASK_REASON_MASK) >> TASK_REASON_SHIFT;
}

/* The task whose outcome this one has: itself, or the ancestor that it took a failure from. */
static inline struct task *task_origin(const struct task *task) {
    return task_reason(task) == REASON_PARENT ? task->schedule->origin : (struct task *)task;
}

/* A runner writes the first two cache lines of a task, and reads the next two. Accepts any address. */
static inline void task_prefetch(const struct task *task) {
    for (uintptr_t i = 0; i < 4; i++) {
        const void *line = (const void *)((uintptr_t)task + i * OS_CACHE_LINE);
        i < 2 ? os_prefetch_for_write(line) : __builtin_prefetch(line);
    }
}

/* All four, for the thread that reads the outcome or fills it again. Accepts NULL. */
static inline void task_prefetch_back(const struct task *task) {
    for (uintptr_t i = 0; task && i < 4; i++) os_prefetch_for_write((const char *)task + i * OS_CACHE_LINE);
}

/* For a holder. If it is the only one, nobody else can become one. */
static inline bool task_has_one_holder(const struct task *task) {
    return atomic_load_explicit(&task->word, memory_order_acquire) < 2 * TASK_REFERENCE;
}

/* The layer above sees to it that a task keeps its pool's memory. */
static inline void task_retain(struct task *task) {
    atomic_fetch_add_explicit(&task->word, TASK_REFERENCE, memory_order_relaxed);
}
/* Under no lock. */
void task_release(struct task *task);

/* Replaces the status and adds the flags in `bits`, unless the task has settled. Returns the word as it
 * was. The caller then owes task_announce. */
static inline unsigned task_advance(struct task *task, unsigned bits) {
    uint64_t word = peek(&task->word);
    while (!word_settled((unsigned)word) &&
           !atomic_compare_exchange_weak(&task->word, &word, (word & ~(uint64_t)TASK_STATUS_MASK) | bits)) {
    }
    return (unsigned)word;
}

/* Returns the word as it was. */
static inline unsigned task_flag(struct task *task, unsigned flag) {
    return (unsigned)atomic_fetch_or(&task->word, flag);
}

/* Settles a running task and drops a reference in one step, if one other holder is all there is to tell.
 * The waiter then has the cache line to itself, and is the one to free the task. */
static inline bool task_hand_over(struct task *task, luapool_task_status status) {
    uint64_t expected = 2 * TASK_REFERENCE | LUAPOOL_RUNNING;
    return atomic_compare_exchange_strong(&task->word, &expected, TASK_REFERENCE | status | TASK_STOPPED);
}

/* Notifies the listeners whose moment has come. Deferred ones wait for listeners_run_deferred. */
void task_announce(struct task *task);
/* False, and nothing is added, if the moment has come already. */
bool task_listen(struct task *task, struct listener *listener);
void task_unlisten(struct task *task, struct listener *listener);

/* Has this thread call the listener once it holds no lock. A queue rather than recursion, so that a long
 * chain of continuations uses no stack. */
void listener_defer(struct listener *listener);
void listeners_run_deferred(void);

#endif
