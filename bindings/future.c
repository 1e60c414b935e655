/* A future's methods, and its error table. */
#include "bindings.h"

static luapool_future *self(lua_State *L) { return check_future(L, 1); }

static int l_push_value(lua_State *L) { return transfer_push(L, transfer_of(L), lua_touserdata(L, 1)); }

static void set_text(lua_State *L, const char *field, const char *text) {
    lua_pushstring(L, text);
    raw_set_field(L, -2, field);
}

void push_error(lua_State *L, luapool_future *job) {
    luapool_error error;
    const struct failure *failure = future_describe(job, &error);
    error_push(L, task_status_names[error.kind], error.message, error.task);
    set_text(L, "pool", luapool_pool_name(job_pool(job)));
    set_text(L, "traceback", error.traceback);
    set_text(L, "limit", error.limit);
    if (failure) {
        lua_pushlstring(L, failure->message, failure->message_size);
        raw_set_field(L, -2, "message");
    }
    if (failure && failure->value.size > 0) {
        lua_pushcfunction(L, l_push_value);
        lua_pushlightuserdata(L, (void *)&failure->value);
        if (lua_pcall(L, 1, 1, 0) == LUA_OK) /* if its class cannot be loaded here, the rest still tells */
            raw_set_field(L, -2, "value");
        else
            lua_pop(L, 1);
    }
    future_mark_read(job);
}

/* Whether the job got there within the timeout in slot 2. */
static inline bool await(lua_State *L, struct context *context, luapool_future *job, bool until_stopped) {
    struct wait wait = check_wait(L, context, 2);
    luapool_status status;
    do status = task_await(&job->task, until_stopped, &wait);
    while (should_retry(L, context, status));
    return status == LUAPOOL_OK;
}

static void push_timeout(lua_State *L, const luapool_future *job) {
    lua_pushfstring(L, "the wait timed out after %f s; the task is still %s", lua_tonumber(L, 2),
                    task_status(&job->task) == LUAPOOL_QUEUED ? "queued" : "running");
    error_push(L, "timeout", lua_tostring(L, -1), job->name);
    set_text(L, "pool", luapool_pool_name(job_pool(job)));
}

/* Pushes the results and returns their number, or pushes the error and returns -1. */
static inline int push_outcome(lua_State *L) {
    struct future_handle *future = (struct future_handle *)handle_test(L, KIND_FUTURE, 1);
    luapool_future *job = future ? future_job(future) : NULL;
    bool has_shed = future && !future->entry && future->pool_id;
    if (unlikely(!job && !has_shed)) handle_refuse(L, KIND_FUTURE, 1);
    struct context *context = future->handle.context;
    if (unlikely(has_shed)) check_wait(L, context, 2);
    bool settled = has_shed || await(L, context, job, false);
    if (has_shed || (settled && task_status(&job->task) == LUAPOOL_DONE && future_shed_job(future)))
        return transfer_decode(L, context->site->transfer, &(struct decoding){.next = future->results});
    job = check_future(L, 1);
    if (!settled) return push_timeout(L, job), -1;
    if (task_status(&job->task) != LUAPOOL_DONE) return push_error(L, job), -1;
    return transfer_push(L, context->site->transfer, &job->results);
}

static int l_get(lua_State *L) {
    int count = push_outcome(L);
    return count < 0 ? lua_error(L) : count;
}

static int l_try(lua_State *L) {
    int count = push_outcome(L);
    lua_pushboolean(L, count >= 0);
    count = count < 0 ? 2 : count + 1;
    return lua_insert(L, -count), count;
}

static int l_wait(lua_State *L) { return lua_pushboolean(L, await(L, context_of(L), self(L), false)), 1; }

static int l_stopped(lua_State *L) { return lua_pushboolean(L, await(L, context_of(L), self(L), true)), 1; }

static int l_status(lua_State *L) {
    return lua_pushstring(L, task_status_names[luapool_future_status(self(L))]), 1;
}

static int l_cancel(lua_State *L) {
    luapool_future *job = self(L);
    bool interrupt = lua_isnoneornil(L, 2) || (luaL_checktype(L, 2, LUA_TBOOLEAN), lua_toboolean(L, 2));
    check_not_forked(L, job->task.pool);
    return lua_pushboolean(L, luapool_future_cancel(job, interrupt)), 1;
}

static int l_next(lua_State *L) {
    struct context *context = context_of(L);
    luapool_future *parent = self(L);
    handle_remember(L, context, 1);
    check_callable(L, 2);
    luapool_task_options options;
    luapool_task_options_init(&options);
    options.delay = LUAPOOL_FOREVER;
    luapool_future *job = push_job(L, context, job_pool(parent), JOB_LUA, &options);
    job_follow(job, parent);
    job_set_call(L, context->site, job, 2, 1);
    struct wait wait = check_wait(L, context, 0);
    luapool_status status = submit_job(L, context, job, &wait);
    return status == LUAPOOL_OK ? 1 : raise_rejection(L, job, status);
}

static int l_on_done(lua_State *L) {
    luapool_future *job = self(L);
    check_callable(L, 2);
    lua_settop(L, 2);
    tenancy_push_inbox(L, context_of(L), job_pool(job), "on_done");
    inbox_add_future(L, context_of(L), 3, 1, 2);
    context_of(L)->callbacks_pending++;
    return 0;
}

static int l_tostring(lua_State *L) {
    luapool_future *job = self(L);
    return lua_pushfstring(L, "luapool.future: %s (%s)", job->name,
                           task_status_names[task_status(&job->task)]),
           1;
}

static const luaL_Reg methods[] = {{"get", l_get},         {"try", l_try},         {"wait", l_wait},
                                   {"status", l_status},   {"cancel", l_cancel},   {"next", l_next},
                                   {"stopped", l_stopped}, {"on_done", l_on_done}, {NULL, NULL}};
static const luaL_Reg metamethods[] = {{"__tostring", l_tostring}, {NULL, NULL}};

HANDLE_TRANSFER(KIND_FUTURE, take, push)
static void *retain(void *future) { return luapool_future_retain(future); }
static void release(void *future) { luapool_future_release(future); }

const struct handle_class future_class = {
    {"luapool.future", take, push, release}, retain, methods, metamethods, 0};
