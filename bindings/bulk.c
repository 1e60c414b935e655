/* The C half of map and imap: one function, and chunks of items for it. */
#include "bindings.h"
#include "transfer/code.h"

#define BATCH_TYPE "luapool.batch"

enum { CHUNK_BYTES = 1 << 20 };

/* What the chunks of one call share. Its user values are the pool and the tasks' name. */
struct batch {
    struct shared_message *function;
    struct environment *environment;
    struct code *code;
    luapool_task_options options;
    double start; /* a delay puts off the whole call, once */
};

static int l_release_batch(lua_State *L) {
    struct batch *batch = luaL_checkudata(L, 1, BATCH_TYPE);
    counted_release(batch->function);
    counted_release(batch->environment);
    counted_release(batch->code);
    *batch = (struct batch){0};
    return 0;
}

static void check_bulk_options(lua_State *L, int table, luapool_task_options *options, bool lazy) {
    static const char *const extra[] = {"ordered", "chunk", "progress", NULL};
    if (!lazy && option_boolean(L, table, "ordered", -1) >= 0)
        luaL_error(L, "option 'ordered' is for imap; map always keeps the order");
    read_task_options(L, table, options, lazy ? extra : extra + 1);
    if (options->every > 0 || options->between > 0)
        luaL_error(L, "options 'every' and 'between' make no sense for a map");
    option_integer(L, table, "chunk", 1, 0);
    option_boolean(L, table, "ordered", true);
    int type = lua_getfield(L, table, "progress");
    if (type != LUA_TNIL && type != LUA_TBOOLEAN && !is_callable(L, -1))
        luaL_error(L, "option 'progress' must be true or a function, not a %s", lua_typename(L, type));
}

/* (pool, fn, options, lazy) -> batch */
static int l_batch(lua_State *L) {
    struct context *context = context_of(L);
    luapool_pool *pool = check_pool(L, 1);
    luapool_task_options options;
    check_bulk_options(L, 3, &options, lua_toboolean(L, 4));
    struct batch *batch = lua_newuserdatauv(L, sizeof *batch, 2);
    *batch = (struct batch){.options = options, .start = luapool_now() + options.delay};
    if (luaL_newmetatable(L, BATCH_TYPE)) {
        lua_pushcfunction(L, l_release_batch);
        lua_setfield(L, -2, "__gc");
    }
    lua_setmetatable(L, -2);
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, 1);
    batch->options.name = lua_pushstring(L, options.name);
    lua_setiuservalue(L, -2, 2);
    batch->function = shared_message_new();
    if (!batch->function) raise_no_memory(L);
    batch->environment = counted_retain(environment_capture(L, context->site));
    job_encode_call(L, context->site, pool, &batch->function->message, 2, 1, &batch->code, NULL);
    return 1;
}

/* (batch, items, position, index, count, budget, futures, key) -> future, count
 * Sends items[position] as item number `index`, and so on. With a budget in seconds, the chunk may take
 * fewer items than `count`, and may finish fewer than it took. The future is in futures[key] before it is
 * submitted, so that an interrupt cannot hide it from whoever cancels those. */
static int l_submit_chunk(lua_State *L) {
    struct context *context = context_of(L);
    struct batch *batch = luaL_checkudata(L, 1, BATCH_TYPE);
    if (batch->options.delay > 0) batch->options.delay = batch->start - luapool_now();
    lua_Integer position = luaL_checkinteger(L, 3), count = luaL_checkinteger(L, 5);
    double budget = luaL_optnumber(L, 6, 0);
    luaL_argcheck(L, batch->function, 1, "released");
    lua_getiuservalue(L, 1, 1);
    luapool_future *job = push_job(L, context, check_pool(L, lua_gettop(L)), JOB_CHUNK, &batch->options);
    struct chunk *chunk = job->chunk;
    job->environment = counted_retain(batch->environment);
    job->code = counted_retain(batch->code);
    chunk->function = counted_retain(batch->function);
    chunk->first = luaL_checkinteger(L, 4);
    chunk->budget = (int64_t)(budget / os_tick_seconds());
    size_t borrowed = 0;
    struct encoding encoding = {.first = lua_gettop(L) + 1, .count = 1, .noun = "item"};
    for (; chunk->count < count && (budget == 0 || job->task.bytes < CHUNK_BYTES);
         chunk->count++, lua_pop(L, 1)) {
        lua_geti(L, 2, position + chunk->count);
        encoding.number = chunk->first + chunk->count;
        transfer_encode(L, context->site->transfer, &encoding, &job->call);
        borrowed += encoding.borrowed;
        job->task.bytes = job->call.size + borrowed;
    }
    record_future(L, 7, 8);
    struct wait wait = check_wait(L, context, 0);
    luapool_status status = submit_job(L, context, job, &wait);
    if (status != LUAPOOL_OK) return raise_rejection(L, job, status);
    return lua_pushinteger(L, chunk->count), 2;
}

static void push_item_error(lua_State *L, luapool_future *job, lua_Integer index) {
    push_error(L, job);
    lua_pushfstring(L, "item %I: ", index);
    raw_field(L, -2, "message");
    lua_concat(L, 2);
    raw_set_field(L, -2, "message");
    lua_pushinteger(L, index);
    raw_set_field(L, -2, "index");
}

/* (future, results, position) -> count, seconds, seconds of the first item, error or nil
 * Stores the results of a settled chunk from results[position] on. */
static int l_collect(lua_State *L) {
    struct context *context = context_of(L);
    luapool_future *job = check_future(L, 1);
    luaL_argcheck(L, job->chunk && task_settled(&job->task), 1, "not a settled chunk");
    luaL_checktype(L, 2, LUA_TTABLE);
    lua_Integer position = luaL_checkinteger(L, 3), done = peek(&job->chunk->done);
    bool finished = task_word(&job->task) & TASK_STOPPED; /* else its runner may still be writing */
    struct decoding decoding = {.next = finished ? job->results.data : NULL};
    for (lua_Integer i = 0; finished && i < done; i++) {
        transfer_decode(L, context->site->transfer, &decoding);
        lua_rawseti(L, 2, position + i);
    }
    if (finished) message_clear(&job->results);
    double tick = os_tick_seconds();
    lua_pushinteger(L, finished ? done : 0);
    lua_pushnumber(L, finished ? (double)job->chunk->ticks * tick : 0);
    lua_pushnumber(L, finished ? (double)job->chunk->first_ticks * tick : 0);
    if (task_status(&job->task) == LUAPOOL_DONE) return 3;
    push_item_error(L, job, job->chunk->first + (done < job->chunk->count ? done : done - 1));
    return 4;
}

static int l_is_share(lua_State *L) { return lua_pushboolean(L, handle_test(L, KIND_SHARE, 1) != NULL), 1; }

const luaL_Reg bulk_core[] = {
    {"is_share", l_is_share},         {"batch", l_batch},     {"release_batch", l_release_batch},
    {"submit_chunk", l_submit_chunk}, {"collect", l_collect}, {NULL, NULL}};
