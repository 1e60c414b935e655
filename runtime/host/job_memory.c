/* malloc and free were an eighth of a submitter's work, and would let two jobs share a cache line.
 *
 * The jobs that are out of the pool's cache, those in the owner's included, hold one reference to the pool
 * between them. */
#include "host/host.h"

/* The last three are parts of task.slack. */
enum { MOST_CACHED = OS_ADDRESS_SANITIZER ? 0 : 4096, SKIPPED = 0x3F, ROOMY = 0x40, REUSABLE = 0x80 };

static luapool_future **next_cached(luapool_future *job) { return (luapool_future **)&job->task.listeners; }

static inline luapool_future *cache_take(struct job_cache *cache, bool roomy) {
    luapool_future *job = cache->jobs[roomy];
    if (unlikely(!job)) return NULL;
    cache->jobs[roomy] = *next_cached(job);
    cache->count--;
    /* A worker may have the next one's lines; they can come back while this one is being filled. */
    if (likely(cache->jobs[roomy])) task_prefetch_back(&cache->jobs[roomy]->task);
    return job;
}

static inline bool cache_put(struct job_cache *cache, luapool_future *job) {
    if (unlikely(!(job->task.slack & REUSABLE) || cache->count + 1 > MOST_CACHED)) return false;
    luapool_future **list = &cache->jobs[(job->task.slack & ROOMY) != 0];
    *next_cached(job) = *list;
    *list = job;
    cache->count++;
    return true;
}

static void release_memory(luapool_future *job) { free((char *)job - (job->task.slack & SKIPPED)); }

/* `job` is NULL for one that could not be allocated. */
static void give_back(luapool_pool *pool, luapool_future *job) {
    bool kept = false, was_last = false;
    if (likely(!pool_forked(&pool->pool))) {
        lock_acquire(&pool->cache_lock);
        kept = job && cache_put(&pool->cache, job);
        was_last = --pool->jobs_out == 0;
        lock_release(&pool->cache_lock);
    }
    if (unlikely(job && !kept)) release_memory(job);
    if (was_last) pool_release(&pool->pool);
}

static luapool_future *take_out(luapool_pool *pool, size_t extra) {
    luapool_future *job = NULL;
    bool reusable = extra <= sizeof(struct schedule), roomy = extra > 0;
    if (likely(!pool_forked(&pool->pool))) {
        lock_acquire(&pool->cache_lock);
        if (likely(reusable)) job = cache_take(&pool->cache, roomy);
        if (pool->jobs_out++ == 0) pool_retain(&pool->pool);

        lock_release(&pool->cache_lock);
    }
    if (likely(job)) return job;
    if (reusable && roomy) extra = sizeof(struct schedule);
    char *memory = malloc(sizeof *job + extra + OS_CACHE_LINE - _Alignof(max_align_t));
    if (!memory) return give_back(pool, NULL), NULL;
    size_t skipped = -(uintptr_t)memory % OS_CACHE_LINE;
    job = (void *)(memory + skipped);
    job->task.slack = (uint8_t)(skipped | (roomy ? ROOMY : 0) | (reusable ? REUSABLE : 0));
    return job;
}

luapool_future *job_allocate(luapool_pool *pool, size_t extra, bool by_owner) {
    luapool_future *job =
        by_owner && extra <= sizeof(struct schedule) ? cache_take(&pool->owners_cache, extra > 0) : NULL;
    return likely(job) ? job : take_out(pool, extra);
}

void job_free(luapool_future *job, bool by_owner) {
    luapool_pool *pool = job_pool(job);

    if (!by_owner || peek(&pool->pool.state) != LUAPOOL_POOL_RUNNING || !cache_put(&pool->owners_cache, job))
        give_back(pool, job);
}

void jobs_leave_owner(luapool_pool *pool) {
    for (int roomy = 0; roomy < 2; roomy++)
        for (luapool_future *job; (job = cache_take(&pool->owners_cache, roomy));) give_back(pool, job);
}

void jobs_free_cached(luapool_pool *pool) {
    for (int roomy = 0; roomy < 2; roomy++)
        for (luapool_future *job; (job = cache_take(&pool->cache, roomy));) release_memory(job);
}
