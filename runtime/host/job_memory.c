/* malloc and free were an eighth of a submitter's work, and would let two jobs share a cache line. */
#include "host/host.h"

/* The last three are parts of task.slack. */
enum { MOST_CACHED = OS_ADDRESS_SANITIZER ? 0 : 4096, SKIPPED = 0x3F, ROOMY = 0x40, REUSABLE = 0x80 };

static luapool_future **next_cached(luapool_future *job) { return (luapool_future **)&job->task.listeners; }

luapool_future *job_allocate(luapool_pool *pool, size_t extra, uint8_t *slack) {
    luapool_future *job = NULL, *next = NULL;
    bool reusable = extra <= sizeof(struct schedule), roomy = extra > 0;
    if (likely(reusable && !pool_forked(&pool->pool))) {
        lock_acquire(&pool->cache_lock);
        job = pool->cached_jobs[roomy];
        if (likely(job)) {
            next = pool->cached_jobs[roomy] = *next_cached(job);
            pool->cached_count--;
        }
        lock_release(&pool->cache_lock);
    }
    /* A worker has had the next one's lines; they can come back while this one is being filled. */
    for (size_t offset = 0; next && offset < sizeof *job; offset += OS_CACHE_LINE)
        os_prefetch_for_write((char *)next + offset);
    if (likely(job)) return *slack = job->task.slack, job;
    if (reusable && roomy) extra = sizeof(struct schedule);
    char *memory = malloc(sizeof *job + extra + OS_CACHE_LINE - _Alignof(max_align_t));
    size_t skipped = -(uintptr_t)memory % OS_CACHE_LINE;
    *slack = (uint8_t)(skipped | (roomy ? ROOMY : 0) | (reusable ? REUSABLE : 0));
    return memory ? (void *)(memory + skipped) : NULL;
}

static void release_memory(luapool_future *job) { free((char *)job - (job->task.slack & SKIPPED)); }

void job_free(luapool_future *job) {
    luapool_pool *pool = job_pool(job);
    bool kept = (job->task.slack & REUSABLE) && !pool_forked(&pool->pool);
    if (likely(kept)) {
        lock_acquire(&pool->cache_lock);
        kept = pool->cached_count + 1 <= MOST_CACHED;
        if (likely(kept)) {
            luapool_future **list = &pool->cached_jobs[(job->task.slack & ROOMY) != 0];
            *next_cached(job) = *list;
            *list = job;
            pool->cached_count++;
        }
        lock_release(&pool->cache_lock);
    }
    if (unlikely(!kept)) release_memory(job);
}

void jobs_free_cached(luapool_pool *pool) {
    for (int i = 0; i < 2; i++)
        for (luapool_future *job; (job = pool->cached_jobs[i]); release_memory(job))
            pool->cached_jobs[i] = *next_cached(job);
}
