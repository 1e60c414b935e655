/* What a task can change outside any table: the collector, hooks, warnings, default files, the random
 * stream, and what the debug library rewires. Each way to change one is wrapped to leave a mark, so that a
 * task which uses none pays nothing. */
#include <lualib.h>

#include "state/state.h"

static const char *const default_files[] = {"_IO_input", "_IO_output"};
enum { SAVED_HOOK = 3 }; /* after the two files, in state->saved_settings */

static int l_touch(lua_State *L) {
    state_of(L)->settings_touched = true;
    return call_original(L);
}

/* It may have replaced the hook of an interrupt. */
static int l_sethook(lua_State *L) {
    l_touch(L);
    interrupt_follow(state_of(L), state_of(L)->running);
    return 0;
}

/* ---- Metatables and upvalues ---- */

static void note_finalizer(lua_State *L, struct state *state) {
    struct transfer *transfer = state->site->transfer;
    if (transfer->made_finalizer || !lua_istable(L, 2)) return;
    transfer->made_finalizer = raw_field(L, 2, "__gc") != LUA_TNIL;
    lua_pop(L, 1);
}

static int l_setmetatable(lua_State *L) {
    note_finalizer(L, state_of(L));
    return call_original(L);
}

static int l_debug_setmetatable(lua_State *L) {
    state_of(L)->watch.bearers_touched = true;
    return l_setmetatable(L);
}

static int l_upvaluejoin(lua_State *L) {
    struct state *state = state_of(L);
    int top = lua_gettop(L), upvalue = (int)lua_tointeger(L, 2);
    bool watching = state->config->reset == LUAPOOL_RESET_ROLLBACK && !state->in_init;
    if (watching && lua_isfunction(L, 1) && push_registered(L, state->watch.seen) && raw_lookup(L, -1, 1) &&
        lua_toboolean(L, -1) && lua_getupvalue(L, 1, upvalue)) {
        lua_createtable(L, 4, 0); /* the closure, which upvalue, what that was, the earlier joins */
        lua_pushvalue(L, 1);
        lua_pushinteger(L, upvalue);
        watch_push_holder(L, &state->watch, 1, upvalue);
        push_registered(L, state->joins);
        for (int i = 4; i >= 1; i--) lua_rawseti(L, -1 - i, i);
        lua_rawseti(L, LUA_REGISTRYINDEX, state->joins);
    }
    lua_settop(L, top);
    return l_touch(L);
}

static void undo_joins(lua_State *L, const struct state *state) {
    for (int top = lua_gettop(L); push_registered(L, state->joins) == LUA_TTABLE; lua_settop(L, top)) {
        for (int i = 1; i <= 4; i++) lua_rawgeti(L, top + 1, i);
        lua_rawseti(L, LUA_REGISTRYINDEX, state->joins);
        lua_upvaluejoin(L, top + 2, (int)lua_tointeger(L, top + 3), top + 4, 1);
    }
    lua_pop(L, 1);
}

/* ---- The collector: Lua cannot report all of its settings, so those of `init` are noted here ---- */

static void note_number(lua_State *L, int index, int *setting) {
    if (lua_tointeger(L, index) != 0) *setting = (int)lua_tointeger(L, index);
}

static void note_collector(lua_State *L, struct collector *collector, const char *option) {
    if (strcmp(option, "stop") == 0 || strcmp(option, "restart") == 0) collector->stopped = *option == 's';
    if (strcmp(option, "setpause") == 0) note_number(L, 2, &collector->pause);
    if (strcmp(option, "setstepmul") == 0) note_number(L, 2, &collector->step_multiplier);
    if (strcmp(option, "incremental") == 0) {
        collector->generational = false;
        note_number(L, 2, &collector->pause);
        note_number(L, 3, &collector->step_multiplier);
        note_number(L, 4, &collector->step_size);
    } else if (strcmp(option, "generational") == 0) {
        collector->generational = true;
        note_number(L, 2, &collector->minor_multiplier);
        note_number(L, 3, &collector->major_multiplier);
    }
}

static int l_collectgarbage(lua_State *L) {
    struct state *state = state_of(L);
    const char *option = luaL_optstring(L, 1, "collect");
    if (state->in_init) {
        note_collector(L, &state->collector, option);
    } else if (strncmp(option, "co", 2) != 0 && strcmp(option, "step") != 0 &&
               strcmp(option, "isrunning") != 0) {
        state->settings_touched = state->collector_touched = true;
    }
    return call_original(L);
}

static void restore_collector(lua_State *L, const struct collector *collector) {
    lua_gc(L, LUA_GCINC, collector->pause, collector->step_multiplier, collector->step_size);
    lua_gc(L, LUA_GCGEN, collector->minor_multiplier, collector->major_multiplier);
    if (!collector->generational) lua_gc(L, LUA_GCINC, 0, 0, 0);
    lua_gc(L, collector->stopped ? LUA_GCSTOP : LUA_GCRESTART);
}

/* ---- Random numbers: each task gets a seed of its own when it first asks for one ---- */

static lua_Integer next_seed(struct state *state) {
    uint64_t bits = state->seed += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 31) * 0xD6E8FEB86659FD93U;
    return (lua_Integer)(bits ^ bits >> 32);
}

static int l_randomseed(lua_State *L) {
    struct state *state = state_of(L);
    if (lua_isnone(L, 1)) { /* Lua's own choice is the same for every task in one second */
        if (state->seed == 0) state->seed = os_entropy();
        lua_pushinteger(L, next_seed(state));
        lua_pushinteger(L, next_seed(state));
    }
    int results = lua_tocfunction(L, lua_upvalueindex(2))(L);
    state->needs_seed = false;
    return results;
}

