/* The Lua face of luapool. Every function of the module has the state's context as its first upvalue. */
#ifndef LUAPOOL_BINDINGS_H
#define LUAPOOL_BINDINGS_H

#include "host/host.h"

enum kind {
    KIND_POOL,
    KIND_FUTURE,
    KIND_CHANNEL,
    KIND_SHARE,
    KIND_TASK_LOCAL,
    KIND_WORKER_LOCAL,
    KIND_COUNT
};

enum { ROSTER_AHEAD = 8 };

/* roster.c: the futures of one state. A finalizer for each would be a third of what a small task costs its
 * submitter. Instead a weak table holds them, and one finalizer for each cycle of the collector releases
 * the jobs of those that have gone. */
struct roster {
    struct roster_entry {
        const struct handle *handle; /* NULL for a free entry; it may have been freed */
        luapool_future *job;
        bool missing;  /* from the weak table at the last sweep; a finalizer may yet use it */
        uint32_t next; /* the next free entry, or the one that was filled ROSTER_AHEAD after this */
    } * entries;       /* from 1 */
    uint32_t capacity, used, live, first_free;
    uint32_t filled, newest[ROSTER_AHEAD]; /* how many ever, and the last few */
    int futures;                           /* the registry slot of the weak table */
    bool sweep_is_due;
};

/* One for each Lua state, however often the module is loaded into it. Each int is a registry slot. */
struct context {
    struct site *site;
    lua_State *main;
    uint64_t id;
    int metatables[KIND_COUNT];

    int handles; /* C object -> its userdata, weakly: what keeps a handle's identity */
    struct roster roster;
    int tenancies; /* tenancy.c */
    size_t tenancy_count, sweeps_skipped;
    int values; /* locals.c: this state's worker-locals */
    size_t value_count, values_swept;
    int module, core; /* the public table, and what only the Lua half of the module sees */
    int globals;      /* embedded.c */
    size_t callbacks_pending;
    int postponed;           /* handle.c */
    atomic_bool interrupted; /* Ctrl-C ended the script's last blocking call */
    bool closing, closed;
    luapool_options defaults;
};

static inline struct context *context_of(lua_State *L) { return lua_touserdata(L, lua_upvalueindex(1)); }
/* For a caller with no such upvalue. Opens the module if need be. */
struct context *context_open(lua_State *L);
/* Adds functions to the table on top. */
void add_functions(lua_State *L, struct context *context, const luaL_Reg *functions);

/* ---- handle.c: a userdata that holds one reference to a C object ---- */

struct handle_class {
    luapool_type type;
    void *(*retain)(void *object);
    const luaL_Reg *methods, *metamethods; /* either may be NULL */
    int user_values;
};

/* Its size and `class` identify a handle, which is quicker than comparing metatables. */
struct handle {
    void *object; /* NULL before it is filled, and once it is finalized */
    const struct handle_class *class;
    struct context *context;
};

/* A future that is done and has been read keeps its small results here, and gives its job back at once,
 * while that is still in the processor's cache. If it is needed again, it gets a new one. */
struct future_handle {
    struct handle handle; /* `object` counts only while the roster agrees; use future_job */
    uint32_t entry;       /* in the roster; 0 if it has no job */
    bool remembered;      /* others may know its job, so it keeps that */

    uint64_t pool_id;
    int64_t settled_at;
    uint8_t results[16];
};

void roster_open(lua_State *L, struct context *context);
/* Pushes a future that has no job yet. */
struct future_handle *future_new(lua_State *L, struct context *context);
/* Gives it a reference to a job. */
static inline void future_fill(struct future_handle *future, luapool_future *job) {
    future->handle.object = future->handle.context->roster.entries[future->entry].job = job;
}
/* Takes the job's reference back, and returns it. */
luapool_future *future_empty(struct future_handle *future);
/* NULL if it has none. */
static inline luapool_future *future_job(const struct future_handle *future) {
    const struct roster *roster = &future->handle.context->roster;
    bool listed = future->entry && future->entry <= roster->used &&
                  roster->entries[future->entry].handle == &future->handle;
    return listed ? future->handle.object : NULL;
}
/* For a future that is done. If its results are small, copies them into it and returns true. */
bool future_shed_job(struct future_handle *future);
/* The job of the future at `index`, a new one if need be. Raises if it has been collected. */
luapool_future *check_future(lua_State *L, int index);
void roster_close(struct context *context);

extern const struct handle_class *const handle_classes[KIND_COUNT];
extern const struct handle_class pool_class, future_class, channel_class, share_class, task_local_class,
    worker_local_class;

/* Defines the `take` and `push` of a class. */
#define HANDLE_TRANSFER(kind, take, push)                                                                    \
    static void *take(lua_State *L, int index) { return handle_take(L, context_open(L), kind, index); }      \
    static void push(lua_State *L, void *object) { handle_push(L, context_open(L), kind, object); }

void handles_open(lua_State *L, struct context *context);
/* Pushes an empty handle, to be filled with a reference. */
void **handle_new(lua_State *L, struct context *context, enum kind kind);
/* Pushes the state's handle for the object. */
void handle_push(lua_State *L, struct context *context, enum kind kind, void *object);
/* A new reference; from now on handle_push gives this very userdata. */
void *handle_take(lua_State *L, struct context *context, enum kind kind, int index);
void handle_remember(lua_State *L, struct context *context, int index);
/* Has handles_release_postponed release the handle at `index`. */
void handle_postpone(lua_State *L, const struct context *context, int index);
void handles_release_postponed(lua_State *L, const struct context *context);
_Noreturn void handle_refuse(lua_State *L, enum kind kind, int index);

