/* What the fuzz targets share. Each is a Lua script that turns an input into what a parser can really
 * receive, and a C function through which the script reaches that parser. They run from the project's root.
 */
#ifndef FUZZ_HARNESS_H
#define FUZZ_HARNESS_H

#include <lauxlib.h>
#include <stdbool.h>

/* Each target defines these. The script is called with the function, and returns one that checks an input. */
extern const char fuzz_script[];
int fuzz_subject(lua_State *L);

/* A state with the standard libraries and luapool. */
lua_State *fuzz_new_state(void);
/* Aborts unless it holds, so that libFuzzer keeps the input. */
void fuzz_expect(bool holds, const char *problem);

#endif
