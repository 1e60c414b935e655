#include "bindings.h"

enum { SMALLEST_ROSTER = 64, LARGEST_KEPT = 1 << 16 };

void roster_open(lua_State *L, struct context *context) { context->roster.futures = register_table(L, "v"); }

static luapool_future *vacate(struct roster *roster, uint32_t index) {
    luapool_future *job = roster->entries[index].job;
    roster->entries[index] = (struct roster_entry){.next = roster->first_free};
    roster->first_free = index;
    roster->live--;
    return job;
}

static void forget_entries(struct roster *roster) {
    free(roster->entries);
    *roster = (struct roster){.futures = roster->futures, .sweep_is_due = roster->sweep_is_due};
}

void roster_close(struct context *context) {
    struct roster *roster = &context->roster;
    for (uint32_t i = 1; i <= roster->used; i++)
        if (roster->entries[i].handle) luapool_future_release(vacate(roster, i));
    forget_entries(roster);
}

static void schedule_sweep(lua_State *L, struct context *context);

static int l_sweep(lua_State *L) {
    struct context *context = *(struct context **)lua_touserdata(L, 1);
    struct roster *roster = &context->roster;
    roster->sweep_is_due = false;
    push_registered(L, roster->futures);
    for (uint32_t i = 1; i <= roster->used; i++) {
        struct roster_entry *entry = &roster->entries[i];
        if (!entry->handle) continue;
        bool missed_before = entry->missing;
        entry->missing = lua_rawgeti(L, 2, i) == LUA_TNIL;
        lua_pop(L, 1);
        if (entry->missing && missed_before)
            luapool_future_release(vacate(roster, i));
        else if (entry->missing && entry->job)
            notice_if_last_holder(entry->job);
    }
    site_prune_pins(L, context->site);
    if (roster->live > 0 || context->site->pins_after_pruning > 0) {
        schedule_sweep(L, context);
    } else if (roster->capacity > LARGEST_KEPT) {
        forget_entries(roster);
        renew_table(L, roster->futures, "v");
    }
    return 0;
}

/* Leaves garbage whose finalizer sweeps. */
static void schedule_sweep(lua_State *L, struct context *context) {
    *(struct context **)lua_newuserdatauv(L, sizeof(struct context *), 0) = context;
    if (context->site->state) state_note_handle(context->site->state);
    set_finalizer(L, l_sweep);
    lua_pop(L, 1);
    context->roster.sweep_is_due = true;
}

static uint32_t add_entry(lua_State *L, struct roster *roster) {
    if (roster->used + 1 >= roster->capacity) {
        uint32_t capacity = roster->capacity ? roster->capacity * 2 : SMALLEST_ROSTER;
        struct roster_entry *entries = capacity ? realloc(roster->entries, capacity * sizeof *entries) : NULL;
        if (!entries) raise_no_memory(L);
        roster->entries = entries;
        roster->capacity = capacity;
    }
    roster->entries[++roster->used] = (struct roster_entry){0};
    return roster->used;
}

/* The future is on top. Nothing here lets the collector run between taking the entry and filling it. */
static inline void enrol(lua_State *L, struct future_handle *future) {
    struct context *context = future->handle.context;
    struct roster *roster = &context->roster;
    if (unlikely(context->closed)) luaL_error(L, "the state is closing");
    if (unlikely(!roster->sweep_is_due)) schedule_sweep(L, context);
    if (unlikely(!roster->first_free)) roster->first_free = add_entry(L, roster);
    uint32_t index = roster->first_free;
    push_registered(L, roster->futures);
    lua_pushvalue(L, -2);
    lua_rawseti(L, -2, index);
    lua_pop(L, 1);
    roster->first_free = roster->entries[index].next;
    uint32_t *earlier = &roster->newest[roster->filled++ % ROSTER_AHEAD];
    if (*earlier && roster->entries[*earlier].handle) roster->entries[*earlier].next = index;
    roster->entries[index] = (struct roster_entry){.handle = &future->handle};
    *earlier = future->entry = index;
    roster->live++;
}

struct future_handle *future_new(lua_State *L, struct context *context) {
    struct future_handle *future = lua_newuserdatauv(L, sizeof *future, 0);
    *future = (struct future_handle){.handle = {NULL, &future_class, context}};
    push_registered(L, context->metatables[KIND_FUTURE]);
    lua_setmetatable(L, -2);
    if (context->site->state) state_note_handle(context->site->state);
    enrol(L, future);
    return future;
}

luapool_future *future_empty(struct future_handle *future) {
    luapool_future *job = vacate(&future->handle.context->roster, future->entry);
    future->handle.object = NULL;
    future->entry = 0;
    return job;
}

bool future_shed_job(struct future_handle *future) {
    const luapool_future *job = future->handle.object;
    const struct context *context = future->handle.context;
    /* Futures are mostly read in the order that they were made, and a worker has a later one's lines. */
    const struct roster_entry *entries = context->roster.entries,
                              *later = &entries[entries[future->entry].next];
    task_prefetch_back(later != entries && later->job ? &later->job->task : &job->task);
    if (job->results.size > sizeof future->results || job->results.references_end || job->chunk) return false;
    memcpy(future->results, job->results.data, sizeof future->results);
    if (future->remembered || job_pool(job)->owner != context->id || job_has_own_name(job)) return true;
    future->pool_id = job_pool(job)->id;
    future->settled_at = peek(&job->task.moment);
    job_release_by_owner(future_empty(future), context->site->transfer);
    return true;
}

static int l_restore_job(lua_State *L) {
    struct future_handle *future = lua_touserdata(L, 1);
    luapool_pool *pool = tenancy_find_pool(L, future->handle.context, future->pool_id);
    future_fill(future, job_new_done(pool, future->results, sizeof future->results));
    luapool_future *job = future->handle.object;
    if (!job) raise_no_memory(L);
    poke(&job->task.moment, future->settled_at);
    return 0;
}

luapool_future *check_future(lua_State *L, int index) {
    struct future_handle *future = (struct future_handle *)handle_test(L, KIND_FUTURE, index);
    luapool_future *job = future ? future_job(future) : NULL;
    if (likely(job)) { /* a finalizer may have brought it back, and the weak table does not know */
        struct roster *roster = &future->handle.context->roster;
        push_registered(L, roster->futures);
        lua_pushvalue(L, index);
        lua_rawseti(L, -2, future->entry);
        return lua_pop(L, 1), job;
    }
    if (!future || future->entry || !future->pool_id) handle_refuse(L, KIND_FUTURE, index);
    lua_pushcfunction(L, l_restore_job);
    lua_pushvalue(L, index);
    enrol(L, future);
    if (lua_pcall(L, 1, 0, 0) != LUA_OK) {
        future_empty(future);
        lua_error(L);
    }
    return future->handle.object;
}
