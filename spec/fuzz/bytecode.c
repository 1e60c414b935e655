/* The fuzz target for runtime/transfer/bytecode.c. */
#include "transfer/bytecode.h"

#include "harness.h"

const char fuzz_script[] = "spec/fuzz/bytecode.lua";

/* (dump) -> the factory chunk, and the set of reads, each as "upvalue name" */
int fuzz_subject(lua_State *L) {
    size_t size;
    const char *text = luaL_checklstring(L, 1, &size);
    uint8_t *dump = malloc(size); /* with nothing after it, so that a read past the end shows */
    struct message reads = {0}, factory = {0};
    fuzz_expect(dump && bytecode_study(memcpy(dump, text, size), size, &reads, &factory),
                "a dump was refused");
    lua_pushlstring(L, (const char *)factory.data, factory.size);
    lua_newtable(L);
    for (size_t offset = 0; offset < reads.size; offset += sizeof(struct upvalue_read)) {
        const struct upvalue_read *read = (const void *)(reads.data + offset);
        lua_pushfstring(L, "%d ", read->upvalue);
        lua_pushlstring(L, read->name, read->size);
        lua_concat(L, 2);
        lua_pushvalue(L, -1);
        fuzz_expect(lua_rawget(L, -3) == LUA_TNIL, "a read is listed twice");
        lua_pushboolean(L, true);
        lua_remove(L, -2);
        lua_rawset(L, -3);
    }
    message_clear(&reads);
    message_clear(&factory);
    free(dump);
    return 2;
}