static int l_random(lua_State *L) {
    struct state *state = state_of(L);
    if (unlikely(state->needs_seed)) {
        push_registered(L, state->randomseed);
        lua_call(L, 0, 0);
    }
    return lua_tocfunction(L, lua_upvalueindex(2))(L);
}

/* ---- Warnings ---- */

static void on_warning(void *context, const char *piece, int continues) {
    struct state *state = context;
    if (!continues && state->warning.size == 0 && *piece == '@') {
        if (strcmp(piece, "@on") == 0 || strcmp(piece, "@off") == 0) state->warnings_on = piece[2] == 'n';
        state->settings_touched = true;
        return;
    }
    bool whole = message_append(&state->warning, piece, strlen(piece) + !continues) && !continues;
    if (whole && state->warnings_on)
        report(&state->config->host, "Lua warning: %s", (char *)state->warning.data);
    if (!continues) message_clear(&state->warning);
}

/* ---- Saving and restoring ---- */

void settings_open(lua_State *L, struct state *state) {
    state->collector = (struct collector){false, false, 200, 100, 13, 20, 100};
    state->needs_seed = true;
    lua_setwarnf(L, on_warning, state);
    wrap_function(L, LUA_GNAME, "setmetatable", l_setmetatable);
    wrap_function(L, LUA_GNAME, "collectgarbage", l_collectgarbage);
    wrap_function(L, LUA_IOLIBNAME, "input", l_touch);
    wrap_function(L, LUA_IOLIBNAME, "output", l_touch);
    wrap_function(L, LUA_DBLIBNAME, "sethook", l_sethook);
    wrap_function(L, LUA_DBLIBNAME, "setmetatable", l_debug_setmetatable);
    wrap_function(L, LUA_DBLIBNAME, "upvaluejoin", l_upvaluejoin);
    wrap_function(L, LUA_MATHLIBNAME, "random", l_random);
    wrap_function(L, LUA_MATHLIBNAME, "randomseed", l_randomseed);
    if (lua_getglobal(L, LUA_MATHLIBNAME) == LUA_TTABLE) {
        lua_getfield(L, -1, "randomseed");
        state->randomseed = luaL_ref(L, LUA_REGISTRYINDEX);
    }
    lua_pop(L, 1);
}

void settings_save(lua_State *L, struct state *state) {
    int saved = lua_gettop(L) + 1;
    lua_newtable(L);
    for (int i = 0; i < 2; i++) {
        lua_getfield(L, LUA_REGISTRYINDEX, default_files[i]);
        lua_rawseti(L, saved, i + 1);
    }
    if (lua_getfield(L, LUA_REGISTRYINDEX, "_HOOKKEY") ==
        LUA_TTABLE) { /* thread -> debug.sethook's function */
        lua_pushthread(L);
        lua_rawget(L, -2);
        lua_rawseti(L, saved, SAVED_HOOK);
    }
    lua_settop(L, saved);
    lua_rawseti(L, LUA_REGISTRYINDEX, state->saved_settings);
    state->hook = lua_gethook(L);
    state->hook_mask = lua_gethookmask(L);
    state->hook_count = lua_gethookcount(L);
    state->baseline_warnings_on = state->warnings_on;
    state->settings_touched = false;
}

void settings_restore(lua_State *L, struct state *state) {
    lua_sethook(L, state->hook, state->hook_mask, state->hook_count);
    int saved = lua_gettop(L) + 1;
    push_registered(L, state->saved_settings);
    for (int i = 0; i < 2; i++) {
        lua_rawgeti(L, saved, i + 1);
        lua_setfield(L, LUA_REGISTRYINDEX, default_files[i]);
    }
    if (lua_getfield(L, LUA_REGISTRYINDEX, "_HOOKKEY") == LUA_TTABLE) {
        lua_pushthread(L);
        lua_rawgeti(L, saved, SAVED_HOOK);
        lua_rawset(L, -3);
    }
    lua_settop(L, saved - 1);
    undo_joins(L, state);
    state->warnings_on = state->baseline_warnings_on;
    bool collector_touched = state->collector_touched;
    state->settings_touched = state->collector_touched = false;
    if (collector_touched) restore_collector(L, &state->collector);
}

void settings_set_aside(lua_State *L, struct state *state, int stash) {
    const int locals[] = {state->site->locals, state->site->inherited};
    push_registered(L, state->saved_settings);
    for (int i = 0; i < 2; i++) {
        lua_getfield(L, LUA_REGISTRYINDEX, default_files[i]);
        lua_setfield(L, stash, default_files[i]);
        lua_rawgeti(L, -1, i + 1);
        lua_setfield(L, LUA_REGISTRYINDEX, default_files[i]);
        push_registered(L, locals[i]);
        lua_rawseti(L, stash, -1 - i);
        renew_table(L, locals[i], "k");
    }
    lua_pop(L, 1);
}

void settings_bring_back(lua_State *L, struct state *state, int stash) {
    const int locals[] = {state->site->locals, state->site->inherited};
    push_registered(L, state->saved_settings);
    for (int i = 0; i < 2; i++, lua_pop(L, 2)) {
        lua_rawgeti(L, stash, -1 - i);
        lua_rawseti(L, LUA_REGISTRYINDEX, locals[i]);
        lua_rawgeti(L, -1, i + 1);
        lua_getfield(L, LUA_REGISTRYINDEX, default_files[i]);
        if (!lua_rawequal(L, -1, -2)) continue; /* the load chose a file itself */
        lua_getfield(L, stash, default_files[i]);
        lua_setfield(L, LUA_REGISTRYINDEX, default_files[i]);
    }
    lua_pop(L, 1);
}
