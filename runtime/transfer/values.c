/* Messages for callers that have no Lua state. */
#include "transfer/format.h"
#include "transfer/names.h"

static bool put_scalars(struct message *message, const luapool_value *values, int count) {
    for (int i = 0; i < count; i++) {
        luapool_value value = values[i];
        if (value.type == LUAPOOL_STRING && value.as.string.size == 0) value.as.string.data = "";
        if (!put_scalar(message, &value)) return false;
    }
    return true;
}

bool transfer_write_values(struct message *message, const luapool_value *values, int count) {
    uint8_t lead[VARINT_MAX];
    return message_append(message, lead, (size_t)(put_varint(lead, (size_t)count * 2) - lead)) &&
           put_scalars(message, values, count);
}

bool transfer_write_call(struct message *message, const char *module, const char *function,
                         const luapool_value *arguments, int count) {
    size_t module_size = strlen(module) + 1, function_size = function ? strlen(function) + 1 : 0;
    size_t size = 1 + module_size + (function ? 1 + function_size : 0);
    uint8_t *out = message_room(message, size + 2 * (size_t)VARINT_MAX + 2);
    if (!out) return false;
    out = put_varint(out, ((size_t)count + 1) * 2);
    *out = TAG_NAMED;
    out = put_varint(out + 1, size);
    *out = NAME_CALLED;
    out = put_bytes(out + 1, module, module_size);
    if (function) {
        *out = STEP_FIELD;
        out = put_bytes(out + 1, function, function_size);
    }
    *out++ = 0;
    message->size = (size_t)(out - message->data);
    return put_scalars(message, arguments, count);
}

/* A top-level table is never TAG_FLAT, so each of these is a few fields long. */
static void skip_object(enum tag tag, const uint8_t **in) {
    size_t size;
    if (tag == TAG_NAMED || tag == TAG_SENTINEL) get_text(in, &size);
    if (tag == TAG_SENTINEL) *in += sizeof(uint64_t);
    if (tag == TAG_CLOSURE || tag == TAG_BARE || tag == TAG_HANDLE) *in += sizeof(struct reference);
    for (int i = 0; i < 2 && (tag == TAG_TABLE || tag == TAG_SENTINEL); i++) get_varint(in);
}

int transfer_read_values(const struct message *message, luapool_value *values, int capacity) {
    const uint8_t *in = message->data;
    size_t lead = get_varint(&in);
    int count = (int)(lead / 2);
    if (lead % 2) in += sizeof(struct segment_header);
    for (int i = 0; i < count && i < capacity; i++) {
        enum tag tag = *in++ & ~TAG_KEPT;
        values[i] = (luapool_value){0};
        get_scalar(tag, &in, &values[i]);
        if (tag != TAG_SEEN) {
            skip_object(tag, &in);
            continue;
        }
        int64_t number;
        get_bytes(&in, &number, sizeof number);
        if (number > 0) continue;
        const uint8_t *earlier = message->data - number + 1;
        get_scalar(earlier[-1] & ~TAG_KEPT, &earlier, &values[i]);
    }
    return count;
}
