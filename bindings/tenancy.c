/* What a state owes the pools that it made: their callbacks, and waiting for them when it closes.
 * A tenancy keeps its pool's memory but is no handle, so it does not keep the pool open. */
#include "bindings.h"

#define QUIET_WAIT (5 * SECONDS)

struct tenancy {
    struct inbox inbox;
    luapool_pool *pool;
};

bool tenancy_is_owner(const struct context *context, const luapool_pool *pool) {
    return pool->owner ? pool->owner == context->id
                       : !context->site->state; /* a C host's pool has no owner */
}

/* context->tenancies maps a pool's id to its tenancy. Pushes that. */
static struct tenancy *push_tenancy(lua_State *L, struct context *context, luapool_pool *pool) {
    push_registered(L, context->tenancies);
    if (lua_rawgeti(L, -1, (lua_Integer)pool->id) == LUA_TNIL) {
        lua_pop(L, 1);
        struct tenancy *tenancy = inbox_push_new(L, sizeof *tenancy);
        tenancy->pool = pool;
        lua_pushvalue(L, -1);
        lua_rawseti(L, -3, (lua_Integer)pool->id);
        pool_retain(&pool->pool);
        context->tenancy_count++;
    }
    lua_remove(L, -2);
    return lua_touserdata(L, -1);
}

static void end_tenancy(lua_State *L, struct context *context, struct tenancy *tenancy) {
    push_registered(L, context->tenancies);
    lua_pushnil(L);
    lua_rawseti(L, -2, (lua_Integer)tenancy->pool->id);
    lua_pop(L, 1);
    context->tenancy_count--;
    inbox_discard(&tenancy->inbox);
    if (tenancy->pool->owner == context->id) jobs_leave_owner(tenancy->pool);
    pool_release(&tenancy->pool->pool);
}

void tenancies_sweep(lua_State *L, struct context *context) {
    /* With many pools, only once in as many calls, so that the cost stays linear. */
    if (context->closing ||
        (context->tenancy_count > 16 && ++context->sweeps_skipped < context->tenancy_count / 2))
        return;
    context->sweeps_skipped = 0;
    push_registered(L, context->tenancies);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        struct tenancy *tenancy = lua_touserdata(L, -1);
        luapool_pool *pool = tenancy->pool;
        bool over =
            pool->pool.state == LUAPOOL_POOL_TERMINATED && pool->handles == 0 && !pool_forked(&pool->pool);
        if (over && inbox_ready(&tenancy->inbox) == 0) end_tenancy(L, context, tenancy);
    }
    lua_pop(L, 1);
}

void tenancy_let_go(const struct context *context, luapool_pool *pool) {
    if (context->site->state && pool->owner == context->id && runner_was_interrupted(this_thread.runner) &&
        !pool_forked(&pool->pool))
        notice_stop(pool, "the task that made the pool was stopped");
}

void tenancy_add(lua_State *L, struct context *context, luapool_pool *pool) {
    tenancies_sweep(L, context);
    push_tenancy(L, context, pool);
    lua_pop(L, 1);
}

luapool_pool *tenancy_find_pool(lua_State *L, struct context *context, uint64_t id) {
    void **handle = handle_new(L, context, KIND_POOL);
    push_registered(L, context->tenancies);
    lua_rawgeti(L, -1, (lua_Integer)id);
    const struct tenancy *tenancy = lua_touserdata(L, -1);
    lua_pop(L, 2);
    if (tenancy) return tenancy->pool;
    luapool_pool *pool;
    if (luapool_pool_new(NULL, &pool) != LUAPOOL_OK) raise_no_memory(L);
    *handle = pool;
    pool->owner = context->id;
    luapool_pool_shutdown(pool);
    return pool;
}

struct inbox *tenancy_push_inbox(lua_State *L, struct context *context, luapool_pool *pool,
                                 const char *call) {
    if (!tenancy_is_owner(context, pool)) luaL_error(L, "%s belongs to the state that made the pool", call);
    if (context->closed) luaL_error(L, "%s cannot be called: the state is closing", call);
    return &push_tenancy(L, context, pool)->inbox;
}

