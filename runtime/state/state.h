/* A worker's Lua state: build it, run a task in it, interrupt that, and put it back as it was.
 * Threads: one at a time, which has a runner. No function here raises, unless it says so. */
#ifndef LUAPOOL_STATE_H
#define LUAPOOL_STATE_H

#include "executor/runner.h"
#include "state/error.h"
#include "state/heap.h"
#include "state/report.h"
#include "state/site.h"
#include "state/watch.h"

/* What a pool's states have in common. It outlives them. */
struct state_config {
    const char *pool_name;
    luapool_host host;
    lua_CFunction open_module; /* what `require "luapool"` calls */
    luapool_reset reset;
    size_t memory_limit; /* SIZE_MAX for none */
    int64_t max_tasks;
    char **keep;                        /* ends with NULL */
    struct message init, before, after; /* each a function, or empty */
    struct environment *environment;    /* for `init`, and for tasks that bring none */
    atomic_bool warned_of_slow_reset;
    atomic_size_t watched_bytes; /* the largest baseline */
    atomic_size_t result_bytes;  /* of large results, since a submitter's collector was last told */
};

enum { PACKAGE_ITSELF, PACKAGE_SEARCHERS, PACKAGE_PRELOAD, PACKAGE_LOADED };

struct collector {
    bool stopped, generational;
    int pause, step_multiplier, step_size, minor_multiplier, major_multiplier;
};

/* Each int that is not a count is the registry slot of a Lua value. */
struct state {
    struct heap heap; /* first: the allocator's context is the way from any lua_State to this */
    lua_State *L;
    struct state_config *config;
    struct site *site;
    struct state *next_spare;
    struct environment *environment; /* the last one applied */
    int paths;                       /* environment.c */
    int known_globals;               /* the names in the baseline's _G */
    int before, after;               /* LUA_REFNIL for none */
    int function, carried;           /* kept from one item of a chunk to the next */
    int traceback;
    struct run *run; /* only while the task's own code may run */
    int64_t tasks_run;

    bool in_init;     /* changes are permanent */
    bool needs_reset; /* a task has run since the last one */
    bool doomed;      /* in doubt: it is closed after this task */
    bool made_handle; /* holds pools, channels or the like, which an idle worker should let go of */
    bool function_has_finalizers; /* among the values that a chunk's function captured */
    size_t settled_bytes;         /* the heap after the last full collection */

    /* interrupt.c */
    lua_State *volatile running; /* the current coroutine; read by the signal handler */
    struct runner *runner;
    const char *task_name;
    bool exiting;   /* the task called os.exit */
    int stop_error; /* the error that is stopping the task */
    int guard_factory;

    /* settings.c: what Lua keeps outside any table */
    bool settings_touched, collector_touched, needs_seed;
    bool warnings_on, baseline_warnings_on;
    struct message warning;
    uint64_t seed;
    struct collector collector;
    lua_Hook hook;
    int hook_mask, hook_count;
    int saved_settings, joins, randomseed;

    /* loader.c, unit.c, require.c and baseline.c */
    int plain_require, units, known_loaded, journal, replay_log, anchors;
    int owners;           /* the position of a watched table -> the unit that made it */
    int function_modules; /* name, module, ... of those that a chunk's function captured */
    bool noting_modules;
    int loading;       /* the depth of loads on the baseline */
    int plain_loading; /* the depth of loads that are not recorded */
    int current_unit;
    size_t package_positions[PACKAGE_LOADED + 1]; /* among the watched tables */
    bool fragile;                                 /* an error now would leave the baseline half changed */
    bool pristine;         /* the task's function is being decoded, so the task has changed nothing */
    bool surveyed;         /* the standard library got its names on the baseline */
    bool replayed;         /* this task has a recorded load's effects */
    lua_Integer epochs[2]; /* of this task, and of this load */
    char largest_name[64]; /* of what added the most to the baseline */
    size_t largest_bytes;

    /* reset.c */
    int reset_hooks, task_hooks,
        change_hooks; /* lists of functions; in the first, each followed by its unit or false */
    bool has_reset_hooks, adapters_armed, adapters_saw_loading;
    /* Operators on scalars then run only Lua's own code, so an inert function leaves nothing to look for. */
    bool operators_are_plain, ran_inert;
    int slow_resets;
    struct watch watch;
};

/* NULL for a state that is not a worker's. */
static inline struct state *state_of(lua_State *L) {
    void *heap;
    return lua_getallocf(L, &heap) == heap_allocate ? heap : NULL;
}

/* NULL after a failure, which *failure then owns. */
struct state *state_open(struct state_config *config, struct runner *runner, struct failure **failure);
/* Accepts NULL. */
void state_close(struct state *state);

