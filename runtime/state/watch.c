#include "state/watch.h"

enum { FEW_KEYS = 16, SLACK_SLOTS = 256, BLOATING_CHANGES = 4096 };

/* As a change's key: the target's metatable. A target that is a function with any other key is a holder. */
static const char metatable_key;

struct settler {
    lua_State *L;
    struct watch *watch;
    enum settlement settlement;
    int changes, expected;
    size_t count;
};

bool watch_is_clean(const struct watch *watch, bool may_repair) {
    const struct snapshot *tables = watch_tables(watch);
    for (size_t i = 0, count = watch_table_count(watch);
         (i += snapshots_first_changed(tables + i, count - i)) < count; i++)
        if (!may_repair || !snapshot_restore(&tables[i])) return false;
    watch_each(const struct watched_cell, cell, watch->cells) {
        if (cell->exempt || likely(layout_cell_matches(cell->upvalue, &cell->copy))) continue;
        if (!may_repair || !layout_cell_restore(cell->upvalue, &cell->copy)) return false;
    }
    return !watch->bearers_touched;
}

/* ---- Changes ---- */

lua_Integer changes_length(lua_State *L, int changes) {
    lua_rawgeti(L, changes, 0);
    lua_Integer length = lua_tointeger(L, -1);
    lua_pop(L, 1);
    return length;
}

/* Pops a value into the place that the two stack slots name. */
static void write_place(lua_State *L, struct watch *watch, int target, int key) {
    if (lua_touserdata(L, key) == &metatable_key) {
        watch->bearers_touched |= !lua_istable(L, target);
        lua_setmetatable(L, target);
    } else if (lua_istable(L, target)) {
        raw_store(L, target, key);
    } else {
        lua_setupvalue(L, target, 1);
    }
}

void watch_apply(lua_State *L, struct watch *watch, int changes, int which) {
    luaL_checkstack(L, 8, NULL);
    int top = lua_gettop(L);
    lua_Integer length = changes_length(L, changes);
    for (lua_Integer i = 0; i < length; i += CHANGE_SLOTS, lua_settop(L, top)) {
        lua_Integer change = which == CHANGE_NEW ? i : length - CHANGE_SLOTS - i;
        lua_rawgeti(L, changes, change + CHANGE_TARGET);
        lua_rawgeti(L, changes, change + CHANGE_KEY);
        lua_rawgeti(L, changes, change + which);
        write_place(L, watch, top + 1, top + 2);
    }
}

/* Stricter than lua_rawequal for numbers: 1 is not 1.0, 0.0 is not -0.0, and NaN is itself. */
static bool identical(lua_State *L, int a, int b) {
    if (lua_type(L, a) != LUA_TNUMBER || lua_type(L, b) != LUA_TNUMBER) return lua_rawequal(L, a, b);
    luapool_value first = value_at(L, a, LUA_TNUMBER), second = value_at(L, b, LUA_TNUMBER);
    return first.type == second.type && first.as.integer == second.as.integer;
}

static void read_place(lua_State *L, int target, int key) {
    if (lua_touserdata(L, key) == &metatable_key) {
        if (!lua_getmetatable(L, target)) lua_pushnil(L);
    } else if (lua_istable(L, target)) {
        raw_lookup(L, target, key);
    } else {
        lua_getupvalue(L, target, 1);
    }
}

/* Whether something was appended to a list that is shorter now than it was then. */
static bool leaves_gap(lua_State *L, int changes) {
    int top = lua_gettop(L);
    bool gap = false;
    for (lua_Integer i = 0, length = changes_length(L, changes); i < length && !gap; lua_settop(L, top)) {
        for (int part = 0; part < CHANGE_SLOTS; part++) lua_rawgeti(L, changes, ++i);
        lua_Integer key = lua_isinteger(L, top + CHANGE_KEY) ? lua_tointeger(L, top + CHANGE_KEY) : 0;
        gap = key > 1 && lua_isnil(L, top + CHANGE_OLD) &&
              lua_rawgeti(L, top + CHANGE_TARGET, key - 1) == LUA_TNIL;
    }
    return gap;
}

