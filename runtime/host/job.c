/* Making a task and handing it to the executor. */
#include "host/host.h"
#include "transfer/code.h"

static nanos limit_or(double seconds, nanos otherwise) {
    return seconds > 0 ? nanos_from_seconds(seconds) : otherwise;
}

static bool needs_schedule(const luapool_task_options *options) {
    return options->time_limit > 0 || options->start_within > 0 || options->every > 0 ||
           options->between > 0 || options->delay > 0 || options->priority != 0;
}

static void set_schedule(luapool_future *job, struct schedule *schedule,
                         const luapool_task_options *options) {
    *schedule =
        (struct schedule){.task = &job->task,
                          .priority = options->priority,
                          .delay = limit_or(options->delay, 0),
                          .start_within = limit_or(options->start_within, NANOS_NEVER),
                          .time_limit = limit_or(options->time_limit, job->task.pool->settings.time_limit),
                          .period = limit_or(options->every, limit_or(options->between, 0)),
                          .fixed_rate = options->every > 0};
    schedule->promised = schedule->delay || schedule->period;
    list_init(&schedule->held);
    job->task.schedule = schedule;
}

/* One allocation holds the job and then, as needed, its chunk, its schedule and its name. */
luapool_status job_new(luapool_pool *pool, enum job_kind kind, const luapool_task_options *options,
                       bool by_owner, luapool_future **result) {
    size_t chunk_size = kind == JOB_CHUNK ? sizeof(struct chunk) : 0, schedule_size = 0, name_size = 0;
    if (unlikely(options)) {
        luapool_status status = task_options_check(options);
        if (status != LUAPOOL_OK) return status;
        schedule_size = needs_schedule(options) ? sizeof(struct schedule) : 0;
        name_size = options->name ? strlen(options->name) + 1 : 0;
    }
    luapool_future *job = job_allocate(pool, chunk_size + schedule_size + name_size, by_owner);
    if (unlikely(!job)) return fail_plainly(LUAPOOL_NO_MEMORY);
    char *extra = (char *)(job + 1);
    job->task = (struct task){.word = TASK_REFERENCE,
                              .pool = &pool->pool,
                              .silent = kind == JOB_PRESTART,
                              .blocks = kind == JOB_CHUNK,
                              .kind = (uint8_t)kind,
                              .lines = job->task.lines};
    job->failure = NULL;
    job->name = name_size ? memcpy(extra + chunk_size + schedule_size, options->name, name_size) : NULL;
    if (kind == JOB_LUA || kind == JOB_CHUNK) {
        /* A chunk can have both results and a failure, which share that storage. */
        message_init(&job->results, job->results_storage, chunk_size ? 0 : sizeof job->results_storage);
        message_init(&job->call, job->call_storage, sizeof job->call_storage);
        job->environment = NULL;
        job->code = NULL;
        job->chunk = chunk_size ? memset(extra, 0, chunk_size) : NULL;
    }
    if (schedule_size) set_schedule(job, (void *)(extra + chunk_size), options);
    *result = job;
    return LUAPOOL_OK;
}

luapool_future *job_new_done(luapool_pool *pool, const uint8_t *results, size_t size) {
    luapool_future *job = NULL;
    if (job_new(pool, JOB_LUA, NULL, false, &job) != LUAPOOL_OK) return NULL;
    job->name = "task";
    message_append(&job->results, results, size); /* into its storage */
    task_advance(&job->task, LUAPOOL_DONE | TASK_STOPPED);
    return job;
}

void job_follow(luapool_future *job, luapool_future *parent) {
    task_retain(&parent->task);
    job->task.schedule->parent = &parent->task;
    job->task.schedule->delay = 0;
}

void job_set_failure(luapool_future *job, struct failure *failure) {
    luapool_pool *pool = job_pool(job);
    lock_acquire(&pool->lock);
    job->failure = failure;
    list_append(&pool->failed, &job->failed);
    lock_release(&pool->lock);
}

void job_drop_call(luapool_future *job) {
    if (job->task.kind != JOB_LUA && job->task.kind != JOB_CHUNK) return;
    if (message_is_heavy(&job->call) && !job->task.keeps_call) message_clear(&job->call);
    if (!job->chunk) return;
    counted_release(job->chunk->function);
    job->chunk->function = NULL;
}

