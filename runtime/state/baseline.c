/* Adding what a load made to the baseline, less what `keep` names. */
#include <stdio.h>

#include "state/unit.h"

/* Pushes what a name in `keep` stands for now, or nil. Returns whether that is a whole module. */
static bool push_kept(lua_State *L, const struct state *state, const char *name) {
    int result = lua_gettop(L) + 1;
    size_t length = strlen(name);
    push_registered(L, state->site->transfer->loaded);
    for (; length > 0; length--, lua_settop(L, result)) {
        if (name[length] != '.' && name[length] != '\0') continue;
        lua_pushlstring(L, name, length);
        if (lua_rawget(L, result) != LUA_TNIL) break;
    }
    if (length == 0) lua_pushglobaltable(L);
    for (const char *rest = name + length; *rest && !lua_isnil(L, -1); rest += strcspn(rest, ".")) {
        rest += *rest == '.';
        lua_pushlstring(L, rest, strcspn(rest, "."));
        if (lua_istable(L, -2))
            lua_rawget(L, -2);
        else
            lua_pushnil(L);
        lua_replace(L, result + 1);
        lua_settop(L, result + 1);
    }
    lua_remove(L, result);
    return name[length] == '\0';
}

void baseline_exempt_kept(lua_State *L, struct state *state) {
    for (char **name = state->config->keep; name && *name; name++) {
        if (push_kept(L, state, *name)) {
            lua_pushvalue(L, -1);
            watch_walk(L, &state->watch, WALK_EXEMPT);
        }
        watch_walk(L, &state->watch, WALK_EXEMPT_DATA);
    }
}

static void note_need(lua_State *L, const struct state *state, int unit, int target) {
    int top = lua_gettop(L), owner = top + 4;
    push_registered(L, state->owners);
    push_registered(L, state->watch.seen);
    raw_lookup(L, top + 2, target);
    if (raw_lookup(L, top + 1, top + 3) == LUA_TTABLE && !lua_rawequal(L, owner, unit)) {
        if (lua_rawgeti(L, unit, NEEDS) == LUA_TNIL) lua_newtable(L);
        lua_pushboolean(L, true);
        raw_store(L, lua_gettop(L) - 1, owner);
        lua_rawseti(L, unit, NEEDS);
    }
    lua_settop(L, top);
}

/* Watches what the changes lead to. Until the load is `finished`, not its entries in package.loaded. */
static void watch_effects(lua_State *L, struct state *state, int unit, int changes, bool finished) {
    int target = lua_gettop(L) + 1;
    for (lua_Integer i = 0, length = changes_length(L, changes); i < length;
         i += CHANGE_SLOTS, lua_settop(L, target - 1)) {
        lua_rawgeti(L, changes, i + CHANGE_TARGET);
        lua_rawgeti(L, changes, i + CHANGE_KEY);
        lua_rawgeti(L, changes, i + CHANGE_NEW);
        note_need(L, state, unit, target);
        if (lua_topointer(L, target) == state->site->transfer->loaded_table) {
            if (!finished) continue;
            push_registered(L, state->known_loaded);
            lua_pushvalue(L, target + 2);
            raw_store(L, target + 3, target + 1);
            lua_pop(L, 1);
        }
        watch_walk(L, &state->watch, WALK_WATCH);
        watch_walk(L, &state->watch, WALK_WATCH);
    }
}

void baseline_add_effects(lua_State *L, struct state *state, int unit, bool finished) {
    size_t position = watch_table_count(&state->watch);
    for (lua_Integer i = FIRST_STEP; lua_rawgeti(L, unit, i) != LUA_TNIL; i++, lua_pop(L, 1))
        watch_effects(L, state, unit, lua_gettop(L), finished);
    push_registered(L, state->owners);
    while (!state->in_init && position++ < watch_table_count(&state->watch)) {
        lua_pushvalue(L, unit);
        lua_rawseti(L, -2, (lua_Integer)position);
    }
    lua_pop(L, 2);
}

static void note_growth(struct state *state, const char *name, size_t earlier_bytes) {
    size_t bytes = state->watch.bytes;
    if (bytes - earlier_bytes > state->largest_bytes) {
        state->largest_bytes = bytes - earlier_bytes;
        snprintf(state->largest_name, sizeof state->largest_name, "%s", name);
    }
    size_t largest = peek(&state->config->watched_bytes);
    while (largest < bytes && !atomic_compare_exchange_weak(&state->config->watched_bytes, &largest, bytes)) {
    }
}

void baseline_extend(lua_State *L, struct state *state, int unit, enum unit_kind kind, const char *name) {
    size_t earlier_bytes = state->watch.bytes;
    unit_checkpoint(L, state, unit);
    baseline_exempt_kept(L, state);
    lua_pushvalue(L, -1);
    if (kind == UNIT_VALUE) watch_walk(L, &state->watch, WALK_EXEMPT);
    baseline_add_effects(L, state, unit, true);
    if (kind != UNIT_VALUE) watch_walk(L, &state->watch, WALK_WATCH);
    watch_walk_roots(L, &state->watch);
    note_growth(state, name, earlier_bytes);
}
