#include "transfer/bytecode.h"

#include <lua.h>

enum opcode {
    OP_LOADK = 3,
    OP_LOADKX = 4,
    OP_LOADNIL = 8,
    OP_GETUPVAL = 9,
    OP_GETTABUP = 11,
    OP_GETTABLE = 12,
    OP_GETFIELD = 14,
    OP_ADDI = 21, /* from here to OP_CONCAT, the operators */
    OP_CONCAT = 53,
    OP_JMP = 56, /* from here to OP_TESTSET, the comparisons */
    OP_TESTSET = 67,
    OP_RETURN = 70, /* from here to OP_FORPREP, returns and numeric loops */
    OP_FORPREP = 74,
    OP_CLOSURE = 79,
};

enum {
    CONSTANT_INTEGER = 0x03,
    CONSTANT_FLOAT = 0x13,
    HEADER_SIZE = 15 + sizeof(lua_Integer) + sizeof(lua_Number),
    UPVALUE_SIZE = 3, /* in a stack?, index, kind */
    DEEPEST = 256,    /* the compiler stops at 200 */
};

static unsigned opcode(uint32_t instruction) { return instruction & 0x7F; }
static unsigned field_a(uint32_t instruction) { return instruction >> 7 & 0xFF; }
static unsigned field_b(uint32_t instruction) { return instruction >> 16 & 0xFF; }
static unsigned field_c(uint32_t instruction) { return instruction >> 24; }

struct reader {
    const uint8_t *next, *end;
    bool failed; /* from then on, every read gives zeros */
    struct message *reads;
    const uint8_t *upvalues; /* the outermost function's */
    size_t upvalue_count;
    bool inert;
};

struct text {
    const char *data; /* NULL for a constant that is not a string */
    size_t size;
};

struct function {
    const uint8_t *code;
    size_t length;
    struct text *constants;
    size_t constant_count;
    uint8_t outermost[256]; /* for each upvalue, which of the outermost function's it is; 0 for none */
};

static const uint8_t *take(struct reader *reader, size_t count, size_t size) {
    if (count > (size_t)(reader->end - reader->next) / size) reader->failed = true;
    if (reader->failed) return NULL;
    reader->next += count * size;
    return reader->next - count * size;
}

static uint8_t read_byte(struct reader *reader) {
    const uint8_t *byte = take(reader, 1, 1);
    return byte ? *byte : 0;
}

/* Seven bits to a byte, the highest first; the last byte has its top bit set. */
static size_t read_size(struct reader *reader) {
    size_t size = 0;
    for (uint8_t byte = 0; !(byte & 0x80) && !reader->failed; size = size << 7 | (byte & 0x7F))
        byte = read_byte(reader);
    return reader->failed ? 0 : size;
}

static struct text read_text(struct reader *reader) {
    size_t size = read_size(reader);
    return size ? (struct text){(const char *)take(reader, size - 1, 1), size - 1} : (struct text){NULL, 0};
}

/* Passes over a counted list whose items are some strings and then some sizes. */
static void skip_list(struct reader *reader, int texts, int sizes) {
    for (size_t count = read_size(reader); count > 0 && !reader->failed; count--) {
        for (int i = 0; i < texts; i++) read_text(reader);
        for (int i = 0; i < sizes; i++) read_size(reader);
    }
}

static void read_constants(struct reader *reader, struct function *function) {
    size_t count = read_size(reader);
    function->constants =
        count <= (size_t)(reader->end - reader->next) ? calloc(count + 1, sizeof(struct text)) : NULL;
    if (!function->constants) reader->failed = true;
    for (size_t i = 0; i < count && !reader->failed; i++) {
        uint8_t tag = read_byte(reader);
        if (tag == CONSTANT_INTEGER) take(reader, 1, sizeof(lua_Integer));
        if (tag == CONSTANT_FLOAT) take(reader, 1, sizeof(lua_Number));
        if ((tag & 0x0F) == LUA_TSTRING) function->constants[i] = read_text(reader);
        function->constant_count++;
    }
}

static uint32_t instruction_at(const struct function *function, size_t position) {
    uint32_t instruction = 0;
    if (position < function->length) memcpy(&instruction, function->code + position * 4, 4);
    return instruction;
}

static struct text constant_at(const struct function *function, size_t index) {
    return index < function->constant_count ? function->constants[index] : (struct text){NULL, 0};
}

/* The constant key by which the code at *position indexes register `table`; moves past that code. A key
 * that is long, or past the 255th constant, is loaded into a register first. */
static struct text key_read_at(const struct function *function, size_t *position, unsigned table) {
    uint32_t first = instruction_at(function, (*position)++);
    if (opcode(first) == OP_GETFIELD && field_b(first) == table) return constant_at(function, field_c(first));
    size_t constant = SIZE_MAX;
    if (opcode(first) == OP_LOADK) constant = first >> 15;
    if (opcode(first) == OP_LOADKX) constant = instruction_at(function, (*position)++) >> 7;
    uint32_t get = instruction_at(function, (*position)++);
    bool reads = opcode(get) == OP_GETTABLE && field_b(get) == table && field_c(get) == field_a(first);
    return constant_at(function, reads ? constant : SIZE_MAX);
}

static void note_read(struct reader *reader, int upvalue, struct text key) {
    struct upvalue_read read = {key.data, key.size, upvalue};
    if (key.data && !message_append(reader->reads, &read, sizeof read)) reader->failed = true;
}

