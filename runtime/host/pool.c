/* The pool functions of luapool.h. */
#include <inttypes.h>
#include <stdio.h>

#include "host/host.h"

void pool_destroy(struct pool *executor) {
    luapool_pool *pool = (luapool_pool *)executor;
    struct state_config *config = &pool->config;
    census_remove(pool);
    notice_drops(pool);
    pages_trim(&pool->pages);
    inbox_clear(&pool->inbox, NULL); /* empty: a letter holds a reference to the pool */
    counted_release(pool->init_failure);
    counted_release(config->environment);
    struct message *functions[] = {&config->init, &config->before, &config->after, &pool->terminated};
    for (size_t i = 0; i < sizeof functions / sizeof(struct message *); i++) message_clear(functions[i]);
    for (char **name = config->keep; name && *name; name++) free(*name);
    free(config->keep);
    free((char *)config->pool_name);
    free(pool);
}

/* (pool, table of hooks) -> what is wrong with them, or nil */
static int l_copy_hooks(lua_State *L) {
    luapool_pool *pool = lua_touserdata(L, 1);
    struct state_config *config = &pool->config;
    struct site *site = site_of(L);
    config->environment = counted_retain(environment_capture(L, site));
    const char *const names[] = {"init", "before", "after", "terminated"};
    struct message *functions[] = {&config->init, &config->before, &config->after, &pool->terminated};
    for (int i = 0; i < 4 && lua_istable(L, 2); i++, lua_settop(L, 2)) {
        if (lua_getfield(L, 2, names[i]) == LUA_TNIL) continue;
        const char *noun = lua_pushfstring(L, "option '%s'", names[i]);
        if (!is_callable(L, 3))
            return lua_pushfstring(L, "%s must be a function, not a %s", noun, luaL_typename(L, 3)), 1;
        struct encoding encoding = {.first = 3, .count = 1, .noun = noun, .number = -1};
        encoding.strict_globals = i == 0 && !config->host.open_state;
        transfer_encode(L, site->transfer, &encoding, functions[i]);
    }
    return 0;
}

static bool copy_keep(struct state_config *config, const char *const *keep) {
    size_t count = 0;
    while (keep && keep[count]) count++;
    config->keep = calloc(count + 1, sizeof(char *));
    for (size_t i = 0; config->keep && i < count; i++)
        if (!(config->keep[i] = strdup(keep[i]))) return false;
    return config->keep != NULL;
}

static luapool_status copy_options(luapool_pool *pool, const luapool_options *options) {
    struct state_config *config = &pool->config;
    char default_name[32];
    snprintf(default_name, sizeof default_name, "pool-%" PRIu64, pool->id);
    config->pool_name = strdup(options->name ? options->name : default_name);
    config->host = options->host;
    config->open_module = luaopen_luapool;
    config->reset = options->reset;
    config->memory_limit = options->memory_limit ? (size_t)options->memory_limit : SIZE_MAX;
    config->max_tasks = options->max_tasks ? options->max_tasks : INT64_MAX;
    pool->nice = options->nice;
    pool->fixed_size = options->fixed_size;
    pool->runs_lua = options->hooks_state || options->host.open_state;
    if (!config->pool_name || !copy_keep(config, options->keep)) return fail_plainly(LUAPOOL_NO_MEMORY);
    lua_State *L = options->hooks_state;
    if (L) {
        if (!lua_checkstack(L, 1)) return fail_plainly(LUAPOOL_NO_MEMORY);
        if (options->hooks_index && !lua_istable(L, options->hooks_index))
            return fail_with(LUAPOOL_INVALID, "there is no table at hooks_index");
        if (options->hooks_index) lua_pushvalue(L, options->hooks_index);
        luapool_status status = call_protected(L, l_copy_hooks, pool, options->hooks_index != 0, 1);
        if (status != LUAPOOL_OK) return status;
        if (!lua_isnil(L, -1)) status = fail_with(LUAPOOL_INVALID, "%s", lua_tostring(L, -1));
        lua_pop(L, 1);
        if (status != LUAPOOL_OK || (!options->package_path && !options->package_cpath)) return status;
        counted_release(config->environment);
    }
    config->environment = environment_from_paths(options->package_path, options->package_cpath);
    return outcome(config->environment ? LUAPOOL_OK : LUAPOOL_NO_MEMORY);
}

