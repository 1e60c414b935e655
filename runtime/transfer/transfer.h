/* Lua values to a message and back. Knows nothing of threads. */
#ifndef LUAPOOL_TRANSFER_H
#define LUAPOOL_TRANSFER_H

#include <lauxlib.h>
#include <lua.h>

#include "transfer/message.h"

/* A counted reference that keeps the bytes of the long string at `index` alive, or NULL. May raise. */
typedef void *borrower(lua_State *L, int index);

enum { RECENT_CODES = 16 };

struct recent_code {
    void *code; /* NULL once its owner is finalized, which is before the prototype can be freed */
    const void *prototype;
};

/* What one Lua state remembers for encoding and decoding. It lives as long as the state. Each int is the
 * registry slot of a table. */
struct transfer {
    const void *globals;
    struct recent_code recent_codes[RECENT_CODES]; /* code.c: in front of `codes` */
    int codes, code_anchors;                       /* code.c: what has been dumped */
    int factories;                                 /* code.c: what has been loaded */
    size_t factory_bytes;
    struct code *spare_code; /* code.c: references that messages gave back */
    size_t spare_references;
    int names, scanned, sources, loaded; /* names.c */
    int loaders;                         /* module name -> its preload function, where a stub stands in */
    const void *loaded_table;
    uint64_t loaded_fingerprint;
    int proxies;                 /* globals.c */
    int types;                   /* metatable -> luapool_type */
    const void *owner_metatable; /* see push_owner */

    bool made_finalizer; /* a table got a metatable with __gc; the state's owner clears this */

    /* Optional: pushes the module whose name is on top, in place of the global `require`. */
    void (*require)(lua_State *L);
    /* Optional: a borrower that works for any message, even after this state has closed. */
    borrower *borrow;
};

/* Made on first use. Raises. */
struct transfer *transfer_of(lua_State *L);

struct encoding {
    int first, count; /* the stack slots to encode */
    /* For errors: slot `first` is "<noun> <number>". With a number of 0 it is the task's function, and
     * with -1 just the noun. */
    const char *noun;
    lua_Integer number;
    /* The receiver is known to have only the standard globals, so one that cannot travel is an error now. */
    bool strict_globals;
    borrower *borrow;        /* optional, for a state that has none of its own */
    size_t borrowed;         /* set to the bytes that the message refers to and does not hold */
    const struct code *code; /* set to the code of slot `first`, if the message now holds that */
};

/* Appends one segment. Raises, and the message is then fit only to be truncated or cleared. */
void transfer_encode(lua_State *L, struct transfer *transfer, struct encoding *encoding,
                     struct message *message);
/* The same, but on failure leaves the message as it was, pushes the error and returns false. */
bool transfer_try_encode(lua_State *L, struct transfer *transfer, struct encoding *encoding,
                         struct message *message);

struct decoding {
    const uint8_t *next; /* the segment; moves on to the one after it */
    /* For a task: the registry slot of the set of globals that the receiver has. The others that came
     * along are put in a new table at stack slot `carried`, for the caller to install.
     * If 0, closures get a private _ENV with the globals that _G lacks, and _G is left alone. */
    int known_globals, carried;
    bool has_carried; /* set if there is such a table */
    bool inert;       /* set if the segment is only scalars, perhaps after a function whose code is inert */
};

/* Pushes the values of one segment and returns their number. Needs 8 free stack slots. Raises. */
int transfer_decode(lua_State *L, struct transfer *transfer, struct decoding *decoding);

static inline int transfer_push(lua_State *L, struct transfer *transfer, const struct message *message) {
    return transfer_decode(L, transfer, &(struct decoding){.next = message->data});
}

/* Lets userdata whose metatable is on top of the stack travel as `type`. Raises. */
void transfer_register(lua_State *L, const luapool_type *type);
/* NULL if the userdata at `index` has none. */
const luapool_type *transfer_type_of(lua_State *L, const struct transfer *transfer, int index);

/* lua_setmetatable, noting a __gc in `made_finalizer`. */
void transfer_set_metatable(lua_State *L, struct transfer *transfer, int table);