/* One call of a task's function. */
struct run {
    const char *name;
    struct environment *environment; /* may be NULL */
    const struct message *call;      /* the function and its first arguments, then any task-locals */
    const uint8_t *more;             /* a segment of further arguments, or NULL; moves past it */
    lua_Integer index;               /* for an item of a chunk: the last argument; else 0 */
    struct message *results;         /* gets one segment; NULL to drop them */
    struct failure *failure;         /* set if it fails; the caller's */
    bool has_function;               /* an earlier item left the function in this state */
    bool has_modules, inert_function, has_globals, started;
    const uint8_t *locals;
};

bool state_run(struct state *state, struct runner *runner, struct run *run);
/* After the last item of a chunk. */
void state_forget_function(struct state *state);

/* Whether the reset may be observed, and so must come before the task settles. */
bool state_reset_is_urgent(struct state *state);
/* Does nothing unless a task has run. False if the state must be closed instead. */
bool state_reset(struct state *state, struct runner *runner);
/* For a worker that is about to sleep. False if the state must be closed. */
bool state_tidy(struct state *state, struct runner *runner);

/* The handler of the interrupt signal. */
void state_on_signal(void);

/* ---- For the bindings, inside a task. All raise. ---- */

/* Raises the error that stops this task, if one is due. */
void state_check_interrupt(lua_State *L, struct state *state);
/* The userdata on top is a handle: its finalizer is no reason to collect at once. */
void state_note_handle(struct state *state);
/* Pops a function, to be called after each task; with the effects of the current load, if it `needs_load`. */
void state_add_reset_hook(lua_State *L, struct state *state, bool needs_load);
/* Pops a factory, and then a function that it calls on the baseline, for one result that is never rolled
 * back. Pushes that, and then a record of the call's effects for loader_replay. */
void loader_build_value(lua_State *L, struct state *state);
/* Pops such a record, and gives the task those effects unless it has them. */
void loader_replay(lua_State *L, struct state *state);

/* ---- Within the layer. All but the first five raise. ---- */

/* Between these two, the runner's interrupts reach the state. */
void interrupt_enter(struct state *state, struct runner *runner);
void interrupt_leave(struct state *state);
/* Interrupts go to this coroutine from now on. Returns the one that they went to. */
lua_State *interrupt_follow(struct state *state, lua_State *L);
/* lua_pcall for the main thread, which leaves a traceback in its slot. */
static inline int state_protect(struct state *state, int arguments, int results) {
    return lua_pcall(state->L, arguments, results, 1);
}
/* Pops the error that state_protect left. Does not raise. */
struct failure *state_take_failure(struct state *state, int status, const char *prefix);

void interrupt_open(lua_State *L, struct state *state);
void process_open(lua_State *L);
void settings_open(lua_State *L, struct state *state);
void settings_save(lua_State *L, struct state *state);
void settings_restore(lua_State *L, struct state *state);
/* Around a load on the baseline: the task's default files and task-locals wait in the table at `stash`. */
void settings_set_aside(lua_State *L, struct state *state, int stash);
void settings_bring_back(lua_State *L, struct state *state, int stash);
/* Requires the function_modules. False if one is no longer the same. */
bool loader_require_again(lua_State *L, struct state *state);

/* Keeps the first value that a C module gave. Its library may hold pointers into that, and use them when
 * it is opened again. */
void loader_anchor(lua_State *L, const struct state *state, const char *name, int module);
/* Forgets the reset hooks of a load that failed. */
void state_drop_reset_hooks(lua_State *L, const struct state *state, int unit);
void state_clear_locals(lua_State *L, const struct state *state);
void loader_open(lua_State *L, struct state *state);
/* Pops a function and calls it, making what it leaves the baseline. */
void loader_run_init(lua_State *L, struct state *state);
/* Adds the reset hooks that a well-known C module needs. */
void adapter_install(lua_State *L, struct state *state, const char *name, int module);
/* Tells those hooks that the watched tables were rewritten, and whether a load is now under way. */
void adapter_notify(lua_State *L, struct state *state, bool loading);
/* Runs the finalizers of what is garbage, if there may be any, and rolls back what they did. */
void state_collect_leftovers(lua_State *L, struct state *state);
bool state_made_finalizable(struct state *state);
/* Copies the table at `carried`, if there is one, into _G. */
void install_globals(lua_State *L, int carried);
/* Pops a value onto the end of a registered list. */
void list_push(lua_State *L, int list);
/* Pops `count` arguments, and calls each function of a registered list with them. */
void list_call(lua_State *L, int list, int count);

/* Replaces library[name], if there is one, with a closure of `function` whose last upvalue is the original
 * and whose first is the original's first, if it has one. */
void wrap_function(lua_State *L, const char *library, const char *name, lua_CFunction function);
/* Calls the original that has no upvalues, in this frame. */
static inline int call_original(lua_State *L) { return lua_tocfunction(L, lua_upvalueindex(1))(L); }

#endif