bool watch_apply_if_unchanged(lua_State *L, struct watch *watch, int changes) {
    luaL_checkstack(L, 8, NULL);
    int top = lua_gettop(L), now = top + CHANGE_SLOTS + 1;
    bool unchanged = true, appends = false;
    for (lua_Integer i = 0, length = changes_length(L, changes); i < length && unchanged;
         lua_settop(L, top)) {
        for (int part = 0; part < CHANGE_SLOTS; part++) lua_rawgeti(L, changes, ++i);
        appends |= lua_isinteger(L, top + CHANGE_KEY);
        read_place(L, top + CHANGE_TARGET, top + CHANGE_KEY);
        unchanged = identical(L, now, top + CHANGE_OLD) ||
                    (lua_type(L, now) > LUA_TSTRING && lua_rawequal(L, now, top + CHANGE_NEW));
    }
    if (!unchanged) return false;
    watch_apply(L, watch, changes, CHANGE_NEW);
    if (!appends || !leaves_gap(L, changes)) return true;
    watch_apply(L, watch, changes, CHANGE_OLD);
    return false;
}

static bool is_expected(const struct settler *settler, int key, int value) {
    lua_State *L = settler->L;
    if (!settler->expected) return false;
    push_registered(L, settler->expected);
    bool expected = raw_lookup(L, -1, key) != LUA_TNIL && lua_rawequal(L, -1, value);
    return lua_pop(L, 2), expected;
}

/* The old and the new value are on top, and are popped. The old one lives at shadow[shadow_key]. */
static void settle_place(struct settler *settler, int target, int key, int shadow, int shadow_key) {
    lua_State *L = settler->L;
    int old = lua_gettop(L) - 1, new = old + 1;
    if (!identical(L, old, new)) {
        settler->count += !is_expected(settler, key, new);
        if (settler->changes) {
            lua_Integer length = changes_length(L, settler->changes);
            const int parts[] = {target, key, old, new};
            for (int i = 0; i < CHANGE_SLOTS; i++) {
                lua_pushvalue(L, parts[i]);
                lua_rawseti(L, settler->changes, ++length);
            }
            lua_pushinteger(L, length);
            lua_rawseti(L, settler->changes, 0);
        }
        if (settler->settlement == SETTLE_ACCEPT) raw_store(L, shadow, shadow_key);
        lua_settop(L, old);
        if (settler->settlement == SETTLE_RESTORE) write_place(L, settler->watch, target, key);
    } else if (settler->settlement != SETTLE_COUNT && lua_topointer(L, old) != lua_topointer(L, new)) {
        raw_store(L, shadow, shadow_key); /* an equal long string: the snapshot will have its address */
    }
    lua_settop(L, old - 1);
}

/* For a metatable or an upvalue, whose old value is at shadows[position]. */
static void settle_slot(struct settler *settler, int target, bool is_metatable, int shadows,
                        lua_Integer position) {
    lua_State *L = settler->L;
    int key = lua_gettop(L) + 1;
    lua_pushlightuserdata(L, is_metatable ? (void *)&metatable_key : NULL);
    lua_pushinteger(L, position);
    lua_rawgeti(L, shadows, position);
    read_place(L, target, key);
    settle_place(settler, target, key, shadows, key + 1);
    lua_pop(L, 2);
}

/* ---- Tables: the table and its shadow are in two stack slots, side by side ---- */

static void settle_key(struct settler *settler, int table, int key) {
    raw_lookup(settler->L, table + 1, key);
    raw_lookup(settler->L, table, key);
    settle_place(settler, table, key, table + 1, key);
}

/* False if the bytes cannot tell which keys to look at. */
static bool settle_few_keys(struct settler *settler, const struct snapshot *entry, int table) {
    lua_State *L = settler->L;
    luapool_value keys[FEW_KEYS], again[FEW_KEYS];
    int count = snapshot_changed_keys(entry, keys, FEW_KEYS), first = lua_gettop(L) + 1;
    for (int i = 0; i < count; i++) push_value(L, &keys[i]);
    /* Pushing a string may run a finalizer. What that writes must not get into the snapshot unsettled. */
    bool known = count >= 0 && snapshot_changed_keys(entry, again, FEW_KEYS) == count;
    for (int i = 0; known && i < count; i++)
        known = keys[i].type == again[i].type && keys[i].as.integer == again[i].as.integer;
    for (int i = 0; known && i < count; i++) settle_key(settler, table, first + i);
    lua_settop(L, first - 1);
    return known;
}

