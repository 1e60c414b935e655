/* A deep, read-only copy of plain data that any number of states read in place. */
#ifndef LUAPOOL_SHARE_H
#define LUAPOOL_SHARE_H

#include "transfer/transfer.h"

/* One table of a share. A reference to it keeps the whole share alive. */
struct shared_table;

/* Copies the table at `index`. *owner gets a reference at once, which the caller must release even if this
 * raises. Userdata of `type` are shares, and are included without a copy. Returns the bytes used. */
size_t share_build(lua_State *L, int index, const luapool_type *type, void **owner);
void *share_retain(void *table);
void share_release(void *table);

/* In the values that these give, a LUAPOOL_OBJECT's pointer is a struct shared_table. */
luapool_value share_get(const struct shared_table *table, luapool_value key);
size_t share_length(const struct shared_table *table);
/* Moves *key, which starts as nil, to the next entry. False at the end, or if the table has no such key. */
bool share_next(const struct shared_table *table, luapool_value *key, luapool_value *value);

#endif
