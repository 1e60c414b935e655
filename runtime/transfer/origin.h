/* Where a module's Lua functions come from: the file, or the preload function, that a receiver would load
 * for it. What a script has added to a module has another source. All of these raise. */
#ifndef LUAPOOL_ORIGIN_H
#define LUAPOOL_ORIGIN_H

#include "transfer/transfer.h"

enum origin_kind { ORIGIN_NONE, ORIGIN_LIBRARY, ORIGIN_SOURCE };

/* Both push a userdata. ORIGIN_NONE is for a module that only a host can provide. */
void origin_push(lua_State *L, enum origin_kind kind);
void origin_push_of(lua_State *L, const struct transfer *transfer, const char *module);

/* Here `origin` and `function` are absolute stack slots. */
bool origin_is_loadable(lua_State *L, int origin);
bool origin_owns(lua_State *L, int origin, int function);
/* Notes a function that the module can still reach. Once for each. */
void origin_note(lua_State *L, int origin, int function);
/* Whether it lies inside another noted function, which may have made it at any time since the load. */
bool origin_is_from_factory(lua_State *L, int origin, int function);

#endif
