/* Where jobs live. malloc and free were an eighth of a submitter's work, and would let two jobs share a
 * cache line. The jobs that are out of the pool's pages hold one reference to the pool between them. */
#include "host/host.h"

#define LINES(bytes) (((bytes) + OS_CACHE_LINE - 1) / OS_CACHE_LINE)

enum {
    PLAIN_LINES = LINES(sizeof(luapool_future)),
    ROOMY_LINES = LINES(sizeof(luapool_future) + sizeof(struct schedule)),
    MOST_KEPT = 4096,
};

/* ---- The pool's pages, for any thread ---- */

static luapool_future *take_out(luapool_pool *pool, size_t lines) {
    size_t size = lines * OS_CACHE_LINE;
    bool forked = pool_forked(&pool->pool), paged = size <= PAGES_LARGEST && !forked;
    luapool_future *job = paged ? NULL : aligned_alloc(OS_CACHE_LINE, size);
    if (likely(!forked)) {
        lock_acquire(&pool->pages_lock);
        if (likely(paged)) job = pages_take(&pool->pages, size);
        /* A worker may have the next one's lines; they can come back while this one is being filled. */
        if (likely(paged)) task_prefetch_back(pages_next(&pool->pages, size));
        if (job && pool->jobs_out++ == 0) pool_retain(&pool->pool);
        lock_release(&pool->pages_lock);
    }
    if (job) job->task.lines = paged ? (uint8_t)lines : 0;
    return job;
}

static void give_back(luapool_pool *pool, luapool_future *job) {
    size_t size = (size_t)job->task.lines * OS_CACHE_LINE;
    if (unlikely(size == 0)) free(job);
    if (unlikely(pool_forked(&pool->pool))) return;
    lock_acquire(&pool->pages_lock);
    if (likely(size > 0)) pages_return(&pool->pages, job, size);
    bool was_last = --pool->jobs_out == 0;
    lock_release(&pool->pages_lock);
    if (was_last) pool_release(&pool->pool);
}

/* ---- In front of those, the jobs that the pool's owner keeps ---- */

static luapool_future **next_kept(luapool_future *job) { return (luapool_future **)&job->task.listeners; }

static luapool_future *take_kept(luapool_pool *pool, bool roomy) {
    luapool_future *job = pool->kept_jobs[roomy];
    if (unlikely(!job)) return NULL;
    pool->kept_jobs[roomy] = *next_kept(job);
    pool->kept_count--;
    task_prefetch_back((const struct task *)pool->kept_jobs[roomy]);
    return job;
}

luapool_future *job_allocate(luapool_pool *pool, size_t extra, bool by_owner) {
    if (unlikely(extra > sizeof(struct schedule)))
        return take_out(pool, LINES(sizeof(luapool_future) + extra));
    luapool_future *job = by_owner ? take_kept(pool, extra > 0) : NULL;
    return job ? job : take_out(pool, extra > 0 ? ROOMY_LINES : PLAIN_LINES);
}

void job_free(luapool_future *job, bool by_owner) {
    luapool_pool *pool = job_pool(job);
    bool roomy = job->task.lines == ROOMY_LINES;
    if (!by_owner || (!roomy && job->task.lines != PLAIN_LINES) || pool->kept_count == MOST_KEPT ||
        peek(&pool->pool.state) != LUAPOOL_POOL_RUNNING) {
        give_back(pool, job);
        return;
    }
    *next_kept(job) = pool->kept_jobs[roomy];
    pool->kept_jobs[roomy] = job;
    pool->kept_count++;
}

void jobs_leave_owner(luapool_pool *pool) {
    for (int roomy = 0; roomy < 2; roomy++)
        for (luapool_future *job; (job = take_kept(pool, roomy));) give_back(pool, job);
}
