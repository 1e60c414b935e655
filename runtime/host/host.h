/* The objects behind luapool.h, and what the Lua bindings use of them beyond that header. */
#ifndef LUAPOOL_HOST_H
#define LUAPOOL_HOST_H

#include "executor/inbox.h"
#include "executor/pool.h"
#include "state/state.h"

/* A handle is a reference that keeps the pool open; all handles together own one executor reference. */
struct luapool_pool {
    struct pool pool;
    struct state_config config;
    struct message terminated; /* a function, or empty */
    uint64_t id;
    uint64_t owner; /* the bindings' number for the state that made it, or 0 */
    int nice;
    bool fixed_size;
    bool runs_lua;             /* so prestart builds states */
    atomic_bool custom_policy; /* the owner has a function for `on_full`; to the executor it is "abort" */
    struct link census;
    struct inbox inbox; /* for luapool_future_on_poll */

    _Alignas(OS_CACHE_LINE) atomic_size_t handles;
    struct lock pages_lock; /* guards the next two */
    size_t jobs_out;
    struct pages pages;

    /* Only the owner uses these, so they need no lock: jobs with nothing after them, and with a schedule. */
    _Alignas(OS_CACHE_LINE) luapool_future *kept_jobs[2];
    size_t kept_count;

    _Alignas(OS_CACHE_LINE) struct lock lock; /* guards what follows */
    struct state *spares;                     /* for guests */
    int spare_count;
    bool spares_closed;
    struct failure *init_failure; /* the fate of tasks queued before `init_failed_at` (ticks) */
    int64_t init_failed_at;
    struct link failed; /* the jobs that have a failure */
    /* A job whose status the pool imposed may have no failure, so those are only counted. */
    _Atomic int64_t imposed_read[LUAPOOL_EXPIRED + 1];
    atomic_int failures_being_reported;
    int64_t drops_unreported;
    nanos drops_reported_at;
    atomic_bool warned_of_nice;
};

enum job_kind { JOB_C, JOB_LUA, JOB_CHUNK, JOB_PRESTART };

/* Several items for one function. `results` gets a segment for each. */
struct chunk {
    struct shared_message *function;
    lua_Integer first, count;
    int64_t budget;             /* ticks; past that it leaves the remaining items. 0 for no limit */
    _Atomic lua_Integer done;   /* so far */
    int64_t ticks, first_ticks; /* for all of those, and for the first, which also copies the function */
};

/* A task. It keeps its pool's memory.
 * Its runner writes the outcome, which others read only once they have seen it done or failed. */
struct luapool_future {
    /* The executor's cache line. */
    struct task task;

    /* The outcome's. */
    struct failure *failure;
    union {
        struct message results;
        struct {
            luapool_function function;
            void *argument; /* and then the result */
        };
    };
    union {
        uint8_t results_storage[24];
        struct link failed;             /* with a failure */
        luapool_future *next_unstarted; /* with `keeps_call` */
    };

    /* The rest is the submitter's. A C job has only the name. */
    const char *name;
    struct environment *environment; /* NULL for the pool's own */
    struct code *code;               /* keeps `name` */
    struct chunk *chunk;
    struct message call; /* a chunk's items */
    uint8_t call_storage[64];
};

_Static_assert(sizeof(struct luapool_future) <= 4 * (size_t)OS_CACHE_LINE, "a worker prefetches four lines");

static inline luapool_pool *job_pool(const luapool_future *job) { return (luapool_pool *)job->task.pool; }

/* status.c. Both return `status`. */
__attribute__((format(printf, 2, 3))) luapool_status fail_with(luapool_status status, const char *format,
                                                               ...);
luapool_status fail_plainly(luapool_status status);
static inline luapool_status outcome(luapool_status status) {
    return likely(status == LUAPOOL_OK) ? status : fail_plainly(status);
}
/* LUAPOOL_OK if the pool is not NULL and belongs to this process. */
luapool_status pool_check(const luapool_pool *pool);
luapool_status wait_from_timeout(struct wait *wait, double timeout);
/* Calls `function` with a light userdata and the top `count` values, which it pops. On failure the error
 * becomes luapool_last_error and the result is LUAPOOL_TRANSFER or LUAPOOL_NO_MEMORY. */
