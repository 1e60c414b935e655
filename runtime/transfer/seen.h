/* The objects that one encoding has met, by address. The memory is Lua's, so an error leaks nothing. */
#ifndef LUAPOOL_SEEN_H
#define LUAPOOL_SEEN_H

#include <lua.h>
#include <string.h>

#include "os/os.h"

struct sighting {
    const void *address;
    int64_t number : 56;
    int64_t upvalue : 8; /* for an upvalue: its index (mod 256) in closure `number` */
};

enum { SEEN_FEW = 12 };

struct seen {
    struct sighting *entries; /* NULL while `few` is enough */
    size_t count, mask;
    int slot; /* on the stack, for the userdata that `entries` points into */
    struct sighting few[SEEN_FEW];
};

static inline struct sighting *seen_probe(struct sighting *entries, size_t mask, const void *address) {
    size_t i = (uintptr_t)address * 0x9E3779B97F4A7C15U >> 32;
    while (entries[i & mask].address && entries[i & mask].address != address) i++;
    return &entries[i & mask];
}

/* Makes room for `more` entries. Raises. */
static inline void seen_reserve(lua_State *L, struct seen *seen, size_t more) {
    size_t needed = seen->count + more, size = 64;
    if (likely(seen->entries ? needed * 2 <= seen->mask : needed <= SEEN_FEW)) return;
    while (size <= needed * 2) size *= 2;
    struct sighting *entries =
        memset(lua_newuserdatauv(L, size * sizeof *entries, 0), 0, size * sizeof *entries);
    const struct sighting *old = seen->entries ? seen->entries : seen->few;
    for (size_t i = 0, count = seen->entries ? seen->mask + 1 : seen->count; i < count; i++)
        if (old[i].address) *seen_probe(entries, size - 1, old[i].address) = old[i];
    lua_replace(L, seen->slot);
    seen->entries = entries;
    seen->mask = size - 1;
}

/* The entry for `address`; its number is 0 if it is new. Valid until the next call. Raises. */
static inline struct sighting *seen_meet(lua_State *L, struct seen *seen, const void *address) {
    seen_reserve(L, seen, 1);
    struct sighting *entry = seen->few;
    if (seen->entries) {
        entry = seen_probe(seen->entries, seen->mask, address);
        if (entry->address) return entry;
    } else {
        for (; entry < seen->few + seen->count; entry++)
            if (entry->address == address) return entry;
    }
    seen->count++;
    *entry = (struct sighting){.address = address};
    return entry;
}

#endif