/* NULL if the value is not such a handle. */
static inline struct handle *handle_test(lua_State *L, enum kind kind, int index) {
    struct handle *handle = lua_touserdata(L, index);
    return handle &&
                   lua_rawlen(L, index) ==
                       (kind == KIND_FUTURE ? sizeof(struct future_handle) : sizeof *handle) &&
                   handle->class == handle_classes[kind]
               ? handle
               : NULL;
}

/* Not for futures. */
static inline struct handle *handle_check(lua_State *L, enum kind kind, int index) {
    struct handle *handle = handle_test(L, kind, index);
    if (unlikely(!handle || !handle->object)) handle_refuse(L, kind, index);
    return handle;
}

/* ---- waiting.c ---- */

double check_seconds(lua_State *L, int index);
bool hook_is_pending(void *context);
/* The terms of a blocking call whose timeout is at `index`; 0 for one with no limit. */
static inline struct wait check_wait(lua_State *L, struct context *context, int index) {
    bool forever = index == 0 || lua_isnoneornil(L, index);
    poke(&context->interrupted, false);
    return (struct wait){forever ? NANOS_NEVER : deadline_after(check_seconds(L, index)),
                         context->site->state ? NULL : hook_is_pending, context};
}
/* Raises for any status but these: LUAPOOL_OK, TIMEOUT and the three refusals give false, and an
 * interruption that came to nothing gives true, to try again. */
bool should_retry_slowly(lua_State *L, struct context *context, luapool_status status);
static inline bool should_retry(lua_State *L, struct context *context, luapool_status status) {
    return unlikely(status != LUAPOOL_OK) && should_retry_slowly(L, context, status);
}
/* Tells the collector of memory that Lua values now keep alive outside its heap. */
void account_for(lua_State *L, size_t bytes);

/* ---- options.c ---- */

/* These two change only what the table gives, and keep its strings alive on the stack. They return whether
 * `on_full` is a function, and leave that option on top. */
bool read_pool_options(lua_State *L, int table, luapool_options *options);
bool read_sizing(lua_State *L, int table, luapool_sizing *sizing);
/* `extra` lists further names to accept, and may be NULL. */
void read_task_options(lua_State *L, int table, luapool_task_options *options, const char *const *extra);
/* Each of the lists ends with NULL; `more` may be NULL. */
void check_option_names(lua_State *L, int table, const char *const *names, const char *const *more);
/* `absent` if the option is nil. */
int64_t option_integer(lua_State *L, int table, const char *name, int64_t least, int64_t absent);
int option_boolean(lua_State *L, int table, const char *name, int absent);

/* ---- The rest, by file ---- */

void check_not_forked(lua_State *L, const struct pool *pool);
luapool_pool *check_pool(lua_State *L, int index);
void push_stats(lua_State *L, const char *name, const luapool_stats *stats);
extern const luaL_Reg pool_functions[], channel_functions[], share_functions[], local_functions[];

void check_callable(lua_State *L, int index);
/* Pushes a future for a new job, which is then the caller's to fill and submit. */
luapool_future *push_job(lua_State *L, struct context *context, luapool_pool *pool, enum job_kind kind,
                         const luapool_task_options *options);
/* Submits the job of the future on top. LUAPOOL_OK, LUAPOOL_TIMEOUT, or a rejection; the rest raise. */
luapool_status submit_job(lua_State *L, struct context *context, luapool_future *job,
                          const struct wait *wait);
/* table[key] = the future on top. */
void record_future(lua_State *L, int table, int key);
int raise_rejection(lua_State *L, const luapool_future *job, luapool_status status);
int l_submit(lua_State *L);
int l_execute(lua_State *L);
extern const luaL_Reg submit_core[], bulk_core[], inbox_core[];

/* For a job that has settled other than as done. */
void push_error(lua_State *L, luapool_future *job);

/* tenancy.c: the pools that a state made, and its callbacks on them */
void tenancy_add(lua_State *L, struct context *context, luapool_pool *pool);
/* Pushes the inbox for the pool's callbacks. Raises, naming `call`, unless the pool is this state's. */
struct inbox *tenancy_push_inbox(lua_State *L, struct context *context, luapool_pool *pool, const char *call);
enum polling {
    POLL_READY,     /* those that are ready now */
    POLL_ALL,       /* until none is */
    POLL_ALL_QUIET, /* the same, and their errors are reported instead of raised */
};
/* Runs callbacks, and returns their number. */
lua_Integer tenancy_poll(lua_State *L, struct context *context, luapool_pool *pool, enum polling polling);
/* One of this state's pools, or a terminated one in its place if it is gone. Pushes what keeps that alive. */
luapool_pool *tenancy_find_pool(lua_State *L, struct context *context, uint64_t id);
bool tenancy_is_owner(const struct context *context, const luapool_pool *pool);
/* The state's handle to the pool is going. */
void tenancy_let_go(const struct context *context, luapool_pool *pool);
void tenancies_sweep(lua_State *L, struct context *context);
void tenancies_close(lua_State *L, struct context *context);

/* inbox.c: an inbox is a userdata that starts with a struct inbox, whose user value maps letters to tags */
void *inbox_push_new(lua_State *L, size_t size);
void inbox_add_future(lua_State *L, struct context *context, int inbox, int future, int tag);
/* On LUAPOOL_OK, pushes a tag and its future. */
luapool_status inbox_push_next(lua_State *L, struct context *context, int inbox, const struct wait *wait);
void inbox_discard(struct inbox *inbox);

/* embedded.c: adds to the table on top the functions that are written in Lua, for "luapool" or a class */
void add_embedded(lua_State *L, struct context *context, const char *owner);
void embedded_open(lua_State *L, struct context *context);
extern const luaL_Reg embedded_core[];

#endif
