/* The fuzz target for runtime/transfer/decode.c and values.c, which read only what the encoder wrote. */
#include "harness.h"
#include "transfer/transfer.h"

const char fuzz_script[] = "spec/fuzz/values.lua";

enum { AS_TASK = 1, BORROWING = 2 };

/* The sender's stack keeps the string alive for as long as the message is in use. */
static void *borrow(lua_State *L, int index) {
    (void)L, (void)index;
    return counted_new(sizeof(struct counted), free);
}

static bool same_value(const luapool_value *a, const luapool_value *b) {
    if (a->type != b->type) return false;
    if (a->type == LUAPOOL_STRING) /* with the zero byte after it */
        return a->as.string.size == b->as.string.size &&
               memcmp(a->as.string.data, b->as.string.data, a->as.string.size + 1) == 0;
    if (a->type == LUAPOOL_BOOLEAN) return a->as.boolean == b->as.boolean;
    return a->type == LUAPOOL_NIL || a->type == LUAPOOL_OBJECT || a->as.integer == b->as.integer;
}

/* What a C host reads must be the values at the bottom of the stack. */
static void check_reading(lua_State *L, const struct message *message, int count, int capacity) {
    luapool_value *values = capacity ? malloc(sizeof *values * (size_t)capacity) : NULL;
    fuzz_expect(transfer_read_values(message, values, capacity) == count, "a host reads another count");
    for (int i = 0; i < count && i < capacity; i++) {
        luapool_value sent = value_at(L, i + 1, lua_type(L, i + 1));
        fuzz_expect(same_value(&sent, &values[i]), "a host reads another value");
    }
    free(values);
}

/* (message, whether it is a task's) -> its values */
static int l_decode(lua_State *L) {
    const struct message *message = lua_touserdata(L, 1);
    struct decoding decoding = {message->data, lua_toboolean(L, 2) ? LUA_RIDX_GLOBALS : 0, .carried = 1};
    int count = transfer_decode(L, transfer_of(L), &decoding);
    fuzz_expect(decoding.next == message->data + message->size, "the decoder stopped elsewhere than the end");
    fuzz_expect(lua_gettop(L) == 2 + count, "the decoder left something on the stack");
    return count;
}

/* Pushes on `to` a copy of the whole stack of `from`. If that is refused, pushes the error on `from`. */
static bool send_stack(lua_State *from, lua_State *to, bool as_task) {
    uint8_t storage[48];
    struct message message;
    message_init(&message, storage, sizeof storage);
    struct encoding encoding = {.first = 1, .count = lua_gettop(from), .noun = "value", .number = 1};
    encoding.strict_globals = true;
    bool encoded = transfer_try_encode(from, transfer_of(from), &encoding, &message);
    if (encoded) {
        /* With nothing after it, so that a read past the end shows. */
        struct message exact = {.data = malloc(message.size), .size = message.size};
        fuzz_expect(exact.data, "not enough memory");
        memcpy(exact.data, message.data, message.size);
        check_reading(from, &exact, encoding.count, encoding.count + 1);
        check_reading(from, &exact, encoding.count, encoding.count / 2);
        lua_pushcfunction(to, l_decode);
        lua_pushlightuserdata(to, &exact);
        lua_pushboolean(to, as_task);
        if (lua_pcall(to, 2, LUA_MULTRET, 0) != LUA_OK) fuzz_expect(false, luaL_tolstring(to, -1, NULL));
        free(exact.data);
    }
    message_clear(&message);
    return encoded;
}

/* (flags, values...) -> the values after a trip to another state and back. Raises a refusal. */
int fuzz_subject(lua_State *L) {
    static lua_State *other;
    if (!other) other = fuzz_new_state();
    lua_Integer flags = luaL_checkinteger(L, 1);
    lua_remove(L, 1);
    transfer_of(L)->borrow = flags & BORROWING ? borrow : NULL;
    lua_settop(other, 0);
    if (!send_stack(L, other, flags & AS_TASK)) return lua_error(L);
    lua_settop(L, 0);
    if (!send_stack(other, L, false)) fuzz_expect(false, luaL_tolstring(other, -1, NULL));
    return lua_gettop(L);
}
