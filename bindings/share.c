/* luapool.share: each of its tables is a handle that reads like a table. */
#include "transfer/share.h"

#include "bindings.h"

static const struct shared_table *self(lua_State *L) { return handle_check(L, KIND_SHARE, 1)->object; }

static void push_shared(lua_State *L, const luapool_value *value) {
    if (value->type == LUAPOOL_OBJECT)
        handle_push(L, context_of(L), KIND_SHARE, value->as.pointer);
    else
        push_value(L, value);
}

static int l_share(lua_State *L) {
    struct context *context = context_of(L);
    lua_settop(L, 1);
    if (handle_test(L, KIND_SHARE, 1)) return 1;
    luaL_checktype(L, 1, LUA_TTABLE);
    void **handle = handle_new(L, context, KIND_SHARE);
    size_t bytes = share_build(L, 1, &share_class.type, handle);
    handle_remember(L, context, 2);
    account_for(L, bytes);
    return 1;
}

static int l_index(lua_State *L) {
    luapool_value value = share_get(self(L), value_at(L, 2, lua_type(L, 2)));
    return push_shared(L, &value), 1;
}

static int l_refuse_write(lua_State *L) { return luaL_error(L, "a share is read-only"); }

static int l_length(lua_State *L) { return lua_pushinteger(L, (lua_Integer)share_length(self(L))), 1; }

static int l_next(lua_State *L) {
    luapool_value key = value_at(L, 2, lua_type(L, 2)), value;
    if (!share_next(self(L), &key, &value)) return lua_pushnil(L), 1;
    push_shared(L, &key);
    push_shared(L, &value);
    return 2;
}

static int l_pairs(lua_State *L) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushcclosure(L, l_next, 1);
    lua_pushvalue(L, 1);
    return 2;
}

const luaL_Reg share_functions[] = {{"share", l_share}, {NULL, NULL}};
static const luaL_Reg metamethods[] = {{"__index", l_index},
                                       {"__newindex", l_refuse_write},
                                       {"__len", l_length},
                                       {"__pairs", l_pairs},
                                       {NULL, NULL}};

HANDLE_TRANSFER(KIND_SHARE, take, push)

const struct handle_class share_class = {
    {"luapool.share", take, push, share_release}, share_retain, NULL, metamethods, 0};
