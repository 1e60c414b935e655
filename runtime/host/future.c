/* The future functions of luapool.h. */
#include "host/host.h"

luapool_future *luapool_future_retain(luapool_future *future) {
    if (future) task_retain(&future->task);
    return future;
}

void luapool_future_release(luapool_future *future) {
    if (future && !pool_forked(future->task.pool)) task_release(&future->task);
}

bool future_mark_read(luapool_future *job) {
    job = (luapool_future *)task_origin(&job->task);
    unsigned word = task_flag(&job->task, TASK_READ);
    if (word & TASK_READ) return false;
    if (task_reason(&job->task) != REASON_NONE) job_pool(job)->imposed_read[word_status(word)]++;
    return true;
}

luapool_task_status luapool_future_status(const luapool_future *future) {
    luapool_task_status status = future ? task_status(&future->task) : LUAPOOL_REJECTED;
    if (future && status > LUAPOOL_DONE) future_mark_read((luapool_future *)future);
    return status;
}

static luapool_status await(luapool_future *future, bool until_stopped, double timeout) {
    struct wait wait;
    luapool_status status =
        future ? wait_from_timeout(&wait, timeout) : fail_with(LUAPOOL_INVALID, "the future is NULL");
    return status == LUAPOOL_OK ? outcome(task_await(&future->task, until_stopped, &wait)) : status;
}

luapool_status luapool_future_wait(luapool_future *future, double timeout) {
    return await(future, false, timeout);
}

luapool_status luapool_future_wait_stopped(luapool_future *future, double timeout) {
    return await(future, true, timeout);
}

bool luapool_future_cancel(luapool_future *future, bool interrupt) {
    return future && task_cancel(&future->task, interrupt);
}

/* ---- Outcomes ---- */

static luapool_status check_done(const luapool_future *future) {
    if (!future) return fail_with(LUAPOOL_INVALID, "the future is NULL");
    return outcome(task_status(&future->task) == LUAPOOL_DONE ? LUAPOOL_OK : LUAPOOL_NO_RESULT);
}

luapool_status luapool_future_results(luapool_future *future, luapool_value *values, int capacity,
                                      int *count) {
    bool has_room = capacity == 0 || (capacity > 0 && values);
    luapool_status status =
        has_room ? check_done(future) : fail_with(LUAPOOL_INVALID, "there is nowhere to put the results");
    int found = 0;
    if (status == LUAPOOL_OK && future->task.kind == JOB_C) {
        found = 1;
        if (capacity > 0) values[0] = (luapool_value){LUAPOOL_POINTER, .as.pointer = future->argument};
    } else if (status == LUAPOOL_OK) {
        found = transfer_read_values(&future->results, values, capacity);
    }
    if (count) *count = found;
    return status;
}

static int l_push_results(lua_State *L) {
    const luapool_future *future = lua_touserdata(L, 1);
    if (future->task.kind == JOB_C) return lua_pushlightuserdata(L, future->argument), 1;
    error_open(L); /* a result may be one */
    return transfer_push(L, transfer_of(L), &future->results);
}

luapool_status luapool_future_push_results(luapool_future *future, lua_State *L, int *count) {
    luapool_status status = L ? check_done(future) : fail_with(LUAPOOL_INVALID, "the Lua state is NULL");
    int top = L ? lua_gettop(L) : 0;
    if (status == LUAPOOL_OK) status = call_protected(L, l_push_results, future, 0, LUA_MULTRET);
    if (count) *count = L ? lua_gettop(L) - top : 0;
    return status;
}

const struct failure *future_describe(const luapool_future *job, luapool_error *error) {
    static const struct {
        const char *message, *limit;
    } reasons[] = {
        [REASON_CANCEL] = {"the task was cancelled", NULL},
        [REASON_SHUTDOWN] = {"the pool is shut down", NULL},
        [REASON_FULL] = {"the queue is full", NULL},
        [REASON_EVICTED] = {"the queue is full, and a newer task took its place", NULL},
        [REASON_TIME_LIMIT] = {"the task ran past its time_limit", "time_limit"},
        [REASON_START_WITHIN] = {"the task did not start within its start_within", "start_within"},
        [REASON_BURIED] = {"a subtask that ran on its thread could not be stopped", NULL},
        [REASON_NO_THREAD] = {"cannot start a worker thread", NULL},
    };
    job = (const luapool_future *)task_origin(&job->task);
    enum reason reason = task_reason(&job->task);
    *error = (luapool_error){task_status(&job->task), reasons[reason].message, job->name, NULL,
                             reasons[reason].limit};
    if (reason != REASON_NONE) return NULL;
    error->message = job->failure->message;
    error->traceback = job->failure->traceback;
    error->limit = job->failure->limit;
    return job->failure;
}

luapool_status luapool_future_error(luapool_future *future, luapool_error *error) {
    if (!future || !error) return fail_with(LUAPOOL_INVALID, "the future or the error is NULL");
    if (luapool_future_status(future) <= LUAPOOL_DONE)
        return fail_with(LUAPOOL_NO_RESULT, "the task has no error");
    future_describe(future, error);
    return LUAPOOL_OK;
}