/* Neither loop adds a key to the table that it traverses. */
static void settle_all_keys(struct settler *settler, int table) {
    lua_State *L = settler->L;
    int key = lua_gettop(L) + 1, shadow = table + 1;
    for (lua_pushnil(L); lua_next(L, table); lua_settop(L, key)) {
        raw_lookup(L, shadow, key);
        lua_insert(L, -2);
        settle_place(settler, table, key, shadow, key);
    }
    for (lua_pushnil(L); lua_next(L, shadow); lua_settop(L, key))
        if (raw_lookup(L, table, key) == LUA_TNIL) settle_place(settler, table, key, shadow, key);
}

static void settle_table(struct settler *settler, struct snapshot *entry) {
    lua_State *L = settler->L;
    struct watch *watch = settler->watch;
    int shadows = lua_gettop(L) + 1, table = shadows + 1;
    lua_Integer position = 3 * (entry - watch_tables(watch));
    size_t earlier = settler->count;
    push_registered(L, watch->table_shadows);
    lua_rawgeti(L, shadows, position + 1);
    lua_rawgeti(L, shadows, position + 2);
    if (!settle_few_keys(settler, entry, table)) settle_all_keys(settler, table);
    if (!snapshot_same_metatable(entry)) settle_slot(settler, table, true, shadows, position + 3);
    if (settler->settlement == SETTLE_ACCEPT) entry->capacity = layout_capacity(entry->table);
    if (settler->settlement == SETTLE_RESTORE) {
        /* Room that a task left behind would be compared after every later task. */
        if (layout_capacity(entry->table) > 2 * entry->capacity + SLACK_SLOTS) layout_shrink(L, table);
        watch->bloated |= layout_known ? layout_capacity(entry->table) > 4 * entry->capacity + SLACK_SLOTS
                                       : settler->count - earlier > BLOATING_CHANGES;
    }
    if (settler->settlement != SETTLE_COUNT) snapshot_take(entry, entry->table);
    lua_settop(L, shadows - 1);
}

size_t watch_position(lua_State *L, const struct watch *watch, int index) {
    push_registered(L, watch->seen);
    raw_lookup(L, -1, index);
    lua_Integer position = lua_tointeger(L, -1);
    return lua_pop(L, 2), (size_t)position;
}

bool watch_table_differs(lua_State *L, struct watch *watch, size_t position, int expected) {
    struct snapshot *entry = position ? &watch_tables(watch)[position - 1] : NULL;
    if (!entry || snapshots_first_changed(entry, 1) == 1) return false;
    luaL_checkstack(L, FEW_KEYS + LUA_MINSTACK, NULL);
    struct settler settler = {L, watch, SETTLE_COUNT, .expected = expected};
    settle_table(&settler, entry);
    return settler.count > 0;
}

/* ---- Everything ---- */

static void settle_pair(struct settler *settler, int reference, lua_Integer index, bool is_metatable) {
    lua_State *L = settler->L;
    int shadows = lua_gettop(L) + 1;
    push_registered(L, reference);
    lua_rawgeti(L, shadows, 2 * index + 1);
    settle_slot(settler, shadows + 1, is_metatable, shadows, 2 * index + 2);
    lua_pop(L, 2);
}

size_t watch_settle(lua_State *L, struct watch *watch, enum settlement settlement, int changes) {
    struct settler settler = {L, watch, settlement, .changes = changes};
    luaL_checkstack(L, FEW_KEYS + LUA_MINSTACK, NULL);
    struct snapshot *tables = watch_tables(watch);
    for (size_t i = 0, count = watch_table_count(watch);
         (i += snapshots_first_changed(tables + i, count - i)) < count; i++)
        settle_table(&settler, &tables[i]);
    watch_each(struct watched_cell, cell, watch->cells) {
        if (cell->exempt || layout_cell_matches(cell->upvalue, &cell->copy)) continue;
        settle_pair(&settler, watch->cell_shadows, cell - (struct watched_cell *)(void *)watch->cells.data,
                    false);
        layout_cell_copy(cell->upvalue, &cell->copy);
    }
    for (lua_Integer i = 0; watch->bearers_touched && i < watch->bearer_count; i++)
        settle_pair(&settler, watch->bearers, i, true);
    watch->bearers_touched = false;
    return settler.count;
}
