/* luapool: a thread pool for Lua 5.4 tasks and plain C functions.
 *
 * Failure:  a function that can fail returns a luapool_status, and luapool_last_error() names the cause.
 *           A NULL or invalid argument gives LUAPOOL_INVALID. Only functions marked "Raises" raise a
 *           Lua error.
 * Threads:  unless a function says otherwise, any thread that holds a reference may call it. A function
 *           that takes a lua_State belongs to the thread that is using that state.
 * Times:    seconds on a monotonic clock. LUAPOOL_FOREVER waits without limit; zero or less only checks.
 * Strings:  strings and arrays passed in are copied before the call returns.
 * Callbacks and C tasks must return: no C++ exception or longjmp may leave one. */
#ifndef LUAPOOL_H
#define LUAPOOL_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LUAPOOL_VERSION "0.1.0"
#define LUAPOOL_API __attribute__((visibility("default")))

#define LUAPOOL_FOREVER HUGE_VAL
#define LUAPOOL_UNBOUNDED INT64_MAX /* for `queue` and `queue_bytes` */
#define LUAPOOL_UNSET (-1)          /* where a member says so: take the default, or stay as it is */

struct lua_State;

/* ---- Statuses ---- */

#define LUAPOOL_STATUSES(X)                                                                                  \
    X(OK, "success")                                                                                         \
    X(INVALID, "invalid argument")                                                                           \
    X(NO_MEMORY, "not enough memory")                                                                        \
    X(NO_THREAD, "cannot start a worker thread")                                                             \
    X(NO_DESCRIPTOR, "cannot open a descriptor")                                                             \
    X(FULL, "the queue is full")                                                                             \
    X(CLOSED, "the pool is shut down")                                                                       \
    X(TIMEOUT, "timed out")                                                                                  \
    X(INTERRUPTED, "the wait was interrupted")                                                               \
    X(DEADLOCK, "a task cannot wait for the termination of its own pool")                                    \
    X(TOO_DEEP, "tasks that wait on their own pool are nested too deep (the limit is 200)")                  \
    X(FORKED, "a pool cannot be used in a forked child; make a new one there")                               \
    X(NO_RESULT, "the task has no result")                                                                   \
    X(TRANSFER, "a value cannot travel between Lua states")

typedef enum luapool_status {
#define LUAPOOL_STATUS(name, message) LUAPOOL_##name,
    LUAPOOL_STATUSES(LUAPOOL_STATUS)
#undef LUAPOOL_STATUS
} luapool_status;

/* A static string. */
LUAPOOL_API const char *luapool_status_message(luapool_status status);
/* Why this thread's last failing call failed. Valid until its next luapool call. */
LUAPOOL_API const char *luapool_last_error(void);

/* ---- Options ---- */

typedef enum luapool_grow {
    LUAPOOL_GROW_UNSET = LUAPOOL_UNSET,
    LUAPOOL_GROW_WHEN_FULL,
    LUAPOOL_GROW_EAGER
} luapool_grow;

typedef enum luapool_policy {
    LUAPOOL_POLICY_UNSET = LUAPOOL_UNSET,
    LUAPOOL_BLOCK,
    LUAPOOL_ABORT,
    LUAPOOL_CALLER_RUNS,
    LUAPOOL_DISCARD,
    LUAPOOL_DISCARD_OLDEST
} luapool_policy;

typedef enum luapool_reset { LUAPOOL_RESET_ROLLBACK, LUAPOOL_RESET_FRESH, LUAPOOL_RESET_NONE } luapool_reset;

/* The standard libraries that a worker state opens beside the base and package libraries. */
enum {
    LUAPOOL_LIB_COROUTINE = 1,
    LUAPOOL_LIB_TABLE = 2,
    LUAPOOL_LIB_IO = 4,
    LUAPOOL_LIB_OS = 8,
    LUAPOOL_LIB_STRING = 16,
    LUAPOOL_LIB_MATH = 32,
    LUAPOOL_LIB_UTF8 = 64,
    LUAPOOL_LIB_DEBUG = 128,
    LUAPOOL_LIB_ALL = 255,
    LUAPOOL_LIB_NONE = 256
};

typedef enum luapool_task_status {
    LUAPOOL_QUEUED,
    LUAPOOL_RUNNING,
    LUAPOOL_DONE,
    LUAPOOL_FAILED,
    LUAPOOL_CANCELLED,
    LUAPOOL_REJECTED,
    LUAPOOL_EXPIRED
} luapool_task_status;

/* The settings that may change on a live pool. Each may be LUAPOOL_UNSET. */
typedef struct luapool_sizing {
    int core, max;
    double keep_alive;
    int core_timeout; /* 0 or 1 */
    int64_t queue;
    luapool_policy on_full;
} luapool_sizing;

