/* Carries package.path, package.cpath and package.preload from a submitter to the workers.
 *
 * A loader is sent as a function, as a pointer if it is a C function, or as the reason that it cannot be. */
#include "layout/layout.h"
#include "state/state.h"

struct environment {
    struct counted counted;
    char apart[OS_CACHE_LINE];
    struct message paths;
    struct message names;   /* a segment for each: the name, and the offset of its loader */
    struct message loaders; /* a segment for each */
};

static const char *const path_names[] = {"path", "cpath"};

static void destroy_environment(void *object) {
    struct environment *environment = object;
    message_clear(&environment->paths);
    message_clear(&environment->names);
    message_clear(&environment->loaders);
    free(environment);
}

struct environment *environment_from_paths(const char *path, const char *cpath) {
    struct environment *environment = counted_new(sizeof *environment, destroy_environment);
    const char *paths[] = {path, cpath};
    luapool_value values[2] = {{.type = LUAPOOL_NIL}, {.type = LUAPOOL_NIL}};
    for (int i = 0; i < 2; i++)
        if (paths[i]) values[i] = (luapool_value){LUAPOOL_STRING, .as.string = {paths[i], strlen(paths[i])}};
    if (environment && transfer_write_values(&environment->paths, values, 2)) return environment;
    counted_release(environment);
    return NULL;
}

/* ---- A worker's preload entries: each decodes its loader when it is first needed ---- */

static void push_real_loader(lua_State *L, struct transfer *transfer, int stub) {
    lua_getupvalue(L, stub, 1);
    lua_getupvalue(L, stub, 2);
    const struct environment *environment = *(struct environment **)lua_touserdata(L, -2);
    if (!environment) luaL_error(L, "the state is closing");
    const uint8_t *segment = environment->loaders.data + lua_tointeger(L, -1);
    lua_pop(L, 2);
    transfer_decode(L, transfer, &(struct decoding){.next = segment});
    if (!lua_islightuserdata(L, -1)) return;
    lua_CFunction function;
    void *address = lua_touserdata(L, -1);
    memcpy(&function, &address, sizeof function);
    lua_pop(L, 1);
    lua_pushcfunction(L, function);
}

static int l_preload_stub(lua_State *L) {
    struct transfer *transfer = transfer_of(L);
    lua_settop(L, 2);
    lua_Debug self;
    lua_getstack(L, 0, &self);
    lua_getinfo(L, "f", &self);
    push_real_loader(L, transfer, 3);
    if (lua_isstring(L, 4))
        luaL_error(L, "package.preload['%s']: %s", luaL_optstring(L, 1, "?"), lua_tostring(L, 4));
    push_registered(L, transfer->loaders);
    lua_pushvalue(L, 4);
    if (lua_isstring(L, 1)) raw_store(L, 5, 1);
    lua_copy(L, 4, 3);
    lua_settop(L, 3);
    lua_insert(L, 1);
    lua_call(L, 2, 1);
    return 1;
}

/* ---- Capturing ---- */

/* The name and the loader are on top. */
static void capture_loader(lua_State *L, const struct site *site, struct environment *environment) {
    int loader = lua_gettop(L);
    lua_pushvalue(L, loader - 1);
    lua_pushinteger(L, (lua_Integer)environment->loaders.size);
    transfer_encode(L, site->transfer, &(struct encoding){.first = loader + 1, .count = 2},
                    &environment->names);
    if (lua_tocfunction(L, loader) == l_preload_stub)
        push_real_loader(L, site->transfer, loader);
    else
        lua_pushvalue(L, loader);
    lua_CFunction function = lua_tocfunction(L, -1);
    if (function && !lua_getupvalue(L, -1, 1)) {
        void *address;
        memcpy(&address, &function, sizeof address);
        lua_pushlightuserdata(L, address);
    } else if (function) {
        lua_pop(L, 1);
    }
    struct encoding encoding = {.first = lua_gettop(L), .count = 1, .noun = "the loader", .number = -1};
    if (transfer_try_encode(L, site->transfer, &encoding, &environment->loaders)) return;
    encoding.first = lua_gettop(L);
    transfer_encode(L, site->transfer, &encoding, &environment->loaders);
}

static uint64_t fingerprint_of(lua_State *L, const struct site *site) {
    return layout_fingerprint(L, site->package_table, site->package) * 3 +
           layout_fingerprint(L, site->preload_table, site->preload);
}

/* Remembers that the state has this environment. The fingerprint is of addresses, so what is at those is
 * kept alive. */
static void remember(lua_State *L, struct site *site, struct environment *environment) {
    int anchors = lua_gettop(L) + 1;
    lua_newtable(L);
    const int tables[] = {site->package, site->preload};
    for (int i = 0; i < 2; i++, lua_pop(L, 1)) {
        push_registered(L, tables[i]);
        for (lua_pushnil(L); lua_next(L, anchors + 1);)
            lua_rawseti(L, anchors, (lua_Integer)lua_rawlen(L, anchors) + 1);
    }
    lua_rawseti(L, LUA_REGISTRYINDEX, site->anchors);
    counted_release(site->environment);
    site->environment = counted_retain(environment);
    site->fingerprint = fingerprint_of(L, site);
    snapshot_free(&site->snapshots[0]);
}

