/* What the specs in spec/stop need from C: fork, and system calls that do and do not heed a signal. */
#include <errno.h>
#include <lauxlib.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static sem_t releases;
static atomic_int held;

__attribute__((constructor)) static void start(void) { sem_init(&releases, 0, 0); }

/* Blocks, whatever signals come, until `release`. */
static int l_hold(lua_State *L) {
    (void)L;
    held++;
    while (sem_wait(&releases) != 0) {
    }
    held--;
    return 0;
}

/* How many threads are in `hold`. */
static int l_held(lua_State *L) { return lua_pushinteger(L, held), 1; }

/* (count): lets that many out of `hold`. */
static int l_release(lua_State *L) {
    for (lua_Integer count = luaL_checkinteger(L, 1); count > 0; count--) sem_post(&releases);
    return 0;
}

/* (seconds) -> whether it slept them out, with no EINTR */
static int l_nap(lua_State *L) {
    long long nanos = (long long)(luaL_checknumber(L, 1) * 1e9);
    struct timespec duration = {nanos / 1000000000, nanos % 1000000000};
    return lua_pushboolean(L, nanosleep(&duration, NULL) == 0), 1;
}

static int l_fork(lua_State *L) {
    fflush(NULL);
    pid_t child = fork();
    return child < 0 ? luaL_fileresult(L, 0, "fork") : (lua_pushinteger(L, child), 1);
}

/* (process id) -> as os.execute */
static int l_wait(lua_State *L) {
    pid_t child = (pid_t)luaL_checkinteger(L, 1);
    int status = -1;
    errno = 0;
    waitpid(child, &status, 0);
    return luaL_execresult(L, status);
}

int luaopen_stop_probe(lua_State *L) {
    static const luaL_Reg functions[] = {{"hold", l_hold}, {"held", l_held}, {"release", l_release},
                                         {"nap", l_nap},   {"fork", l_fork}, {"wait", l_wait},
                                         {NULL, NULL}};
    luaL_newlib(L, functions);
    return 1;
}