#define LUAPOOL_SIZING_UNSET                                                                                 \
    { LUAPOOL_UNSET, LUAPOOL_UNSET, LUAPOOL_UNSET, LUAPOOL_UNSET, LUAPOOL_UNSET, LUAPOOL_POLICY_UNSET }

/* One run of one task, as `on_task` sees it. The strings last as long as the call. */
typedef struct luapool_task_event {
    const char *pool, *task;
    uint64_t pool_id;           /* unique in the process, unlike the name */
    int worker;                 /* 0 on the submitter's thread */
    double start, end;          /* as from luapool_now */
    int64_t queued;             /* tasks waiting at `end` */
    luapool_task_status status; /* how the run ended */
} luapool_task_event;

typedef struct luapool_stats luapool_stats;

/* How a host takes part in its pools. Every member may be zero. Callbacks run on several threads at once.
 * `data` must outlive the pool, its futures and any stuck worker. A pool that a task makes inherits all
 * of this from the task's pool. */
typedef struct luapool_host {
    void *data;
    /* Prepares each new worker state, before `init`, on the thread that will use it. It may raise a Lua
     * error, which fails the waiting tasks. What it leaves is the baseline. It also runs, with no
     * thread_start, for LUAPOOL_CALLER_RUNS and for `terminated`. The state's allocator and warning
     * function are luapool's, and must stay. */
    void (*open_state)(struct lua_State *L, void *data);
    /* On each worker thread, first and last. A thread lent to a waiting task has that task's number. */
    void (*thread_start)(int worker, void *data);
    void (*thread_stop)(int worker, void *data);
    /* Backs the workers' Lua heaps, with the contract of lua_Alloc. Any thread may free any block. */
    void *(*allocate)(void *data, void *block, size_t old_size, size_t new_size);
    /* Gets each report in place of stderr, without a final newline. It may be called on any thread, and
     * from atexit for a pool that still exists. */
    void (*log)(const char *message, void *data);
    /* After each run of a task, on its thread, before its future settles. */
    void (*on_task)(const luapool_task_event *event, void *data);
    /* Once, in the tidying state, with the final counts. */
    void (*on_terminated)(const char *pool, uint64_t pool_id, const luapool_stats *stats, void *data);
    unsigned libraries; /* LUAPOOL_LIB_ flags; 0 means all */
    /* Interrupts running tasks; 0 means SIGURG. luapool_pool_new installs a handler for good, without
     * SA_RESTART, which passes other senders' signals on to the handler that was there before. */
    int signal;
} luapool_host;

/* Start from luapool_options_init. Members mean what the Lua options of the same name mean. */
typedef struct luapool_options {
    const char *name;
    luapool_sizing sizing;
    bool fixed_size; /* refuse to change `core` and `max` later */
    int64_t queue_bytes;
    luapool_grow grow;
    luapool_reset reset;
    const char *const *keep;                     /* ends with NULL */
    double time_limit;                           /* LUAPOOL_UNSET for none */
    int64_t memory_limit, max_tasks, stack_size; /* 0 means none */
    int nice;                                    /* 0 leaves the priority alone */
    /* Where workers look for modules when a task comes from a thread with no Lua state. */
    const char *package_path, *package_cpath;
    /* If set, it gives package.path, cpath and preload unless the two above are set. The table at
     * `hooks_index` of its stack, unless that is 0, gives `init`, `before`, `after` and `terminated`. */
    struct lua_State *hooks_state;
    int hooks_index;
    luapool_host host;
} luapool_options;

LUAPOOL_API void luapool_options_init(luapool_options *options);

/* Start from luapool_task_options_init. Members mean what the Lua task options mean. */
typedef struct luapool_task_options {
    const char *name;
    double time_limit, start_within, every, between; /* LUAPOOL_UNSET for none */
    double delay;
    int priority;
} luapool_task_options;

LUAPOOL_API void luapool_task_options_init(luapool_task_options *options);

/* ---- Pools ---- */

/* Ownership: counted references. When the last one goes, the pool shuts down without waiting, and its
 * futures still settle. */
typedef struct luapool_pool luapool_pool;

typedef enum luapool_pool_state {
    LUAPOOL_POOL_RUNNING,
    LUAPOOL_POOL_SHUTDOWN,
    LUAPOOL_POOL_STOP,
    LUAPOOL_POOL_TIDYING,
    LUAPOOL_POOL_TERMINATED
} luapool_pool_state;

typedef struct luapool_timing {
    double p50, p99, max;
} luapool_timing;

struct luapool_stats {
    luapool_pool_state state;
    int64_t core, max, workers, active, queued, scheduled, largest, stuck;
    int64_t submitted, done, failed, cancelled, rejected, expired;
    int64_t watched_bytes;
    luapool_timing wait, run, reset;
};

