/* pool:submit and pool:execute. */
#include "bindings.h"

enum { RESULTS_WORTH_TELLING = 256 * 1024 };

void check_callable(lua_State *L, int index) {
    if (!is_callable(L, index)) luaL_typeerror(L, index, "function");
}

luapool_future *push_job(lua_State *L, struct context *context, luapool_pool *pool, enum job_kind kind,
                         const luapool_task_options *options) {
    /* A dropped future frees its results only when it is collected. */
    if (unlikely(peek(&pool->config.result_bytes) >= RESULTS_WORTH_TELLING))
        account_for(L, atomic_exchange(&pool->config.result_bytes, 0));
    struct future_handle *future = future_new(L, context);
    luapool_future *job;
    if (unlikely(job_new(pool, kind, options, pool->owner == context->id, &job) != LUAPOOL_OK))
        raise_no_memory(L);
    future_fill(future, job);
    return job;
}

luapool_status submit_job(lua_State *L, struct context *context, luapool_future *job,
                          const struct wait *wait) {
    luapool_status status;
    do status = job_submit(job, wait);
    while (should_retry(L, context, status));
    return status;
}

void record_future(lua_State *L, int table, int key) {
    luaL_checktype(L, table, LUA_TTABLE);
    lua_pushvalue(L, -1);
    raw_store(L, table, key);
}

int raise_rejection(lua_State *L, const luapool_future *job, luapool_status status) {
    lua_pushfstring(L, "%s: %s", luapool_pool_name(job_pool(job)), luapool_status_message(status));
    error_push(L, "rejected", lua_tostring(L, -1), job->name);
    return lua_error(L);
}

/* The pool is in slot 1, the function and its arguments from `first` to `last`, and the future on top. */
static int refuse(lua_State *L, int first, int last, luapool_future *job, luapool_status status) {
    bool custom =
        job_pool(job)->custom_policy && lua_getiuservalue(L, 1, 1) != LUA_TNIL && is_callable(L, -1);
    job_drop_call(job);
    if (!custom) return raise_rejection(L, job, status);
    lua_replace(L, last + 1);
    lua_settop(L, last + 1);
    lua_pushvalue(L, 1);
    lua_rotate(L, first, 2);
    lua_call(L, last - first + 2, LUA_MULTRET);
    return lua_gettop(L) - first + 1;
}

static int submit_call(lua_State *L, int first, bool detached, int timeout) {
    const struct handle *handle = handle_check(L, KIND_POOL, 1);
    struct context *context = handle->context;
    luapool_pool *pool = handle->object;
    int last = lua_gettop(L);
    luapool_task_options options;
    bool has_options = false;
    if (unlikely(lua_type(L, first) != LUA_TFUNCTION)) {
        has_options = lua_istable(L, first) && !is_callable(L, first);
        if (has_options) read_task_options(L, first++, &options, NULL);
        if (first > last) lua_settop(L, last);
        check_callable(L, first);
    }
    if (unlikely(pool_forked(&pool->pool))) check_not_forked(L, &pool->pool);
    struct wait wait = check_wait(L, context, timeout);
    luapool_future *job = push_job(L, context, pool, JOB_LUA, has_options ? &options : NULL);
    job->task.detached = detached;
    job_set_call(L, context->site, job, first, last - first + 1);
    if (unlikely(timeout)) record_future(L, timeout + 1, timeout + 2);
    luapool_status status = wait.deadline == 0 ? LUAPOOL_TIMEOUT : submit_job(L, context, job, &wait);
    if (unlikely(status == LUAPOOL_TIMEOUT))
        job_abandon(job);
    else if (unlikely(status != LUAPOOL_OK))
        return refuse(L, first, last, job, status);
    if (!detached) return 1;
    future_empty(lua_touserdata(L, -1)); /* the pool has the only reference */
    return 0;
}

int l_submit(lua_State *L) { return submit_call(L, 2, false, 0); }

int l_execute(lua_State *L) { return submit_call(L, 2, true, 0), 0; }

/* (pool, timeout, futures, key, fn): as submit, but a task that is not accepted in time gets a cancelled
 * future. That is in futures[key] before it is submitted. */
static int l_submit_within(lua_State *L) { return submit_call(L, 5, false, 2); }

static int l_is_callable(lua_State *L) { return lua_pushboolean(L, is_callable(L, 1)), 1; }

const luaL_Reg submit_core[] = {
    {"submit_within", l_submit_within}, {"is_callable", l_is_callable}, {NULL, NULL}};
