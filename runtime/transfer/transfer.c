#include "transfer/transfer.h"

#include "transfer/code.h"

static const char transfer_key, owner_key;

uint64_t value_hash(const luapool_value *value) {
    uint64_t hash = value->type == LUAPOOL_BOOLEAN ? value->as.boolean : (uint64_t)value->as.integer;
    if (value->type == LUAPOOL_STRING) {
        hash = 0;
        for (size_t i = 0; i < value->as.string.size; i++)
            hash = (hash ^ (uint8_t)value->as.string.data[i]) * 0x100000001B3U + 1;
    }
    hash = (hash + value->type) * 0x9E3779B97F4A7C15U;
    return hash ^ hash >> 32;
}

int raw_field(lua_State *L, int table, const char *name) {
    table = lua_absindex(L, table);
    lua_pushstring(L, name);
    return lua_rawget(L, table);
}

void raw_set_field(lua_State *L, int table, const char *name) {
    table = lua_absindex(L, table);
    lua_pushstring(L, name);
    lua_insert(L, -2);
    lua_rawset(L, table);
}

void push_table(lua_State *L, const char *mode) {
    lua_newtable(L);
    if (!mode) return;
    lua_createtable(L, 0, 1);
    lua_pushstring(L, mode);
    lua_setfield(L, -2, "__mode");
    lua_setmetatable(L, -2);
}

void renew_table(lua_State *L, int reference, const char *mode) {
    push_table(L, mode);
    lua_rawseti(L, LUA_REGISTRYINDEX, reference);
}

int register_table(lua_State *L, const char *mode) {
    push_table(L, mode);
    return luaL_ref(L, LUA_REGISTRYINDEX);
}

static void push_finalizer_table(lua_State *L, lua_CFunction finalizer) {
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, finalizer);
    lua_setfield(L, -2, "__gc");
}

void set_finalizer(lua_State *L, lua_CFunction finalizer) {
    push_finalizer_table(L, finalizer);
    lua_setmetatable(L, -2);
}

static void release_owner(struct owner *owner) {
    if (owner->mirror && *owner->mirror == owner->object) *owner->mirror = NULL;
    counted_release(owner->object);
    owner->object = NULL;
}

static int l_release_owner(lua_State *L) { return release_owner(lua_touserdata(L, 1)), 0; }

void release_owners(lua_State *L, int reference) {
    push_registered(L, reference);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) release_owner(lua_touserdata(L, -1));
    lua_pop(L, 1);
}

static int l_close(lua_State *L) {
    struct transfer *transfer = lua_touserdata(L, 1);
    code_release_spares(transfer);
    return release_owners(L, transfer->codes), 0;
}

void **push_owner(lua_State *L) {
    struct owner *owner = lua_newuserdatauv(L, sizeof *owner, 1);
    *owner = (struct owner){0};
    lua_rawgetp(L, LUA_REGISTRYINDEX, &owner_key);
    lua_setmetatable(L, -2);
    return &owner->object;
}

_Noreturn void raise_no_memory(lua_State *L) {
    lua_pushliteral(L, "not enough memory");
    lua_error(L);
    __builtin_unreachable();
}

struct transfer *transfer_of(lua_State *L) {
    luaL_checkstack(L, 8, NULL);
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &transfer_key) == LUA_TNIL) {
        lua_pop(L, 1);
        layout_prove(L);
        struct transfer *transfer = lua_newuserdatauv(L, sizeof *transfer, 0);
        *transfer = (struct transfer){.codes = register_table(L, "v"),
                                      .code_anchors = register_table(L, "k"),
                                      .factories = register_table(L, NULL),
                                      .names = register_table(L, "k"),
                                      .scanned = register_table(L, "k"),
                                      .sources = register_table(L, NULL),
                                      .loaders = register_table(L, NULL),
                                      .proxies = register_table(L, "k"),
                                      .types = register_table(L, "k")};
        set_finalizer(L, l_close);
        lua_pushglobaltable(L);
        transfer->globals = lua_topointer(L, -1);
        luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
        transfer->loaded_table = lua_topointer(L, -1);
        transfer->loaded = luaL_ref(L, LUA_REGISTRYINDEX);
        lua_pop(L, 1);
        push_finalizer_table(L, l_release_owner);
        transfer->owner_metatable = lua_topointer(L, -1);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &owner_key);
        lua_pushvalue(L, -1);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &transfer_key);
    }
    struct transfer *transfer = lua_touserdata(L, -1);
    lua_pop(L, 1);
    return transfer;
}

void transfer_register(lua_State *L, const luapool_type *type) {
    push_registered(L, transfer_of(L)->types);
    lua_pushvalue(L, -2);
    lua_pushlightuserdata(L, (void *)type);
    lua_rawset(L, -3);
    lua_pop(L, 1);
}

const luapool_type *transfer_type_of(lua_State *L, const struct transfer *transfer, int index) {
    if (lua_type(L, index) != LUA_TUSERDATA || !lua_getmetatable(L, index)) return NULL;
    push_registered(L, transfer->types);
    raw_lookup(L, -1, -2);
    const luapool_type *type = lua_touserdata(L, -1);
    lua_pop(L, 3);
    return type;
}

void transfer_set_metatable(lua_State *L, struct transfer *transfer, int table) {
    transfer->made_finalizer |= raw_field(L, -1, "__gc") != LUA_TNIL;
    lua_pop(L, 1);
    lua_setmetatable(L, table);
}

struct attempt {
    struct transfer *transfer;
    struct encoding encoding;
    struct message *message;
};

static int l_attempt(lua_State *L) {
    struct attempt *attempt = lua_touserdata(L, 1);
    attempt->encoding.first = 2;
    transfer_encode(L, attempt->transfer, &attempt->encoding, attempt->message);
    return 0;
}

bool transfer_try_encode(lua_State *L, struct transfer *transfer, struct encoding *encoding,
                         struct message *message) {
    struct attempt attempt = {transfer, *encoding, message};
    size_t size = message->size;
    /* With no room to copy the values, an attempt on none of them raises the error. */
    bool fits = lua_checkstack(L, encoding->count + 2);
    if (!fits) attempt.encoding.count = LUAI_MAXSTACK;
    lua_pushcfunction(L, l_attempt);
    lua_pushlightuserdata(L, &attempt);
    for (int i = 0; fits && i < encoding->count; i++) lua_pushvalue(L, encoding->first + i);
    bool encoded = lua_pcall(L, fits ? encoding->count + 1 : 1, 0, 0) == LUA_OK;
    if (!encoded) message_truncate(message, size);
    encoding->code = attempt.encoding.code;
    return encoded;
}
