#include "transfer/share.h"

#include "transfer/refusal.h"

enum { SMALLEST_BLOCK = 1024, LARGEST_BLOCK = 1 << 20 };

struct text {
    size_t size;
    char data[];
};

struct cell {
    luapool_value_type type;
    union {
        int64_t bits;
        const struct text *text;
    };
};

struct field {
    struct cell key, value;
};

struct shared_table {
    struct share *share;
    size_t length, element_count, field_mask;
    struct cell *elements;
    struct field *fields; /* open addressing, never full; NULL if there are none */
};

struct block {
    struct block *next;
    size_t used, size;
    char bytes[];
};

struct share {
    struct counted counted;
    struct block *blocks;
    size_t bytes;
    struct message included; /* references to other shares */
};

static void destroy_share(void *object) {
    struct share *share = object;
    for (struct block *block; (block = share->blocks); free(block)) share->blocks = block->next;
    message_clear(&share->included);
    free(share);
}

void *share_retain(void *table) {
    counted_retain(((struct shared_table *)table)->share);
    return table;
}

void share_release(void *table) { counted_release(((struct shared_table *)table)->share); }

/* ---- Reading ---- */

static luapool_value cell_value(const struct cell *cell) {
    luapool_value value = {cell->type, .as.integer = cell->bits};
    if (cell->type == LUAPOOL_STRING) {
        value.as.string.data = cell->text->data;
        value.as.string.size = cell->text->size;
    }
    return value;
}

static int64_t bits_of(const luapool_value *value) {
    luapool_value clean = {.as.integer = 0};
    clean.as.boolean = value->type == LUAPOOL_BOOLEAN && value->as.boolean;
    return value->type == LUAPOOL_BOOLEAN ? clean.as.integer : value->as.integer;
}

static bool cell_equals(const struct cell *cell, const luapool_value *key) {
    if (cell->type != key->type) return false;
    if (key->type != LUAPOOL_STRING) return cell->bits == bits_of(key);
    return cell->text->size == key->as.string.size &&
           !memcmp(cell->text->data, key->as.string.data, cell->text->size);
}

/* The key's field, or the empty one where it would go. */
static struct field *probe(const struct shared_table *table, const luapool_value *key) {
    for (uint64_t i = value_hash(key);; i++) {
        struct field *field = &table->fields[i & table->field_mask];
        if (field->key.type == LUAPOOL_NIL || cell_equals(&field->key, key)) return field;
    }
}

static bool is_element(const struct shared_table *table, const luapool_value *key) {
    return key->type == LUAPOOL_INTEGER && (uint64_t)key->as.integer - 1 < table->element_count;
}

luapool_value share_get(const struct shared_table *table, luapool_value key) {
    lua_Integer whole;
    if (key.type == LUAPOOL_NUMBER && lua_numbertointeger(key.as.number, &whole) &&
        (double)whole == key.as.number)
        key = (luapool_value){LUAPOOL_INTEGER, .as.integer = whole};
    if (is_element(table, &key)) return cell_value(&table->elements[key.as.integer - 1]);
    return table->fields ? cell_value(&probe(table, &key)->value) : (luapool_value){.type = LUAPOOL_NIL};
}

size_t share_length(const struct shared_table *table) { return table->length; }

bool share_next(const struct shared_table *table, luapool_value *key, luapool_value *value) {
    size_t next_field = 0;
    if (key->type == LUAPOOL_NIL || is_element(table, key)) {
        for (size_t i = key->type == LUAPOOL_NIL ? 0 : (size_t)key->as.integer; i < table->element_count;
             i++) {
            *key = (luapool_value){LUAPOOL_INTEGER, .as.integer = (int64_t)i + 1};
            *value = cell_value(&table->elements[i]);
            if (value->type != LUAPOOL_NIL) return true;
        }
    } else if (table->fields) {
        const struct field *field = probe(table, key);
        if (field->key.type == LUAPOOL_NIL) return false;
        next_field = (size_t)(field - table->fields) + 1;
    }
    for (; table->fields && next_field <= table->field_mask; next_field++) {
        *key = cell_value(&table->fields[next_field].key);
        *value = cell_value(&table->fields[next_field].value);
        if (key->type != LUAPOOL_NIL) return true;
    }
    return false;
}

/* ---- Building ---- */

struct builder {
    lua_State *L;
    struct transfer *transfer;
    const luapool_type *type;
    struct share *share;
    int copies;          /* stack slot: table or string -> its copy */
    int tables, parents; /* stack slots: the tables in the order met, and the position of what holds each */
    lua_Integer met, current;
};