static inline void destroy(luapool_future *job, bool by_owner) {
    /* While it is still in the list, so that an exit at any moment finds it there or in a report. */
    if (unlikely(task_status(&job->task) > LUAPOOL_DONE)) notice_failure(job, true);
    if (unlikely(job->failure)) {
        lock_acquire(&job_pool(job)->lock);
        list_remove(&job->failed);
        lock_release(&job_pool(job)->lock);
    }
    counted_release(job->failure);
    if (job->task.kind == JOB_LUA || job->task.kind == JOB_CHUNK) {
        if (unlikely(job->chunk)) counted_release(job->chunk->function);
        message_dispose(&job->call);
        message_dispose(&job->results);
        counted_release(job->environment);
        counted_release(job->code);
    }
    job_free(job, by_owner);
}

void job_destroy(struct task *task) { destroy((luapool_future *)task, false); }

void job_release_by_owner(luapool_future *job, struct transfer *transfer) {
    if (unlikely(!task_has_one_holder(&job->task) || pool_forked(job->task.pool))) {
        luapool_future_release(job);
        return;
    }
    code_reclaim(transfer, &job->call);
    destroy(job, true);
}

/* ---- Lua calls ---- */

bool is_callable(lua_State *L, int index) {
    if (lua_isfunction(L, index)) return true;
    if (!lua_istable(L, index) || luaL_getmetafield(L, index, "__call") == LUA_TNIL) return false;
    return lua_pop(L, 1), true;
}

/* The code whose file:line names a task that the encoder gave no code for, or NULL. */
static struct code *retain_naming_code(lua_State *L, struct site *site, int callable) {
    luaL_checkstack(L, 4, NULL);
    if (!lua_istable(L, callable) || luaL_getmetafield(L, callable, "__call") == LUA_TNIL)
        lua_pushvalue(L, callable);
    bool is_lua = lua_isfunction(L, -1) && !lua_iscfunction(L, -1);
    struct code *code = is_lua ? counted_retain(code_of(L, site->transfer, lua_gettop(L))) : NULL;
    lua_pop(L, 1);
    return code;
}

size_t job_encode_call(lua_State *L, struct site *site, luapool_pool *pool, struct message *call, int first,
                       int count, struct code **code, const char **name) {
    const struct state_config *config = &pool->config;
    struct encoding encoding = {.first = first, .count = count, .noun = "argument"};
    encoding.strict_globals =
        config->init.size == 0 && !config->host.open_state && config->reset != LUAPOOL_RESET_NONE;
    if (pool->owner && pool->owner == site->id) encoding.borrow = site_pin;
    transfer_encode(L, site->transfer, &encoding, call);
    size_t borrowed = encoding.borrowed;
    bool call_keeps_code = encoding.code && name && !message_is_heavy(call) && !site->has_inherited;
    if (likely(call_keeps_code) && !*name) *name = encoding.code->name;
    if (!call_keeps_code)
        *code = encoding.code ? counted_retain((void *)encoding.code) : retain_naming_code(L, site, first);
    if (likely(!site->has_inherited)) return borrowed;
    push_registered(L, site->inherited);
    lua_newtable(L); /* a copy that is not weak */
    int copy = lua_gettop(L);
    for (lua_pushnil(L); lua_next(L, copy - 1);) raw_store(L, copy, copy + 1);
    encoding = (struct encoding){.first = copy, .count = 1, .noun = "an inherited task-local", .number = -1};
    transfer_encode(L, site->transfer, &encoding, call);
    lua_pop(L, 2);
    return borrowed + encoding.borrowed;
}

void job_set_call(lua_State *L, struct site *site, luapool_future *job, int first, int count) {
    struct environment *environment = environment_capture(L, site);
    if (unlikely(environment != job_pool(job)->config.environment))
        job->environment = counted_retain(environment);
    job->task.bytes =
        job_encode_call(L, site, job_pool(job), &job->call, first, count, &job->code, &job->name);
    job->task.bytes += job->call.size;
}

/* ---- Submitting ---- */

static void choose_name(luapool_future *job) {
    if (!job->name) job->name = job->task.kind != JOB_C && job->code ? job->code->name : "[C]";
}

void job_abandon(luapool_future *job) {
    choose_name(job);
    job_drop_call(job);
    task_advance(&job->task, LUAPOOL_CANCELLED | REASON_CANCEL << TASK_REASON_SHIFT | TASK_STOPPED);
}

