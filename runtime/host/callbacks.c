/* Completion callbacks for C hosts: on the settling thread, or from a poll. */
#include "host/host.h"

struct callback {
    struct letter letter; /* on_done uses only its listener and task */
    luapool_callback function;
    void *data;
};

static void call_back(struct letter *letter) {
    struct callback *callback = container_of(letter, struct callback, letter);
    luapool_future *future = (luapool_future *)letter->task;
    callback->function(future, callback->data);
    free(callback);
    luapool_future_release(future);
}

static luapool_status new_callback(luapool_future *future, luapool_callback function, void *data,
                                   struct callback **callback) {
    if (!future || !function) return fail_with(LUAPOOL_INVALID, "the future or the callback is NULL");
    luapool_status status = pool_check(job_pool(future));
    if (status != LUAPOOL_OK) return status;
    *callback = malloc(sizeof **callback);
    if (!*callback) return fail_plainly(LUAPOOL_NO_MEMORY);
    **callback = (struct callback){{.task = &luapool_future_retain(future)->task}, function, data};
    return LUAPOOL_OK;
}

static void notify(struct listener *listener) { call_back(container_of(listener, struct letter, listener)); }

static void call_when_settled(struct letter *letter) {
    letter->listener = (struct listener){.notify = notify, .deferred = true};
    if (!task_listen(letter->task, &letter->listener)) call_back(letter);
}

luapool_status luapool_future_on_done(luapool_future *future, luapool_callback function, void *data) {
    struct callback *callback = NULL;
    luapool_status status = new_callback(future, function, data, &callback);
    if (callback) call_when_settled(&callback->letter);
    return status;
}

luapool_status luapool_future_on_poll(luapool_future *future, luapool_callback function, void *data) {
    luapool_pool *pool = future ? job_pool(future) : NULL;
    size_t handles = pool ? atomic_load(&pool->handles) : 1;
    while (pool && handles > 0 && !atomic_compare_exchange_weak(&pool->handles, &handles, handles + 1)) {
    }
    if (handles == 0)
        return fail_with(LUAPOOL_CLOSED, "the pool has been released, so nothing would poll it");
    struct callback *callback = NULL;
    luapool_status status = new_callback(future, function, data, &callback);
    if (callback) inbox_add(&job_pool(future)->inbox, &callback->letter, &future->task);
    luapool_pool_release(pool);
    return status;
}

void polling_abandon(luapool_pool *pool) { inbox_clear(&pool->inbox, call_when_settled); }

luapool_status luapool_pool_fd(luapool_pool *pool, int *fd) {
    luapool_status status =
        fd ? pool_check(pool) : fail_with(LUAPOOL_INVALID, "there is nowhere to put the descriptor");
    if (status != LUAPOOL_OK) return status;
    *fd = inbox_descriptor(&pool->inbox);
    return outcome(*fd < 0 ? LUAPOOL_NO_DESCRIPTOR : LUAPOOL_OK);
}

luapool_status luapool_pool_poll(luapool_pool *pool, int64_t *ran) {
    luapool_status status = pool_check(pool);
    int64_t count = 0, ready = status == LUAPOOL_OK ? (int64_t)inbox_ready(&pool->inbox) : 0;
    for (struct letter *letter;
         count < ready && inbox_take(&pool->inbox, &(struct wait){0}, &letter) == LUAPOOL_OK; count++)
        call_back(letter);
    if (ran) *ran = count;
    return status;
}
