/* require "luapool": the state's context, and the functions that belong to no type. */
#include "bindings.h"
#include "transfer/names.h"

static const char context_key;

void add_functions(lua_State *L, struct context *context, const luaL_Reg *functions) {
    lua_pushlightuserdata(L, context);
    luaL_setfuncs(L, functions, 1);
}

static int l_now(lua_State *L) { return lua_pushnumber(L, luapool_now()), 1; }

static int l_cpus(lua_State *L) { return lua_pushinteger(L, luapool_cpus()), 1; }

static int l_cancelled(lua_State *L) { return lua_pushboolean(L, luapool_cancelled()), 1; }

static int l_worker_id(lua_State *L) {
    int id = luapool_worker_id();
    return id < 0 ? lua_pushnil(L) : lua_pushinteger(L, id), 1;
}

static int l_sleep(lua_State *L) {
    check_seconds(L, 1);
    struct wait wait = check_wait(L, context_of(L), 1);
    while (should_retry(L, context_of(L), wait_sleep(&wait))) {
    }
    return 0;
}

/* ---- For the Lua half ---- */

/* (kind, message) -> error table */
static int l_error(lua_State *L) {
    return error_push(L, luaL_checkstring(L, 1), luaL_checkstring(L, 2), NULL), 1;
}

/* Nothing if stderr is not a terminal. */
static int l_terminal_columns(lua_State *L) {
    int columns = os_terminal_columns();
    return lua_pushinteger(L, columns), columns > 0;
}

static int l_write_stderr(lua_State *L) { return fputs(luaL_checkstring(L, 1), stderr), 0; }

struct entry {
    luapool_stats stats;
    uint64_t id;
    size_t name_size; /* the name follows */
};

static void add_entry(luapool_pool *pool, void *entries) {
    struct entry entry = {.id = pool->id, .name_size = strlen(luapool_pool_name(pool)) + 1};
    luapool_pool_stats(pool, &entry.stats);
    if (entry.stats.state == LUAPOOL_POOL_TERMINATED ||
        !message_room(entries, sizeof entry + entry.name_size))
        return;
    message_append(entries, &entry, sizeof entry);
    message_append(entries, luapool_pool_name(pool), entry.name_size);
}

/* The stats of every live pool in the process, each with its `id`. */
static int l_census(lua_State *L) {
    void **owner = push_owner(L);
    struct shared_message *entries = *owner = shared_message_new();
    if (!entries) raise_no_memory(L);
    census_each(add_entry, &entries->message);
    lua_newtable(L);
    struct entry entry;
    for (size_t offset = 0; offset < entries->message.size; offset += sizeof entry + entry.name_size) {
        memcpy(&entry, entries->message.data + offset, sizeof entry);
        push_stats(L, (const char *)entries->message.data + offset + sizeof entry, &entry.stats);
        lua_pushinteger(L, (lua_Integer)entry.id);
        lua_setfield(L, -2, "id");
        lua_rawseti(L, -2, (lua_Integer)lua_rawlen(L, -2) + 1);
    }
    return 1;
}

/* ---- Opening ---- */

static int register_functions(lua_State *L, struct context *context, const luaL_Reg *const *lists) {
    lua_newtable(L);
    for (; *lists; lists++) add_functions(L, context, *lists);
    return luaL_ref(L, LUA_REGISTRYINDEX);
}

static void build_module(lua_State *L, struct context *context) {
    static const luaL_Reg functions[] = {{"now", l_now},
                                         {"cpus", l_cpus},
                                         {"sleep", l_sleep},
                                         {"worker_id", l_worker_id},
                                         {"cancelled", l_cancelled},
                                         {NULL, NULL}};
    static const luaL_Reg core[] = {{"now", l_now},
                                    {"error", l_error},
                                    {"cancelled", l_cancelled},
                                    {"census", l_census},
                                    {"write_stderr", l_write_stderr},
                                    {"terminal_columns", l_terminal_columns},
                                    {NULL, NULL}};
    const luaL_Reg *const public[] = {functions,       pool_functions,  channel_functions,
                                      share_functions, local_functions, NULL};
    const luaL_Reg *const private[] = {core, submit_core, bulk_core, inbox_core, embedded_core, NULL};
    embedded_open(L, context);
    context->core = register_functions(L, context, private);
    context->module = register_functions(L, context, public);
    push_registered(L, context->module);
    add_embedded(L, context, "luapool");
    lua_pushliteral(L, LUAPOOL_VERSION);
    lua_setfield(L, -2, "_VERSION");
    lua_createtable(L, KIND_COUNT, 0); /* through this the methods have names, and so can travel */
    for (int kind = 0; kind < KIND_COUNT; kind++) {
        push_registered(L, context->metatables[kind]);
        lua_rawseti(L, -2, kind + 1);
    }
    lua_setmetatable(L, -2);
    lua_pop(L, 1);
}

/* It is older than every handle, so it is finalized after them. */
static int l_close_state(lua_State *L) { return tenancies_close(L, lua_touserdata(L, 1)), 0; }

static struct context *find_context(lua_State *L) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, &context_key);
    struct context *context = lua_touserdata(L, -1);
    return lua_pop(L, 1), context;
}

static struct context *build_context(lua_State *L) {
    static _Atomic uint64_t last_id;
    luaL_checkversion(L);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    struct site *site = site_of(L);
    struct context *context = lua_newuserdatauv(L, sizeof *context, 0);
    *context = (struct context){.site = site, .id = ++last_id};
    site->id = context->id;
    lua_rawgeti(L, LUA_REGISTRYINDEX, LUA_RIDX_MAINTHREAD);
    context->main = lua_tothread(L, -1);
    lua_pop(L, 1);
    luapool_options_init(&context->defaults);
    if (site->state) context->defaults.host = site->state->config->host;
    context->tenancies = register_table(L, NULL);
    context->values = register_table(L, NULL);
    error_open(L);
    handles_open(L, context);
    build_module(L, context);
    set_finalizer(L, l_close_state);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &context_key);
    if (!site->state) names_refresh(L, site->transfer); /* before a script can replace a standard function */
    return context;
}

int luaopen_luapool(lua_State *L) {
    struct context *context = find_context(L);
    if (!context) context = build_context(L);
    push_registered(L, context->module);
    if (!context->site->state) names_add_module(L, context->site->transfer, "luapool", lua_gettop(L));
    return 1;
}

struct context *context_open(lua_State *L) {
    struct context *context = find_context(L);
    if (context) return context;
    /* In a worker the module loads as any other does, so that its metatables join the baseline. */
    struct transfer *transfer = transfer_of(L);
    if (transfer->require) {
        lua_pushliteral(L, "luapool");
        transfer->require(L);
        lua_pop(L, 2);
    }
    context = find_context(L);
    return context ? context : build_context(L);
}

void luapool_set_defaults(lua_State *L, const luapool_options *defaults) {
    if (!L) return;
    luapool_options *options = &context_open(L)->defaults;
    luapool_options_init(options);
    if (!defaults) return;
    options->host = defaults->host;
    options->time_limit = defaults->time_limit;
    options->memory_limit = defaults->memory_limit;
    options->sizing.max = defaults->sizing.max;
}

void luapool_register_type(lua_State *L, const luapool_type *type) {
    if (!L) return;
    if (!type || !type->name || !type->take || !type->push || !type->release) {
        luaL_error(L, "a luapool_type needs a name and its three functions");
        return;
    }
    if (luaL_getmetatable(L, type->name) != LUA_TTABLE)
        luaL_error(L, "there is no metatable '%s'", type->name);
    transfer_register(L, type);
    lua_pop(L, 1);
}
