/* After a task: its hooks, the rollback, its finalizers, and the decision to start afresh instead. */
#include "state/state.h"
#include "transfer/names.h"

enum {
    MOST_COLLECTIONS = 3, /* a finalizer that is still making more after these re-arms itself */
    LONGEST_CHAIN = 8,
    TIMED_EVERY = 64, /* reading the clock costs a quarter of a clean reset */
    LARGE_BASELINE = 256 * 1024,
    SLOW_RESETS_TO_WARN = 8,
    GARBAGE_WORTH_COLLECTING = 4 << 20,
};

void list_push(lua_State *L, int list) {
    push_registered(L, list);
    lua_insert(L, -2);
    lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    lua_pop(L, 1);
}

void list_call(lua_State *L, int list, int count) {
    luaL_checkstack(L, count + 2, NULL);
    int top = lua_gettop(L);
    push_registered(L, list);
    for (lua_Integer i = 1; lua_rawgeti(L, top + 1, i) != LUA_TNIL; i++) {
        for (int argument = top - count + 1; argument <= top; argument++) lua_pushvalue(L, argument);
        lua_call(L, count, 0);
    }
    lua_settop(L, top - count);
}

void state_add_reset_hook(lua_State *L, struct state *state, bool needs_load) {
    if (!state->in_init && !state->loading && !state->plain_loading)
        luaL_error(L, "on_reset can be called only in `init` or while a module loads");
    /* A module that goes away with the task takes its hook along. */
    bool lasts = state->in_init || state->loading || state->config->reset != LUAPOOL_RESET_ROLLBACK;
    list_push(L, lasts ? state->reset_hooks : state->task_hooks);
    if (lasts && needs_load && state->loading && !state->in_init)
        push_registered(L, state->current_unit);
    else
        lua_pushboolean(L, false);
    lasts ? list_push(L, state->reset_hooks) : lua_pop(L, 1);
    state->has_reset_hooks = true;
}

void state_drop_reset_hooks(lua_State *L, const struct state *state, int unit) {
    int hooks = lua_gettop(L) + 1;
    push_registered(L, state->reset_hooks);
    renew_table(L, state->reset_hooks, NULL);
    for (lua_Integer i = 1; lua_rawgeti(L, hooks, i + 1) != LUA_TNIL; i += 2, lua_settop(L, hooks)) {
        if (lua_rawequal(L, -1, unit)) continue;
        lua_rawgeti(L, hooks, i);
        list_push(L, state->reset_hooks);
        list_push(L, state->reset_hooks);
    }
    lua_settop(L, hooks - 1);
}

static void call_reset_hooks(lua_State *L, struct state *state) {
    int hooks = lua_gettop(L) + 1;
    if (state->config->reset != LUAPOOL_RESET_NONE)
        lua_sethook(L, state->hook, state->hook_mask, state->hook_count);
    push_registered(L, state->reset_hooks);
    for (lua_Integer i = 1; lua_rawgeti(L, hooks, i) != LUA_TNIL; i += 2) {
        lua_rawgeti(L, hooks, i + 1);
        loader_replay(L, state);
        lua_call(L, 0, 0);
    }
    state->has_reset_hooks = lua_rawlen(L, hooks) > 0;
    list_call(L, state->task_hooks, 0);
    push_registered(L, state->task_hooks);
    if (lua_rawlen(L, -1) > 0) renew_table(L, state->task_hooks, NULL);
    lua_settop(L, hooks - 1);
}

void state_note_handle(struct state *state) {
    state->heap.last_userdata = NULL;
    state->made_handle = true;
}

bool state_made_finalizable(struct state *state) {
    return heap_made_finalizable(&state->heap) || state->site->transfer->made_finalizer;
}

void state_clear_locals(lua_State *L, const struct state *state) {
    struct site *site = state->site;
    if (!site->has_locals) return;
    renew_table(L, site->locals, "k");
    renew_table(L, site->inherited, "k");
    site->has_locals = site->has_inherited = false;
}

static void forget_replays(struct state *state) {
    state->epochs[0]++;
    state->replayed = false;
}

static void roll_back(lua_State *L, struct state *state) {
    state_clear_locals(L, state);
    if (state->config->reset != LUAPOOL_RESET_ROLLBACK) return;
    forget_replays(state);
    if (state->settings_touched) settings_restore(L, state);
    state->fragile = true; /* so that a finalizer that runs meanwhile adds nothing to the baseline */
    size_t changes = watch_settle(L, &state->watch, SETTLE_RESTORE, 0);
    state->fragile = false;
    /* A state's first survey waits until it is needed. If that was amid a task's changes, it is not kept. */
    if (!state->surveyed && state->site->transfer->loaded_fingerprint) {
        if (changes > 0) names_forget_all(L, state->site->transfer);
        names_refresh(L, state->site->transfer);
        state->surveyed = true;
    }
    if (changes > 0) adapter_notify(L, state, false);
}

static void collect(lua_State *L, struct state *state) {
    heap_made_finalizable(&state->heap);
    state->heap.made_finalizable = state->site->transfer->made_finalizer = state->made_handle = false;
    lua_gc(L, LUA_GCCOLLECT);
    state->settled_bytes = state->heap.used;
    roll_back(L, state);
}