/* `options` may be NULL. The caller owns one reference to *pool, which is NULL after a failure. */
LUAPOOL_API luapool_status luapool_pool_new(const luapool_options *options, luapool_pool **pool);
/* Both accept NULL. */
LUAPOOL_API luapool_pool *luapool_pool_retain(luapool_pool *pool);
LUAPOOL_API void luapool_pool_release(luapool_pool *pool);
/* Owned by the pool. */
LUAPOOL_API const char *luapool_pool_name(const luapool_pool *pool);

/* Applies every member that is set, or none of them. */
LUAPOOL_API luapool_status luapool_pool_configure(luapool_pool *pool, const luapool_sizing *changes);
/* Here and below, a pointer for a count may be NULL. */
LUAPOOL_API luapool_status luapool_pool_prestart(luapool_pool *pool, int *started);
LUAPOOL_API luapool_status luapool_pool_stats(luapool_pool *pool, luapool_stats *stats);

/* Takes no new tasks; queued and running ones finish. Does not wait. */
LUAPOOL_API luapool_status luapool_pool_shutdown(luapool_pool *pool);
/* Also cancels every task, interrupting those that run. Does not wait. */
LUAPOOL_API luapool_status luapool_pool_shutdown_now(luapool_pool *pool, int64_t *cancelled);
/* Cancels every task and leaves the pool open. */
LUAPOOL_API luapool_status luapool_pool_cancel_all(luapool_pool *pool, int64_t *cancelled);
/* LUAPOOL_OK once the pool has terminated and its threads, stuck ones aside, are gone. This and the next
 * give LUAPOOL_DEADLOCK on one of the pool's own threads. */
LUAPOOL_API luapool_status luapool_pool_await_termination(luapool_pool *pool, double timeout);
/* Shuts down, waits without limit, and polls. The caller still owns its reference. */
LUAPOOL_API luapool_status luapool_pool_close(luapool_pool *pool);

/* A descriptor that is readable while luapool_pool_poll has callbacks to run. The pool owns it. */
LUAPOOL_API luapool_status luapool_pool_fd(luapool_pool *pool, int *fd);
/* Runs, on this thread, the luapool_future_on_poll callbacks of the tasks that have settled. A script's
 * on_done and await have a descriptor and a poll of their own. */
LUAPOOL_API luapool_status luapool_pool_poll(luapool_pool *pool, int64_t *ran);

/* ---- Submitting ---- */

/* The outcome of one task. Ownership: counted references; dropping them does not cancel the task. */
typedef struct luapool_future luapool_future;

/* Returns the task's result. It cannot be interrupted: a long one should check luapool_cancelled. */
typedef void *(*luapool_function)(void *argument);

typedef enum luapool_value_type {
    LUAPOOL_NIL,
    LUAPOOL_BOOLEAN,
    LUAPOOL_INTEGER,
    LUAPOOL_NUMBER,
    LUAPOOL_STRING,
    LUAPOOL_POINTER, /* a light userdata, or what a C function returned */
    LUAPOOL_OBJECT   /* a result that only luapool_future_push_results can give */
} luapool_value_type;

typedef struct luapool_value {
    luapool_value_type type;
    union {
        bool boolean;
        int64_t integer;
        double number;
        void *pointer;
        struct {
            const char *data; /* in a result, followed by a zero byte */
            size_t size;
        } string;
    } as;
} luapool_value;

/* For all three: `options` may be NULL. The caller owns one reference to *future, which is NULL after a
 * failure; pass NULL for `future` to have the task's failure logged instead. A task that the policy
 * drops gives LUAPOOL_OK and a rejected future. Under LUAPOOL_BLOCK the call waits for room. */

/* `argument` stays the caller's, as does a LUAPOOL_POINTER below. It must last until
 * luapool_future_wait_stopped would succeed, which for a cancelled or expired task is after its callbacks;
 * so keep a future if it needs freeing. What such a task returns is dropped. */
LUAPOOL_API luapool_status luapool_pool_submit(luapool_pool *pool, luapool_function function, void *argument,
                                               const luapool_task_options *options, luapool_future **future);
/* Copies and pops a callable and the `count` arguments above it, as lua_call takes them. If they are there,
 * it pops them after a failure too. */
LUAPOOL_API luapool_status luapool_pool_submit_lua(luapool_pool *pool, struct lua_State *L, int count,
                                                   const luapool_task_options *options,
                                                   luapool_future **future);
/* Calls require(module)[function](arguments...), or the module itself if `function` is NULL. The task's
 * default name is "module.function". */
LUAPOOL_API luapool_status luapool_pool_submit_named(luapool_pool *pool, const char *module,
                                                     const char *function, const luapool_value *arguments,
                                                     int count, const luapool_task_options *options,
                                                     luapool_future **future);

/* ---- Futures ---- */

