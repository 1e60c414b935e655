/* How the executor's tasks run: in which Lua state, and what happens to that state afterwards. */
#include "host/host.h"

enum { MOST_SPARES = 64, LARGE_RESULT = 4096, CHUNK_RESULT_BYTES = 4 << 20, SETUP_SHARE = 16 };

static luapool_pool *pool_of(const struct runner *runner) { return (luapool_pool *)runner->pool; }

/* ---- States ---- */

static struct state *take_spare(luapool_pool *pool) {
    lock_acquire(&pool->lock);
    struct state *state = pool->spares;
    if (state) pool->spares = state->next_spare;
    pool->spare_count -= state != NULL;
    lock_release(&pool->lock);
    return state;
}

static void return_spare(luapool_pool *pool, struct state *state) {
    lock_acquire(&pool->lock);
    bool kept = !pool->spares_closed && pool->spare_count < MOST_SPARES;
    if (kept) {
        state->next_spare = pool->spares;
        pool->spares = state;
        pool->spare_count++;
    }
    lock_release(&pool->lock);
    if (!kept) state_close(state);
}

static void close_state(struct runner *runner) {
    struct state *state = runner->context;
    runner->context = NULL;
    state_close(state);
}

static void reset_state(struct runner *runner) {
    if (runner->context && !state_reset(runner->context, runner)) close_state(runner);
}

/* A failure of `init` is also that of the tasks that were waiting then; a later task tries again. */
static struct state *build_state(struct runner *runner, const luapool_future *job, struct failure **failure) {
    luapool_pool *pool = pool_of(runner);
    lock_acquire(&pool->lock);
    *failure = peek(&job->task.moment) <= pool->init_failed_at ? counted_retain(pool->init_failure) : NULL;
    lock_release(&pool->lock);
    if (*failure) return NULL;
    int64_t start = os_ticks();
    struct state *state = state_open(&pool->config, runner, failure);
    runner->started_at += os_ticks() - start;
    if (state || runner_cancelled(runner)) return state;
    lock_acquire(&pool->lock);
    struct failure *earlier = pool->init_failure;
    pool->init_failure = counted_retain(*failure);
    pool->init_failed_at = os_ticks();
    lock_release(&pool->lock);
    counted_release(earlier);
    return NULL;
}

static struct state *ensure_state(struct runner *runner, const luapool_future *job,
                                  struct failure **failure) {
    if (likely(runner->context)) return runner->context;
    atomic_store(&runner->deadline, NANOS_NEVER); /* a time limit does not cover `init` */
    if (runner->guest) runner->context = take_spare(pool_of(runner));
    if (!runner->context) runner->context = build_state(runner, job, failure);
    return runner->context;
}

/* ---- Running ---- */

static bool run_once(struct runner *runner, const luapool_future *job, struct run *run) {
    if (unlikely(!runner->context)) run->has_function = false;
    struct state *state = ensure_state(runner, job, &run->failure);
    if (unlikely(!state)) return false;
    runner_start_clock(runner);
    return state_run(state, runner, run);
}

static bool run_chunk(struct runner *runner, luapool_future *job, struct run *run) {
    struct chunk *chunk = job->chunk;
    run->call = &chunk->function->message;
    run->more = job->call.data;
    bool succeeded = true;
    for (lua_Integer done = 0; done < chunk->count;) {
        run->index = chunk->first + done;
        succeeded = run_once(runner, job, run) && !runner_cancelled(runner);
        if (!succeeded) break;
        poke(&chunk->done, ++done);
        reset_state(runner);
        if (!chunk->budget) continue;
        chunk->ticks = os_ticks() - runner->started_at;
        if (done == 1) chunk->first_ticks = chunk->ticks;
        bool too_long = chunk->ticks > chunk->budget && chunk->ticks > chunk->first_ticks * SETUP_SHARE;
        if (too_long || job->results.size > CHUNK_RESULT_BYTES) break;
    }
    if (runner->context) state_forget_function(runner->context);
    return succeeded;
}

static void run_lua(struct runner *runner, luapool_future *job) {
    const struct schedule *schedule = job->task.schedule;
    struct run run = {.name = job->name,
                      .environment =
                          job->environment ? job->environment : pool_of(runner)->config.environment,
                      .call = &job->call};
    if (!job->task.detached && !(schedule && schedule->period)) run.results = &job->results;
    if (schedule && schedule->parent) run.more = ((luapool_future *)schedule->parent)->results.data;
    unlikely(job->chunk) ? run_chunk(runner, job, &run) : run_once(runner, job, &run);
    runner->run_ticks = os_ticks() - runner->started_at + 1;
    if (!schedule) job_drop_call(job);
    if (unlikely(run.failure)) job_set_failure(job, run.failure);
    if (unlikely(job->results.size > LARGE_RESULT)) pool_of(runner)->config.result_bytes += job->results.size;
    if (runner->context && unlikely(state_reset_is_urgent(runner->context))) reset_state(runner);
}

static void prestart(struct runner *runner, luapool_future *job) {
    struct failure *failure = NULL;
    poke(&job->task.moment, os_ticks());
    if (!pool_of(runner)->runs_lua || ensure_state(runner, job, &failure)) return;
    if (!runner_cancelled(runner))
        report(&pool_of(runner)->config.host, "%s: %s", runner->pool->settings.name, failure->message);
    counted_release(failure);
}