luapool_status luapool_pool_new(const luapool_options *options, luapool_pool **result) {
    static _Atomic uint64_t last_id;
    if (!result) return fail_with(LUAPOOL_INVALID, "there is nowhere to put the pool");
    *result = NULL;
    luapool_options defaults;
    luapool_options_init(&defaults);
    if (!options) options = &defaults;
    struct settings settings;
    struct sizing sizing;
    luapool_status status = options_resolve(options, &settings, &sizing);
    if (status != LUAPOOL_OK) return status;
    luapool_pool *pool = aligned_alloc(_Alignof(luapool_pool), sizeof *pool);
    if (!pool) return fail_plainly(LUAPOOL_NO_MEMORY);
    memset(pool, 0, sizeof *pool);
    pool->id = ++last_id;
    pool->handles = 1;
    pages_init(&pool->pages);
    list_init(&pool->census);
    list_init(&pool->failed);
    inbox_init(&pool->inbox);
    status = copy_options(pool, options);
    if (status != LUAPOOL_OK) {
        pool_destroy(&pool->pool);
        return status;
    }
    settings.name = pool->config.pool_name;
    pool_init(&pool->pool, &host_driver, &settings, &sizing);
    census_add(pool);
    *result = pool;
    return LUAPOOL_OK;
}

luapool_pool *luapool_pool_retain(luapool_pool *pool) {
    if (pool) atomic_fetch_add(&pool->handles, 1);
    return pool;
}

void luapool_pool_release(luapool_pool *pool) {
    if (!pool || atomic_fetch_sub(&pool->handles, 1) != 1 || pool_forked(&pool->pool)) return;
    pool_shutdown(&pool->pool, false);
    polling_abandon(pool);
    pool_release(&pool->pool);
}

const char *luapool_pool_name(const luapool_pool *pool) { return pool ? pool->config.pool_name : ""; }

luapool_status luapool_pool_prestart(luapool_pool *pool, int *started) {
    luapool_status status = pool_check(pool);
    int count = 0;
    for (luapool_future *job; status == LUAPOOL_OK; count++) {
        status = job_new(pool, JOB_PRESTART, NULL, false, &job);
        if (status != LUAPOOL_OK) break;
        if (pool_prestart(&pool->pool, &job->task)) continue;
        task_release(&job->task);
        break;
    }
    if (started) *started = count;
    return status;
}

luapool_status luapool_pool_stats(luapool_pool *pool, luapool_stats *stats) {
    luapool_status status =
        stats ? pool_check(pool) : fail_with(LUAPOOL_INVALID, "there is nowhere to put the stats");
    if (status != LUAPOOL_OK) return status;
    pool_stats(&pool->pool, stats);
    stats->watched_bytes = (int64_t)pool->config.watched_bytes;
    return LUAPOOL_OK;
}

luapool_status luapool_pool_shutdown(luapool_pool *pool) {
    luapool_status status = pool_check(pool);
    if (status == LUAPOOL_OK) pool_shutdown(&pool->pool, false);
    return status;
}

static void keep_unstarted(struct task *task, void *context) {
    luapool_future *job = (luapool_future *)task, ***last = context;
    if (job->task.kind != JOB_LUA) return;
    luapool_future_retain(job);
    job->task.keeps_call = true;
    job->next_unstarted = NULL;
    **last = job;
    *last = &job->next_unstarted;
}

int64_t pool_stop(luapool_pool *pool, luapool_future **unstarted) {
    return pool_cancel_all(&pool->pool, true, keep_unstarted, &unstarted);
}

static luapool_status cancel_all(luapool_pool *pool, bool stop, int64_t *cancelled) {
    luapool_status status = pool_check(pool);
    int64_t count = status == LUAPOOL_OK ? pool_cancel_all(&pool->pool, stop, NULL, NULL) : 0;
    if (cancelled) *cancelled = count;
    return status;
}

luapool_status luapool_pool_shutdown_now(luapool_pool *pool, int64_t *cancelled) {
    return cancel_all(pool, true, cancelled);
}

luapool_status luapool_pool_cancel_all(luapool_pool *pool, int64_t *cancelled) {
    return cancel_all(pool, false, cancelled);
}

luapool_status luapool_pool_await_termination(luapool_pool *pool, double timeout) {
    struct wait wait;
    luapool_status status = pool_check(pool);
    if (status == LUAPOOL_OK) status = wait_from_timeout(&wait, timeout);
    return status == LUAPOOL_OK ? outcome(pool_await_termination(&pool->pool, &wait)) : status;
}

luapool_status luapool_pool_close(luapool_pool *pool) {
    if (pool && runner_in(&pool->pool)) return fail_plainly(LUAPOOL_DEADLOCK);
    luapool_status status = luapool_pool_shutdown(pool);
    if (status == LUAPOOL_OK) status = luapool_pool_await_termination(pool, LUAPOOL_FOREVER);
    for (int64_t ran = 1; status == LUAPOOL_OK && ran > 0;) status = luapool_pool_poll(pool, &ran);
    return status;
}

double luapool_now(void) { return (double)os_now() / SECONDS; }

int luapool_cpus(void) { return os_cpus(); }