luapool_status call_protected(lua_State *L, lua_CFunction function, void *context, int count, int results);

/* options.c */
luapool_status options_resolve(const luapool_options *options, struct settings *settings,
                               struct sizing *sizing);
luapool_status task_options_check(const luapool_task_options *options);

/* job_memory.c: jobs start on a cache line */
/* Sets only task.lines. `by_owner` says that the caller is the state that made the pool. */
luapool_future *job_allocate(luapool_pool *pool, size_t extra, bool by_owner);
void job_free(luapool_future *job, bool by_owner);
/* For the owner, once the pool is shut down. */
void jobs_leave_owner(luapool_pool *pool);

/* job.c */
/* With one reference, and not yet submitted. `options` may be NULL. */
luapool_status job_new(luapool_pool *pool, enum job_kind kind, const luapool_task_options *options,
                       bool by_owner, luapool_future **job);
/* luapool_future_release for the pool's owner and a Lua job that is done, with no atomic operation. */
void job_release_by_owner(luapool_future *job, struct transfer *transfer);
/* Makes it wait for `parent`, and take its results as arguments. Its options must have had a delay. */
void job_follow(luapool_future *job, luapool_future *parent);
/* Copies a callable and its arguments, and the task-locals that it inherits. *code gets a reference to
 * the code that names the task; or, if `name` is given and a light call holds that anyway, *name its name
 * unless it has one. Returns the bytes of the strings that it borrowed. Raises. */
size_t job_encode_call(lua_State *L, struct site *site, luapool_pool *pool, struct message *call, int first,
                       int count, struct code **code, const char **name);
/* Gives the job a callable and its arguments. Raises. */
void job_set_call(lua_State *L, struct site *site, luapool_future *job, int first, int count);
/* Whether the value is a function, or a table with __call. */
bool is_callable(lua_State *L, int index);
/* For a job that has only its first reference. If it is detached, LUAPOOL_OK gives that to the pool. */
luapool_status job_submit(luapool_future *job, const struct wait *wait);
/* For a job with no chunk: whether its options named it. */
static inline bool job_has_own_name(const luapool_future *job) {
    return job->name == (const char *)(job + 1) + (job->task.schedule ? sizeof(struct schedule) : 0);
}
/* A future that is done, with these results, which hold no reference. NULL if out of memory. */
luapool_future *job_new_done(luapool_pool *pool, const uint8_t *results, size_t size);
/* Settles as cancelled a job that was never accepted. */
void job_abandon(luapool_future *job);
void job_set_failure(luapool_future *job, struct failure *failure);
void job_drop_call(luapool_future *job);
void job_destroy(struct task *task);

/* future.c */
/* For a job that has settled other than as done. Returns its failure, or NULL if it did not fail by itself.
 */
const struct failure *future_describe(const luapool_future *job, luapool_error *error);
/* Reads it for all the futures that share the failure. Returns whether it was unread. */
bool future_mark_read(luapool_future *job);

/* callbacks.c: nothing will poll again, so the pending callbacks run as their tasks settle. */
void polling_abandon(luapool_pool *pool);

/* driver.c */
extern const struct driver host_driver;

/* pool.c */
void pool_destroy(struct pool *pool);
/* shutdown_now. *unstarted gets a list of references to the jobs that never started. */
int64_t pool_stop(luapool_pool *pool, luapool_future **unstarted);

/* notices.c: what nobody is there to be told */
/* At its end, and also sooner if it is periodic or its last holder is gone. */
void notice_failure(luapool_future *job, bool at_end);
/* The caller is about to drop its reference. */
void notice_if_last_holder(luapool_future *job);
/* Does shutdown_now, and says how many tasks that cancelled. */
void notice_stop(luapool_pool *pool, const char *why);
void notice_drops(luapool_pool *pool);
void notice_abandoned(luapool_pool *pool);
void notice_waiting(luapool_pool *pool);
/* In the whole process, so far. */
int64_t notices_unread_failures(void);

/* census.c: the pools of this process, for metrics and for its exit */
void census_add(luapool_pool *pool);
void census_remove(luapool_pool *pool);
/* `visit` runs under the census's lock: it must not make or free a pool. */
void census_each(void (*visit)(luapool_pool *pool, void *context), void *context);
/* Does shutdown_now on every pool. */
void census_stop_all(void);

#endif
