/* luapool.channel: an executor channel whose items are messages. */
#include "executor/channel.h"

#include "bindings.h"

enum { DEFAULT_CAPACITY = 1024 };

struct shared_channel {
    struct counted counted;
    struct channel channel;
};

union parcel {
    struct channel_item item;
    struct {
        struct message message;
        uint8_t storage[CHANNEL_ITEM_SIZE - sizeof(struct message)];
    };
};

/* The channel moves items as plain bytes, so a message that is in its own storage must be told. */
static struct message *unwrap(union parcel *parcel) {
    if (!parcel->message.owned) parcel->message.data = parcel->storage;
    return &parcel->message;
}

static void discard(struct channel_item *item) { message_clear(unwrap((union parcel *)item)); }

static void destroy(void *object) {
    channel_destroy(&((struct shared_channel *)object)->channel, discard);
    free(object);
}

static struct channel *self(lua_State *L) {
    return &((struct shared_channel *)handle_check(L, KIND_CHANNEL, 1)->object)->channel;
}

static int l_channel(lua_State *L) {
    lua_Integer capacity = DEFAULT_CAPACITY;
    if (!lua_isnoneornil(L, 1)) {
        luaL_checktype(L, 1, LUA_TNUMBER);
        capacity = lua_tonumber(L, 1) == HUGE_VAL ? LUA_MAXINTEGER : luaL_checkinteger(L, 1);
        luaL_argcheck(L, capacity >= 0, 1, "the capacity must be 0 or more");
    }
    void **handle = handle_new(L, context_of(L), KIND_CHANNEL);
    struct shared_channel *shared = *handle = counted_new(sizeof *shared, destroy);
    if (!shared) raise_no_memory(L);
    channel_init(&shared->channel, (size_t)capacity);
    return 1;
}

static int push_failure(lua_State *L, luapool_status status) {
    lua_pushboolean(L, false);
    lua_pushstring(L, status == LUAPOOL_CLOSED ? "closed" : "timeout");
    return 2;
}

HANDLE_TRANSFER(KIND_CHANNEL, take, push)

/* A message inside a channel must not keep that same channel, or it would never be freed. */
static void release_nothing(void *object) { (void)object; }
static const luapool_type own_type = {"luapool.channel", take, push, release_nothing};

static void wrap(lua_State *L, struct transfer *transfer, union parcel *parcel) {
    struct encoding encoding = {.first = 2, .count = 1, .noun = "the value", .number = -1};
    message_init(&parcel->message, parcel->storage, sizeof parcel->storage);
    int type = lua_type(L, 2);
    if (type < LUA_TSTRING || (type == LUA_TSTRING && lua_rawlen(L, 2) < 1024)) {
        transfer_encode(L, transfer, &encoding,
                        &parcel->message); /* allocates once at most: nothing to lose */
    } else if (!transfer_try_encode(L, transfer, &encoding, &parcel->message)) {
        message_clear(&parcel->message);
        lua_error(L);
    }
}

static int l_send(lua_State *L) {
    struct context *context = context_of(L);
    struct channel *channel = self(L);
    luaL_checkany(L, 2);
    struct wait wait = check_wait(L, context, 3);
    luapool_status status;
    do {
        union parcel parcel;
        wrap(L, context->site->transfer, &parcel);
        message_weaken(&parcel.message, container_of(channel, struct shared_channel, channel), &own_type);
        status = channel_send(channel, &parcel.item, &wait);
        if (status != LUAPOOL_OK) message_clear(&parcel.message);
    } while (should_retry(L, context, status));
    return status == LUAPOOL_OK ? (lua_pushboolean(L, true), 1) : push_failure(L, status);
}

static int l_unpack(lua_State *L) { return transfer_push(L, lua_touserdata(L, 1), lua_touserdata(L, 2)); }

static int l_receive(lua_State *L) {
    struct context *context = context_of(L);
    struct channel *channel = self(L);
    struct wait wait = check_wait(L, context, 2);
    union parcel parcel;
    luapool_status status;
    do status = channel_receive(channel, &parcel.item, &wait);
    while (should_retry(L, context, status));
    if (status != LUAPOOL_OK) return push_failure(L, status);
    struct message *message = unwrap(&parcel);
    lua_pushboolean(L, true);
    if (!message->owned && message->references_end == 0)
        return 1 + transfer_push(L, context->site->transfer, message);
    lua_pushcfunction(L, l_unpack);
    lua_pushlightuserdata(L, context->site->transfer);
    lua_pushlightuserdata(L, message);
    int unpacked = lua_pcall(L, 2, 1, 0);
    message_clear(message);
    return unpacked == LUA_OK ? 2 : lua_error(L);
}

static int l_close(lua_State *L) { return channel_close(self(L)), 0; }

static int l_length(lua_State *L) { return lua_pushinteger(L, (lua_Integer)channel_count(self(L))), 1; }

const luaL_Reg channel_functions[] = {{"channel", l_channel}, {NULL, NULL}};
static const luaL_Reg methods[] = {
    {"send", l_send}, {"receive", l_receive}, {"close", l_close}, {NULL, NULL}};
static const luaL_Reg metamethods[] = {{"__len", l_length}, {"__close", l_close}, {NULL, NULL}};

const struct handle_class channel_class = {
    {"luapool.channel", take, push, counted_release}, counted_retain, methods, metamethods, 0};
