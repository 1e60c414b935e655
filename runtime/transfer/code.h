/* A Lua function's code: dumped once by its sender, and loaded once by each receiver. */
#ifndef LUAPOOL_CODE_H
#define LUAPOOL_CODE_H

#include "layout/layout.h"
#include "transfer/bytecode.h"
#include "transfer/transfer.h"

/* Constant once made. */
struct code {
    struct counted counted;
    char apart[OS_CACHE_LINE]; /* the sender writes the count while receivers read the rest */
    lua_Integer id;            /* unique in the process */
    int upvalue_count;
    bool in_script; /* no module owns its source, so none of its closures has a name */
    bool inert;     /* see bytecode_is_inert */
    struct message dump, factory;
    struct message reads;       /* an array of struct upvalue_read, less the standard globals */
    char name[LUA_IDSIZE + 16]; /* file:line */
};

extern const luapool_type code_type;

struct code *code_find(lua_State *L, struct transfer *transfer, int index, struct recent_code *recent);

/* The code of the Lua function at `index`, valid until the collector next runs. Raises. */
static inline struct code *code_of(lua_State *L, struct transfer *transfer, int index) {
    const void *prototype = layout_prototype(lua_topointer(L, index));
    struct recent_code *recent =
        &transfer->recent_codes[((uintptr_t)prototype * 0x9E3779B97F4A7C15U >> 32) % RECENT_CODES];
    return likely(recent->prototype == prototype && recent->code) ? recent->code
                                                                  : code_find(L, transfer, index, recent);
}

/* A reference for a message. Submitting one function again and again then changes no shared count. */
static inline void *code_retain(struct transfer *transfer, struct code *code) {
    if (transfer->spare_code != code) return counted_retain(code);
    if (--transfer->spare_references == 0) transfer->spare_code = NULL;
    return code;
}
/* Takes the reference of a message that is not used again, if it has only one and that is to code. */
void code_reclaim(struct transfer *transfer, struct message *message);
void code_release_spares(struct transfer *transfer);

/* Pushes a new closure whose upvalues the caller must set. Raises. */
void code_push_closure(lua_State *L, struct transfer *transfer, const struct code *code);
/* For code that captures nothing but its globals: pushes a closure on _G, the same one each time. Raises. */
void code_push_cached(lua_State *L, struct transfer *transfer, const struct code *code);

#endif