/* For callers with no Lua state. False if out of memory. */
bool transfer_write_values(struct message *message, const luapool_value *values, int count);
bool transfer_write_call(struct message *message, const char *module, const char *function,
                         const luapool_value *arguments, int count);
/* Reads up to `capacity` values of the first segment, and returns how many it has. */
int transfer_read_values(const struct message *message, luapool_value *values, int capacity);

/* ---- Small helpers for the layers above too ---- */

static inline luapool_value value_at(lua_State *L, int index, int type) {
    luapool_value_type kind = LUAPOOL_OBJECT;
    union {
        int64_t integer;
        double number;
        const void *pointer;
        bool boolean;
    } bits = {0};
    size_t size = 0;
    if (type == LUA_TNUMBER && lua_isinteger(L, index)) {
        kind = LUAPOOL_INTEGER, bits.integer = lua_tointeger(L, index);
    } else if (type == LUA_TNUMBER) {
        kind = LUAPOOL_NUMBER, bits.number = lua_tonumber(L, index);
    } else if (type == LUA_TSTRING) {
        kind = LUAPOOL_STRING, bits.pointer = lua_tolstring(L, index, &size);
    } else if (type == LUA_TBOOLEAN) {
        kind = LUAPOOL_BOOLEAN, bits.boolean = lua_toboolean(L, index);
    } else if (type == LUA_TLIGHTUSERDATA) {
        kind = LUAPOOL_POINTER, bits.pointer = lua_touserdata(L, index);
    } else if (type <= LUA_TNIL) {
        kind = LUAPOOL_NIL;
    }
    /* Built in one step: copying a struct that was just written field by field stalls the processor. */
    return (luapool_value){kind, .as.string = {bits.pointer, size}};
}

static inline void push_value(lua_State *L, const luapool_value *value) {
    if (value->type == LUAPOOL_INTEGER)
        lua_pushinteger(L, value->as.integer);
    else if (value->type == LUAPOOL_STRING)
        lua_pushlstring(L, value->as.string.data, value->as.string.size);
    else if (value->type == LUAPOOL_NUMBER)
        lua_pushnumber(L, value->as.number);
    else if (value->type == LUAPOOL_BOOLEAN)
        lua_pushboolean(L, value->as.boolean);
    else if (value->type == LUAPOOL_POINTER)
        lua_pushlightuserdata(L, value->as.pointer);
    else
        lua_pushnil(L);
}

/* Equal scalars hash alike in every state. */
uint64_t value_hash(const luapool_value *value);

static inline int push_registered(lua_State *L, int reference) {
    return lua_rawgeti(L, LUA_REGISTRYINDEX, reference);
}

/* lua_getfield and lua_setfield without metamethods. */
int raw_field(lua_State *L, int table, const char *name);
void raw_set_field(lua_State *L, int table, const char *name);
/* Pushes table[key], both being stack slots. */
static inline int raw_lookup(lua_State *L, int table, int key) {
    lua_pushvalue(L, key);
    return lua_rawget(L, table < 0 && table > LUA_REGISTRYINDEX ? table - 1 : table);
}
/* Pops a value into table[key], both being absolute stack slots. */
static inline void raw_store(lua_State *L, int table, int key) {
    lua_pushvalue(L, key);
    lua_insert(L, -2);
    lua_rawset(L, table);
}
/* Pushes a new table; `mode` is its __mode, or NULL. */
void push_table(lua_State *L, const char *mode);
/* The same, into a new registry slot. */
int register_table(lua_State *L, const char *mode);
/* The same, in place of what a slot holds. */
void renew_table(lua_State *L, int reference, const char *mode);
/* Gives the userdata on top a metatable of its own, with this __gc. */
void set_finalizer(lua_State *L, lua_CFunction finalizer);
/* Pushes a userdata that will release the counted object put in it. No task can observe that finalizer. */
void **push_owner(lua_State *L);

/* For a registered table of owners, as the state closes: Lua finalizes none that was made meanwhile. */
void release_owners(lua_State *L, int reference);

struct owner {
    void *object;
    void **mirror; /* optional: cleared with `object`, if it still holds that */
};
_Noreturn void raise_no_memory(lua_State *L);

#endif
