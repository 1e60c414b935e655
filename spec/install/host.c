/* The host that scripts/check-install links in each way. It prints a task's result and the version. */
#include <lauxlib.h>
#include <lualib.h>
#include <luapool.h>
#include <stdio.h>

int main(void) {
    lua_State *L = luaL_newstate();
    if (!L) return 1;
    luaL_openlibs(L);
    luaL_requiref(L, "luapool", luaopen_luapool, 1);
    int failed = luaL_dostring(L, "local pool <close> = luapool.fixed(2)\n"
                                  "return pool:submit(function(n) return n * 2 end, 21):get()");
    printf("%s %s\n", lua_tostring(L, -1), LUAPOOL_VERSION);
    lua_close(L);
    return failed;
}
