/* Running a load on the baseline: a module, a worker_local's factory, or `init`. */
#include "state/unit.h"
#include "transfer/names.h"

/* Names what has been loaded, while it is as it loaded. */
static void survey(lua_State *L, struct state *state) {
    if (!state->surveyed) names_forget_all(L, state->site->transfer);
    names_refresh(L, state->site->transfer);
    state->surveyed = true;
}

/* Sets the task's changes aside, in a list that it pushes. */
static void leave_task(lua_State *L, struct state *state) {
    /* What the task has dropped is finalized now, or a finalizer's doings would pass for the module's. */
    if (state_made_finalizable(state)) lua_gc(L, LUA_GCCOLLECT);
    lua_newtable(L);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->journal);
    lua_newtable(L);
    settings_set_aside(L, state, lua_gettop(L));
    watch_settle(L, &state->watch, SETTLE_RESTORE, lua_gettop(L));
    state->epochs[1]++;
    adapter_notify(L, state, true);
}

static void return_to_task(lua_State *L, struct state *state, int stash) {
    unit_checkpoint(L, state, 0);
    watch_exempt_open_cells(&state->watch);
    int journal = lua_gettop(L) + 1;
    push_registered(L, state->journal);
    for (lua_Integer i = (lua_Integer)lua_rawlen(L, journal); i > 0; i--, lua_pop(L, 1)) {
        lua_rawgeti(L, journal, i);
        watch_apply(L, &state->watch, journal + 1, CHANGE_OLD);
    }
    lua_pop(L, 1);
    watch_settle(L, &state->watch, SETTLE_ACCEPT, 0);
    watch_apply(L, &state->watch, stash, CHANGE_NEW);
    settings_bring_back(L, state, stash);
    adapter_notify(L, state, false);
}

/* 0 for none. */
static void set_unit(lua_State *L, const struct state *state, const char *name, int unit) {
    push_registered(L, state->units);
    unit ? lua_pushvalue(L, unit) : lua_pushnil(L);
    raw_set_field(L, -2, name);
    lua_pop(L, 1);
}

int unit_load(lua_State *L, struct state *state, int count, enum unit_kind kind, const char *name) {
    luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
    int unit = lua_gettop(L) - count, outer = unit + 1, stash = unit + 2;
    bool outermost = state->loading == 0;
    size_t limit = state->heap.limit;
    state->heap.limit = SIZE_MAX;
    state->fragile = true;
    unit_push_new(L);
    push_registered(L, state->current_unit);
    if (outermost) {
        leave_task(L, state);
    } else {
        unit_checkpoint(L, state, lua_gettop(L));
        /* What the inner load adds to the outer one's globals is then seen for what it is. */
        baseline_exempt_kept(L, state);
        baseline_add_effects(L, state, lua_gettop(L), false);
        lua_pushnil(L);
    }
    lua_rotate(L, unit, 3);
    lua_pushvalue(L, unit);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->current_unit);
    state->loading++;
    unit_mark_replayed(L, state, unit, true);
    if (kind == UNIT_MODULE)
        set_unit(L, state, name, unit); /* now, for a module that requires this one back */

    state->fragile = false;
    state->heap.limit = limit;
    lua_Hook hook = outermost && state->settings_touched ? lua_gethook(L) : NULL; /* the task's own */
    int mask = lua_gethookmask(L), hook_count = lua_gethookcount(L);
    if (hook) lua_sethook(L, NULL, 0, 0);
    int status = lua_pcall(L, count, 2, 0);
    if (hook && !lua_gethook(L)) lua_sethook(L, hook, mask, hook_count);
    state->doomed |= state->fragile;
    state->heap.limit = SIZE_MAX;
    state->fragile = true;

    if (status == LUA_OK) {
        if (kind == UNIT_MODULE) adapter_install(L, state, name, stash + 1);
        lua_pushvalue(L, stash + 1);
        baseline_extend(L, state, unit, kind, name);
        lua_pop(L, 1);
    }
    if (status != LUA_OK && kind == UNIT_MODULE) set_unit(L, state, name, 0);
    if (status != LUA_OK) state_drop_reset_hooks(L, state, unit);
    state->loading--;
    lua_pushvalue(L, outer);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->current_unit);
    if (outermost && status == LUA_OK) survey(L, state);
    if (outermost) return_to_task(L, state, stash);
    lua_remove(L, stash);
    lua_remove(L, outer);
    state->fragile = false;
    state->heap.limit = limit;
    return status;
}

void loader_build_value(lua_State *L, struct state *state) {
    /* What the factory shares with the module that is loading is that module's, not the value's. */
    if (rolls_back(state) && state->loading) baseline_exempt_kept(L, state);
    rolls_back(state) && state->loading ? watch_walk(L, &state->watch, WALK_WATCH) : lua_pop(L, 1);
    if (!rolls_back(state)) {
        state->plain_loading++;
        int status = lua_pcall(L, 0, 1, 0);
        state->plain_loading--;
        if (status != LUA_OK) lua_error(L);
        lua_pushnil(L);
        return;
    }
    if (unit_load(L, state, 0, UNIT_VALUE, "a worker_local") != LUA_OK) lua_error(L);
    lua_pop(L, 1);
    lua_insert(L, -2);
    if (!state->in_init) return;
    lua_pop(L, 1); /* its effects are there for good */
    lua_pushnil(L);
}

static void find_package_tables(lua_State *L, struct state *state) {
    int top = lua_gettop(L);
    push_registered(L, state->site->package);
    raw_field(L, -1, "searchers");
    push_registered(L, state->site->preload);
    push_registered(L, state->site->transfer->loaded);
    for (int i = 0; i <= PACKAGE_LOADED; i++)
        state->package_positions[i] = watch_position(L, &state->watch, top + 1 + i);
    lua_settop(L, top);
}

void loader_run_init(lua_State *L, struct state *state) {
    if (!rolls_back(state)) {
        lua_call(L, 0, 0);
        return;
    }
    size_t limit = state->heap.limit;
    state->heap.limit = SIZE_MAX;
    watch_open(L, &state->watch);
    lua_pushglobaltable(L);
    watch_walk(L, &state->watch, WALK_WATCH);
    watch_walk_roots(L, &state->watch);
    int unit = lua_gettop(L);
    unit_push_new(L);
    lua_insert(L, unit);
    lua_pushvalue(L, unit);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->current_unit);
    lua_newtable(L);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->journal);
    state->loading = 1;
    adapter_notify(L, state, true);
    state->heap.limit = limit;
    lua_call(L, 0, 1);
    state->heap.limit = SIZE_MAX;
    baseline_extend(L, state, unit, UNIT_INIT, "init");
    find_package_tables(L, state);
    if (state->config->init.size > 0 || state->config->host.open_state) survey(L, state);
    state->loading = 0;
    state->replayed = false;
    watch_exempt_open_cells(&state->watch);
    adapter_notify(L, state, false);
    lua_newtable(L); /* nothing that `init` loaded needs replaying */
    lua_rawseti(L, LUA_REGISTRYINDEX, state->units);
    lua_settop(L, unit - 1);
}
