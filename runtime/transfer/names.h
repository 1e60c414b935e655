/* Names for what belongs to a module, so that it can travel as a name and be found on arrival.
 *
 * A name is a string: its kind, a module's name, a zero, and the steps from that module to the object. */
#ifndef LUAPOOL_NAMES_H
#define LUAPOOL_NAMES_H

#include "transfer/transfer.h"

enum name_kind {
    NAME_OWNED = 'o',    /* code, or userdata: only the name can travel */
    NAME_SENTINEL = 's', /* a small table: the receiver's own stands for it if the two hold the same */
    NAME_REGISTRY = 'r', /* a metatable from luaL_newmetatable; there are no steps */
    NAME_CALLED = 'c',   /* given by a C host; fields are read with metamethods */
};

enum name_step {
    STEP_FIELD = 'f', /* and a zero-terminated key */
    STEP_INDEX = 'i', /* and that, one byte */
    STEP_METATABLE = 'm',
    STEP_ITERATOR = 't', /* what ipairs or utf8.codes returns first */
    STEP_UPVALUE = 'u',  /* and its index, one byte */
};

/* All of these raise. */

/* Names what is in the modules that have been loaded since the last call. */
void names_refresh(lua_State *L, struct transfer *transfer);
void names_forget_all(lua_State *L, struct transfer *transfer);
/* A module may have been loaded again, at the address that it had. */
static inline void names_forget_fingerprint(struct transfer *transfer) {
    if (transfer->loaded_fingerprint) transfer->loaded_fingerprint = 1;
}
/* Names what is in a module that a C library has just built, and that has no Lua functions. */
void names_add_module(lua_State *L, struct transfer *transfer, const char *name, int module);
/* Whether the Lua function at `index` comes from a module's source. */
bool names_may_own(lua_State *L, struct transfer *transfer, int index);

/* Pushes the name of the value at `index`, or returns false and pushes nothing. */
bool names_push_name(lua_State *L, const struct transfer *transfer, int index);
/* Pushes what the name stands for, loading its module. Only a sentinel may turn out nil. */
void names_resolve(lua_State *L, const struct transfer *transfer, const char *name, size_t size);
/* A hash of a table that holds only a few scalars, and is no plain data; 0 for any other value. */
uint64_t names_sentinel_hash(lua_State *L, int index);

#endif
