/* luapool.new, its presets, and a pool's methods. A pool's user value is its `on_full` function. */
#include "bindings.h"

enum { CACHED_MAX = 1024 };

void check_not_forked(lua_State *L, const struct pool *pool) {
    if (unlikely(pool_forked(pool))) luaL_error(L, "%s", luapool_status_message(LUAPOOL_FORKED));
}

luapool_pool *check_pool(lua_State *L, int index) {
    luapool_pool *pool = handle_check(L, KIND_POOL, index)->object;
    check_not_forked(L, &pool->pool);
    return pool;
}

static luapool_pool *self(lua_State *L) { return check_pool(L, 1); }

static void check(lua_State *L, luapool_status status) {
    if (status == LUAPOOL_NO_MEMORY) raise_no_memory(L);
    if (status != LUAPOOL_OK) luaL_error(L, "%s", luapool_last_error());
}

/* ---- Making pools ---- */

/* A preset that is named in `sized_by` leaves no say over `core` and `max`. */
static int make_pool(lua_State *L, int table, luapool_sizing preset, const char *sized_by) {
    struct context *context = context_of(L);
    luapool_options options = context->defaults;
    options.sizing = preset;
    options.fixed_size = sized_by && strcmp(sized_by, "single") == 0;
    options.hooks_state = L;
    bool custom = false;
    if (!lua_isnoneornil(L, table)) {
        luaL_checktype(L, table, LUA_TTABLE);
        custom = read_pool_options(L, table, &options);
    }
    int handler = lua_gettop(L);
    if (sized_by && (options.sizing.core != preset.core || options.sizing.max != preset.max))
        luaL_error(L, "options 'core' and 'max' cannot be given to luapool.%s; use luapool.new", sized_by);
    if (options.sizing.core == LUAPOOL_UNSET && options.sizing.max == LUAPOOL_UNSET)
        options.sizing.max = context->defaults.sizing.max;
    void **handle = handle_new(L, context, KIND_POOL);
    luapool_pool *pool;
    check(L, luapool_pool_new(&options, &pool));
    *handle = pool;
    /* A pool that a task made and dropped shuts down with that task. */
    if (context->site->state) context->site->state->heap.made_finalizable = true;
    pool->owner = context->id;
    pool->custom_policy = custom;
    if (custom) lua_pushvalue(L, handler);
    if (custom) lua_setiuservalue(L, -2, 1);
    tenancy_add(L, context, pool);
    return 1;
}

static luapool_sizing sized(int core, int max) {
    luapool_sizing sizing = LUAPOOL_SIZING_UNSET;
    sizing.core = core;
    sizing.max = max;
    return sizing;
}

static int l_new(lua_State *L) { return make_pool(L, 1, sized(LUAPOOL_UNSET, LUAPOOL_UNSET), NULL); }

static int l_single(lua_State *L) { return make_pool(L, 1, sized(1, 1), "single"); }

static int l_fixed(lua_State *L) {
    luaL_checktype(L, 1, LUA_TNUMBER);
    lua_Integer size = luaL_checkinteger(L, 1);
    if (size < 1 || size > POOL_MAX_WORKERS)
        luaL_argerror(L, 1,
                      lua_pushfstring(L, "the number of workers must be from 1 to %d", POOL_MAX_WORKERS));
    return make_pool(L, 2, sized((int)size, (int)size), "fixed");
}

static int l_cached(lua_State *L) {
    luapool_sizing sizing = sized(0, CACHED_MAX);
    sizing.queue = 0;
    return make_pool(L, 1, sizing, NULL);
}

/* ---- Live changes ---- */

static int l_prestart(lua_State *L) {
    int started;
    check(L, luapool_pool_prestart(self(L), &started));
    return lua_pushinteger(L, started), 1;
}

static int l_configure(lua_State *L) {
    luapool_pool *pool = self(L);
    luapool_sizing changes = LUAPOOL_SIZING_UNSET;
    luaL_checktype(L, 2, LUA_TTABLE);
    bool custom = read_sizing(L, 2, &changes);
    if (custom && !tenancy_is_owner(context_of(L), pool))
        luaL_error(L, "option 'on_full' can be a function only in the state that made the pool");
    check(L, luapool_pool_configure(pool, &changes));
    if (custom) pool->custom_policy = true;
    if (changes.on_full != LUAPOOL_POLICY_UNSET) lua_setiuservalue(L, 1, 1);
    return 0;
}

