#include "harness.h"

#include <lualib.h>
#include <stdio.h>
#include <stdlib.h>

#include "luapool.h"

enum { LARGEST_BLOCK = 16 << 20 }; /* a fuzzed program may double a string for ever */

void fuzz_expect(bool holds, const char *problem) {
    if (holds) return;
    fprintf(stderr, "%s\n", problem);
    abort();
}

static void *allocate(void *data, void *block, size_t old_size, size_t size) {
    (void)data, (void)old_size;
    if (size > 0) return size <= LARGEST_BLOCK ? realloc(block, size) : NULL;
    free(block);
    return NULL;
}

lua_State *fuzz_new_state(void) {
    lua_State *L = lua_newstate(allocate, NULL);
    luaL_openlibs(L);
    luaL_requiref(L, "luapool", luaopen_luapool, false);
    lua_pop(L, 1);
    return L;
}

static void check(lua_State *L, int status) {
    if (status != LUA_OK) fuzz_expect(false, luaL_tolstring(L, -1, NULL));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static lua_State *L; /* kept, as a worker's is, so that the caches fill */
    if (!L) {
        L = fuzz_new_state();
        check(L, luaL_loadfile(L, fuzz_script));
        lua_pushcfunction(L, fuzz_subject);
        check(L, lua_pcall(L, 1, 1, 0));
    }
    lua_pushvalue(L, 1);
    lua_pushlstring(L, (const char *)data, size);
    check(L, lua_pcall(L, 1, 0, 0));
    return 0;
}