static void tell_host(struct runner *runner, const luapool_future *job, double start, int64_t start_ticks) {
    if (runner->started_at != start_ticks) /* it was moved past the building of a state */
        start += (double)(runner->started_at - start_ticks) * os_tick_seconds();
    luapool_pool *pool = pool_of(runner);
    luapool_task_status status = task_status(&job->task);
    luapool_task_event event = {.pool = pool->config.pool_name,
                                .task = job->name,
                                .pool_id = pool->id,
                                .worker = runner->worker_id,
                                .start = start,
                                .end = luapool_now(),
                                .queued = pool_waiting(&pool->pool),
                                .status = status > LUAPOOL_RUNNING ? status
                                          : job->failure           ? LUAPOOL_FAILED
                                                                   : LUAPOOL_DONE};
    pool->config.host.on_task(&event, pool->config.host.data);
}

static bool run(struct runner *runner, struct task *task) {
    luapool_future *job = (luapool_future *)task;
    bool observed = pool_of(runner)->config.host.on_task && !task->silent;
    double start = unlikely(observed) ? luapool_now() : 0;
    int64_t start_ticks = runner->started_at;
    if (job->task.kind == JOB_C) {
        runner_start_clock(runner);
        void *result = job->function(job->argument);
        if (!task->schedule || !task->schedule->period) job->argument = result;
    } else {
        (job->task.kind == JOB_PRESTART ? prestart : run_lua)(runner, job);
    }
    if (unlikely(observed)) tell_host(runner, job, start, start_ticks);
    return !job->failure;
}

/* What a settled task needs no more, wherever it ended. */
static void drop_task(struct task *task) {
    struct schedule *schedule = task->schedule;
    job_drop_call((luapool_future *)task);
    if (likely(!schedule)) return;
    if (schedule->period) notice_failure((luapool_future *)task, false);
    if (task_reason(task) != REASON_NONE) return; /* it may still be listening to its parent */
    task_release(schedule->parent);
    schedule->parent = NULL;
}

static void after_run(struct runner *runner) {
    reset_state(runner);
    if (unlikely(runner->guest) && runner->context) {
        return_spare(pool_of(runner), runner->context);
        runner->context = NULL;
    }
}

static bool wants_signal(const struct task *task) { return task->kind != JOB_C; }

/* ---- Threads ---- */

static void worker_start(struct runner *runner) {
    luapool_pool *pool = pool_of(runner);
    const luapool_host *host = &pool->config.host;
    if (pool->nice && !os_thread_nice(pool->nice) && !atomic_exchange(&pool->warned_of_nice, true))
        report(host, "%s: not permitted to set `nice` to %d; the workers keep their priority",
               pool->config.pool_name, pool->nice);
    if (host->thread_start) host->thread_start(runner->worker_id, host->data);
}

static void worker_idle(struct runner *runner) {
    if (runner->context && !state_tidy(runner->context, runner)) close_state(runner);
}

static void worker_stop(struct runner *runner) {
    const luapool_host *host = &pool_of(runner)->config.host;
    close_state(runner);
    if (host->thread_stop) host->thread_stop(runner->worker_id, host->data);
}

/* It must run even if `init` is what failed, so its state has none of the pool's hooks. */
static void run_terminated_hook(luapool_pool *pool) {
    const struct state_config *shared = &pool->config;
    struct state_config config = {.pool_name = shared->pool_name,
                                  .host = shared->host,
                                  .open_module = shared->open_module,
                                  .reset = LUAPOOL_RESET_FRESH,
                                  .keep = shared->keep,
                                  .memory_limit = shared->memory_limit,
                                  .environment = shared->environment};
    struct runner runner = {.pool = &pool->pool, .outer = this_thread.runner};
    struct run run = {.name = "terminated", .call = &pool->terminated};
    this_thread.runner = &runner;
    struct state *state = state_open(&config, &runner, &run.failure);
    if (state) state_run(state, &runner, &run);
    state_close(state);
    this_thread.runner = runner.outer;
    if (run.failure)
        report(&config.host, "%s: the `terminated` hook failed: %s", config.pool_name, run.failure->message);
    counted_release(run.failure);
}

static void terminated(struct pool *executor) {
    luapool_pool *pool = (luapool_pool *)executor;
    const luapool_host *host = &pool->config.host;
    lock_acquire(&pool->lock);
    pool->spares_closed = true;
    lock_release(&pool->lock);
    for (struct state *state; (state = take_spare(pool));) state_close(state);
    if (pool->terminated.size > 0) run_terminated_hook(pool);
    message_clear(&pool->terminated);
    notice_drops(pool);
    if (!host->on_terminated) return;
    luapool_stats stats;
    luapool_pool_stats(pool, &stats);
    host->on_terminated(pool->config.pool_name, pool->id, &stats, host->data);
}

const struct driver host_driver = {.run = run,
                                   .after_run = after_run,
                                   .wants_signal = wants_signal,
                                   .worker_start = worker_start,
                                   .worker_idle = worker_idle,
                                   .worker_stop = worker_stop,
                                   .drop_task = drop_task,
                                   .destroy_task = job_destroy,
                                   .terminated = terminated,
                                   .destroy_pool = pool_destroy};

/* ---- Inside a task ---- */

int luapool_worker_id(void) { return this_thread.runner ? this_thread.runner->worker_id : -1; }

bool luapool_cancelled(void) { return runner_cancelled(this_thread.runner); }

luapool_status luapool_fail(const char *message) {
    luapool_future *job = this_thread.runner ? (luapool_future *)peek(&this_thread.runner->task) : NULL;
    if (!message || !job || job->task.kind != JOB_C)
        return fail_with(LUAPOOL_INVALID, "luapool_fail needs a C task and a message");
    if (!job->failure) job_set_failure(job, failure_new(message, strlen(message), NULL));
    return LUAPOOL_OK;
}