/* The strings belong to the future. */
typedef struct luapool_error {
    luapool_task_status kind;
    const char *message, *task;
    const char *traceback; /* or NULL */
    const char *limit;     /* "time_limit", "start_within", "memory_limit" or NULL */
} luapool_error;

/* Both accept NULL. The last release logs a failure that nobody read. */
LUAPOOL_API luapool_future *luapool_future_retain(luapool_future *future);
LUAPOOL_API void luapool_future_release(luapool_future *future);

/* LUAPOOL_REJECTED for NULL. A failure that this or luapool_future_error has given counts as read. */
LUAPOOL_API luapool_task_status luapool_future_status(const luapool_future *future);
/* LUAPOOL_OK once settled, however the task ended. LUAPOOL_TIMEOUT leaves the task alone. */
LUAPOOL_API luapool_status luapool_future_wait(luapool_future *future, double timeout);
/* LUAPOOL_OK once none of the task's code runs, or ever will. */
LUAPOOL_API luapool_status luapool_future_wait_stopped(luapool_future *future, double timeout);
/* Whether this call settled the future. */
LUAPOOL_API bool luapool_future_cancel(luapool_future *future, bool interrupt);

/* Reads up to `capacity` results and sets *count to how many there are. Strings belong to the future.
 * LUAPOOL_NO_RESULT unless the task is done. */
LUAPOOL_API luapool_status luapool_future_results(luapool_future *future, luapool_value *values, int capacity,
                                                  int *count);
/* Pushes a copy of every result, or nothing after a failure. */
LUAPOOL_API luapool_status luapool_future_push_results(luapool_future *future, struct lua_State *L,
                                                       int *count);
/* LUAPOOL_NO_RESULT if the task is done or has not settled. */
LUAPOOL_API luapool_status luapool_future_error(luapool_future *future, luapool_error *error);

/* The future is borrowed for the call. A pending callback has its own reference to it. */
typedef void (*luapool_callback)(luapool_future *future, void *data);
/* Calls back once, on the thread that settles the future (a worker, the timer or a canceller),
 * or now if it has settled. The callback may
 * call luapool, but must not block. */
LUAPOOL_API luapool_status luapool_future_on_done(luapool_future *future, luapool_callback callback,
                                                  void *data);
/* Calls back once, from luapool_pool_poll or luapool_pool_close. If the pool's last reference goes first,
 * it calls back as luapool_future_on_done does; after that, this gives LUAPOOL_CLOSED. */
LUAPOOL_API luapool_status luapool_future_on_poll(luapool_future *future, luapool_callback callback,
                                                  void *data);

/* ---- Inside a task, and anywhere ---- */

/* 1 or more on a worker, 0 under LUAPOOL_CALLER_RUNS, -1 outside a task. */
LUAPOOL_API int luapool_worker_id(void);
/* Whether this thread's task was cancelled or has expired. */
LUAPOOL_API bool luapool_cancelled(void);
/* From a C task: makes it fail with this message when it returns. */
LUAPOOL_API luapool_status luapool_fail(const char *message);
LUAPOOL_API double luapool_now(void);
LUAPOOL_API int luapool_cpus(void);

/* ---- Scripts ---- */

/* How one type of userdata travels. It must outlive every state and pool that has seen it. */
typedef struct luapool_type {
    const char *name; /* of its metatable, as given to luaL_newmetatable */
    /* Returns an owned reference to the object at `index`, or NULL to refuse it. May raise. */
    void *(*take)(struct lua_State *L, int index);
    /* Pushes a userdata for `object`, which is borrowed and may be pushed in several states at once.
     * May raise. */
    void (*push)(struct lua_State *L, void *object);
    /* Drops what `take` returned, on any thread. */
    void (*release)(void *object);
} luapool_type;

/* Lets `L` send that type, whose metatable must exist. Call it in each state that sends one. Raises. */
LUAPOOL_API void luapool_register_type(struct lua_State *L, const luapool_type *type);

/* Opens the Lua module, for luaL_requiref or package.preload. Raises. */
LUAPOOL_API int luaopen_luapool(struct lua_State *L);
/* Pushes the pool for a script; the Lua value has its own reference. Closing the state does not wait
 * for a pool that was made in C. Raises. */
LUAPOOL_API void luapool_pool_push(struct lua_State *L, luapool_pool *pool);
/* The pool at `index`, borrowed from the Lua value, or NULL. One that a script made shuts down when its
 * state closes, even if it has been retained. */
LUAPOOL_API luapool_pool *luapool_pool_from(struct lua_State *L, int index);
/* Sets what pools made by scripts in `L` start from: `host`, `time_limit`, `memory_limit`, and
 * `sizing.max` as the size of a pool that gives none. Raises. */
LUAPOOL_API void luapool_set_defaults(struct lua_State *L, const luapool_options *defaults);

#ifdef __cplusplus
}
#endif

#endif
