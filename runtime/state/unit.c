/* Recording and replaying what a load did. */
#include "state/unit.h"

/* Pops a value onto the end of the list at a stack slot. */
static void append(lua_State *L, int list) { lua_rawseti(L, list, (lua_Integer)lua_rawlen(L, list) + 1); }

void unit_push_new(lua_State *L) {
    lua_createtable(L, FIRST_STEP + 1, 0);
    for (int i = 1; i < FIRST_STEP; i++) {
        lua_pushinteger(L, -1);
        lua_rawseti(L, -2, i);
    }
}

bool unit_is_replayed(lua_State *L, const struct state *state, int unit) {
    int which = state->loading > 0;
    lua_rawgeti(L, unit, which + 1);
    bool replayed = lua_tointeger(L, -1) == state->epochs[which];
    lua_pop(L, 1);
    return replayed;
}

void unit_mark_replayed(lua_State *L, const struct state *state, int unit, bool replayed) {
    int which = state->loading > 0;
    lua_pushinteger(L, replayed ? state->epochs[which] : -1);
    lua_rawseti(L, unit, which + 1);
}

/* What a replay has done so far, to be undone if a later step does not fit: in the table at stack slot
 * `log`, each list that it applied and each unit that it marked. */
struct replay {
    int log;
    lua_Integer length;
};

static bool replay_steps(lua_State *L, struct state *state, int unit, struct replay *replay) {
    if (unit_is_replayed(L, state, unit)) return true;
    luaL_checkstack(L, 8, NULL);
    unit_mark_replayed(L, state, unit, true);
    lua_pushvalue(L, unit);
    lua_rawseti(L, replay->log, ++replay->length);
    int step = lua_gettop(L) + 1;
    bool fits = true;
    for (lua_Integer i = FIRST_STEP; fits && lua_rawgeti(L, unit, i) != LUA_TNIL;
         i++, lua_settop(L, step - 1)) {
        if (changes_length(L, step) == 0) {
            fits = replay_steps(L, state, step, replay);
        } else if ((fits = watch_apply_if_unchanged(L, &state->watch, step))) {
            lua_rawseti(L, replay->log, ++replay->length);
        }
    }
    lua_settop(L, step - 1);
    if (fits && lua_rawgeti(L, unit, NEEDS) != LUA_TNIL)
        for (lua_pushnil(L); fits && lua_next(L, step); lua_pop(L, 1))
            fits = unit_is_replayed(L, state, step + 1);
    lua_settop(L, step - 1);
    return fits;
}

/* False, with nothing changed, if a place that the load changed is no longer as the load found it: what it
 * would do now (add to a list, leave a default alone) is not what was recorded. */
static bool replay(lua_State *L, struct state *state, int unit) {
    push_registered(L, state->replay_log);
    struct replay replay = {.log = lua_gettop(L)};
    bool fits = replay_steps(L, state, unit, &replay);
    for (; !fits && replay.length > 0; replay.length--, lua_pop(L, 1)) {
        lua_rawgeti(L, replay.log, replay.length);
        if (changes_length(L, replay.log + 1) == 0)
            unit_mark_replayed(L, state, replay.log + 1, false);
        else
            watch_apply(L, &state->watch, replay.log + 1, CHANGE_OLD);
    }
    return lua_pop(L, 1), fits;
}

void unit_checkpoint(lua_State *L, struct state *state, int unit) {
    lua_newtable(L);
    state->watch.bearers_touched = true; /* a C module may have set a basic type's metatable */
    if (watch_settle(L, &state->watch, SETTLE_ACCEPT, lua_gettop(L)) == 0) {
        lua_pop(L, 1);
        return;
    }
    if (unit) lua_pushvalue(L, -1);
    if (unit) append(L, unit);
    list_push(L, state->journal);
}

bool unit_require(lua_State *L, struct state *state, int unit) {
    int current = lua_gettop(L) + 1;
    if (state->loading) {
        push_registered(L, state->current_unit);
        unit_checkpoint(L, state, current);
    }
    bool is_new = !unit_is_replayed(L, state, unit), fits = !is_new || replay(L, state, unit);
    state->replayed |= is_new;
    if (state->loading && fits) {
        lua_pushvalue(L, unit);
        append(L, current);
        if (is_new) unit_checkpoint(L, state, 0);
    }
    if (is_new && fits) adapter_notify(L, state, state->loading > 0);
    lua_settop(L, current - 1);
    return fits;
}

void unit_note_if_lone(lua_State *L, const struct state *state, int unit, int name) {
    int step = lua_gettop(L) + 1;
    if (lua_rawgeti(L, unit, FIRST_STEP) == LUA_TTABLE && changes_length(L, step) == CHANGE_SLOTS &&
        lua_rawlen(L, unit) == FIRST_STEP) {
        for (int part = 1; part <= CHANGE_SLOTS; part++) lua_rawgeti(L, step, part);
        if (lua_topointer(L, step + CHANGE_TARGET) == state->site->transfer->loaded_table &&
            lua_rawequal(L, step + CHANGE_KEY, name))
            lua_rawseti(L, unit, LONE_MODULE);
    }
    lua_settop(L, step - 1);
}

bool unit_push_module(lua_State *L, struct state *state, int unit, int loaded, int name) {
    if (lua_rawgeti(L, unit, LONE_MODULE) == LUA_TNIL || state->loading) {
        lua_pop(L, 1);
        return unit_require(L, state, unit) && (raw_lookup(L, loaded, name), true);
    }
    lua_pushvalue(L, name);
    lua_pushvalue(L, -2);
    lua_rawset(L, loaded);
    unit_mark_replayed(L, state, unit, true);
    return state->replayed = true;
}

void loader_replay(lua_State *L, struct state *state) {
    if (lua_istable(L, -1) && !state->fragile) unit_require(L, state, lua_gettop(L));
    lua_pop(L, 1);
}
