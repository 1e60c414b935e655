/* Futures in order of completion, each with a tag: for the combinators, and for callbacks. */
#include "bindings.h"

#define INBOX_TYPE "luapool.inbox"

void *inbox_push_new(lua_State *L, size_t size) {
    struct inbox *inbox = lua_newuserdatauv(L, size, 1);
    inbox_init(inbox);
    lua_newtable(L);
    lua_setiuservalue(L, -2, 1);
    return inbox;
}

static void free_letter(struct letter *letter) {
    luapool_future_release((luapool_future *)letter->task);
    free(letter);
}

void inbox_discard(struct inbox *inbox) { inbox_clear(inbox, free_letter); }

static int l_label(lua_State *L) { return lua_rawset(L, 1), 0; }

void inbox_add_future(lua_State *L, struct context *context, int inbox, int future, int tag) {
    luapool_future *job = check_future(L, future);
    check_not_forked(L, job->task.pool);
    handle_remember(L, context, future);
    struct letter *letter = malloc(sizeof *letter);
    if (!letter) raise_no_memory(L);
    lua_pushcfunction(L, l_label);
    lua_getiuservalue(L, inbox, 1);
    lua_pushlightuserdata(L, letter);
    lua_pushvalue(L, tag);
    if (lua_pcall(L, 3, 0, 0) != LUA_OK) {
        free(letter);
        lua_error(L);
    } else {
        inbox_add(lua_touserdata(L, inbox), letter, &luapool_future_retain(job)->task);
    }
}

luapool_status inbox_push_next(lua_State *L, struct context *context, int inbox, const struct wait *wait) {
    struct future_handle *carrier =
        future_new(L, context); /* first: nothing may raise with the letter in hand */
    int top = lua_gettop(L);
    struct letter *letter;
    luapool_status status;
    do status = inbox_take(lua_touserdata(L, inbox), wait, &letter);
    while (should_retry(L, context, status));
    if (status != LUAPOOL_OK) return future_empty(carrier), lua_pop(L, 1), status;
    future_fill(carrier, (luapool_future *)letter->task);
    lua_getiuservalue(L, inbox, 1);
    lua_rawgetp(L, top + 1, letter);
    lua_pushnil(L);
    lua_rawsetp(L, top + 1, letter);
    free(letter);
    handle_push(L, context, KIND_FUTURE, carrier->handle.object);
    luapool_future_release(future_empty(carrier));
    lua_rotate(L, top, 2);
    lua_pop(L, 2);
    return LUAPOOL_OK;
}

/* inbox:add(future, tag) */
static int l_add(lua_State *L) {
    luaL_checkudata(L, 1, INBOX_TYPE);
    return inbox_add_future(L, context_of(L), 1, 2, 3), 0;
}

/* inbox:take([timeout]) -> tag, future; or nothing if it is empty or the time is up */
static int l_take(lua_State *L) {
    luaL_checkudata(L, 1, INBOX_TYPE);
    struct wait wait = check_wait(L, context_of(L), 2);
    return inbox_push_next(L, context_of(L), 1, &wait) == LUAPOOL_OK ? 2 : 0;
}

static int l_discard(lua_State *L) { return inbox_discard(luaL_checkudata(L, 1, INBOX_TYPE)), 0; }

static int l_inbox(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"add", l_add}, {"take", l_take}, {"__close", l_discard}, {"__gc", l_discard}, {NULL, NULL}};
    struct context *context = context_of(L);
    inbox_push_new(L, sizeof(struct inbox));
    if (luaL_getmetatable(L, INBOX_TYPE) == LUA_TNIL) {
        lua_pop(L, 1);
        lua_newtable(L);
        add_functions(L, context, functions);
        lua_pushvalue(L, -1);
        lua_setfield(L, -2, "__index");
        lua_pushboolean(L, false);
        lua_setfield(L, -2, "__metatable");
        lua_pushvalue(L, -1);
        lua_setfield(L, LUA_REGISTRYINDEX, INBOX_TYPE);
    }
    lua_setmetatable(L, -2);
    return 1;
}

static int l_is_future(lua_State *L) { return lua_pushboolean(L, handle_test(L, KIND_FUTURE, 1) != NULL), 1; }

/* (future) -> a number that orders settled futures by when they settled; or nothing */
static int l_settled_at(lua_State *L) {
    const struct task *task = &check_future(L, 1)->task;
    return task_settled(task) ? (lua_pushinteger(L, peek(&task->moment)), 1) : 0;
}

/* (future, call): raises unless its pool is this state's */
static int l_check_owner(lua_State *L) {
    luapool_future *job = check_future(L, 1);
    return tenancy_push_inbox(L, context_of(L), job_pool(job), luaL_checkstring(L, 2)), 0;
}

const luaL_Reg inbox_core[] = {{"inbox", l_inbox},
                               {"is_future", l_is_future},
                               {"settled_at", l_settled_at},
                               {"check_owner", l_check_owner},
                               {NULL, NULL}};
