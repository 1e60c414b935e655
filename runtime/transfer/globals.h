/* What a closure's _ENV is, and what a global is worth in it. */
#ifndef LUAPOOL_GLOBALS_H
#define LUAPOOL_GLOBALS_H

#include "transfer/transfer.h"

enum environment_kind {
    ENVIRONMENT_SANDBOX,  /* copied as any table is */
    ENVIRONMENT_INHERITS, /* the same, but what it lacks comes from _G */
    ENVIRONMENT_GLOBALS,  /* _G or a proxy of it: becomes the receiver's _G */
};

/* Whether the standard library defines this global. */
bool global_is_standard(const char *name, size_t size);
/* Both may run a proxy's __index, and raise only if out of memory. */
enum environment_kind environment_kind(lua_State *L, const struct transfer *transfer, int environment);
/* Pushes what reading the name at `name` would get from the real globals, or from a proxy of them.
 * False if there is nothing to send. */
bool global_push(lua_State *L, const struct transfer *transfer, int environment, int name);

#endif
