/* os.execute and io.popen for a worker. The C library's would pass the worker's blocked signals on to the
 * child, would have the whole process ignore Ctrl-C meanwhile, and could not be interrupted. */
#include <errno.h>
#include <lualib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "state/state.h"

struct child {
    pid_t id;
    bool cleans_up; /* an interrupted task started it during its grace */
};

struct pipe {
    luaL_Stream stream;
    struct child child;
};

static struct child start_child(const char *command, int child_end, int *pipe_end) {
    bool cleans_up = runner_was_interrupted(this_thread.runner);
    return (struct child){os_shell(command, child_end, pipe_end), cleans_up};
}

static void kill_if_abandoned(struct child child) {
    if (runner_must_stop(this_thread.runner) ||
        (runner_was_interrupted(this_thread.runner) && !child.cleans_up))
        os_kill_family(child.id);
}

static int await_child(lua_State *L, struct child child) {
    int status = -1;
    if (child.id < 0) return luaL_execresult(L, status);
    do {
        kill_if_abandoned(child);
        errno = 0;
    } while (waitpid(child.id, &status, 0) < 0 && errno == EINTR);
    return luaL_execresult(L, status);
}

static int l_execute(lua_State *L) {
    const char *command = luaL_optstring(L, 1, NULL);
    if (!command) return lua_pushboolean(L, true), 1;
    return await_child(L, start_child(command, 0, NULL));
}

static int l_close_pipe(lua_State *L) {
    struct pipe *pipe = luaL_checkudata(L, 1, LUA_FILEHANDLE);
    kill_if_abandoned(pipe->child);
    fclose(pipe->stream.f);
    return await_child(L, pipe->child);
}

static int l_popen(lua_State *L) {
    const char *command = luaL_checkstring(L, 1), *mode = luaL_optstring(L, 2, "r");
    luaL_argcheck(L, strcmp(mode, "r") == 0 || strcmp(mode, "w") == 0, 2, "invalid mode");
    struct pipe *pipe = lua_newuserdatauv(L, sizeof *pipe, 0);
    pipe->stream.closef = NULL; /* closed, for now */
    luaL_setmetatable(L, LUA_FILEHANDLE);
    fflush(stdout);
    int descriptor;
    pipe->child = start_child(command, *mode == 'r' ? STDOUT_FILENO : STDIN_FILENO, &descriptor);
    if (pipe->child.id < 0) return luaL_fileresult(L, false, command);
    pipe->stream.f = fdopen(descriptor, mode);
    if (!pipe->stream.f) {
        close(descriptor);
        os_kill_family(pipe->child.id);
        await_child(L, pipe->child);
        raise_no_memory(L);
    }
    pipe->stream.closef = l_close_pipe;
    return 1;
}

void process_open(lua_State *L) {
    wrap_function(L, LUA_OSLIBNAME, "execute", l_execute);
    wrap_function(L, LUA_IOLIBNAME, "popen", l_popen);
}
