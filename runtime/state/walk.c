/* Finds what belongs in the baseline. It follows keys, values, metatables and Lua upvalues, and stops at
 * what C owns: the registry, userdata's contents, C closures' upvalues, coroutines and weak tables. */
#include "state/watch.h"

struct walker {
    lua_State *L;
    struct watch *watch;
    enum walk_mode mode;
    int seen, backlog; /* stack slots */
    lua_Integer pending;
};

static void add_bearer(lua_State *L, struct watch *watch, int value) {
    push_registered(L, watch->bearers);
    lua_pushvalue(L, value);
    lua_rawseti(L, -2, 2 * watch->bearer_count + 1);
    if (!lua_getmetatable(L, value)) lua_pushnil(L);
    lua_rawseti(L, -2, 2 * watch->bearer_count + 2);
    watch->bearer_count++;
    lua_pop(L, 1);
}

enum { BASIC_TYPES = 7 };

void watch_open(lua_State *L, struct watch *watch) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    int top = lua_gettop(L);
    watch->table_shadows = register_table(L, NULL);
    watch->cell_shadows = register_table(L, NULL);
    watch->bearers = register_table(L, NULL);
    watch->seen = register_table(L, "k");
    watch->known_cells = register_table(L, "v");
    if (luaL_loadstring(L, "local cell; return function() return cell end") != LUA_OK) lua_error(L);
    lua_pushvalue(L, -1);
    watch->holder_factory = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_pushnil(L);
    lua_pushboolean(L, true);
    lua_pushinteger(L, 0);
    lua_pushlightuserdata(L, NULL);
    lua_pushliteral(L, "");
    lua_pushthread(L);
    for (int i = 1; i <= BASIC_TYPES; i++) add_bearer(L, watch, top + i);
    push_registered(L, watch->seen);
    lua_pushvalue(L, LUA_REGISTRYINDEX);
    lua_pushboolean(L, false);
    lua_rawset(L, -3);
    lua_settop(L, top);
}

void watch_free(struct watch *watch) {
    watch_each(struct snapshot, entry, watch->tables) snapshot_free(entry);
    message_clear(&watch->tables);
    message_clear(&watch->cells);
}

void watch_push_holder(lua_State *L, const struct watch *watch, int index, int upvalue) {
    push_registered(L, watch->holder_factory);
    lua_call(L, 0, 1);
    lua_upvaluejoin(L, -1, 1, index, upvalue);
}

void watch_exempt_open_cells(struct watch *watch) {
    watch_each(struct watched_cell, cell, watch->cells) cell->exempt |= layout_cell_open(cell->upvalue);
}

/* ---- The walk ---- */

static void mark(const struct walker *walker, int object) {
    lua_pushboolean(walker->L, walker->mode == WALK_WATCH);
    raw_store(walker->L, walker->seen, object);
}

/* Pops a value, and puts it in the backlog if it is new and has insides. */
static void reach(struct walker *walker) {
    lua_State *L = walker->L;
    int type = lua_type(L, -1);
    bool has_insides =
        type == LUA_TTABLE || (walker->mode != WALK_EXEMPT_DATA &&
                               (type == LUA_TFUNCTION ? !lua_iscfunction(L, -1) : type == LUA_TUSERDATA));
    int object = lua_gettop(L);
    if (has_insides && raw_lookup(L, walker->seen, object) == LUA_TNIL) {
        mark(walker, object);
        lua_pushvalue(L, object);
        lua_rawseti(L, walker->backlog, ++walker->pending);
    }
    lua_settop(L, object - 1);
}

static bool is_weak(lua_State *L, int table) {
    int type = luaL_getmetafield(L, table, "__mode");
    bool weak = type == LUA_TSTRING && strpbrk(lua_tostring(L, -1), "kv");
    if (type != LUA_TNIL) lua_pop(L, 1);
    return weak;
}

/* The shadow is on top, and is popped. */
static void add_table(const struct walker *walker, int table) {
    lua_State *L = walker->L;
    struct watch *watch = walker->watch;
    struct snapshot *entry = (void *)message_room(&watch->tables, sizeof *entry);
    if (!entry) raise_no_memory(L);
    lua_Integer count = (lua_Integer)(watch->tables.size / sizeof *entry);
    push_registered(L, watch->table_shadows);
    lua_insert(L, -2);
    lua_rawseti(L, -2, 3 * count + 2);
    lua_pushvalue(L, table);
    lua_rawseti(L, -2, 3 * count + 1);
    if (lua_getmetatable(L, table)) lua_rawseti(L, -2, 3 * count + 3);
    lua_pushinteger(L, count + 1);
    raw_store(L, walker->seen, table);
    lua_pop(L, 1);
    *entry = (struct snapshot){.table = lua_topointer(L, table)};
    entry->capacity = layout_capacity(entry->table);
    snapshot_take(entry, entry->table);
    watch->tables.size += sizeof *entry;
    watch->bytes += sizeof *entry + entry->node_bytes + entry->array_bytes;
}