/* The head of luaL_ref's free list, which Lua 5.4's releases keep in one of two places. */
static lua_Integer last_released(lua_State *L) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, 0);
    lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_LAST + 1);
    lua_Integer head = lua_tointeger(L, -1) + lua_tointeger(L, -2);
    return lua_pop(L, 2), head;
}

void state_collect_leftovers(lua_State *L, struct state *state) {
    if (state->config->reset != LUAPOOL_RESET_ROLLBACK) return;
    for (int i = 0; i < MOST_COLLECTIONS && state_made_finalizable(state); i++) {
        /* A finalizer that calls luaL_unref may leave more to finalize: a cursor's connection, say. */
        lua_Integer released = -1;
        for (int links = 0; links < LONGEST_CHAIN && released != last_released(L); links++) {
            released = last_released(L);
            collect(L, state);
        }
    }
    if (state->tasks_run > 0) state->doomed |= state_made_finalizable(state);
}

/* Garbage counts against the limit, and luaL_Buffer does not collect before it gives up. */
static bool is_crowded(const struct state *state) {
    size_t limit = state->config->memory_limit, settled = state->settled_bytes;
    return state->heap.used > settled &&
           state->heap.used - settled > (limit - (settled < limit ? settled : limit)) / 8;
}

/* The hooks come first, so that they see what the task left in their module. */
static int l_reset(lua_State *L) {
    struct state *state = state_of(L);
    if (state->has_reset_hooks) call_reset_hooks(L, state);
    if (state->config->reset == LUAPOOL_RESET_FRESH) return 0;
    roll_back(L, state);
    state_collect_leftovers(L, state);
    if (is_crowded(state)) collect(L, state);
    return 0;
}

static int l_tidy(lua_State *L) {
    collect(L, state_of(L));
    state_collect_leftovers(L, state_of(L));
    return 0;
}

static void protect(struct state *state, struct runner *runner, lua_CFunction step) {
    runner_renew_grace(runner);
    interrupt_enter(state, runner);
    lua_pushcfunction(state->L, step);
    int status = state_protect(state, 0, 0);
    if (status != LUA_OK) {
        struct failure *failure = state_take_failure(state, status, "");
        report(&state->config->host, "%s: a reset failed, so the worker's state is rebuilt: %s",
               state->config->pool_name, failure->message);
        counted_release(failure);
        state->doomed = true;
    }
    interrupt_leave(state);
    state->doomed |= state->watch.bloated;
}

static bool is_spent(const struct state *state) {
    return state->doomed || state->fragile || state->tasks_run >= state->config->max_tasks ||
           state->config->reset == LUAPOOL_RESET_FRESH;
}

bool state_reset_is_urgent(struct state *state) {
    if (!state->needs_reset) return false;
    bool rolls_back = state->config->reset == LUAPOOL_RESET_ROLLBACK;
    return state->has_reset_hooks || is_spent(state) || (rolls_back && state_made_finalizable(state));
}

/* False if it takes more than watch_is_clean can do. */
static bool reset_quickly(struct state *state) {
    if (unlikely(!state->surveyed && state->site->transfer->loaded_fingerprint) &&
        state->config->reset == LUAPOOL_RESET_ROLLBACK)
        return false;
    if (state_reset_is_urgent(state) || state->site->has_locals || is_crowded(state)) return false;
    if (state->config->reset == LUAPOOL_RESET_NONE) return true;
    if (state->settings_touched ||
        !(state->ran_inert || watch_is_clean(&state->watch, !state->adapters_armed)))
        return false;
    forget_replays(state);
    return true;
}

static void warn_if_slow(struct state *state, const struct runner *runner, int64_t ticks) {
    state->slow_resets = ticks > 2 * runner->run_ticks ? state->slow_resets + 1 : 0;
    if (state->slow_resets < SLOW_RESETS_TO_WARN ||
        atomic_exchange(&state->config->warned_of_slow_reset, true))
        return;
    report(
        &state->config->host,
        "%s: the reset takes longer than the tasks (%.0f us each). It watches %zu KiB, most of all in '%s'. "
        "Name that in `keep`, or hold its data in luapool.share or luapool.worker_local.",
        state->config->pool_name, (double)ticks * os_tick_seconds() * 1e6, state->watch.bytes / 1024,
        state->largest_name);
}

bool state_reset(struct state *state, struct runner *runner) {
    if (!state->needs_reset) return true;
    bool large = state->watch.bytes >= LARGE_BASELINE;
    int64_t start = large || state->tasks_run % TIMED_EVERY == 1 ? os_ticks_in_order() : 0;
    if (unlikely(!reset_quickly(state)) && !state->doomed && !state->fragile) protect(state, runner, l_reset);
    state->needs_reset = false;
    if (unlikely(start)) runner->reset_ticks = os_ticks() - start + 1;
    if (unlikely(large)) warn_if_slow(state, runner, runner->reset_ticks);
    return !is_spent(state);
}

bool state_tidy(struct state *state, struct runner *runner) {
    bool much_garbage = state->heap.used > 2 * state->settled_bytes + GARBAGE_WORTH_COLLECTING;
    if (state->made_handle || much_garbage) protect(state, runner, l_tidy);
    if (much_garbage) pages_trim(&state->heap.pages);
    return !state->doomed;
}
