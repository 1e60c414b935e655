/* A Lua function's code: dumped once by its sender, and loaded once by each receiver. */
#ifndef LUAPOOL_CODE_H
#define LUAPOOL_CODE_H

#include "transfer/bytecode.h"
#include "transfer/transfer.h"

/* Constant once made. */
struct code {
    struct counted counted;
    char apart[OS_CACHE_LINE]; /* the sender writes the count while receivers read the rest */
    lua_Integer id;            /* unique in the process */
    int upvalue_count;
    bool in_script; /* no module owns its source, so none of its closures has a name */
    struct message dump, factory;
    struct message reads;       /* an array of struct upvalue_read, less the standard globals */
    char name[LUA_IDSIZE + 16]; /* file:line */
};

extern const luapool_type code_type;

/* The code of the Lua function at `index`. Pushes what keeps it alive. Raises. */
struct code *code_push_owner(lua_State *L, struct transfer *transfer, int index);

/* The same, valid until the collector next runs. */
static inline struct code *code_of(lua_State *L, struct transfer *transfer, int index) {
    struct code *code = code_push_owner(L, transfer, index);
    lua_pop(L, 1);
    return code;
}

/* Pushes a new closure whose upvalues are nil. Raises. */
void code_push_closure(lua_State *L, struct transfer *transfer, const struct code *code);
/* For code that captures nothing but its globals: pushes a closure on _G, the same one each time. Raises. */
void code_push_cached(lua_State *L, struct transfer *transfer, const struct code *code);

#endif
