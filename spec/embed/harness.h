/* What the C tests share. Each test runs in a process of its own, and passes by returning in silence. */
#ifndef HARNESS_H
#define HARNESS_H

#include <lauxlib.h>
#include <lua.h>
#include <lualib.h>
#include <luapool.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* How long a test waits for what must happen. It is reached only when the test is failing. */
#define PATIENCE 60.0
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* ---- Tests and checks ---- */

void test_register(const char *file, const char *name, void (*body)(void));

#define TEST(name) TEST_ON_LINE(name, __LINE__)
#define TEST_ON_LINE(name, line) TEST_NUMBERED(name, line)
#define TEST_NUMBERED(name, line)                                                                            \
    static void test_##line(void);                                                                           \
    __attribute__((constructor)) static void register_##line(void) {                                         \
        test_register(__FILE__, name, test_##line);                                                          \
    }                                                                                                        \
    static void test_##line(void)

__attribute__((format(printf, 3, 4))) _Noreturn void test_fail(const char *file, int line, const char *format,
                                                               ...);
void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected);
void check_text(const char *file, int line, const char *actual, const char *expected, bool whole);

#define CHECK(condition) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, "not true: %s", #condition))
#define EQUAL(actual, expected) check_equal(__FILE__, __LINE__, #actual, actual, expected)
#define SAME_TEXT(actual, expected) check_text(__FILE__, __LINE__, actual, expected, true)
#define CONTAINS(actual, part) check_text(__FILE__, __LINE__, actual, part, false)
#define OK(call) EQUAL(call, LUAPOOL_OK)
#define INVALID(call, cause) (EQUAL(call, LUAPOOL_INVALID), CONTAINS(luapool_last_error(), cause))

/* For what nothing signals, such as a count in the stats. */
#define EVENTUALLY(condition)                                                                                \
    for (double deadline = luapool_now() + PATIENCE; !(condition); pause_briefly())                          \
        if (luapool_now() > deadline) test_fail(__FILE__, __LINE__, "gave up waiting for %s", #condition)
void pause_briefly(void);

/* ---- Pools ---- */

/* The options of a pool of that many workers, which finds the modules in spec/embed/modules. */
luapool_options sized(int workers);
luapool_task_options task_defaults(void);
luapool_pool *open_pool(luapool_options options);
/* Closes and releases. */
void finish(luapool_pool *pool);
luapool_stats stats_of(luapool_pool *pool);

/* ---- C tasks ---- */

void *identity(void *argument);
/* Adds one to an atomic_int. */
void *increment(void *counter);
/* Fails with its argument as the message. */
void *fail_task(void *message);
void *until_cancelled(void *started);
luapool_future *submit(luapool_pool *pool, luapool_function function, void *argument);

sem_t *new_semaphore(void);
void await_post(sem_t *semaphore);

/* A task that holds a worker. */
struct gate {
    sem_t *started, *opened;
    luapool_future *future;
};
/* Returns once the task runs. */
void gate_occupy(struct gate *gate, luapool_pool *pool);
/* Lets the task return, waits for that, and releases its future. */
void gate_open(struct gate *gate);

/* ---- Outcomes: each of these waits for the future and releases it ---- */

luapool_task_status outcome_of(luapool_future *future);
/* The first result of a task that must be done. The text lasts until the thread's next call of these. */
void *pointer_of(luapool_future *future);
int64_t integer_of(luapool_future *future);
const char *text_of(luapool_future *future);
/* The message of a task that must have ended as `kind`, for passing `limit` if that is not NULL. */
const char *failure_of(luapool_future *future, luapool_task_status kind, const char *limit);

/* ---- Lua ---- */

/* A state with the standard libraries, and the module in the global `luapool`. */
lua_State *open_host(void);
/* Runs the source, which must not raise, and leaves its results on the stack. */
#define RUN(L, source) run_source(__FILE__, __LINE__, L, source)
void run_source(const char *file, int line, lua_State *L, const char *source);
/* The message of the error that `function` must raise. It stays on the stack. */
const char *raised_by(lua_State *L, lua_CFunction function);
/* Has a worker run the source, with no Lua state on this thread. */
luapool_future *evaluate(luapool_pool *pool, const char *source);
luapool_future *evaluate_with(luapool_pool *pool, const char *source, const luapool_task_options *options);
/* Submits the function and arguments that the source returns. */
luapool_future *submit_returned(luapool_pool *pool, lua_State *L, const char *source);

/* ---- The log ---- */

/* For luapool_host.log. */
void record_log(const char *message, void *data);
/* What has been recorded since the last call, a line for each. */
const char *take_log(void);

#endif
