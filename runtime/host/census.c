#include "host/host.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct link pools = {&pools, &pools};

void census_each(void (*visit)(luapool_pool *pool, void *context), void *context) {
    pthread_mutex_lock(&lock);
    list_each(link, &pools) {
        luapool_pool *pool = container_of(link, luapool_pool, census);
        if (!pool_forked(&pool->pool)) visit(pool, context);
    }
    pthread_mutex_unlock(&lock);
}

static void visit_at_exit(luapool_pool *pool, void *context) {
    (void)context;
    notice_abandoned(pool);
    pool_disown_threads(&pool->pool);
}

static void at_exit(void) { census_each(visit_at_exit, NULL); }
static void before_fork(void) { pthread_mutex_lock(&lock); }
static void after_fork(void) { pthread_mutex_unlock(&lock); }

static void start(void) {
    atexit(at_exit);
    pthread_atfork(before_fork, after_fork, after_fork);
}

void census_add(luapool_pool *pool) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    pthread_mutex_lock(&lock);
    list_append(&pools, &pool->census);
    pthread_mutex_unlock(&lock);
}

void census_remove(luapool_pool *pool) {
    pthread_mutex_lock(&lock);
    list_remove(&pool->census);
    pthread_mutex_unlock(&lock);
}

static void retain_if_alive(luapool_pool *pool, void *context) {
    size_t references = peek(&pool->pool.references);
    if (!message_room(context, sizeof(luapool_pool *))) return;
    while (references > 0 &&
           !atomic_compare_exchange_weak(&pool->pool.references, &references, references + 1)) {
    }
    if (references > 0) message_append(context, (const void *)&pool, sizeof(luapool_pool *));
}

void census_stop_all(void) {
    struct message found = {0};
    census_each(retain_if_alive, &found);
    luapool_pool **all = (void *)found.data;
    for (size_t i = 0; i < found.size / sizeof(luapool_pool *); i++) {
        notice_stop(all[i], "the program is stopping");
        pool_release(&all[i]->pool);
    }
    message_clear(&found);
}
