/* The words for a value that cannot travel: where it is, what it is, and what to do. */
#ifndef LUAPOOL_REFUSAL_H
#define LUAPOOL_REFUSAL_H

#include <lua.h>

/* Pushes a path such as "argument 1 -> .db.handle". The list at `chain` runs from the value at the end of
 * the path back to the one called `start`, each held by the next. `start` may be empty. */
const char *refusal_push_path(lua_State *L, int chain, const char *start);
/* Pushes "<path> is a <type>, which cannot travel; <cure>" for the first value of the chain. */
void refusal_push(lua_State *L, int chain, const char *start);

#endif