/* Zeroed, or NULL. */
static void *try_allocate(struct share *share, size_t size) {
    size = (size + 7) & ~(size_t)7;
    struct block *block = share->blocks;
    if (!block || block->size - block->used < size) {
        size_t usual = share->bytes < SMALLEST_BLOCK  ? SMALLEST_BLOCK
                       : share->bytes < LARGEST_BLOCK ? share->bytes
                                                      : LARGEST_BLOCK;
        bool alone = block && size > usual / 4; /* goes behind the current block, which stays in use */
        size_t block_size = alone || size > usual ? size : usual;
        if (!(block = calloc(1, sizeof *block + block_size))) return NULL;
        struct block **link = alone ? &share->blocks->next : &share->blocks;
        *block = (struct block){.next = *link, .size = block_size};
        *link = block;
        share->bytes += block_size;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

static void *allocate(const struct builder *builder, size_t size) {
    void *memory = try_allocate(builder->share, size);
    if (!memory) raise_no_memory(builder->L);
    return memory;
}

static void refuse(const struct builder *builder, int index, const char *what) {
    lua_State *L = builder->L;
    int chain = lua_gettop(L) + 1;
    lua_newtable(L);
    lua_pushvalue(L, index);
    lua_rawseti(L, chain, 1);
    for (lua_Integer i = 2, holder = builder->current; holder > 0; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, builder->tables, holder);
        lua_rawseti(L, chain, i);
        lua_rawgeti(L, builder->parents, holder);
        holder = lua_tointeger(L, -1);
    }
    luaL_error(L, "cannot share: %s is a %s; a share holds only plain tables, strings, numbers and booleans",
               refusal_push_path(L, chain, "the table"), what);
}

static void *known_copy(const struct builder *builder, int index) {
    raw_lookup(builder->L, builder->copies, index);
    void *copy = lua_touserdata(builder->L, -1);
    lua_pop(builder->L, 1);
    return copy;
}

static void *remember(const struct builder *builder, int index, void *copy) {
    lua_pushlightuserdata(builder->L, copy);
    raw_store(builder->L, builder->copies, index);
    return copy;
}

static void *copy_text(const struct builder *builder, int index, const luapool_value *value) {
    struct text *text = allocate(builder, sizeof *text + value->as.string.size);
    text->size = value->as.string.size;
    memcpy(text->data, value->as.string.data, text->size);
    return remember(builder, index, text);
}

/* A metatable that only labels the data, as a JSON decoder's does, is no behaviour to lose. */
static bool has_behaviour(lua_State *L, int table) {
    int top = lua_gettop(L);
    bool found = false;
    if (lua_getmetatable(L, table))
        for (lua_pushnil(L); !found && lua_next(L, top + 1); lua_pop(L, 1))
            found = lua_type(L, -1) > LUA_TSTRING;
    lua_settop(L, top);
    return found;
}

static void *meet_table(struct builder *builder, int index, struct shared_table *table) {
    lua_State *L = builder->L;
    if (has_behaviour(L, index)) refuse(builder, index, "table with a metatable");
    table->share = builder->share;
    lua_pushvalue(L, index);
    lua_rawseti(L, builder->tables, ++builder->met);
    lua_pushinteger(L, builder->current);
    lua_rawseti(L, builder->parents, builder->met);
    return remember(builder, index, table);
}

static void *include_share(const struct builder *builder, int index) {
    lua_State *L = builder->L;
    struct message *included = &builder->share->included;
    if (transfer_type_of(L, builder->transfer, index) != builder->type)
        refuse(builder, index, luaL_typename(L, index));
    if (!message_room(included, sizeof(struct reference))) raise_no_memory(L);
    void *table = builder->type->take(L, index);
    if (!table) refuse(builder, index, "share that was collected");
    message_add_reference(included, builder->type, table);
    included->holds_objects = true;
    return remember(builder, index, table);
}

static struct cell copy_cell(struct builder *builder, int index) {
    int type = lua_type(builder->L, index);
    luapool_value value = value_at(builder->L, index, type);
    if (type < LUA_TSTRING) return (struct cell){value.type, .bits = bits_of(&value)};
    void *copy = known_copy(builder, index);
    if (!copy && type == LUA_TSTRING) copy = copy_text(builder, index, &value);
    if (!copy && type == LUA_TTABLE)
        copy = meet_table(builder, index, allocate(builder, sizeof(struct shared_table)));
    return (struct cell){value.type, .text = copy ? copy : include_share(builder, index)};
}

static void copy_contents(struct builder *builder, int index) {
    lua_State *L = builder->L;
    struct shared_table *table = known_copy(builder, index);
    size_t entries = 0, fields = 0, size = 2;
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) entries++;
    table->length = table->element_count = lua_rawlen(L, index);
    if (table->length > entries * 4) table->element_count = 0; /* a border far out in a sparse table */
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        luapool_value key = value_at(L, -2, lua_type(L, -2));
        if (key.type == LUAPOOL_OBJECT) refuse(builder, index + 1, luaL_typename(L, index + 1));
        fields += !is_element(table, &key);
    }
    while (size <= fields + fields / 2) size *= 2;
    table->elements = allocate(builder, table->element_count * sizeof(struct cell));
    table->fields = fields ? allocate(builder, size * sizeof(struct field)) : NULL;
    table->field_mask = size - 1;
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        luapool_value key = value_at(L, -2, lua_type(L, -2));
        if (is_element(table, &key))
            table->elements[key.as.integer - 1] = copy_cell(builder, index + 2);
        else if (fields-- > 0)
            *probe(table, &key) =
                (struct field){copy_cell(builder, index + 1), copy_cell(builder, index + 2)};
    }
}

size_t share_build(lua_State *L, int index, const luapool_type *type, void **owner) {
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    int top = lua_gettop(L);
    struct builder builder = {
        L, transfer_of(L), type, .copies = top + 1, .tables = top + 2, .parents = top + 3};
    for (int i = 0; i < 3; i++) lua_newtable(L);
    builder.share = counted_new(sizeof(struct share), destroy_share);
    struct shared_table *root = *owner = builder.share ? try_allocate(builder.share, sizeof *root) : NULL;
    if (!root) {
        counted_release(builder.share);
        raise_no_memory(L);
    }
    root->share = builder.share;
    meet_table(&builder, index, root);
    for (; builder.current < builder.met; lua_pop(L, 1)) {
        lua_rawgeti(L, builder.tables, ++builder.current);
        copy_contents(&builder, top + 4);
    }
    lua_settop(L, top);
    return builder.share->bytes;
}
