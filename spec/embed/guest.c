/* Being a good guest: several hosts in one process, and nothing left behind. */
#include <dirent.h>
#include <malloc.h>

#include "harness.h"

static void set_identity(lua_State *L, void *number) {
    lua_pushinteger(L, *(int *)number);
    lua_setglobal(L, "HOST");
}

/* Uses a state, pools of both origins, the timer, an interrupt and descriptors, then closes everything. */
static void live_once(int number) {
    luapool_options options = sized(2);
    options.host.open_state = set_identity;
    options.host.data = &number;
    luapool_pool *pool = open_pool(options);
    lua_State *L = open_host();
    int descriptor;
    OK(luapool_pool_fd(pool, &descriptor));
    luapool_set_defaults(L, &options);
    RUN(L, "own = luapool.new(); own:fd();"
           "assert(not own:submit({ time_limit = 0.001 }, function() while true do end end):try());"
           "own:submit(function() return HOST end):on_done(function() end);"
           "return own:submit(function() return HOST end):get()");
    EQUAL(lua_tointeger(L, -1), number);
    EQUAL(integer_of(submit_returned(pool, L, "return function() return HOST end")), number);
    EQUAL(integer_of(evaluate(pool, "return HOST")), number);
    lua_close(L);
    finish(pool);
}

static void *live_often(void *number) {
    for (int i = 0; i < 5; i++) live_once(*(int *)number);
    return NULL;
}

static void on_four_threads(void *(*body)(void *number)) {
    pthread_t threads[4];
    int numbers[] = {1, 2, 3, 4};
    for (int i = 0; i < 4; i++) EQUAL(pthread_create(&threads[i], NULL, body, &numbers[i]), 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

TEST("keeps apart the states and pools of hosts on different threads") { on_four_threads(live_often); }

static luapool_pool *common;

static void *use_common_pool(void *number) {
    lua_State *L = open_host();
    set_identity(L, number);
    luapool_pool_push(L, common);
    lua_setglobal(L, "pool");
    RUN(L, "local total = 0;"
           "for i = 1, 50 do"
           "  pool:submit(function() return HOST end):on_done(function(f) total = total + f:get() end) "
           "end "
           "for _ = 1, 50 do assert(pool:submit(function() return HOST end):get() == HOST) end "
           "while total < 50 * HOST do pool:poll(); luapool.sleep(0.001) end "
           "assert(total == 50 * HOST)");
    lua_close(L);
    return NULL;
}

TEST("shares one pool among the states of several threads") {
    common = open_pool(sized(2));
    on_four_threads(use_common_pool);
    finish(common);
}

static int count_entries(const char *path) {
    DIR *folder = opendir(path);
    int count = 0;
    CHECK(folder);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static void *count_threads(void *count) {
    *(int *)count = count_entries("/proc/self/task");
    return NULL;
}

/* The threads of this process, with any that a sanitizer starts beside the first of ours. */
static int resting_threads(void) {
    pthread_t thread;
    int count;
    EQUAL(pthread_create(&thread, NULL, count_threads, &count), 0);
    pthread_join(thread, NULL);
    return count - 1;
}

/* Under a sanitizer malloc's figures stay at zero; AddressSanitizer looks for leaks at exit instead. */
TEST("leaves no memory, descriptor or thread behind when opened and closed repeatedly") {
    enum { ROUNDS = 60, CACHED_BY_MALLOC = 256 << 10 };
    mallopt(M_ARENA_MAX, 1);
    int threads = resting_threads(), descriptors = count_entries("/proc/self/fd");
    live_often(&threads);
    size_t bytes = mallinfo2().uordblks;
    for (int i = 0; i < ROUNDS; i++) live_once(i);
    EQUAL(count_entries("/proc/self/fd"), descriptors);
    EVENTUALLY(count_entries("/proc/self/task") == threads);
    CHECK(mallinfo2().uordblks <= bytes + CACHED_BY_MALLOC);
}

TEST("ends the threads of pools that were only released") {
    int threads = resting_threads();
    for (int i = 0; i < 20; i++) {
        luapool_pool *pool = open_pool(sized(2));
        luapool_future_release(evaluate(pool, "return 1"));
        luapool_pool_release(pool);
    }
    EVENTUALLY(count_entries("/proc/self/task") == threads);
}
