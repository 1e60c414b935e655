/* Reports of what would otherwise pass in silence: failures that nobody read, dropped and abandoned work. */
#include <inttypes.h>
#include <stdio.h>

#include "host/host.h"

#define DROPS_SUMMED_FOR (5 * SECONDS)
#define EXIT_WAITS_FOR (5 * SECONDS)

static _Atomic int64_t unread_failures;
static OS_THREAD_LOCAL int own_reports; /* that this thread is in the middle of */

int64_t notices_unread_failures(void) { return unread_failures; }

void notice_drops(luapool_pool *pool) {
    lock_acquire(&pool->lock);
    int64_t count = pool->drops_unreported;
    pool->drops_unreported = 0;
    lock_release(&pool->lock);
    if (count > 0)
        report(&pool->config.host, "%s: %" PRId64 " more tasks from `execute` were rejected and dropped",
               pool->config.pool_name, count);
}

static void notice_drop(luapool_pool *pool, const luapool_error *error) {
    nanos now = os_now();
    lock_acquire(&pool->lock);
    bool first = pool->drops_reported_at == 0,
         due = first || now - pool->drops_reported_at >= DROPS_SUMMED_FOR;
    if (due) pool->drops_reported_at = now;
    pool->drops_unreported += !first;
    lock_release(&pool->lock);
    if (first)
        report(&pool->config.host, "%s: task '%s' was rejected and dropped: %s", pool->config.pool_name,
               error->task, error->message);
    else if (due)
        notice_drops(pool);
}

/* A failure that `next` passed on stays its origin's, which the followers keep alive. */
static bool is_unread_failure(const luapool_future *job) {
    unsigned word = task_word(&job->task);
    return !(word & TASK_READ) && task_origin(&job->task) == &job->task &&
           (word_status(word) == LUAPOOL_FAILED || word_status(word) == LUAPOOL_EXPIRED);
}

static void say_failure(luapool_future *job) {
    luapool_error error;
    const struct failure *failure = future_describe(job, &error);
    char text[2048];
    if (failure && strlen(failure->message) < failure->message_size) { /* it has a zero byte */
        size_t size = 0;
        for (size_t i = 0; i < failure->message_size && size < sizeof text - 5; i++)
            size +=
                (size_t)snprintf(text + size, 5, failure->message[i] ? "%c" : "\\x0%d", failure->message[i]);
        error.message = text;
    }
    bool periodic = job->task.schedule && job->task.schedule->period;
    if (task_flag(&job->task, TASK_REPORTED) & TASK_REPORTED) return;
    report(&job_pool(job)->config.host, "%s: %s '%s' %s%s: %s%s%s", job_pool(job)->config.pool_name,
           periodic ? "periodic task" : "task", error.task, task_status_names[error.kind],
           periodic             ? ", and will not run again"
           : job->task.detached ? ""
                                : ", and nobody read its future",
           error.message, error.traceback ? "\n" : "", error.traceback ? error.traceback : "");
}

void notice_failure(luapool_future *job, bool at_end) {
    luapool_pool *pool = job_pool(job);
    luapool_task_status status = task_status(&job->task);
    own_reports++;
    pool->failures_being_reported++;
    if (at_end && job->task.detached && status == LUAPOOL_REJECTED) {
        luapool_error error;
        future_describe(job, &error);
        notice_drop(pool, &error);
    }
    bool unread = at_end && is_unread_failure(job) && future_mark_read(job);
    if (unread) unread_failures++;
    if (at_end ? unread : status == LUAPOOL_FAILED || status == LUAPOOL_EXPIRED) say_failure(job);
    pool->failures_being_reported--;
    own_reports--;
}

/* The process must not end in the middle of another thread's report. Not for ever, because a host's `log`
 * may need a lock that this thread holds; and not at all if `log` itself is exiting. */
static void await_reports(const luapool_pool *pool) {
    nanos deadline = os_now() + EXIT_WAITS_FOR;
    while (pool->failures_being_reported > 0 && own_reports == 0 && os_now() < deadline)
        thread_park(os_now() + MILLISECONDS);
}

void notice_if_last_holder(luapool_future *job) {
    if (task_has_one_holder(&job->task) && is_unread_failure(job) && !pool_forked(job->task.pool))
        notice_failure(job, false);
}

/* ---- Work in progress ---- */

struct names {
    char text[400];
    size_t size;
    int64_t count;
};

static void add_name(struct task *task, void *context) {
    struct names *names = context;
    if (task->silent || task_settled(task) || ++names->count > 5 || names->size >= sizeof names->text) return;
    names->size += (size_t)snprintf(names->text + names->size, sizeof names->text - names->size, "%s'%s'",
                                    names->size ? ", " : "; running: ", ((luapool_future *)task)->name);
}

static void notice_unfinished(luapool_pool *pool, const char *what) {
    luapool_stats stats;
    struct names names = {.size = 0};
    pool_stats(&pool->pool, &stats);
    pool_each_running(&pool->pool, add_name, &names);
    int64_t count =
        stats.submitted - stats.done - stats.failed - stats.cancelled - stats.rejected - stats.expired;
    if (count == 0) return;
    report(&pool->config.host,
           "%s: %s %" PRId64 " unfinished task%s (%" PRId64 " queued, %" PRId64 " scheduled%s)",
           pool->config.pool_name, what, count, count == 1 ? "" : "s", stats.queued, stats.scheduled,
           names.text);
}

void notice_waiting(luapool_pool *pool) {
    notice_unfinished(pool, "the state is closing, and still waiting for");
}

static void notice_imposed(luapool_pool *pool, luapool_task_status status) {
    int64_t unread = pool_imposed(&pool->pool, status);
    unread -= pool->imposed_read[status];
    if (unread <= 0) return;
    unread_failures += unread;
    report(&pool->config.host, "%s: %" PRId64 " task%s %s, and nobody read that", pool->config.pool_name,
           unread, unread == 1 ? "" : "s", task_status_names[status]);
}

void notice_abandoned(luapool_pool *pool) {
    notice_unfinished(pool, "the program is exiting, and has abandoned");
    notice_drops(pool);
    lock_acquire(&pool->lock);
    list_each(link, &pool->failed) {
        luapool_future *job = container_of(link, luapool_future, failed);
        if (is_unread_failure(job)) notice_failure(job, true);
    }
    lock_release(&pool->lock);
    notice_imposed(pool, LUAPOOL_FAILED);
    notice_imposed(pool, LUAPOOL_EXPIRED);
    await_reports(pool);
}

void notice_stop(luapool_pool *pool, const char *why) {
    int64_t count = pool_cancel_all(&pool->pool, true, NULL, NULL);
    if (count > 0)
        report(&pool->config.host, "%s: cancelled %" PRId64 " task%s because %s", pool->config.pool_name,
               count, count == 1 ? "" : "s", why);
}