static int l_cancel_all(lua_State *L) {
    int64_t count;
    luapool_pool_cancel_all(self(L), &count);
    return lua_pushinteger(L, count), 1;
}

/* ---- Shutting down ---- */

static int l_shutdown(lua_State *L) { return luapool_pool_shutdown(self(L)), 0; }

static void release_first(luapool_future **list) {
    luapool_future *job = *list;
    *list = job->next_unstarted;
    luapool_future_release(job);
}

static int l_release_unstarted(lua_State *L) {
    for (luapool_future **list = lua_touserdata(L, 1); *list;) release_first(list);
    return 0;
}

static void push_unstarted(lua_State *L, struct context *context, const luapool_future *job) {
    int entry = lua_gettop(L) + 1, arguments = entry + 1;
    lua_createtable(L, 0, 3);
    lua_newtable(L);
    int count = transfer_push(L, context->site->transfer, &job->call) - 1;
    for (int i = count; i > 0; i--) lua_rawseti(L, arguments, i);
    lua_setfield(L, entry, "fn");
    lua_pushinteger(L, count);
    lua_setfield(L, arguments, "n");
    lua_setfield(L, entry, "args");
    lua_pushstring(L, job->name);
    lua_setfield(L, entry, "name");
}

static int l_shutdown_now(lua_State *L) {
    luapool_pool *pool = self(L);
    luapool_future **list = lua_newuserdatauv(L, sizeof(luapool_future *), 0);
    *list = NULL;
    set_finalizer(L, l_release_unstarted);
    lua_newtable(L);
    pool_stop(pool, list);
    for (lua_Integer i = 1; *list; i++, release_first(list)) {
        push_unstarted(L, context_of(L), *list);
        lua_rawseti(L, -2, i);
    }
    return 1;
}

static int l_await_termination(lua_State *L) {
    luapool_pool *pool = self(L);
    struct wait wait = check_wait(L, context_of(L), 2);
    luapool_status status;
    do status = pool_await_termination(&pool->pool, &wait);
    while (should_retry(L, context_of(L), status));
    return lua_pushboolean(L, status == LUAPOOL_OK), 1;
}

static int close_pool(lua_State *L, bool after_error) {
    struct context *context = context_of(L);
    luapool_pool *pool = self(L);
    if (runner_in(&pool->pool)) luaL_error(L, "%s", luapool_status_message(LUAPOOL_DEADLOCK));
    bool was_interrupted = context->interrupted;
    if (after_error) notice_stop(pool, "an error left the pool's scope");
    luapool_pool_shutdown(pool);
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushcclosure(L, l_await_termination, 1);
    lua_pushvalue(L, 1);
    if (lua_pcall(L, 1, 0, 0) != LUA_OK) {
        notice_stop(pool, "closing the pool was interrupted");
        pool_await_termination(&pool->pool, &(struct wait){.deadline = NANOS_NEVER});
        return lua_error(L);
    }
    context->interrupted = after_error && was_interrupted;
    if (tenancy_is_owner(context, pool))
        tenancy_poll(L, context, pool, after_error ? POLL_ALL_QUIET : POLL_ALL);
    return 0;
}

static int l_close(lua_State *L) { return close_pool(L, false); }

/* An error may be nil, as busted's handler makes it. Then the caller tells: it is not the scope but the
 * pcall, or in a task nothing at all, after the message handler has run. */
static bool is_unwinding(lua_State *L, const struct context *context) {
    lua_Debug caller;
    if (!lua_isnoneornil(L, 2)) return true;
    if (!lua_getstack(L, 1, &caller))
        return context->site->state && push_registered(L, context->site->state->traceback) == LUA_TSTRING;
    lua_getinfo(L, "f", &caller);
    push_registered(L, context->globals);
    raw_field(L, -1, "pcall");
    raw_field(L, -2, "xpcall");
    return lua_rawequal(L, -1, -4) || lua_rawequal(L, -2, -4);
}

static int l_close_scope(lua_State *L) { return close_pool(L, is_unwinding(L, context_of(L))); }

/* ---- Inspection ---- */

