/* malloc and free were an eighth of a submitter's work, and would let two jobs share a cache line. */
#include "host/host.h"

enum { MOST_CACHED = OS_ADDRESS_SANITIZER ? 0 : 4096, REUSABLE = 0x80 };

static luapool_future **next_cached(luapool_future *job) { return (luapool_future **)&job->task.listeners; }

luapool_future *job_allocate(luapool_pool *pool, size_t extra, uint8_t *slack) {
    luapool_future *job = NULL, *next = NULL;
    if (likely(extra == 0 && !pool_forked(&pool->pool))) {
        lock_acquire(&pool->cache_lock);
        job = pool->cached_jobs;
        if (likely(job)) {
            next = pool->cached_jobs = *next_cached(job);
            pool->cached_count--;
        }
        lock_release(&pool->cache_lock);
    }
    /* A worker has had the next one's lines; they can come back while this one is being filled. */
    for (size_t offset = 0; next && offset < sizeof *job; offset += OS_CACHE_LINE)
        os_prefetch_for_write((char *)next + offset);
    if (likely(job)) return *slack = job->task.slack, job;
    char *memory = malloc(sizeof *job + extra + OS_CACHE_LINE - _Alignof(max_align_t));
    size_t skipped = -(uintptr_t)memory % OS_CACHE_LINE;
    *slack = (uint8_t)(skipped | (extra ? 0 : REUSABLE));
    return memory ? (void *)(memory + skipped) : NULL;
}

static void release_memory(luapool_future *job) { free((char *)job - (job->task.slack & ~REUSABLE)); }

void job_free(luapool_future *job) {
    luapool_pool *pool = job_pool(job);
    bool kept = (job->task.slack & REUSABLE) && !pool_forked(&pool->pool);
    if (likely(kept)) {
        lock_acquire(&pool->cache_lock);
        kept = pool->cached_count + 1 <= MOST_CACHED;
        if (likely(kept)) {
            *next_cached(job) = pool->cached_jobs;
            pool->cached_jobs = job;
            pool->cached_count++;
        }
        lock_release(&pool->cache_lock);
    }
    if (unlikely(!kept)) release_memory(job);
}

void jobs_free_cached(luapool_pool *pool) {
    for (luapool_future *job; (job = pool->cached_jobs); release_memory(job))
        pool->cached_jobs = *next_cached(job);
}