static bool is_inert(const struct function *function) {
    for (size_t position = 0; position < function->length; position++) {
        unsigned code = opcode(instruction_at(function, position));
        bool computes = code <= OP_LOADNIL || (code >= OP_ADDI && code <= OP_CONCAT) ||
                        (code >= OP_JMP && code <= OP_TESTSET) || (code >= OP_RETURN && code <= OP_FORPREP);
        if (!computes) return false;
    }
    return true;
}

static void find_reads(struct reader *reader, const struct function *function) {
    for (size_t position = 0; position < function->length; position++) {
        uint32_t instruction = instruction_at(function, position);
        int upvalue = function->outermost[field_b(instruction)];
        if (!upvalue || (opcode(instruction) != OP_GETTABUP && opcode(instruction) != OP_GETUPVAL)) continue;
        size_t next = position + 1;
        struct text key = opcode(instruction) == OP_GETTABUP
                              ? constant_at(function, field_c(instruction))
                              : key_read_at(function, &next, field_a(instruction));
        if (key.size == 2 && key.data && memcmp(key.data, "_G", 2) == 0) /* _G.name */
            key = key_read_at(function, &next, field_a(instruction));
        note_read(reader, upvalue, key);
    }
}

static void read_function(struct reader *reader, const struct function *parent, int depth) {
    struct function function = {0};
    if (depth > DEEPEST) reader->failed = true;
    read_text(reader);  /* source */
    read_size(reader);  /* first line */
    read_size(reader);  /* last line */
    take(reader, 3, 1); /* parameters, vararg, stack size */
    function.length = read_size(reader);
    function.code = take(reader, function.length, 4);
    read_constants(reader, &function);
    size_t count = read_size(reader);
    const uint8_t *upvalues = take(reader, count, UPVALUE_SIZE);
    if (count > 255) reader->failed = true;
    for (size_t i = 0; i < count && !reader->failed; i++) {
        const uint8_t *upvalue = upvalues + i * UPVALUE_SIZE;
        function.outermost[i] = !parent ? (uint8_t)(i + 1) : upvalue[0] ? 0 : parent->outermost[upvalue[1]];
    }
    if (!parent) {
        reader->upvalues = upvalues;
        reader->upvalue_count = count;
        reader->inert = !reader->failed && is_inert(&function);
    }
    if (!reader->failed && reader->reads) find_reads(reader, &function);
    free(function.constants);
    for (count = read_size(reader); count > 0 && !reader->failed; count--)
        read_function(reader, &function, depth + 1);
    take(reader, read_size(reader), 1); /* line deltas */
    skip_list(reader, 0, 2);            /* absolute lines */
    skip_list(reader, 1, 2);            /* locals */
    skip_list(reader, 1, 0);            /* upvalue names */
}

static int compare_reads(const void *first, const void *second) {
    const struct upvalue_read *a = first, *b = second;
    if (a->upvalue != b->upvalue) return a->upvalue - b->upvalue;
    return a->size != b->size ? (a->size < b->size ? -1 : 1) : memcmp(a->name, b->name, a->size);
}

static void drop_repeats(struct message *reads) {
    struct upvalue_read *all = (void *)reads->data;
    size_t count = reads->size / sizeof *all, kept = 0;
    if (count > 0) qsort(all, count, sizeof *all, compare_reads);
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || compare_reads(&all[kept - 1], &all[i]) != 0) all[kept++] = all[i];
    reads->size = kept * sizeof *all;
}

/* The factory is `local u1, u2, ...; return function ... end` with the dumped function nested in it. */
static bool write_factory(const struct reader *reader, const uint8_t *dump, struct message *factory) {
    uint32_t count = (uint32_t)reader->upvalue_count;
    const uint8_t before_code[] = {0, 0x80, 0x80, 0x80, 0, 0, (uint8_t)(count < 2 ? 2 : count), 0x83};
    const uint32_t code[] = {OP_LOADNIL | (count ? count - 1 : 0) << 16, OP_CLOSURE,
                             OP_RETURN | 1 << 15 | 2 << 16};
    static const uint8_t before_nested[] = {0x80, 0x80, 0x81}, no_debug[] = {0x80, 0x80, 0x80, 0x80};
    const uint8_t *nested = dump + HEADER_SIZE + 1;
    if (!message_append(factory, dump, HEADER_SIZE) ||
        !message_append(factory, before_code, sizeof before_code) ||
        !message_append(factory, code, sizeof code) ||
        !message_append(factory, before_nested, sizeof before_nested))
        return false;
    size_t upvalues = factory->size + (size_t)(reader->upvalues - nested);
    if (!message_append(factory, nested, (size_t)(reader->end - nested))) return false;
    for (size_t i = 0; i < count; i++) {
        factory->data[upvalues + i * UPVALUE_SIZE] = 1;
        factory->data[upvalues + i * UPVALUE_SIZE + 1] = (uint8_t)i;
    }
    return message_append(factory, no_debug, sizeof no_debug);
}

bool bytecode_study(const uint8_t *dump, size_t size, struct message *reads, struct message *factory) {
    struct reader reader = {.next = dump, .end = dump + size, .reads = reads};
    if (!take(&reader, HEADER_SIZE + 1, 1) || memcmp(dump, LUA_SIGNATURE "\x54", 6) != 0) return false;
    read_function(&reader, NULL, 0);
    if (reader.failed || reader.next != reader.end) return false;
    drop_repeats(reads);
    return write_factory(&reader, dump, factory);
}

bool bytecode_is_inert(const uint8_t *dump, size_t size) {
    struct reader reader = {.next = dump, .end = dump + size};
    if (take(&reader, HEADER_SIZE + 1, 1)) read_function(&reader, NULL, 0);
    return reader.inert && !reader.failed;
}