luapool_status job_submit(luapool_future *job, const struct wait *wait) {
    choose_name(job);

    poke(&job->task.word, job->task.detached ? TASK_REFERENCE : 2 * TASK_REFERENCE);
    luapool_status status = pool_submit(job->task.pool, &job->task, wait);
    if (unlikely(status != LUAPOOL_OK)) poke(&job->task.word, TASK_REFERENCE);
    return status;
}

/* Submits, or frees the job. */
static luapool_status submit_from_c(luapool_future *job, luapool_status status, luapool_future **future) {
    job->task.detached = !future;
    if (status == LUAPOOL_OK) status = outcome(job_submit(job, &(struct wait){.deadline = NANOS_NEVER}));
    if (status != LUAPOOL_OK)
        task_release(&job->task);
    else if (future)
        *future = job;
    return status;
}

static luapool_status begin_from_c(luapool_pool *pool, enum job_kind kind,
                                   const luapool_task_options *options, luapool_future **future,
                                   luapool_future **job) {
    if (future) *future = NULL;
    return likely(pool) ? job_new(pool, kind, options, false, job)
                        : fail_with(LUAPOOL_INVALID, "the pool is NULL");
}

luapool_status luapool_pool_submit(luapool_pool *pool, luapool_function function, void *argument,
                                   const luapool_task_options *options, luapool_future **future) {
    luapool_future *job = NULL;
    luapool_status status = begin_from_c(pool, JOB_C, options, future, &job);
    if (!job) return status;
    job->function = function;
    job->argument = argument;
    return submit_from_c(job, function ? LUAPOOL_OK : fail_with(LUAPOOL_INVALID, "the function is NULL"),
                         future);
}

static int l_set_call(lua_State *L) {
    job_set_call(L, site_of(L), lua_touserdata(L, 1), 2, lua_gettop(L) - 1);
    return 0;
}

luapool_status luapool_pool_submit_lua(luapool_pool *pool, lua_State *L, int count,
                                       const luapool_task_options *options, luapool_future **future) {
    if (future) *future = NULL;
    if (!L || count < 0 || lua_gettop(L) <= count)
        return fail_with(LUAPOOL_INVALID, "the stack does not hold a function and %d arguments", count);
    luapool_future *job = NULL;
    luapool_status status = lua_checkstack(L, 2) && is_callable(L, lua_gettop(L) - count)
                                ? begin_from_c(pool, JOB_LUA, options, future, &job)
                                : fail_with(LUAPOOL_INVALID, "the task is not a function");
    if (job) return submit_from_c(job, call_protected(L, l_set_call, job, count + 1, 0), future);
    lua_pop(L, count + 1);
    return status;
}

static luapool_status check_named_call(const char *module, const luapool_value *arguments, int count) {
    if (!module) return fail_with(LUAPOOL_INVALID, "the module is NULL");
    if (count < 0 || (count > 0 && !arguments))
        return fail_with(LUAPOOL_INVALID, "the arguments are missing");
    for (int i = 0; i < count; i++)
        if ((unsigned)arguments[i].type >= LUAPOOL_OBJECT ||
            (arguments[i].type == LUAPOOL_STRING && !arguments[i].as.string.data &&
             arguments[i].as.string.size > 0))
            return fail_with(LUAPOOL_INVALID, "argument %d is not a valid value", i + 1);
    return LUAPOOL_OK;
}

luapool_status luapool_pool_submit_named(luapool_pool *pool, const char *module, const char *function,
                                         const luapool_value *arguments, int count,
                                         const luapool_task_options *options, luapool_future **future) {
    if (future) *future = NULL;
    luapool_status status = check_named_call(module, arguments, count);
    if (status != LUAPOOL_OK) return status;
    luapool_task_options named;
    luapool_task_options_init(&named);
    if (options) named = *options;
    char name[128];
    if (!named.name) {
        size_t length = strnlen(module, sizeof name / 2 - 1),
               rest = function ? strnlen(function, sizeof name / 2 - 1) : 0;
        named.name = memcpy(name, module, length);
        if (function) name[length++] = '.';
        if (function) memcpy(name + length, function, rest);
        name[length + rest] = '\0';
    }
    luapool_future *job = NULL;
    status = begin_from_c(pool, JOB_LUA, &named, future, &job);
    if (!job) return status;

    bool written = transfer_write_call(&job->call, module, function, arguments, count);
    job->task.bytes = job->call.size;
    return submit_from_c(job, outcome(written ? LUAPOOL_OK : LUAPOOL_NO_MEMORY), future);
}