static const char *const state_names[] = {"running", "shutdown", "stop", "tidying", "terminated"};

static int l_state(lua_State *L) {
    return lua_pushstring(L, state_names[atomic_load(&self(L)->pool.state)]), 1;
}

static void set_timing(lua_State *L, const char *name, const luapool_timing *timing) {
    const char *const names[] = {"p50", "p99", "max"};
    const double values[] = {timing->p50, timing->p99, timing->max};
    lua_createtable(L, 0, 3);
    for (int i = 0; i < 3; i++) {
        lua_pushnumber(L, values[i]);
        lua_setfield(L, -2, names[i]);
    }
    lua_setfield(L, -2, name);
}

void push_stats(lua_State *L, const char *name, const luapool_stats *stats) {
#define COUNT(field)                                                                                         \
    { #field, stats->field }
    const struct {
        const char *name;
        int64_t value;
    } counts[] = {COUNT(core),      COUNT(max),     COUNT(workers),   COUNT(active),    COUNT(queued),
                  COUNT(scheduled), COUNT(largest), COUNT(stuck),     COUNT(submitted), COUNT(done),
                  COUNT(failed),    COUNT(expired), COUNT(cancelled), COUNT(rejected),  COUNT(watched_bytes)};
    lua_createtable(L, 0, 20);
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        lua_pushinteger(L, counts[i].value);
        lua_setfield(L, -2, counts[i].name);
    }
    set_timing(L, "wait", &stats->wait);
    set_timing(L, "run", &stats->run);
    set_timing(L, "reset", &stats->reset);
    lua_pushstring(L, name);
    lua_setfield(L, -2, "name");
    lua_pushstring(L, state_names[stats->state]);
    lua_setfield(L, -2, "state");
}

static int l_stats(lua_State *L) {
    luapool_stats stats;
    luapool_pool_stats(self(L), &stats);
    return push_stats(L, luapool_pool_name(self(L)), &stats), 1;
}

static int l_tostring(lua_State *L) {
    return lua_pushfstring(L, "luapool.pool: %s", luapool_pool_name(handle_check(L, KIND_POOL, 1)->object)),
           1;
}

/* ---- Event loops ---- */

static int l_fd(lua_State *L) {
    int descriptor = inbox_descriptor(tenancy_push_inbox(L, context_of(L), self(L), "fd"));
    if (descriptor < 0) luaL_error(L, "%s", luapool_status_message(LUAPOOL_NO_DESCRIPTOR));
    return lua_pushinteger(L, descriptor), 1;
}

static int l_poll(lua_State *L) {
    return lua_pushinteger(L, tenancy_poll(L, context_of(L), self(L), POLL_READY)), 1;
}

/* ---- The class ---- */

const luaL_Reg pool_functions[] = {
    {"new", l_new}, {"fixed", l_fixed}, {"single", l_single}, {"cached", l_cached}, {NULL, NULL}};

static const luaL_Reg methods[] = {{"submit", l_submit},
                                   {"execute", l_execute},
                                   {"prestart", l_prestart},
                                   {"configure", l_configure},
                                   {"cancel_all", l_cancel_all},
                                   {"shutdown", l_shutdown},
                                   {"shutdown_now", l_shutdown_now},
                                   {"await_termination", l_await_termination},
                                   {"close", l_close},
                                   {"state", l_state},
                                   {"stats", l_stats},
                                   {"fd", l_fd},
                                   {"poll", l_poll},
                                   {NULL, NULL}};
static const luaL_Reg metamethods[] = {{"__close", l_close_scope}, {"__tostring", l_tostring}, {NULL, NULL}};

HANDLE_TRANSFER(KIND_POOL, take, push)
static void *retain(void *pool) { return luapool_pool_retain(pool); }
static void release(void *pool) { luapool_pool_release(pool); }

const struct handle_class pool_class = {
    {"luapool.pool", take, push, release}, retain, methods, metamethods, 1};

void luapool_pool_push(lua_State *L, luapool_pool *pool) {
    if (!L) return;
    if (!pool) luaL_error(L, "the pool is NULL");
    push(L, pool);
}

luapool_pool *luapool_pool_from(lua_State *L, int index) {
    const struct handle *handle = L ? handle_test(L, KIND_POOL, index) : NULL;
    return handle ? handle->object : NULL;
}
