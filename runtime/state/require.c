/* A worker's `require`: replay a recorded load, record a new one, or load for this task alone. */
#include "state/unit.h"
#include "transfer/names.h"

void loader_anchor(lua_State *L, const struct state *state, const char *name, int module) {
    push_registered(L, state->anchors);
    if (raw_field(L, -1, name) == LUA_TNIL) {
        lua_pushvalue(L, module);
        raw_set_field(L, -3, name);
    }
    lua_pop(L, 2);
}

/* A C module that has been opened once. A stub in package.loaded is no reason to open it for every task. */
static bool is_anchored(lua_State *L, const struct state *state, int name) {
    push_registered(L, state->anchors);
    bool anchored = raw_lookup(L, -1, name) != LUA_TNIL;
    return lua_pop(L, 2), anchored;
}

/* Whether the task has changed where that module comes from, other than by requiring some. */
static bool task_changed_package(lua_State *L, struct state *state, int name) {
    for (int i = 0; i < PACKAGE_LOADED; i++)
        if (watch_table_differs(L, &state->watch, state->package_positions[i], 0)) return true;
    return watch_table_differs(L, &state->watch, state->package_positions[PACKAGE_LOADED],
                               state->known_loaded) &&
           !is_anchored(L, state, name);
}

static int l_load_plainly(lua_State *L) {
    push_registered(L, state_of(L)->plain_require);
    lua_pushvalue(L, 1);
    lua_call(L, 1, 2);
    const char *extension = lua_type(L, 3) == LUA_TSTRING ? strrchr(lua_tostring(L, 3), '.') : NULL;
    if (extension && strcmp(extension, ".so") == 0) loader_anchor(L, state_of(L), lua_tostring(L, 1), 2);
    adapter_install(L, state_of(L), lua_tostring(L, 1), 2);
    return 2;
}

/* A load that sees the task's changes, and goes away with them. */
static int require_plainly(lua_State *L, struct state *state) {
    lua_pushcfunction(L, l_load_plainly);
    lua_pushvalue(L, 1);
    state->plain_loading++;
    int status = lua_pcall(L, 1, 2, 0);
    state->plain_loading--;
    names_forget_fingerprint(state->site->transfer);
    if (status != LUA_OK) return lua_error(L);
    if (rolls_back(state) && !state->loading) { /* a C module's metatables stay in the registry */
        state->fragile = true;
        watch_walk_roots(L, &state->watch);
        state->fragile = false;
    }
    return 2;
}

static int l_require(lua_State *L) {
    struct state *state = state_of(L);
    const char *name = luaL_checkstring(L, 1);
    enum { NAME = 1, LOADED, MODULE, UNITS, UNIT };
    lua_settop(L, NAME);
    push_registered(L, state->site->transfer->loaded);
    lua_pushvalue(L, NAME);
    bool loaded = lua_gettable(L, LOADED) != LUA_TNIL && lua_toboolean(L, MODULE);
    if (loaded && !state->loading) return 1;
    push_registered(L, state->units);
    bool recorded = raw_lookup(L, UNITS, NAME) == LUA_TTABLE && rolls_back(state);
    if (loaded) {
        if (recorded && unit_is_replayed(L, state, UNIT)) unit_require(L, state, UNIT);
        return lua_settop(L, MODULE), 1;
    }
    bool dropped = recorded && unit_is_replayed(L, state, UNIT); /* from package.loaded, to be loaded again */
    bool plainly = !rolls_back(state);
    /* luapool's own table is made once, so it must be made on the baseline. */
    if (!plainly && !state->loading && !(state->pristine && !dropped) &&
        (recorded || strcmp(name, "luapool") != 0)) {
        state->fragile = true;
        plainly = dropped || task_changed_package(L, state, NAME);
        state->fragile = false;
    }
    if (plainly) return require_plainly(L, state);
    if (recorded && !dropped && unit_push_module(L, state, UNIT, LOADED, NAME)) {
        lua_rawgeti(L, UNIT, LOADER_DATA);
        return 2;
    }
    if (recorded) return require_plainly(L, state); /* in a load, that makes it part of the current unit */
    /* It may need what an earlier module of this task has done, which the baseline lacks. */
    bool may_retry = state->replayed && !state->loading;
    lua_settop(L, UNITS);
    push_registered(L, state->plain_require);
    lua_pushvalue(L, NAME);
    int status = unit_load(L, state, 1, UNIT_MODULE, name);
    if (status == LUA_ERRRUN && may_retry && !state->doomed) return require_plainly(L, state);
    if (status != LUA_OK) return lua_error(L);
    lua_pushvalue(L, -1);
    lua_rawseti(L, UNIT, LOADER_DATA);
    unit_note_if_lone(L, state, UNIT, NAME);
    return unit_require(L, state, UNIT) ? 2 : require_plainly(L, state);
}

static void require_for_transfer(lua_State *L) {
    lua_pushcfunction(L, l_require);
    lua_pushvalue(L, -2);
    lua_call(L, 1, 1);
    struct state *state = state_of(L);
    if (!state->noting_modules || state->loading || state->plain_loading) return;
    for (int i = 0; i < 2; i++) {
        lua_pushvalue(L, i - 2);
        list_push(L, state->function_modules);
    }
}

bool loader_require_again(lua_State *L, struct state *state) {
    int list = lua_gettop(L) + 1;
    bool same = true;
    push_registered(L, state->function_modules);
    for (lua_Integer i = 1; same && lua_rawgeti(L, list, i) != LUA_TNIL; i += 2, lua_settop(L, list)) {
        require_for_transfer(L);
        same = lua_rawgeti(L, list, i + 1) && lua_rawequal(L, -1, -2);
    }
    lua_settop(L, list - 1);
    return same;
}

void loader_open(lua_State *L, struct state *state) {
    lua_getglobal(L, "require");
    state->plain_require = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_register(L, "require", l_require);
    state->site->transfer->require = require_for_transfer;
}