static void walk_table(struct walker *walker, int table) {
    lua_State *L = walker->L;
    if (is_weak(L, table)) return;
    bool watching = walker->mode == WALK_WATCH;
    struct table_shape shape = watching ? layout_shape(L, table) : (struct table_shape){0};
    if (watching) lua_createtable(L, (int)shape.elements, (int)shape.fields);
    for (lua_pushnil(L); lua_next(L, table);) {
        if (watching) {
            lua_pushvalue(L, -1);
            raw_store(L, table + 1, table + 2);
            if (!layout_known) walker->watch->bytes += sizeof(struct raw_node);
        }
        reach(walker);
        if (lua_type(L, -1) <= LUA_TSTRING) continue;
        lua_pushvalue(L, -1);
        reach(walker);
    }
    if (watching) add_table(walker, table);
}

/* The holder keeps the upvalue alive, and so its id unique, whatever happens to the closure. An exempt one
 * is remembered only as long as its closure lives. */
static void walk_upvalue(struct walker *walker, int closure, int upvalue) {
    lua_State *L = walker->L;
    struct watch *watch = walker->watch;
    struct watched_cell cell = {.upvalue = lua_upvalueid(L, closure, upvalue)};
    push_registered(L, watch->known_cells);
    int known = lua_gettop(L);
    if (lua_rawgetp(L, known, cell.upvalue) != LUA_TNIL) return;
    lua_getupvalue(L, closure, upvalue);
    reach(walker);
    if (walker->mode == WALK_WATCH) {
        lua_Integer count = (lua_Integer)(watch->cells.size / sizeof cell);
        push_registered(L, watch->cell_shadows);
        lua_getupvalue(L, closure, upvalue);
        lua_rawseti(L, -2, 2 * count + 2);
        layout_cell_copy(cell.upvalue, &cell.copy); /* before a finalizer can run */
        watch_push_holder(L, watch, closure, upvalue);
        lua_rawseti(L, -2, 2 * count + 1);
        if (!message_append(&watch->cells, &cell, sizeof cell)) raise_no_memory(L);
        watch->bytes += sizeof cell;
    }
    walker->mode == WALK_WATCH ? lua_pushboolean(L, true) : lua_pushvalue(L, closure);
    lua_rawsetp(L, known, cell.upvalue);
}

static void walk_object(struct walker *walker, int object) {
    lua_State *L = walker->L;
    if (lua_isfunction(L, object)) {
        for (int i = 1; lua_getupvalue(L, object, i); i++, lua_settop(L, object))
            walk_upvalue(walker, object, i);
        return;
    }
    if (lua_istable(L, object)) walk_table(walker, object);
    if (!lua_istable(L, object) && walker->mode == WALK_WATCH) add_bearer(L, walker->watch, object);
    /* A userdata's metatable is its library's, whoever owns the userdata. */
    bool follow = walker->mode == WALK_WATCH || (walker->mode == WALK_EXEMPT && lua_istable(L, object));
    if (follow && lua_getmetatable(L, object)) reach(walker);
}

static void stop_watching(const struct walker *walker, int object) {
    size_t position = watch_position(walker->L, walker->watch, object);
    if (position == 0) return;
    snapshot_free(&watch_tables(walker->watch)[position - 1]);
    mark(walker, object);
}

void watch_walk(lua_State *L, struct watch *watch, enum walk_mode mode) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    int root = lua_gettop(L), object = root + 3;
    push_registered(L, watch->seen);
    lua_newtable(L);
    struct walker walker = {L, watch, mode, .seen = root + 1, .backlog = root + 2};
    if (mode == WALK_EXEMPT_DATA) stop_watching(&walker, root);
    lua_pushvalue(L, root);
    for (reach(&walker); walker.pending > 0; lua_settop(L, object - 1)) {
        lua_rawgeti(L, walker.backlog, walker.pending--);
        walk_object(&walker, object);
    }
    lua_settop(L, root - 1);
}

void watch_walk_roots(lua_State *L, struct watch *watch) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    int top = lua_gettop(L);
    for (lua_pushnil(L); lua_next(L, LUA_REGISTRYINDEX); lua_settop(L, top + 1)) {
        if (lua_type(L, top + 1) != LUA_TSTRING || !lua_istable(L, top + 2)) continue;
        bool named = raw_field(L, top + 2, "__name") == LUA_TSTRING;
        lua_pop(L, 1);
        if (named) watch_walk(L, watch, WALK_WATCH);
    }
    push_registered(L, watch->bearers);
    for (int i = 0; i < BASIC_TYPES; i++) {
        lua_rawgeti(L, top + 1, 2 * i + 2);
        watch_walk(L, watch, WALK_WATCH);
    }
    lua_settop(L, top);
}