/* A callback's error must not lose the others: the first is raised once they have run, the rest reported. */
lua_Integer tenancy_poll(lua_State *L, struct context *context, luapool_pool *pool, enum polling polling) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    struct inbox *inbox = tenancy_push_inbox(L, context, pool, "poll");
    int tenancy = lua_gettop(L), error = tenancy + 1, future = error + 2;
    bool failed = false;
    lua_Integer ran = 0, ready = (lua_Integer)inbox_ready(inbox);
    lua_pushnil(L);
    for (; ran < ready && inbox_push_next(L, context, tenancy, &(struct wait){0}) == LUAPOOL_OK;
         lua_settop(L, error)) {
        lua_pushvalue(L, future - 1);
        lua_pushvalue(L, future);
        int status = lua_pcall(L, 1, 0, 0);
        context->callbacks_pending--;
        if (status != LUA_OK && (failed || polling == POLL_ALL_QUIET))
            report(&pool->config.host, "%s: a callback failed: %s", luapool_pool_name(pool),
                   luaL_tolstring(L, -1, NULL));
        if (status != LUA_OK && !failed && polling != POLL_ALL_QUIET) {
            failed = true;
            lua_replace(L, error);
        }
        if (++ran == ready && polling != POLL_READY) ready += (lua_Integer)inbox_ready(inbox);
    }
    if (!context->closing) handles_release_postponed(L, context);
    if (failed) lua_error(L);
    lua_settop(L, tenancy - 1);
    return ran;
}

/* ---- Closing the state ---- */

static void finish_pool(const struct context *context, luapool_pool *pool, bool interrupted) {
    const struct runner *runner = context->site->state ? this_thread.runner : NULL;
    if (interrupted) notice_stop(pool, "the script was interrupted");
    pool_shutdown(&pool->pool, true);
    nanos complain_at = os_now() + QUIET_WAIT;
    for (luapool_status status = LUAPOOL_TIMEOUT; status == LUAPOOL_TIMEOUT;) {
        /* In a worker's state, the outer pool may be told to stop meanwhile. */
        struct wait wait = {.deadline = runner ? os_now() + WAIT_POLL : complain_at};
        if (runner && (runner->pool->state == LUAPOOL_POOL_STOP || runner_cancelled(runner)))
            notice_stop(pool, "the task that made the pool was stopped");
        status = pool_await_termination(&pool->pool, &wait);
        if (status != LUAPOOL_TIMEOUT || os_now() < complain_at) continue;
        notice_waiting(pool);
        complain_at = NANOS_NEVER;
    }
}

static int l_poll_all(lua_State *L) {
    return tenancy_poll(L, lua_touserdata(L, 1), lua_touserdata(L, 2), POLL_ALL_QUIET), 0;
}

static int compare_newest_first(const void *first, const void *second) {
    uint64_t a = (*(struct tenancy *const *)first)->pool->id,
             b = (*(struct tenancy *const *)second)->pool->id;
    return (a < b) - (a > b);
}

/* Up to `capacity` of the tenancies. Returns their number. */
static size_t gather(lua_State *L, const struct context *context, struct tenancy **tenancies,
                     size_t capacity) {
    size_t count = 0;
    int top = lua_gettop(L);
    push_registered(L, context->tenancies);
    for (lua_pushnil(L); count < capacity && lua_next(L, -2); lua_pop(L, 1))
        tenancies[count++] = lua_touserdata(L, -1);
    lua_settop(L, top);
    return count;
}

/* Newest first, as scopes close: a pool's tasks may still use the pools that were made before it. */
void tenancies_close(lua_State *L, struct context *context) {
    struct tenancy *few[16], **all = malloc((context->tenancy_count + 1) * sizeof(struct tenancy *)),
                             **batch = all ? all : few;
    size_t capacity = all ? context->tenancy_count + 1 : sizeof few / sizeof(struct tenancy *);
    bool interrupted = context->interrupted;
    context->closing = true;
    for (size_t count; (count = gather(L, context, batch, capacity)) > 0;) {
        qsort((void *)batch, count, sizeof(struct tenancy *), compare_newest_first);
        for (size_t i = 0; i < count; i++) {
            luapool_pool *pool = batch[i]->pool;
            if (!pool_forked(&pool->pool)) {
                if (pool->owner) finish_pool(context, pool, interrupted);
                lua_pushcfunction(L, l_poll_all);
                lua_pushlightuserdata(L, context);
                lua_pushlightuserdata(L, pool);
                if (lua_pcall(L, 2, 0, 0) != LUA_OK) lua_pop(L, 1);
            }
            end_tenancy(L, context, batch[i]);
        }
    }
    free((void *)all);
    handles_release_postponed(L, context);
    roster_close(context);
    context->closed = true;
}
