#include "harness.h"

#include <errno.h>
#include <stdio.h>
#include <time.h>

void pause_briefly(void) { nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL); }

/* ---- Pools ---- */

luapool_options sized(int workers) {
    luapool_options options;
    luapool_options_init(&options);
    options.sizing.max = workers;
    options.package_path = "spec/embed/modules/?.lua";
    return options;
}

luapool_task_options task_defaults(void) {
    luapool_task_options options;
    luapool_task_options_init(&options);
    return options;
}

luapool_pool *open_pool(luapool_options options) {
    luapool_pool *pool;
    OK(luapool_pool_new(&options, &pool));
    return pool;
}

void finish(luapool_pool *pool) {
    OK(luapool_pool_close(pool));
    luapool_pool_release(pool);
}

luapool_stats stats_of(luapool_pool *pool) {
    luapool_stats stats;
    OK(luapool_pool_stats(pool, &stats));
    return stats;
}

/* ---- C tasks ---- */

void *identity(void *argument) { return argument; }

void *increment(void *counter) {
    atomic_fetch_add((atomic_int *)counter, 1);
    return NULL;
}

void *fail_task(void *message) {
    OK(luapool_fail(message));
    return NULL;
}

void *until_cancelled(void *started) {
    if (started) sem_post(started);
    EVENTUALLY(luapool_cancelled());
    return NULL;
}

luapool_future *submit(luapool_pool *pool, luapool_function function, void *argument) {
    luapool_future *future;
    OK(luapool_pool_submit(pool, function, argument, NULL, &future));
    return future;
}

sem_t *new_semaphore(void) {
    static sem_t semaphores[64];
    static atomic_int used;
    int index = used++;
    CHECK(index < LENGTH(semaphores) && sem_init(&semaphores[index], 0, 0) == 0);
    return &semaphores[index];
}

void await_post(sem_t *semaphore) {
    struct timespec deadline = {.tv_sec = time(NULL) + (time_t)PATIENCE};
    while (sem_timedwait(semaphore, &deadline) != 0) CHECK(errno == EINTR);
}

static void *hold(void *argument) {
    struct gate *gate = argument;
    sem_post(gate->started);
    await_post(gate->opened);
    return NULL;
}

void gate_occupy(struct gate *gate, luapool_pool *pool) {
    *gate = (struct gate){.started = new_semaphore(), .opened = new_semaphore()};
    gate->future = submit(pool, hold, gate);
    await_post(gate->started);
}

void gate_open(struct gate *gate) {
    sem_post(gate->opened);
    OK(luapool_future_wait_stopped(gate->future, PATIENCE));
    outcome_of(gate->future);
}

/* ---- Outcomes ---- */

static const char *keep_text(const char *text) {
    static _Thread_local char kept[2048];
    snprintf(kept, sizeof kept, "%s", text);
    return kept;
}

luapool_task_status outcome_of(luapool_future *future) {
    OK(luapool_future_wait(future, PATIENCE));
    luapool_task_status status = luapool_future_status(future);
    luapool_future_release(future);
    return status;
}

static luapool_value result_of(luapool_future *future, luapool_value_type type) {
    luapool_error error;
    luapool_value value = {.type = LUAPOOL_NIL};
    OK(luapool_future_wait(future, PATIENCE));
    if (luapool_future_error(future, &error) == LUAPOOL_OK)
        test_fail(__FILE__, __LINE__, "task '%s' is not done: %s", error.task, error.message);
    OK(luapool_future_results(future, &value, 1, NULL));
    EQUAL(value.type, type);
    if (type == LUAPOOL_STRING) value.as.string.data = keep_text(value.as.string.data);
    luapool_future_release(future);
    return value;
}

void *pointer_of(luapool_future *future) { return result_of(future, LUAPOOL_POINTER).as.pointer; }

int64_t integer_of(luapool_future *future) { return result_of(future, LUAPOOL_INTEGER).as.integer; }

const char *text_of(luapool_future *future) { return result_of(future, LUAPOOL_STRING).as.string.data; }

const char *failure_of(luapool_future *future, luapool_task_status kind, const char *limit) {
    luapool_error error;
    OK(luapool_future_wait(future, PATIENCE));
    OK(luapool_future_error(future, &error));
    EQUAL(error.kind, kind);
    SAME_TEXT(error.limit ? error.limit : "no limit", limit ? limit : "no limit");
    const char *message = keep_text(error.message);
    luapool_future_release(future);
    return message;
}

/* ---- Lua ---- */

lua_State *open_host(void) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaL_requiref(L, "luapool", luaopen_luapool, true);
    lua_pop(L, 1);
    return L;
}

void run_source(const char *file, int line, lua_State *L, const char *source) {
    if (luaL_dostring(L, source)) test_fail(file, line, "%s", luaL_tolstring(L, -1, NULL));
}

const char *raised_by(lua_State *L, lua_CFunction function) {
    lua_pushcfunction(L, function);
    EQUAL(lua_pcall(L, 0, 0, 0), LUA_ERRRUN);
    return lua_tostring(L, -1);
}

luapool_future *evaluate_with(luapool_pool *pool, const char *source, const luapool_task_options *options) {
    luapool_value argument = {LUAPOOL_STRING, .as.string = {source, strlen(source)}};
    luapool_future *future;
    OK(luapool_pool_submit_named(pool, "tasks", "evaluate", &argument, 1, options, &future));
    return future;
}

luapool_future *evaluate(luapool_pool *pool, const char *source) { return evaluate_with(pool, source, NULL); }

luapool_future *submit_returned(luapool_pool *pool, lua_State *L, const char *source) {
    int top = lua_gettop(L);
    luapool_future *future;
    RUN(L, source);
    OK(luapool_pool_submit_lua(pool, L, lua_gettop(L) - top - 1, NULL, &future));
    EQUAL(lua_gettop(L), top);
    return future;
}

/* ---- The log ---- */

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char log_text[2048];

void record_log(const char *message, void *data) {
    (void)data;
    pthread_mutex_lock(&log_lock);
    size_t size = strlen(log_text);
    snprintf(log_text + size, sizeof log_text - size, "%s\n", message);
    pthread_mutex_unlock(&log_lock);
}

const char *take_log(void) {
    pthread_mutex_lock(&log_lock);
    const char *text = keep_text(log_text);
    log_text[0] = '\0';
    pthread_mutex_unlock(&log_lock);
    return text;
}