static void capture(lua_State *L, struct site *site) {
    luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
    int top = lua_gettop(L), table = top + 2;
    void **owner = push_owner(L);
    push_registered(L, site->package);
    const char *paths[2];
    for (int i = 0; i < 2; i++)
        paths[i] = raw_field(L, table, path_names[i]) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
    *owner = environment_from_paths(paths[0], paths[1]);
    if (!*owner) raise_no_memory(L);
    lua_settop(L, table - 1);
    push_registered(L, site->preload);
    for (lua_pushnil(L); lua_next(L, table); lua_settop(L, table + 1))
        if (lua_type(L, -2) == LUA_TSTRING && lua_isfunction(L, -1)) capture_loader(L, site, *owner);
    remember(L, site, *owner);
    counted_release(*owner);
    *owner = NULL;
    lua_settop(L, top);
}

void environment_refresh(lua_State *L, struct site *site) {
    if (site->closed) return;
    if (!site->environment || fingerprint_of(L, site) != site->fingerprint) capture(L, site);
    snapshot_take(&site->snapshots[0], site->package_table);
    snapshot_take(&site->snapshots[1], site->preload_table);
}

/* ---- Applying ---- */

/* What `init` or the host made of a path stays in front of whatever a submitter brings later.
 * state->paths holds, for each, the last one applied, that front, and at -which Lua's default. Returns
 * whether there is one. */
static bool apply_path(lua_State *L, struct state *state, int which, int path) {
    int paths = lua_gettop(L) + 1, package = paths + 1, current = paths + 2, front = paths + 4;
    push_registered(L, state->paths);
    push_registered(L, state->site->package);
    raw_field(L, package, path_names[which]);
    bool edited = lua_rawgeti(L, paths, 2 * which + 1) != LUA_TNIL && !lua_rawequal(L, -1, current);
    if (edited) lua_pushvalue(L, current);
    if (!edited) lua_rawgeti(L, paths, 2 * which + 2);
    bool has_front = lua_isstring(L, front);
    if (lua_isnil(L, front - 1)) { /* the first time */
        lua_pushvalue(L, current);
        lua_rawseti(L, paths, -which);
    }
    if (!lua_isstring(L, path)) {
        lua_rawgeti(L, paths, -which);
        lua_replace(L, path);
    }
    if (has_front && lua_isstring(L, path) && !strstr(lua_tostring(L, path), lua_tostring(L, front)))
        lua_pushfstring(L, "%s;%s", lua_tostring(L, front), lua_tostring(L, path));
    else
        lua_pushvalue(L, path);
    lua_pushvalue(L, -1);
    raw_set_field(L, package, path_names[which]);
    lua_rawseti(L, paths, 2 * which + 1);
    lua_rawseti(L, paths, 2 * which + 2);
    lua_settop(L, paths - 1);
    return has_front;
}

/* Entries that are not stubs were put there by `init` or the host, and stay. */
static void apply_preload(lua_State *L, const struct site *site, struct environment *environment) {
    int preload = lua_gettop(L) + 1, owner = preload + 1, name = preload + 2;
    push_registered(L, site->preload);
    for (lua_pushnil(L); lua_next(L, preload); lua_pop(L, 1)) {
        if (lua_tocfunction(L, -1) != l_preload_stub) continue;
        lua_pushnil(L);
        raw_store(L, preload, preload + 1);
    }
    if (environment->names.size == 0) return;
    *push_owner(L) = counted_retain(environment);
    struct decoding decoding = {.next = environment->names.data};
    for (; decoding.next < environment->names.data + environment->names.size; lua_settop(L, owner)) {
        transfer_decode(L, site->transfer, &decoding);
        if (raw_lookup(L, preload, name) != LUA_TNIL) continue;
        lua_pushvalue(L, owner);
        lua_pushvalue(L, name + 1);
        lua_pushcclosure(L, l_preload_stub, 2);
        raw_store(L, preload, name);
    }
}

void environment_apply(lua_State *L, struct state *state, struct environment *environment) {
    luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
    int top = lua_gettop(L);
    transfer_push(L, state->site->transfer, &environment->paths);
    bool has_front = apply_path(L, state, 0, top + 1);
    has_front |= apply_path(L, state, 1, top + 2);
    apply_preload(L, state->site, environment);
    /* Subtasks then carry the very same one, and the next worker need not apply it again. */
    if (!has_front) remember(L, state->site, environment);
    lua_settop(L, top);
    counted_release(state->environment);
    state->environment = counted_retain(environment);
}
